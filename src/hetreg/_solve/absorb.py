"""Absorbs one factor: subtracts each level's weighted means, lazily, instead of adding dummies."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hetreg._base.errors import DataError, TooFewRows
from hetreg._base.types import Floats, PerRow
from hetreg._data.design import Design
from hetreg._data.levels import code_column
from hetreg._data.table import Table, describe
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.source import Source
from hetreg._engine.states import Factor
from hetreg._kernels.column import Column, constant, linear
from hetreg._kernels.solution import Solution
from hetreg._solve.least_squares import least_squares, refined, solve_factor


@dataclass(frozen=True)
class Absorbed:
    """Each level's total weight, count, and means of [X, y] less a common centre."""

    spec: PerRow
    levels: list[Any]
    weights: Floats
    counts: Floats
    centre: Floats
    means: Floats  # a row for each column

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"spec": self.column}  # never an array of rows

    @property
    def column(self) -> str | None:
        """The factor's name, unless it was an array."""
        return self.spec if isinstance(self.spec, str) else None

    @classmethod
    def remove(cls, source: Source[Design], spec: PerRow) -> tuple[Source[Design], Absorbed]:
        """Take two passes: the second removes the rounding error of the first one's means."""

        def totals(design: Design) -> GroupSums:
            columns = replace(design, x=[*design.x, design.y], y=constant(1))
            return GroupSums.of(columns, design.table.labels(spec, "absorb"))

        found = source.reduce(totals).occupied("absorb")
        if not found.labels:
            raise TooFewRows("there are no rows with a positive weight to fit")
        weights, sums = found.sums[:, 0], found.sums[:, 1:-2].T
        centre = sums.sum(axis=1) / weights.sum()
        rough = cls(
            spec, found.labels, weights, found.sums[:, -1], centre, sums / weights - centre[:, None]
        )
        left = source.map(rough.within).reduce(totals).occupied("absorb")
        if left.labels != found.labels:
            raise DataError(
                "the data changed after they were first read: the absorbed levels differ"
            )
        absorbed = replace(rough, means=rough.means + left.sums[:, 1:-2].T / weights)
        return source.map(absorbed.within), absorbed

    def codes(self, table: Table, spec: PerRow, strict: bool) -> Column:
        """Give each row's level."""
        return code_column(
            table.labels(spec, "absorb"), self.levels, describe(spec, "absorb"), strict
        )

    def centred(self, columns: Any, codes: Column) -> list[Column]:
        """Subtract the levels' means from the first columns of [X, y]."""
        parts = zip(columns, self.means, self.centre, strict=False)
        return [
            linear([x, codes.lookup(means)], [1, -1], 0, [centre, 0]) for x, means, centre in parts
        ]

    def within(self, design: Design) -> Design:
        """Give the design without the levels' means, and with the leverage w / Σw that they add."""
        codes = self.codes(design.table, self.spec, False)
        *x, y = self.centred([*design.x, design.y], codes)
        share = codes.lookup(1 / self.weights)
        leverage = share * design.weights if design.weights else share
        return replace(design, x=x, y=y, intercept=False, leverage=leverage, original=design)

    def removed_norms(self) -> Floats:
        """Give the norm of what was subtracted from each column, which sets its rounding noise."""
        norms: Floats = np.linalg.norm(
            (self.means + self.centre[:, None]) * np.sqrt(self.weights), axis=1
        )
        return norms


class Within(NamedTuple):
    """A least-squares fit, and the designs that its later passes must see."""

    source: Source[Design]
    factor: Factor
    solution: Solution
    absorbed: Absorbed | None


def solve_within(source: Source[Design], intercept: bool, absorb: PerRow) -> Within:
    """Solve, after absorbing a factor if there is one. Its levels count in the rank."""
    if absorb is None:
        return Within(source, *least_squares(source, intercept), None)
    source, absorbed = Absorbed.remove(source, absorb)
    factor = source.reduce(Factor.of)
    solution = solve_factor(factor, False, False, absorbed.removed_norms(), len(absorbed.levels))
    return Within(source, factor, refined(source, solution), absorbed)
