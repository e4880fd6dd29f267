"""Absorbed effects: each factor's are subtracted from the columns, lazily, in place of dummies."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import DataError
from hetreg._base.results import Record
from hetreg._base.types import Codes, Floats
from hetreg._data.design import Design
from hetreg._data.keys import Key
from hetreg._engine.per_row import evaluate
from hetreg._engine.source import Source
from hetreg._kernels.column import Column, constant, from_array, linear
from hetreg._solve.absorbed_factor import AbsorbedFactor
from hetreg._solve.crossing import Crossing

_CONSTANT_WITHIN = 1e-10  # rounding error left in a column that is constant within levels
_NORM_PER_ERROR = 1 / np.finfo(np.float64).eps  # the solver allows 32 times such a norm's rounding
_UNIDENTIFIED = 1e-6  # the null effects are standard normal


@dataclass(frozen=True, eq=False)
class Absorption(Record):
    """One or several factors' effects on [X, y]. absorption.py finds them."""

    factors: Sequence[AbsorbedFactor]  # by falling size
    positions: Sequence[int]  # of each, among the caller's
    centre: Floats  # common to all levels, and kept apart so that offsets cost no digits
    crossing: Crossing | None = None  # if there are several

    @property
    def largest(self) -> AbsorbedFactor:
        """The factor with the most levels, whose codes are a design's `levels`."""
        return self.factors[0]

    @property
    def as_given(self) -> list[AbsorbedFactor]:
        """The factors in the caller's order."""
        return [self.factors[i] for i in np.argsort(self.positions)]

    @property
    def key(self) -> Key:
        """A column of labels for each factor, in the caller's order."""
        return tuple(part for factor in self.as_given for part in factor.key)

    @property
    def ranks(self) -> list[int]:
        """The number of effects that each factor adds to the larger ones'."""
        return [len(self.largest), *map(len, self.crossing.free_levels if self.crossing else ())]

    @property
    def rank(self) -> int:
        """The number of effects."""
        return sum(self.ranks)

    @property
    def distinct(self) -> list[int]:
        """The factors whose levels are not just unions of a larger one's."""
        return self.crossing.distinct if self.crossing else [0]

    @property
    def n_rows(self) -> int:
        """The rows of several factors, or the cells of a stream, which is what a pass costs."""
        assert self.crossing is not None
        return len(self.crossing.open().table.weights)

    @property
    def n_singletons(self) -> int:
        """The observations that are alone in a level, or are once others like them are gone."""
        return (
            self.crossing.n_singletons if self.crossing else int((self.largest.counts == 1).sum())
        )

    def rank_beside(self, factor: int, others: Sequence[int]) -> int:
        """Count what a factor adds to others: its levels, less its components with any one."""
        shared = (len(np.unique(self._components(factor, other)[0])) for other in others)
        return len(self.factors[factor]) - max(shared, default=0)

    def _components(self, first: int, second: int) -> tuple[Codes, Codes]:
        assert self.crossing is not None
        pair = self.crossing.components[min(first, second), max(first, second)]
        return pair if first < second else (pair[1], pair[0])

    def rank_of(self, some: Sequence[int]) -> int:
        """Count the effects of some of the distinct factors."""
        return min(sum(self.rank_beside(f, some[:i]) for i, f in enumerate(some)), self.rank)

    def rank_without_singletons(self, some: Sequence[int]) -> int:
        """Do the same on the other observations."""
        whole = self.rank - self.n_singletons
        if not self.crossing or len(some) == len(self.distinct):
            return whole
        lost = sum(self.crossing.levels_of_singletons[factor] for factor in some)
        return min(max(self.rank_of(some) - lost, 1), whole)

    @property
    def has_exact_leverage(self) -> bool:
        """Whether the effects' leverage is that of dummies, or only near it."""
        return not self.crossing or self.crossing.open().has_leverage

    def require_leverage(self, purpose: str, advice: str = "") -> None:
        """Refuse what must be exact, where the leverage is not."""
        if not self.has_exact_leverage:
            raise DataError(
                f"{purpose} needs exact leverages, and the {sum(self.ranks[1:]):,} absorbed levels "
                f"beside the largest factor's are too many for that{advice}"
            )

    def within(self, design: Design, codes: Sequence[Column] | None = None) -> Design:
        """Give the design without the effects, and with the leverage that they add."""
        codes = codes or [factor.codes(design) for factor in self.factors]
        *x, y = self.less_effects([*design.x, design.y], codes)
        share = codes[0].lookup(1 / self.largest.weights)
        leverage = share * design.weights if design.weights else share
        within = design.changed(
            x=x, y=y, intercept=False, levels=codes[0], leverage=leverage, original=design
        )
        if self.crossing:
            within.all_levels = codes
            within.find_leverage = functools.cache(lambda: self._leverage(design, codes))
        return within

    def _leverage(self, design: Design, codes: Sequence[Column]) -> Column:
        """Build that of several factors. If inexact, each takes its share of what others leave."""
        weights, pairs = design.weights or constant(1), zip(self.factors, codes, strict=True)
        shares = [levels.lookup(1 / factor.weights) for factor, levels in pairs]
        if self.crossing and self.has_exact_leverage:
            system = self.crossing.open()
            largest, *others = _code_arrays(design, codes)
            numbered = np.column_stack(others)
            numbered += [span.start for span in system.table.spans]
            return (shares[0] + from_array(system.leverage(largest, numbered))) * weights
        total, each = shares[0], constant(1) if design.frequency else weights
        for share in shares[1:]:
            total = total + share - total * share * each
        return total * weights

    def less_effects(self, columns: Sequence[Column], codes: Sequence[Column]) -> list[Column]:
        """Subtract the effects from the first columns of [X, y]."""
        pairs, zeros = list(zip(self.factors, codes, strict=True)), [0.0] * len(codes)
        return [
            linear(
                [column, *(levels.lookup(factor.effects[j]) for factor, levels in pairs)],
                [1] + [-1] * len(codes),
                0,
                [self.centre[j], *zeros],
            )
            for j, column in enumerate(columns)
        ]

    def removed_norms(self) -> Floats:
        """Give the norm of what was subtracted from each column, which sets its rounding noise."""
        pairs = zip(self.factors, self._whole_effects(), strict=True)
        each = [np.linalg.norm(effects * np.sqrt(f.weights), axis=1) for f, effects in pairs]
        norms: Floats = np.sum(each, axis=0)
        return norms + self.crossing.errors * _NORM_PER_ERROR if self.crossing else norms

    def rounding_errors(self) -> Floats:
        """Give what may be left of each column if the effects span it."""
        errors: Floats = np.sum([np.abs(each).max(axis=1) for each in self._whole_effects()], 0)
        return _CONSTANT_WITHIN * errors

    def _whole_effects(self) -> list[Floats]:
        """Give each factor's, with the centre among the largest's."""
        others = (factor.effects for factor in self.factors[1:])
        return [self.largest.effects + self.centre[:, None], *others]

    def explained_squares(self) -> float:
        """Give the weighted sum of squares of y that the effects explain."""
        if self.crossing:
            return self.crossing.explained_squares
        means, weights = self.largest.effects[-1], self.largest.weights
        return float(weights @ (means - np.average(means, weights=weights)) ** 2)

    def effects(self, coef: Floats) -> dict[Any, Any]:
        """Give each level's intercept; for several factors, a dict of them for each.

        The caller's first factor then has the intercepts. Each other one has zero for its first
        level in every component that the two form.
        """
        values = [each[-1] - np.nan_to_num(coef) @ each[:-1] for each in self._whole_effects()]
        first, *later = np.argsort(self.positions).tolist()
        for other in later:
            of_first, of_other = self._components(first, other)
            labels, references = np.unique(of_other, return_index=True)
            shifts = values[other][references]
            values[other] -= shifts[labels.searchsorted(of_other)]
            values[first] += shifts[labels.searchsorted(of_first)]
        by_factor = {
            self.factors[i].name or self.positions[i]: dict(
                zip(self.factors[i].levels.values, values[i].tolist(), strict=True)
            )
            for i in (first, *later)
        }
        return by_factor if self.crossing else by_factor.popitem()[1]

    def new_rows(self, design: Design, key: Key) -> Design:
        """Put new rows within their levels, which must be known. Their y is the effects' sum."""
        if not self.crossing:
            keys = [key]
        elif len(key) == len(self.factors):
            keys = [(key[position],) for position in self.positions]
        else:
            raise DataError(f"the new rows need levels of {len(self.factors)} absorbed factors")
        pairs = list(zip(self.factors, keys, strict=True))
        codes = [f.levels.codes(design.table, own, "absorb", strict=True) for f, own in pairs]
        on_y = [c.lookup(f.effects[-1]) for f, c in zip(self.factors, codes, strict=True)]
        within = design.changed(
            x=self.less_effects(design.x, codes),
            y=linear(on_y, [1] * len(on_y), float(self.centre[-1])),
            levels=codes[0],
            all_levels=codes,
        )
        return within.also_requiring(*codes)

    def average_rows(self, design: Design, by_weight: bool) -> Design:
        """Put new rows in one more level, after the others, which mixes them in their shares."""
        mixed = (factor.effects @ factor.shares(by_weight) for factor in self.factors)
        means = self.centre + sum(mixed)
        x = [column - mean for column, mean in zip(design.x, means, strict=False)]
        return design.changed(x=x, y=constant(means[-1]), levels=constant(len(self.largest)))

    def nested_in(self, source: Source[Design], key: Key) -> bool:
        """Tell whether each level of every factor lies within one group of a key."""
        return all(self.factors[i].nested_in(source, key) for i in self.distinct)

    def unidentified(self, new: Design) -> NDArray[np.bool_]:
        """Find new rows whose levels no chain of the fit's rows connects."""
        if not self.crossing or not new.all_levels:
            return np.zeros(new.table.n_rows, dtype=bool)
        pairs = zip(new.all_levels, self.crossing.null_effects, strict=True)
        by_factor = [[codes.lookup(draw) for draw in draws.T] for codes, draws in pairs]
        sums = [linear(terms, [1] * len(terms)) for terms in zip(*by_factor, strict=True)]
        return np.asarray(np.abs(evaluate(new, sums)[0]).max(axis=0) > _UNIDENTIFIED)


def _code_arrays(design: Design, codes: Sequence[Column]) -> list[Codes]:
    """Compute each factor's codes, with zero in the rows that the fit leaves out."""
    values = evaluate(design.changed(screened=False), codes)[0]
    return list(np.fmax(values, 0, out=values).astype(np.int32))
