"""The Box-Cox power of the response, by profile likelihood."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace
from typing import Any

import numpy as np

from hetreg._data.design import Design
from hetreg._errors import ConvergenceError, DataError
from hetreg._kernels.column import constant
from hetreg._options import lists_keywords, probability
from hetreg._passes.least_squares import solve_factor
from hetreg._passes.problem import Problem, Reading
from hetreg._passes.states import Factor
from hetreg._results import TestResult, frozen
from hetreg._types import Data, Floats, PerRow
from hetreg.covariance.distributions import chi2_pvalue, special
from hetreg.models.estimates import lazy
from hetreg.models.linear_fit import LinearFit
from hetreg.models.transformed import MAX_POWER, Power, TransformedFit, box_cox_of, positive_problem
from hetreg.models.weighting import Weighting, optional_weighting


class _Profile:
    """The profile log likelihood of the power, up to a constant. Each value takes one pass."""

    def __init__(self, design: Design, weight_kind: str | None) -> None:
        counted = design if weight_kind == "probability" else design.unweighted()
        logs = Factor.of(replace(counted, y=design.y.log()))
        self._design, self._centre, self.n = design, float(logs.means[-1]), logs.n
        solution = solve_factor(Factor.of(replace(design, y=design.y.log())), design.intercept)
        self._has_constant = solution.has_constant
        if solution.n <= solution.rank + 1 or not solution.tss:
            raise DataError("estimating the power needs a response that varies, and spare rows")

    def __call__(self, power: float) -> float:
        # Dividing by the geometric mean takes up the Jacobian.
        y = box_cox_of(self._design.y.log() - self._centre, power)
        if not self._has_constant:
            y = y + (-math.expm1(-power * self._centre) / power if power else self._centre)
        try:
            rss = solve_factor(Factor.of(replace(self._design, y=y)), self._design.intercept).rss
        except DataError:  # the power overflows
            return -1e300
        return -self.n / 2 * math.log(rss) if rss else 1e300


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
        if curve(best) - curve(best + 1e-3) > 3 * curve.n:
            raise DataError(
                f"the model fits y to the power {best:.4g} exactly, so nothing is uncertain"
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
    problem = positive_problem(
        formula, data, Reading(intercept, missing, threads, weights, weight_kind)
    )
    return BoxCoxFit(
        problem, optional_weighting(weights, weight_kind), cov, probability("level", level)
    )
