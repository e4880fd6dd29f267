"""Absorbed effects: each level's weighted means are subtracted, lazily, in place of dummies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hetreg._base.errors import DataError, TooFewRows
from hetreg._base.results import Record
from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._data.keys import Key, SeenLevels, key_name, without_arrays
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.reading import counted_factor
from hetreg._engine.source import Memory, Source
from hetreg._engine.states import Factor
from hetreg._kernels.column import Column, constant, linear
from hetreg._kernels.solution import Solution
from hetreg._solve.least_squares import solve_factor

_CONSTANT_WITHIN = 1e-10  # rounding error left in a column that is constant within levels
_SLOW_TO_SOLVE = 500  # coefficients, from which too few rows are refused before solving
_NEGLIGIBLE_MEANS = 1e-8  # errors in the means enter a factor by their squares


@dataclass(frozen=True, eq=False)
class Absorption(Record):
    """One factor's levels, with their total weights, counts, and means of [X, y]."""

    key: Key
    levels: SeenLevels
    weights: Floats
    counts: Floats
    _centre: Floats  # common to all levels, and kept apart so that offsets cost no digits
    _means: Floats  # less the centre; a row for each column

    def __getstate__(self) -> dict[str, Any]:
        levels = SeenLevels(self.levels.values)
        return super().__getstate__() | {"key": without_arrays(self.key), "levels": levels}

    @classmethod
    def remove(cls, source: Source[Design], key: Key) -> tuple[Source[Design], Factor, Self]:
        """Give the rows within levels, and their factor.

        The second pass also measures the rounding error of the first one's means.
        """

        def totals(design: Design) -> GroupSums:
            return GroupSums.of(
                design.changed(x=[*design.x, design.y], y=constant(1)), key, "absorb"
            )

        sums = source.reduce(totals).occupied()
        if not len(sums):
            raise TooFewRows("there are no rows with a positive weight to fit")
        weights, centre = sums["y"], sums["xy"].sum(axis=0) / sums["y"].sum()
        means = sums["xy"].T / weights - centre[:, None]
        rough = cls(key, sums.levels(), weights, sums["counts"], centre, means)
        remainders, factor = source.map(rough.within).reduce_all(totals, counted_factor)
        if not np.array_equal(remainders.occupied()["counts"], rough.counts):
            raise DataError(
                "the data changed after they were first read: the absorbed levels differ"
            )
        errors = remainders["xy"].T / weights
        absorption = replace(rough, _means=means + errors)
        source = source.map(absorption.within)
        if (np.sqrt(errors**2 @ weights) > _NEGLIGIBLE_MEANS * abs(factor.r.diagonal()[1:])).any():
            factor = source.reduce(counted_factor)
        return source, factor, absorption

    @property
    def name(self) -> str | None:
        """The factor's name, unless it was an array."""
        return key_name(self.key)

    @property
    def rank(self) -> int:
        """The number of effects."""
        return len(self.levels)

    def within(self, design: Design) -> Design:
        """Give the design without the effects, and with the leverage that they add."""
        codes = self.levels.codes(design.table, self.key, "absorb")
        *x, y = self._centred([*design.x, design.y], codes)
        leverage = self.leverage(codes, design.weights)
        return design.changed(
            x=x, y=y, intercept=False, levels=codes, leverage=leverage, original=design
        )

    def leverage(self, codes: Column, weights: Column | None) -> Column:
        """Build w / Σw, over each row's level."""
        share = codes.lookup(1 / self.weights)
        return share * weights if weights else share

    def _centred(self, columns: Sequence[Column], codes: Column) -> list[Column]:
        """Subtract the levels' means from the first columns of [X, y]."""
        parts = zip(columns, self._means, self._centre, strict=False)
        return [
            linear([x, codes.lookup(mean)], [1, -1], 0, [centre, 0]) for x, mean, centre in parts
        ]

    def dummies(self, design: Design) -> list[Column]:
        """Build an indicator for each level, for rows that `within` gave."""
        assert design.levels is not None
        return list(map(design.levels.equals, range(self.rank)))

    def nested_in(self, source: Source[Design], key: Key) -> bool:
        """Tell whether each level lies within one group of a key."""
        if key_name(key) is not None and key_name(key) == self.name:
            return True
        cells = (*key, *self.key)
        sums = source.reduce(
            lambda d: GroupSums.of(d.with_columns([], constant(1)), cells, "cluster")
        )
        return len(sums.occupied()) == self.rank

    def removed_norms(self) -> Floats:
        """Give the norm of what was subtracted from each column, which sets its rounding noise."""
        norms: Floats = np.linalg.norm(self._whole_means() * np.sqrt(self.weights), axis=1)
        return norms

    def rounding_errors(self) -> Floats:
        """Give what may be left of each column if it is constant within levels."""
        errors: Floats = _CONSTANT_WITHIN * np.abs(self._whole_means()).max(axis=1)
        return errors

    def _whole_means(self) -> Floats:
        return self._means + self._centre[:, None]

    def explained_squares(self) -> float:
        """Give the weighted sum of squares of y between the levels."""
        means = self._means[-1]
        return float(self.weights @ (means - np.average(means, weights=self.weights)) ** 2)

    def effects(self, coef: Floats) -> dict[Any, float]:
        """Give each level's intercept."""
        means = self._whole_means()
        values = means[-1] - np.nan_to_num(coef) @ means[:-1]
        return dict(zip(self.levels.values, values.tolist(), strict=True))

    def new_rows(self, design: Design, key: Key) -> Design:
        """Put new rows within their levels. An unseen level is an error."""
        codes = self.levels.codes(design.table, key, "absorb", strict=True)
        return design.changed(x=self._centred(design.x, codes), levels=codes).also_requiring(codes)

    def average_rows(self, design: Design, shares: Floats) -> Design:
        """Put new rows in one more level, after the others, which mixes them in these shares."""
        means = self._centre + self._means @ shares
        x = [column - mean for column, mean in zip(design.x, means, strict=False)]
        return design.changed(x=x, levels=constant(self.rank))

    def shares(self, by_weight: bool) -> Floats:
        """Give each level's share of the observations, or of the weights."""
        sizes = self.weights if by_weight else self.counts
        return sizes / float(sizes.sum())

    def contribution(self, new: Design, shares: Floats) -> Column:
        """Build what the effects add to the predictions of rows within levels."""
        assert new.levels is not None
        means = self._means[-1]
        return new.levels.lookup(np.append(means, means @ shares)) + float(self._centre[-1])


def _refuse_wide(design: Design, intercept: bool) -> None:
    n, k = design.table.n_rows, len(design.x) + intercept
    if k > _SLOW_TO_SOLVE and n < k:
        raise TooFewRows(f"{n} rows are too few for {k} coefficients")


def solve_within(
    source: Source[Design], intercept: bool, absorb: Key, underdetermined: bool = False
) -> tuple[Source[Design], Factor, Solution, Absorption | None]:
    """Solve without refining, after absorbing any effects. Later passes must see these designs."""
    if isinstance(source, Memory) and not underdetermined:
        _refuse_wide(source.sample(), intercept and not absorb)
    if not absorb:
        factor = source.reduce(counted_factor)
        return source, factor, solve_factor(factor, intercept, underdetermined), None
    source, factor, absorption = Absorption.remove(source, absorb)
    removed = absorption.removed_norms()
    return (
        source,
        factor,
        solve_factor(factor, False, underdetermined, removed, absorption.rank),
        absorption,
    )
