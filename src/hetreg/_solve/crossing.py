"""Several absorbed factors: from the rows to their cells, and to each factor's effects."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import DataError
from hetreg._base.results import Record, lazy, pickled
from hetreg._base.types import Codes, Floats
from hetreg._data.design import Design
from hetreg._data.keys import Key, SeenLevels, ascending
from hetreg._data.labels import Labels, plain
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.per_row import evaluate, values_of
from hetreg._kernels import within
from hetreg._kernels.column import constant
from hetreg._solve.absorbed_factor import AbsorbedFactor
from hetreg._solve.cell_table import CellTable
from hetreg._solve.reduced_system import ReducedSystem


@dataclass(frozen=True, eq=False)
class Crossing(Record):
    """How the factors cross. They are numbered by falling size, as in `Absorption.factors`."""

    system: ReducedSystem | None  # a pickle lets go of it
    free_levels: list[NDArray[np.intp]]  # of each factor but the largest
    components: dict[tuple[int, int], tuple[Codes, Codes]]  # of each pair's levels
    n_singletons: int
    levels_of_singletons: list[int]  # how many of each factor's levels hold nothing else
    errors: Floats  # the norm of the error in each column within levels
    response_effects: tuple[Floats, Floats]  # of the largest factor, and of the others

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"system": None}

    def open(self) -> ReducedSystem:
        """Give the system, which has a cell for nearly every row."""
        if self.system is None:
            raise DataError("this fit holds no rows (it was pickled)")
        return self.system

    @lazy
    def distinct(self) -> list[int]:
        """The factors whose levels are not just unions of a larger one's."""
        pairs = self.components.items()
        unions = {g for (_, g), (_, labels) in pairs if len(np.unique(labels)) == len(labels)}
        return [factor for factor in range(len(self.free_levels) + 1) if factor not in unions]

    @pickled
    def explained_squares(self) -> float:
        """The weighted sum of squares of y that the effects explain."""
        table = self.open().table
        fitted = table.fitted(*self.response_effects)
        return float(table.weights @ (fitted - np.average(fitted, weights=table.weights)) ** 2)

    @pickled
    def null_effects(self) -> list[Floats]:
        """Random effects of each factor, which cancel in just the identified combinations."""
        of_largest, of_others = self.open().null_effects()
        return [of_largest, *(of_others[span] for span in self.open().table.spans)]


class CellSolver:
    """Cells with their labels: a table's own rows, or a stream's sums by combination."""

    def __init__(
        self,
        key: Key,
        labels: Sequence[Labels],
        weights: Floats,
        counts: Floats | None,
        threads: int | None,
    ) -> None:
        """Leave out the cells without a positive weight. No `counts` means one each."""
        read = [
            _occupied(part, each, weights, counts) for part, each in zip(key, labels, strict=True)
        ]
        self.by_size = sorted(range(len(key)), key=lambda i: -len(read[i][0]))
        self.factors = [read[i][0] for i in self.by_size]
        self.codes = [read[i][1] for i in self.by_size]
        starts = np.append(0, read[self.by_size[0]][2].cumsum()).astype(np.int64)
        self._places, self._size = within.sorted_places(self.codes[0], weights, starts), starts[-1]
        sizes = [len(factor) for factor in self.factors[1:]]
        others = np.empty((self._size, len(sizes)), dtype=np.int32)
        offsets = itertools.accumulate(sizes, initial=0)
        for codes, offset, out in zip(self.codes[1:], offsets, others.T, strict=False):
            within.place_codes(codes, offset, self._places, out)
        self._table = CellTable(starts, others, self._sorted(weights), sizes, threads)
        level_weights = np.concatenate([factor.weights for factor in self.factors[1:]])
        self._system, self._counts = ReducedSystem(self._table, level_weights), counts
        self._effects: list[list[Floats]] = []  # by block of columns, and then by factor
        self._errors: list[Floats] = []

    def _sorted(self, values: Floats) -> Floats:
        if values.min() == values.max():
            return values[: self._size]
        placed = np.empty((self._size, 1))
        within.place_values(values[None], np.zeros(1), self._places, placed)
        return placed.ravel()

    def _solve(self, columns: Floats, centre: Floats, norms: Floats) -> None:
        """Solve for the next few columns, each with a value for every cell."""
        width, values = len(columns), np.zeros((self._size, within.SWEEP_WIDTH))
        within.place_values(columns, centre, self._places, values)
        solved = self._system.solve(values, np.pad(norms, (0, within.SWEEP_WIDTH - width)))
        by_factor = [solved.of_largest, *(solved.of_others[span] for span in self._table.spans)]
        self._effects.append([effects.T[:width] for effects in by_factor])
        self._errors.append(solved.errors[:width])

    def add_effects(self, cells: Design | GroupSums, centre: Floats, norms: Floats) -> None:
        """Add the effects on these columns of [X, y], less their centres, to those so far."""
        self._effects, self._errors = [], []
        for start in range(0, len(centre), within.SWEEP_WIDTH):
            block = slice(start, start + within.SWEEP_WIDTH)
            if isinstance(cells, GroupSums):
                columns = cells["xy"].T[block] / cells["y"]
            else:
                columns = evaluate(cells.changed(screened=False), [*cells.x, cells.y][block])[0]
            self._solve(columns, centre[block], norms[block])
        self.factors = [
            replace(factor, effects=np.ascontiguousarray(factor.effects + np.vstack(blocks)))
            for factor, *blocks in zip(self.factors, *self._effects, strict=True)
        ]

    def crossing(self) -> Crossing:
        """Describe the factors, once their effects are final."""
        singletons = 0, [0] * len(self.factors)
        if any((factor.counts == 1).any() for factor in self.factors):
            counts = np.ones(self._size) if self._counts is None else self._sorted(self._counts)
            singletons = self._table.singletons(counts)
        of_largest, *of_others = (factor.effects[-1] for factor in self.factors)
        return Crossing(
            self._system,
            self._system.free_levels(),
            self._system.components,
            *singletons,
            np.concatenate(self._errors),
            (of_largest, np.concatenate(of_others)),
        )


def solver_of_rows(design: Design, key: Key) -> CellSolver:
    """Take each row as a cell."""
    labels = [ascending(design.table.labels(part, "absorb"), "absorb") for part in key]
    weights = values_of(design.with_columns([], constant(1)), design.weights or constant(1))
    counts = weights if design.frequency and design.weights else None
    return CellSolver(key, labels, weights, counts, design.threads)


def solver_of_sums(sums: GroupSums, key: Key, threads: int | None) -> CellSolver:
    """Take a stream's sums of [X, y] by combination of levels."""
    weights, counts = (np.ascontiguousarray(sums[name]) for name in ("y", "counts"))
    return CellSolver(key, sums.columns, weights, counts, threads)


def _occupied(
    part: Any, labels: Labels, weights: Floats, counts: Floats | None
) -> tuple[AbsorbedFactor, Codes, Floats]:
    """Keep the levels that have rows. Also gives each cell's code, and each level's cells."""
    codes, n_levels = np.ascontiguousarray(labels.codes, dtype=np.int32), len(labels.levels)
    totals, n_cells = within.level_totals(codes, weights, n_levels)
    sizes = n_cells if counts is None else within.level_totals(codes, counts, n_levels)[0]
    is_used = n_cells > 0
    if not is_used.all():
        codes = labels.recode(np.where(is_used, is_used.cumsum() - 1, -1))
    levels = SeenLevels(plain(labels.levels[is_used]))
    factor = AbsorbedFactor((part,), levels, totals[is_used], sizes[is_used], np.zeros((1, 1)))
    return factor, codes, n_cells[is_used]
