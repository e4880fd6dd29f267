"""The Box-Cox power of the response, by profile likelihood."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace
from typing import Any

import numpy as np

from hetreg._base.errors import ConvergenceError, DataError
from hetreg._base.options import lists_keywords, probability
from hetreg._base.results import TestResult, frozen
from hetreg._base.types import Data, Floats, PerRow
from hetreg._data.design import Design
from hetreg._engine.problem import Reading
from hetreg._engine.source import Memory
from hetreg._engine.states import Factor
from hetreg._fit.estimates import lazy
from hetreg._fit.weighting import optional_weighting
from hetreg._inference.distributions import chi2_pvalue, special
from hetreg._inference.errors import Errors
from hetreg._kernels.column import Column, constant
from hetreg._kernels.solution import Solution
from hetreg._models.linear.absorbed import AbsorbedFit
from hetreg._models.linear.estimate import fit_as
from hetreg._models.linear.result import LinearFit
from hetreg._models.transformed.estimate import (
    MAX_POWER,
    Power,
    TransformedFit,
    box_cox_of,
    positive_problem,
)
from hetreg._solve.absorb import solve_within
from hetreg._solve.least_squares import solve_factor


class _Profile:
    """The profile log likelihood of the power, up to a constant. Each value takes one fit."""

    def __init__(self, design: Design, weight_kind: str | None, absorb: PerRow) -> None:
        counted = design if weight_kind == "probability" else design.unweighted()
        logs = Factor.of(replace(counted, y=design.y.log()))
        self._design, self._absorb = design, absorb
        self._centre, self.n = float(logs.means[-1]), logs.n
        solution = self._solve(design.y.log())
        self._has_constant = solution.has_constant or absorb is not None
        if solution.n <= solution.rank + 1 or not solution.tss:
            raise DataError("estimating the power needs a response that varies, and spare rows")
        self._known: dict[float, float] = {}

    def _solve(self, y: Column) -> Solution:
        design = replace(self._design, y=y)
        if self._absorb is None:
            return solve_factor(Factor.of(design), design.intercept)
        return solve_within(Memory(design), False, self._absorb).solution

    def __call__(self, power: float) -> float:
        if power not in self._known:
            self._known[power] = self._evaluate(power)
        return self._known[power]

    def _evaluate(self, power: float) -> float:
        # Dividing by the geometric mean takes up the Jacobian.
        y = box_cox_of(self._design.y.log() - self._centre, power)
        if not self._has_constant:
            y = y + (-math.expm1(-power * self._centre) / power if power else self._centre)
        try:
            rss = self._solve(y).rss
        except DataError:  # the power overflows
            return -1e300
        return -self.n / 2 * math.log(rss) if rss else 1e300

    def best(self) -> float:
        """Find the power of highest likelihood."""
        from scipy.optimize import fminbound

        best = float(fminbound(lambda p: -self(float(p)), -MAX_POWER, MAX_POWER, xtol=1e-7))
        if abs(best) > MAX_POWER - 1e-3:
            raise ConvergenceError(
                f"the likelihood still rises at a power of {best:.0f}: y varies too little"
            )
        if self(best) - self(best + 1e-3) > 3 * self.n:
            raise DataError(
                f"the model fits y to the power {best:.4g} exactly, so nothing is uncertain"
            )
        return best

    def unit(self, power: float) -> float:
        """Give a power of ten to divide y by, if y^power would vanish beside the 1 taken off it."""
        vanishes = self._has_constant and power * self._centre < math.log(1e-5)
        return 10.0 ** round(self._centre / math.log(10)) if vanishes else 1.0

    def interval(self, best: float, level: float) -> tuple[float, float]:
        """Find the powers that a likelihood-ratio test does not reject."""
        from scipy.optimize import brentq

        drop = float(special().chdtri(1, 1 - level)) / 2

        def excess(power: float) -> float:
            return math.sqrt(abs(self(best) - self(power))) - math.sqrt(drop)

        def end(limit: float) -> float:
            beyond = [p for p in self._known if (p - best) * limit > 0 and excess(p) > 0]
            outer = min(beyond, key=lambda p: abs(p - best), default=limit)
            if excess(outer) < 0:
                return math.copysign(math.inf, limit)
            return float(brentq(excess, best, outer, xtol=1e-7))

        return end(-MAX_POWER), end(MAX_POWER)


class BoxCoxFit(TransformedFit):
    """A `TransformedFit` of (y^λ - 1) / λ, at the best λ. Its errors take λ as given.

    If y^λ is tiny, y is first divided by a power of ten, which `response` shows.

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

    _curve: _Profile
    _PER_ROW = (*LinearFit._PER_ROW, "_curve")

    def __getstate__(self) -> dict[str, Any]:
        with contextlib.suppress(DataError):
            _ = self.profile
        return super().__getstate__()

    @lazy
    def profile(self) -> tuple[Floats, Floats]:
        """Powers around λ, and their log likelihoods less the highest."""
        self._per_row(self._whole("the profile"), constant(0))
        curve, width = self._curve, np.fmin(np.ptp(self.lmbda_interval), 2)
        powers = self.lmbda + 1.5 * width * np.linspace(-1, 1, 41)
        return frozen(powers), frozen(np.array([curve(p) for p in powers]) - curve(self.lmbda))


class AbsorbedBoxCoxFit(BoxCoxFit, AbsorbedFit):
    """A `BoxCoxFit` with an absorbed factor."""


@lists_keywords
def boxcox(
    formula: str | Data,
    data: Data,
    *,
    level: float = 0.95,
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
) -> BoxCoxFit:
    """Estimate the power of the response that makes the errors most nearly normal and even.

    Parameters
    ----------
    formula, data, weights, weight_kind
        As for `transformed`.
    cov, cluster, strata, absorb, df, intercept, missing, threads
        As for `ols`. The interval and tests of λ need a likelihood, so they are NaN under
        clusters or probability weights.
    level : float
        The coverage of `lmbda_interval`.

    Returns
    -------
    BoxCoxFit
    """
    weighting, level = optional_weighting(weights, weight_kind), probability("level", level)
    errors = Errors.of(cov, weighting.kind, cluster, strata, df)
    reading = errors.reading(Reading(intercept, missing, threads, weights, weight_kind), absorb)
    problem = positive_problem(formula, data, reading)
    curve = _Profile(problem.source.sample(), weighting.kind, absorb)
    best, has_likelihood = curve.best(), weighting.kind != "probability" and cluster is None

    def test(power: int) -> TestResult:
        ratio = max(2 * (curve(best) - curve(power)), 0) if has_likelihood else math.nan
        method = f"Likelihood-ratio test of λ = {power}"
        return TestResult(ratio, float(chi2_pvalue(ratio, 1)), 1, method)

    fields = {
        "lmbda": best,
        "level": level,
        "lmbda_interval": curve.interval(best, level) if has_likelihood else (math.nan, math.nan),
        "log_test": test(0),
        "linear_test": test(1),
        "_curve": curve,
        "_transform": (transform := Power(best, True, curve.unit(best))),
    }
    problem = transform.applied(problem)
    return fit_as(BoxCoxFit, AbsorbedBoxCoxFit, problem, weighting, errors, absorb, **fields)
