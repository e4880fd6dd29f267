"""The further quantiles that a prediction interval needs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.options import probability
from hetreg._base.types import Data, Floats, PerRow
from hetreg._data.design import Design
from hetreg._engine.per_row import evaluate
from hetreg._engine.states import Factor
from hetreg._fit.prediction import Predictor
from hetreg._solve.checksum import FitRows
from hetreg._solve.dense import Dense
from hetreg._solve.least_squares import solve_factor
from hetreg._solve.predictor import LinearPredictor

SAME_QUANTILE = 1e-9
_ON_THE_LINE = 1e-20  # a squared residual, as a share of their variance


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
        floor = _ON_THE_LINE * Factor.of(replace(design, x=[], y=e)).deviations[0] ** 2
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


def sorted_predictions(
    predictor: Predictor, new: Design, lines: Mapping[float, LinearPredictor]
) -> dict[float, Floats]:
    """Rearrange each row's predictions into the order of their quantiles."""
    values = evaluate(new, [line.fitted(new.x) for line in lines.values()])[0]
    return dict(zip(sorted(lines), np.sort(predictor.blanked(new, values), axis=0), strict=True))


@dataclass
class Tails:
    """The lines that intervals have needed so far."""

    lines: dict[float, LinearPredictor] = field(default_factory=dict)
    spread: Spread | None = None  # under precision weights

    def interval(self, fits: Sequence[Any], new: Data, level: float, weights: PerRow) -> Floats:
        """Give intervals between the quantiles (1 ± level) / 2. `fits` have some lines already."""
        first, tail = fits[0], (1 - probability("level", level)) / 2
        design, lines = first.predictor.new_rows(new), {fit.q: fit.estimate.line for fit in fits}
        if by_weight := first.weight_kind == "precision":
            precision, lines = first.model.weighting.precision_of(design, weights, None, None), {}
        elif weights is not None:
            raise DataError("only a fit with precision weights takes weights for new rows")
        ends = [
            next((q for q in lines if abs(q - end) < SAME_QUANTILE), end)
            for end in (tail, 1 - tail)
        ]
        if absent := [end for end in ends if end not in lines | self.lines]:
            self._fit(first.rows, absent, by_weight)
        lines = {end: self.lines[end] for end in ends if end not in lines} | lines
        values = sorted_predictions(first.predictor, design, lines)
        bounds = np.column_stack([values[end] for end in ends])
        return self.spread.restored(bounds, design, precision) if self.spread else bounds

    def _fit(self, rows: FitRows, quantiles: Sequence[float], by_weight: bool) -> None:
        if rows.source is None:
            raise DataError("this fit holds no rows, and lacks the quantiles of this interval")
        rows.verify_all()
        design = rows.source.whole("quantile regression")
        if by_weight:
            self.spread = self.spread or Spread.of(design)
            design = self.spread.standardised(design)
        self.lines.update(zip(quantiles, quantile_lines(design, quantiles), strict=True))
