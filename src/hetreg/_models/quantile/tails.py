"""The further quantiles that a prediction interval needs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._engine.per_row import evaluate
from hetreg._engine.states import Factor
from hetreg._solve.dense import Dense
from hetreg._solve.least_squares import solve_factor
from hetreg._solve.predictor import LinearPredictor


def quantile_lines(design: Design, quantiles: Sequence[float]) -> list[LinearPredictor]:
    """Fit quantiles, for their predictions alone."""
    factor = Factor.of(design)
    solution = solve_factor(factor, design.intercept, underdetermined=True)
    dense = Dense.of(design, solution, factor.sum_weights)
    effects = np.zeros((len(quantiles), solution.k))
    effects[:, ~np.isnan(solution.coef)] = dense.solve_all(quantiles)[0]
    effects *= dense.unit * math.sqrt(factor.sum_weights)
    return [LinearPredictor.in_basis(solution, each, dense.origin) for each in effects]


@dataclass(frozen=True)
class Spread:
    """Deviations from the median that go as (w / typical)^power."""

    median: LinearPredictor
    power: float
    typical: float

    @classmethod
    def of(cls, design: Design) -> Spread:
        """Regress log |e| on log w. If the weights do not vary, they are taken to be 1 / σ."""
        assert design.weights is not None
        (median,) = quantile_lines(design, [0.5])
        e, w = median.residual(design), design.weights
        floor = 1e-20 * Factor.of(replace(design, x=[], y=e)).deviations[0] ** 2
        off_the_line = w.positive().reweighed((e * e - floor).positive())
        logs = Factor.of(replace(design, x=[w.log()], y=(e * e).log() * 0.5, weights=off_the_line))
        if not logs.n:
            return cls(median, 0.0, 1.0)
        slope = solve_factor(logs, True, underdetermined=True).coef[1]
        return cls(median, float(np.nan_to_num(slope, nan=-1)), math.exp(logs.means[0]))

    def standardised(self, design: Design) -> Design:
        """Put the deviations, on one scale, in place of the response."""
        assert design.weights is not None
        shrink = ((design.weights * (1 / self.typical)).log() * -self.power).exp()
        return replace(design.unweighted(), y=self.median.residual(design) * shrink)

    def restored(self, bounds: Floats, design: Design, weights: Floats) -> Floats:
        """Take new rows' bounds back to the scale of the response."""
        centre = evaluate(design, [self.median.fitted(design.x)])[0].T
        restored: Floats = centre + bounds * ((weights / self.typical) ** self.power)[:, None]
        return restored
