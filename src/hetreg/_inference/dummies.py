"""The same regression with some of its absorbed factors as dummies, for what needs them all.

The dummies come after the columns within levels, which are orthogonal to them. So the longer
basis starts with the regression's own, up to signs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hetreg._base.types import Floats
from hetreg._data.design import MAX_COEFFICIENTS, Design
from hetreg._inference.degrees import MAX_QUARTIC, Degrees, NearestDegrees, rebuilt
from hetreg._inference.least_squares_scores import LeastSquaresScores
from hetreg._inference.sandwich import Sandwich
from hetreg._kernels.column import Column, constant
from hetreg._solve.absorption import Absorption, solve_within
from hetreg._solve.checksum import FitRows
from hetreg._solve.least_squares import refined


class Budget(NamedTuple):
    """Limits for K coefficients and dummies: on rows times K², and on clusters times K³."""

    rows: float
    clusters: float


QUICK, FOR_INTERVALS, AT_MOST = Budget(5e8, 1e8), Budget(2e10, 3e9), Budget(1e11, 3e10)


@dataclass(frozen=True)
class Dummies:
    """Which factors stay absorbed, and which levels of the others get a dummy."""

    kept: Sequence[int]
    levels: dict[int, Sequence[int]]

    @classmethod
    def beside_largest(cls, absorption: Absorption) -> Dummies:
        """Keep the largest factor alone."""
        assert absorption.crossing is not None
        free = enumerate(absorption.crossing.free_levels, 1)
        return cls([0], {factor: levels.tolist() for factor, levels in free})

    @classmethod
    def across(cls, absorption: Absorption, crossing: Sequence[int]) -> Dummies:
        """Keep the factors that do not cross the clusters; if all do, the largest."""
        nested = [factor for factor in absorption.distinct if factor not in crossing]
        if nested in ([], [0]):
            return cls.beside_largest(absorption)
        return cls(nested, {factor: range(len(absorption.factors[factor])) for factor in crossing})

    def are_within(self, budget: Budget, regression: LeastSquaresScores, clusters: int = 0) -> bool:
        """Tell whether the longer regression is affordable."""
        size = regression.size + sum(map(len, self.levels.values()))
        return (
            size <= MAX_COEFFICIENTS
            and regression.absorption is not None
            and regression.absorption.n_rows * size**2 <= budget.rows
            and clusters * size**3 <= budget.clusters
        )

    def columns(self, x: Sequence[Column], coef: Floats, dummies: Sequence[Column]) -> list[Column]:
        """Append dummies. A collinear column becomes zero, lest its rounding errors count."""
        own = (constant(0) if math.isnan(b) else column for column, b in zip(x, coef, strict=True))
        return [*own, *dummies]

    def indicators(self, codes: Sequence[Column]) -> list[Column]:
        """Build the dummies from every factor's codes."""
        return [codes[f].equals(level) for f, levels in self.levels.items() for level in levels]

    def regression(self, regression: LeastSquaresScores) -> LeastSquaresScores:
        """Fit the longer regression."""
        absorption, coef = regression.absorption, regression.solution.coef
        assert absorption is not None
        regression.rows.verify_all()

        def longer(design: Design) -> Design:
            x = self.columns(design.x, coef, self.indicators(design.all_levels))
            return design.with_columns(x, design.y).without_effects()

        key = tuple(part for factor in self.kept for part in absorption.factors[factor].key)
        source, _, solution, kept = solve_within(
            regression.rows.open().map(longer), False, key, True
        )
        return LeastSquaresScores(FitRows(source, refined(source, solution)), kept)


def shortened(sandwich: Sandwich, longer: LeastSquaresScores, own: LeastSquaresScores) -> Sandwich:
    """Take the longer regression's covariance to the basis of the regression itself."""
    k = own.size
    signs = np.sign(own.solution.basis.diagonal()[:k] * longer.solution.basis.diagonal()[:k])
    embed = np.eye(k, longer.size) * signs[:, None]
    short = replace(
        sandwich,
        meat=embed @ sandwich.meat @ embed.T,
        noise=max(sandwich.noise, own.noise),
        blind=None,
        correction=sandwich.correction
        and _Embedded(sandwich.correction, embed, own.solution.bread),
        for_predictions=None,
        floors=tuple(embed @ floor @ embed.T for floor in sandwich.floors),
    )
    if sandwich.blind is not None:
        short.add_blind(embed @ sandwich.blind @ embed.T)
    return short


@dataclass(eq=False)
class _Embedded(Degrees):
    """The longer regression's degrees of freedom."""

    longer: Degrees
    embed: Floats
    bread: Floats

    def __post_init__(self) -> None:
        self.top_leverage = self.longer.top_leverage

    def __reduce__(self) -> tuple[Any, ...]:
        if len(self.embed.T) <= MAX_QUARTIC:
            return _Embedded, (self.longer, self.embed, self.bread)
        return rebuilt, (NearestDegrees(self.bread, 1 / self.of(self.bread), self.top_leverage),)

    def inverse(self, units: Floats) -> Floats:
        return self.longer.inverse(units @ self.embed)

    def hotelling(self, loadings: Floats) -> float:
        return self.longer.hotelling(loadings @ self.embed)
