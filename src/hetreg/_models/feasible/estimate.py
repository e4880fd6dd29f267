"""Feasible generalized least squares: weights from estimated variances."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hetreg._base.errors import ConvergenceError, DataError, listed
from hetreg._base.options import lists_keywords
from hetreg._base.results import frozen
from hetreg._base.types import Data, Floats, PerRow
from hetreg._data.design import Design, requiring
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.problem import Problem, Reading, learn_auxiliary, open_problem
from hetreg._engine.states import Factor, Meat
from hetreg._fit.regression import coefficient_names
from hetreg._fit.weighting import HARVEY, GroupVariances, VarianceFunction, Weighting, column_name
from hetreg._formula.auxiliary import auxiliary_columns
from hetreg._inference.errors import Errors
from hetreg._inference.sandwich import Covariance
from hetreg._kernels.column import from_array
from hetreg._kernels.solution import COVARIANCE_CODES, CUBIC_CODE
from hetreg._models.feasible import estimated_weights
from hetreg._models.linear.absorbed import AbsorbedFit
from hetreg._models.linear.estimate import fit_as
from hetreg._models.linear.known_variances import reweighted
from hetreg._models.linear.result import LinearFit
from hetreg._solve.absorb import Within, solve_within
from hetreg._solve.checksum import check_unchanged
from hetreg._solve.least_squares import least_squares
from hetreg._solve.predictor import LinearPredictor

SMALLEST_GROUP = 3
MAX_ITERATIONS = 1000

Correction = Callable[["FeasibleFit"], Covariance]


class FeasibleFit(LinearFit):
    """A `LinearFit` that keeps its estimated variances.

    Attributes
    ----------
    variances : dict or None
        Each group's estimated variance.
    variance_names, variance_coef : tuple and ndarray, or None
        The variance function: log variance = z @ variance_coef.
    iterations : int
        How many times the weights were estimated.
    """

    iterations: int
    _correction: Correction
    _PER_ROW = (*LinearFit._PER_ROW, "_correction")

    def _estimate(self, errors: Errors) -> Covariance:
        if errors.name != "corrected":
            return super()._estimate(errors)
        self._rows()
        return self._correction(self)

    @property
    def variances(self) -> dict[Any, float] | None:
        """Each group's estimated variance; None for a variance function."""
        model = self._weighting.model
        return dict(model.variances) if isinstance(model, GroupVariances) else None

    @property
    def variance_names(self) -> tuple[str, ...] | None:
        """The names of `variance_coef`."""
        model = self._weighting.model
        return coefficient_names(model.predictors) if isinstance(model, VarianceFunction) else None

    @property
    def variance_coef(self) -> Floats | None:
        """The coefficients of the log variance, with its level restored by the final scale."""
        model = self._weighting.model
        if not isinstance(model, VarianceFunction):
            return None
        coef = model.solution.coef.copy()
        coef[0] += HARVEY + 2 * math.log(self.sigma)
        return frozen(coef)

    @lists_keywords
    def predict_variance(self, new: Data, *, groups: PerRow = None, z: Any = None) -> Floats:
        """Give new rows' error variances, as prediction intervals use them.

        Parameters
        ----------
        new, groups, z
            As for `predict_interval`.

        Returns
        -------
        ndarray of shape (n,)
        """
        given = groups if z is None else z
        return self.sigma**2 / self._weighting.precision_of(
            self._new_design(new), None, None, given
        )


class AbsorbedFeasibleFit(FeasibleFit, AbsorbedFit):
    """A `FeasibleFit` with an absorbed factor."""


@lists_keywords
def fgls(
    formula: str | Data,
    data: Data,
    *,
    groups: PerRow = None,
    variance: Any = None,
    iterate: bool = False,
    cov: str = "auto",
    cluster: PerRow = None,
    strata: PerRow = None,
    absorb: PerRow = None,
    df: str | None = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
) -> FeasibleFit:
    """Estimate the error variances from OLS residuals, then weight by them.

    Parameters
    ----------
    formula, data
        ``(formula, data)`` or ``(X, y)``, as for `ols`.
    groups : str or array_like, optional
        Labels. Each group, of 3 rows or more, gets its mean squared residual as its variance.
    variance : str or array_like, optional
        A one-sided formula, or an array z: the log variance is linear in it (Harvey).
    iterate : bool
        With `groups`, whether to repeat until the variances settle, which is maximum likelihood.
    cov : str
        "auto" is "corrected", which allows for the weights being estimated. The covariances of
        `ols` treat them as given.
    cluster, strata, absorb, df, intercept, missing, threads
        As for `ols`.

    Returns
    -------
    FeasibleFit
    """
    errors = Errors.of(cov, "estimated", cluster, strata, df)
    options = FeasibleOptions(groups, variance, iterate, errors, absorb)
    reading = options.reading(Reading(intercept, missing, threads))
    return fit_feasible(open_problem(formula, data, reading), options)


@dataclass(frozen=True)
class FeasibleOptions:
    """The checked arguments of `fgls`."""

    groups: PerRow
    variance: Any
    iterate: bool
    errors: Errors
    absorb: PerRow

    def __post_init__(self) -> None:
        if (self.groups is None) == (self.variance is None):
            raise DataError("fgls needs either groups= or variance=")
        if self.iterate and self.groups is None:
            raise DataError("iterate= is for groups; location_scale fits a variance formula by ML")

    def reading(self, reading: Reading) -> Reading:
        """Add these inputs to the row mask."""
        reading = self.errors.reading(reading.with_labels(groups=self.groups), self.absorb)
        if self.variance is None:
            return reading
        return replace(reading, auxiliary={"variance": self.variance})

    def solve(self, problem: Problem) -> Within:
        """Fit one step."""
        return solve_within(problem.source, problem.predictors.intercept, self.absorb)

    def finish(
        self, problem: Problem, weighting: Weighting, correction: Correction, rounds: int
    ) -> FeasibleFit:
        """Fit the last step, on the weighted rows."""
        fields = {"_correction": correction, "iterations": rounds}
        return fit_as(
            FeasibleFit, AbsorbedFeasibleFit, problem, weighting, self.errors, self.absorb, **fields
        )


def fit_feasible(problem: Problem, options: FeasibleOptions) -> FeasibleFit:
    """Take both steps."""
    first = options.solve(problem)
    if first.solution.rss == 0:
        raise DataError("the model fits every row exactly, so there are no variances to estimate")
    return (_by_function if options.groups is None else _by_group)(problem, first, options)


def _residual_sums(step: Within, groups: PerRow) -> GroupSums:
    """Sum e [1, x - shift, e] and the count by group, unweighted."""
    solution = step.solution
    line, shift = LinearPredictor.of(solution), solution.shift[int(solution.intercept) : -1]

    def task(design: Design) -> GroupSums:
        residuals = replace(design, y=line.residual(design), weights=None)
        return GroupSums.of(residuals, design.table.labels(groups, "groups"), shift)

    return step.source.reduce(task).occupied("groups")


def _by_group(problem: Problem, step: Within, options: FeasibleOptions) -> FeasibleFit:
    first, ols, groups, iterate = step.factor, step.solution, options.groups, options.iterate
    found = _residual_sums(step, groups)
    labels, (squares, sizes) = found.labels, found.sums[:, -2:].T
    found.overall.values[5] = squares.sum()
    check_unchanged(found.overall, ols)
    if small := [labels[i] for i in np.flatnonzero(sizes < SMALLEST_GROUP)]:
        raise DataError(f"too few rows for a variance (under {SMALLEST_GROUP}): {listed(small)}")
    start = variances = squares / sizes
    if flat := [labels[i] for i in np.flatnonzero(variances <= 16 * ols.noise**2 / ols.n)]:
        raise DataError(f"the residuals are zero, so there is no variance, in {listed(flat)}")

    def model() -> GroupVariances:
        df = sizes * (1 - ols.rank / ols.n)
        return GroupVariances(dict(zip(labels, variances.tolist(), strict=True)), column, df)

    column, rounds, change = column_name(groups), 1, math.inf if iterate else 0.0
    while change > 1e-9:
        step = options.solve(reweighted(problem, model(), groups))
        before, variances = variances, _residual_sums(step, groups).sums[:, -2] / sizes
        rounds, change = rounds + 1, np.abs(variances / before - 1).max()
        worst = int(np.argmin(variances / start))
        if variances[worst] < 1e-10 * start[worst] or rounds > MAX_ITERATIONS:
            raise ConvergenceError(
                f"the variance of group {labels[worst]!r} keeps shrinking, because the model can "
                "fit its rows almost exactly; use iterate=False"
            )

    def correction(fit: FeasibleFit) -> Covariance:
        solution, k = fit._solution, fit._solution.k
        meats = (CUBIC_CODE, 0) if iterate else (COVARIANCE_CODES["HC3"], 2)
        final = fit._rows().reduce(
            lambda d: GroupSums.with_meat(d, d.table.labels(groups, "groups"), solution, *meats)
        )
        check_unchanged(final.overall, solution)
        scores = final.occupied("groups").sums[:, :k]  # of w z e
        earlier = scores
        if not iterate:
            moved = ols.shift[:k] - solution.shift[:k]
            sums = found.sums[:, int(not ols.intercept) : -2] + np.outer(found.sums[:, 0], moved)
            earlier = np.einsum("gi,ij,g->gj", sums, solution.basis[:k, :k], 1 / variances)
        derivative = np.einsum("gi,gj->ij", scores * (2 / sizes)[:, None], earlier)
        if iterate:
            return estimated_weights.iterated(final.overall, solution, derivative)
        return estimated_weights.two_step(final.overall, solution, first, derivative)

    origin = f"by {column or 'group'}{', iterated' * iterate}"
    weighting = Weighting("estimated", origin, model())
    return options.finish(reweighted(problem, model(), groups), weighting, correction, rounds)


def _by_function(problem: Problem, step: Within, options: FeasibleOptions) -> FeasibleFit:
    first, ols, variance = step.factor, step.solution, options.variance
    predictors = learn_auxiliary(problem.source, variance, "variance")
    line, floor = LinearPredictor.of(ols), ols.noise**2 / ols.n

    def log_squares(design: Design) -> Design:
        """Leave out residuals that are zero but for rounding, whose logs are noise."""
        e, z = line.residual(design), auxiliary_columns(predictors, design.table, variance)
        squares = e * e
        return replace(
            design, x=z, y=squares.log(), weights=(squares - floor).positive(), intercept=True
        )

    logs = least_squares(step.source.map(log_squares), True)[1]
    if logs.n == logs.rank or (logs.n < ols.n and logs.rank < logs.k):
        raise DataError(f"too few residuals are not zero to estimate the {logs.k} variance terms")
    model = VarianceFunction(predictors, logs)

    def own_influence(design: Design) -> Factor:
        assert design.weights is not None
        z = model.design(design.table, variance, False)
        leverage = from_array(model.leverage(replace(z, witness=requiring(design.y, design.x))))
        return Factor.of(replace(design, weights=design.weights * leverage))

    def correction(fit: FeasibleFit) -> Covariance:
        """A weight goes as |e|^(-2h), with h the row's leverage in the variance regression."""
        solution = fit._solution
        state = fit._rows().reduce(lambda d: Meat.of(d, solution, COVARIANCE_CODES["HC2"], 0, 2))
        check_unchanged(state, solution)
        rows = fit._rows().reduce(own_influence).rows_in_basis(solution)
        return estimated_weights.two_step(state, solution, first, 2 * rows.T @ rows)

    weighting = Weighting("estimated", column_name(variance), model)
    return options.finish(reweighted(problem, model, variance), weighting, correction, 1)
