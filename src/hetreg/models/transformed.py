"""Least squares on a power or log scale, with predictions on the original one."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from hetreg._data.design import Design
from hetreg._data.distribution import Distribution
from hetreg._errors import ConvergenceError, DataError, warn
from hetreg._kernels.column import Column, constant
from hetreg._options import lists_keywords, one_of, probability
from hetreg._passes.least_squares import least_squares, solve_factor
from hetreg._passes.per_row import evaluate
from hetreg._passes.problem import Problem, Reading, open_problem
from hetreg._passes.states import Factor
from hetreg._results import TestResult, frozen
from hetreg._types import Data, Floats, PerRow
from hetreg.covariance.distributions import chi2_pvalue, special
from hetreg.covariance.errors import Errors
from hetreg.models.estimates import lazy
from hetreg.models.linear_fit import LinearFit
from hetreg.models.weighting import Weighting, optional_weighting

MAX_POWER = 10.0
_SMEARING_NODES = 24


def _box_cox(logs: Column, power: float) -> Column:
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

    def forward(self, y: Column) -> Column:
        """Transform a column."""
        if self.box_cox or not self.power:
            return _box_cox(y.log(), self.power)
        return y.sqrt() if self.power == 0.5 else (y.log() * self.power).exp()

    def inverse(self, values: Floats) -> Floats:
        """Transform back. A value beyond the transformation's range gives 0 or infinity."""
        with np.errstate(all="ignore"):
            if not self.power:
                return np.exp(values)
            if self.box_cox:
                return np.exp(np.log1p(np.maximum(self.power * values, -1)) / self.power)
            return np.maximum(values, 0) ** (1 / self.power)


class TransformedFit(LinearFit):
    """A `LinearFit` of a transformed response, which predicts on the original scale.

    Everything else, including `fitted`, `resid` and the diagnostics, is on the transformed scale.

    Attributes
    ----------
    power : float
    """

    _transform: Power

    def __init__(self, problem: Problem, transform: Power, weighting: Weighting, cov: str) -> None:
        source, errors = (
            problem.source.map(lambda d: replace(d, y=transform.forward(d.y))),
            Errors.of(cov, weighting.kind),
        )
        vars(self)["_transform"] = transform
        solved = least_squares(source, problem.predictors.intercept)
        super().__init__(replace(problem, source=source), *solved, weighting, errors)

    def __getstate__(self) -> dict[str, Any]:
        with contextlib.suppress(DataError):
            _ = self._smearing
        return super().__getstate__()

    @property
    def power(self) -> float:
        """The power of y; 0 for the log."""
        return self._transform.power

    @lazy
    def _smearing(self) -> tuple[Floats, Floats]:
        """A few points and shares with the residuals' first 47 moments (Gauss's quadrature)."""
        design = self._whole("smearing")
        e, w = self._per_row(design, self._line.residual(design), design.weights or constant(1))
        e, w = e[w > 0], w[w > 0]
        if self.weight_kind == "precision":
            e, w = e * np.sqrt(w), np.ones(len(w))
        points, shares = Distribution.of(e, w, _SMEARING_NODES - 1).quadrature()
        return points, shares / shares.sum()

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
        if one_of("kind", kind, ("mean", "median", "transformed")) != "mean":
            return self._transform.inverse(centre) if kind == "median" else centre
        means = self._smeared(centre, design, weights)
        if infinite := int(np.isinf(means).sum()):
            warn(f"the mean does not exist in {infinite:,} rows, which get NaN; see kind='median'")
        return np.where(np.isinf(means), np.nan, means)

    def _smeared(self, centre: Floats, design: Design, weights: PerRow) -> Floats:
        spread, total = (
            self._weighting.precision_of(design, weights, None, None) ** -0.5,
            0 * centre,
        )
        for point, share in zip(*self._smearing, strict=True):
            total += share * self._transform.inverse(centre + point * spread)
        return total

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
        if kind == "prediction":
            return np.sort(self._transform.inverse(ends), axis=1)
        design = self._new_design(new)
        return np.sort(
            np.column_stack([self._smeared(end, design, weights) for end in ends.T]), axis=1
        )


class _Profile:
    """The profile log likelihood of the power, up to a constant. Each value takes one pass."""

    def __init__(self, design: Design, weight_kind: str | None) -> None:
        counted = design if weight_kind == "probability" else design.unweighted()
        logs = Factor.of(replace(counted, y=design.y.log()))
        self._design, self._centre, self._n = design, float(logs.means[-1]), logs.n
        solution = solve_factor(Factor.of(replace(design, y=design.y.log())), design.intercept)
        self._has_constant = solution.has_constant
        if solution.n <= solution.rank + 1 or not solution.tss:
            raise DataError("estimating the power needs a response that varies, and spare rows")

    def __call__(self, power: float) -> float:
        # Dividing by the geometric mean takes up the Jacobian.
        y = _box_cox(self._design.y.log() - self._centre, power)
        if not self._has_constant:
            y = y + (-math.expm1(-power * self._centre) / power if power else self._centre)
        try:
            rss = solve_factor(Factor.of(replace(self._design, y=y)), self._design.intercept).rss
        except DataError:  # the power overflows
            return -1e300
        return -self._n / 2 * math.log(rss) if rss else 1e300


class BoxCoxFit(TransformedFit):
    """A `TransformedFit` of (y^λ - 1) / λ, at the best λ. Its errors take λ as given.

    Attributes
    ----------
    lmbda : float
    lmbda_interval : tuple of float
        From the profile likelihood, at `level`.
    log_test, linear_test : TestResult
        Likelihood-ratio tests of λ = 0 and of λ = 1.
    profile : tuple of ndarray
        Powers around λ, and their log likelihoods less the highest.
    """

    lmbda: float
    level: float
    lmbda_interval: tuple[float, float]
    log_test: TestResult
    linear_test: TestResult

    def __init__(self, problem: Problem, weighting: Weighting, cov: str, level: float) -> None:
        from scipy import optimize

        curve = _Profile(problem.source.whole("boxcox"), weighting.kind)
        best = float(optimize.fminbound(lambda p: -curve(p), -MAX_POWER, MAX_POWER, xtol=1e-7))
        if abs(best) > MAX_POWER - 1e-3:
            raise ConvergenceError(
                f"the likelihood still rises at a power of {best:.0f}: y varies too little"
            )
        top, drop = curve(best), float(special().chdtri(1, 1 - level)) / 2
        valid = math.nan if weighting.kind == "probability" else 0.0

        def end(limit: float) -> float:
            if curve(limit) > top - drop:
                return math.copysign(math.inf, limit)
            root = optimize.brentq(
                lambda p: math.sqrt(abs(top - curve(p))) - drop**0.5, best, limit, xtol=1e-7
            )
            return float(root) + valid

        def test(power: int) -> TestResult:
            ratio = max(2 * (top - curve(power)), 0) + valid
            return TestResult(
                ratio, float(chi2_pvalue(ratio, 1)), 1, f"Likelihood-ratio test of λ = {power}"
            )

        interval = (end(-MAX_POWER), end(MAX_POWER))
        vars(self).update(
            lmbda=best,
            level=level,
            lmbda_interval=interval,
            log_test=test(0),
            linear_test=test(1),
            _curve=curve,
        )
        super().__init__(problem, Power(best, True), weighting, cov)

    _PER_ROW = (*LinearFit._PER_ROW, "_curve")

    def __getstate__(self) -> dict[str, Any]:
        with contextlib.suppress(DataError):
            _ = self.profile
        return super().__getstate__()

    @lazy
    def profile(self) -> tuple[Floats, Floats]:
        """Powers around λ, and their log likelihoods less the highest."""
        self._per_row(self._whole("the profile"), constant(0))
        curve, width = vars(self)["_curve"], np.fmin(np.ptp(self.lmbda_interval), 2)
        powers = self.lmbda + 1.5 * width * np.linspace(-1, 1, 41)
        return frozen(powers), frozen(np.array([curve(p) for p in powers]) - curve(self.lmbda))


def _positive_problem(formula: str | Data, data: Data, reading: Reading) -> Problem:
    problem = open_problem(formula, data, reading)
    design = problem.source.first()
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
        0 is the log, and 0.5 the square root.
    weights, weight_kind, cov, intercept, missing, threads
        As for `wls`.

    Returns
    -------
    TransformedFit
    """
    if not isinstance(power, Real) or not abs(float(power)) <= MAX_POWER:
        raise DataError(f"power must be a number from -10 to 10, with 0 for the log; not {power!r}")
    problem = _positive_problem(
        formula, data, Reading(intercept, missing, threads, weights, weight_kind)
    )
    return TransformedFit(
        problem, Power(float(power), False), optional_weighting(weights, weight_kind), cov
    )


@lists_keywords
def boxcox(
    formula: str | Data,
    data: Data,
    *,
    level: float = 0.95,
    weights: PerRow = None,
    weight_kind: str = "precision",
    cov: str = "auto",
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
) -> BoxCoxFit:
    """Estimate the power of the response that makes the errors most nearly normal and even.

    Parameters
    ----------
    formula, data, weights, weight_kind, cov, intercept, missing, threads
        As for `transformed`.
    level : float
        The coverage of `lmbda_interval`.

    Returns
    -------
    BoxCoxFit
    """
    problem = _positive_problem(
        formula, data, Reading(intercept, missing, threads, weights, weight_kind)
    )
    return BoxCoxFit(
        problem, optional_weighting(weights, weight_kind), cov, probability("level", level)
    )
