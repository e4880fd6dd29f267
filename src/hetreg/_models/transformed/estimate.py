"""Least squares on a power or log scale, with predictions on the original one."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from hetreg._base.errors import DataError, warn
from hetreg._base.options import lists_keywords, one_of
from hetreg._base.types import Data, Floats, PerRow
from hetreg._data.design import Design
from hetreg._data.distribution import Distribution
from hetreg._engine.per_row import evaluate
from hetreg._engine.problem import Problem, Reading, open_problem
from hetreg._fit.estimates import lazy
from hetreg._fit.weighting import optional_weighting
from hetreg._inference.errors import Errors
from hetreg._kernels.column import Column, constant, from_array, linear
from hetreg._models.linear.absorbed import AbsorbedFit
from hetreg._models.linear.estimate import fit_as
from hetreg._models.linear.result import LinearFit

MAX_POWER = 10.0
_LEAST_POWER = 1e-6  # y to a smaller one is 1 in too many digits
_SMEARING_NODES = 24


def box_cox_of(logs: Column, power: float) -> Column:
    """Build (exp(power * logs) - 1) / power, by its series where that would cancel."""
    if abs(power) > 1e-4:
        return ((logs * power).exp() - 1) * (1 / power)
    t = logs * power
    return logs * (t * (t * (t * (1 / 24) + 1 / 6) + 0.5) + 1) if power else logs


@dataclass(frozen=True)
class Power:
    """y to a power, or its Box-Cox form; 0 is the log."""

    power: float
    box_cox: bool
    unit: float = 1.0  # y is divided by it first

    def forward(self, y: Column) -> Column:
        """Transform a column."""
        if self.box_cox or not self.power:
            return box_cox_of((y * (1 / self.unit)).log(), self.power)
        return y.sqrt() if self.power == 0.5 else (y.log() * self.power).exp()

    def applied(self, problem: Problem) -> Problem:
        """Transform a problem's response."""
        return replace(
            problem, source=problem.source.map(lambda d: replace(d, y=self.forward(d.y)))
        )

    def inverse(self, values: Column) -> Column:
        """Transform back. A value beyond the transformation's range gives 0 or infinity."""
        if not self.power:
            return values.exp()
        if self.box_cox and abs(self.power) <= 1e-4:  # the series of log(1 + t) / t
            t = values * self.power
            logs = values * (t * (t * (t * (t * 0.2 - 0.25) + 1 / 3) - 0.5) + 1)
        else:
            base = values * self.power + 1 if self.box_cox else values
            logs = (base * base.positive()).log() * (1 / self.power)
        return logs.exp() * self.unit


class TransformedFit(LinearFit):
    """A `LinearFit` of a transformed response, which predicts on the original scale.

    Everything else, including `fitted`, `resid` and the diagnostics, is on the transformed scale.

    Attributes
    ----------
    power : float
    """

    _transform: Power

    def __getstate__(self) -> dict[str, Any]:
        with contextlib.suppress(DataError):
            _ = self._smearing, self._log_smearing
        return super().__getstate__()

    @property
    def power(self) -> float:
        """The power of y; 0 for the log."""
        return self._transform.power

    @property
    def response(self) -> str:
        """The name of what the coefficients predict."""
        y, power, unit = super().response, f"{self.power:.4g}", self._transform.unit
        y = y if unit == 1 else f"({y} / {unit:g})"
        if not self.power:
            return f"log({y})"
        return f"({y}^{power} - 1) / {power}" if self._transform.box_cox else f"{y}^{power}"

    def _residual_sample(self) -> tuple[Floats, Floats]:
        """Give the residuals of a row of weight 1, and how much each counts."""
        design = self._whole("smearing")
        e, w = self._per_row(design, self._line.residual(design), design.weights or constant(1))
        if len(e) > np.count_nonzero(w > 0):
            e, w = e[w > 0], w[w > 0]
        return (e * np.sqrt(w), np.ones(len(w))) if self.weight_kind == "precision" else (e, w)

    @lazy
    def _smearing(self) -> tuple[Floats, Floats]:
        """A few points and shares with the residuals' first 47 moments (Gauss's quadrature)."""
        points, shares = Distribution.of(*self._residual_sample(), _SMEARING_NODES - 1).quadrature()
        return points, shares / shares.sum()

    @lazy
    def _log_smearing(self) -> float:
        """On the log scale one point does, as long as all rows have the same spread."""
        e, w = self._residual_sample()
        return float(e.max() + np.log(np.einsum("i,i", np.exp(e - e.max()), w) / w.sum()))

    def _original(self, values: Floats, design: Design, smeared: bool, weights: PerRow) -> Floats:
        """Transform back; if `smeared`, averaged over the residuals."""
        inverse, centre = self._transform.inverse, from_array(values)
        if not smeared:
            column = inverse(centre)
        elif not self.power and weights is None and self.weight_kind != "precision":
            column = inverse(centre + self._log_smearing)
        else:
            spread = from_array(self._weighting.precision_of(design, weights, None, None) ** -0.5)
            points, shares = self._smearing
            column = linear([inverse(linear([centre, spread], [1, p])) for p in points], shares)
        unscreened = Design(design.table, [], column, constant(0))  # infinite values are answers
        values = np.ravel(evaluate(unscreened, [column])[0])
        if smeared and (count := np.count_nonzero(infinite := np.isinf(values))):
            warn(f"the mean does not exist in {count:,} rows, which get NaN; see kind='median'")
            values[infinite] = np.nan
        return values

    @lists_keywords
    def predict(self, new: Data, kind: str = "mean", *, weights: PerRow = None) -> Floats:
        """Predict the response on its original scale.

        Parameters
        ----------
        new : frame, dict or array
        kind : {"mean", "median", "transformed"}
            The mean is by Duan's smearing, which assumes that the transformation has evened out
            the spread. The median is the fitted value transformed back.
        weights : str or array_like, optional
            The new rows' weights, for the mean from a fit with precision weights.

        Returns
        -------
        ndarray of shape (n,)
        """
        design = self._new_design(new)
        centre = self._predict(design)
        if one_of("kind", kind, ("mean", "median", "transformed")) == "transformed":
            return centre
        return self._original(centre, design, kind == "mean", weights)

    @lists_keywords
    def predict_interval(  # type: ignore[override]
        self, new: Data, kind: str = "prediction", level: float = 0.95, *, weights: PerRow = None
    ) -> Floats:
        """Give intervals on the original scale.

        Parameters
        ----------
        new, level, weights
            As for `LinearFit.predict_interval`.
        kind : {"prediction", "confidence"}
            A confidence interval is for the smeared mean, with the residuals taken as given.

        Returns
        -------
        ndarray of shape (n, 2)
        """
        ends = super().predict_interval(new, kind, level, weights=weights)
        design, smeared = self._new_design(new), kind == "confidence"
        low, high = (self._original(end, design, smeared, weights) for end in ends.T)
        return np.column_stack([np.minimum(low, high), np.maximum(low, high)])


class AbsorbedTransformedFit(TransformedFit, AbsorbedFit):
    """A `TransformedFit` with an absorbed factor."""


def positive_problem(formula: str | Data, data: Data, reading: Reading) -> Problem:
    """Read the arguments, and refuse a response that has no log."""
    problem = open_problem(formula, data, reading)
    design = problem.source.sample()
    y = evaluate(design, [design.y])[0][0]
    if not y.min(initial=1) > 0 and len(
        rows := np.flatnonzero((y <= 0) & (design.kept_counts() > 0))
    ):
        raise DataError(
            f"the response is {y[rows[0]]:g} in {design.table.locate(int(rows[0]))}; a power "
            "or log needs it positive. Shift it, as in 'I(y + 1) ~ x', or use quantile or "
            "location_scale"
        )
    return problem


@lists_keywords
def transformed(
    formula: str | Data,
    data: Data,
    *,
    power: float = 0,
    weights: PerRow = None,
    weight_kind: str = "precision",
    cov: str = "auto",
    cluster: PerRow = None,
    strata: PerRow = None,
    absorb: PerRow = None,
    df: str | None = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
) -> TransformedFit:
    """Fit least squares to a power of the response, and predict on the original scale.

    Parameters
    ----------
    formula, data
        ``(formula, data)`` or ``(X, y)``, as for `ols`. The response must be positive.
    power : float
        0, or anything within 1e-6 of it, is the log, and 0.5 the square root.
    weights, weight_kind, cov, cluster, strata, absorb, df, intercept, missing, threads
        As for `wls`.

    Returns
    -------
    TransformedFit
    """
    if not isinstance(power, Real) or not abs(float(power)) <= MAX_POWER:
        raise DataError(f"power must be a number from -10 to 10, with 0 for the log; not {power!r}")
    exponent = float(power) if abs(float(power)) >= _LEAST_POWER else 0.0
    weighting, transform = optional_weighting(weights, weight_kind), Power(exponent, False)
    errors = Errors.of(cov, weighting.kind, cluster, strata, df)
    reading = errors.reading(Reading(intercept, missing, threads, weights, weight_kind), absorb)
    problem = transform.applied(positive_problem(formula, data, reading))
    kinds = (TransformedFit, AbsorbedTransformedFit)
    return fit_as(*kinds, problem, weighting, errors, absorb, _transform=transform)
