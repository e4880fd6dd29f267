"""Feasible generalized least squares: weights from estimated variances."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hetreg._data.auxiliary import auxiliary_columns
from hetreg._data.design import Design
from hetreg._errors import ConvergenceError, DataError, listed
from hetreg._kernels.column import from_array
from hetreg._kernels.solution import COVARIANCE_CODES, CUBIC_CODE, Solution
from hetreg._options import lists_keywords
from hetreg._passes.group_sums import GroupSums
from hetreg._passes.least_squares import LinearPredictor, check_unchanged, least_squares
from hetreg._passes.problem import Problem, Reading, learn_auxiliary, open_problem
from hetreg._passes.states import Factor, Meat
from hetreg._results import frozen
from hetreg._types import Data, Floats, PerRow
from hetreg.covariance import estimated_weights
from hetreg.covariance.estimators import resolve
from hetreg.covariance.sandwich import Covariance
from hetreg.models.gls import reweighted
from hetreg.models.linear_fit import LinearFit
from hetreg.models.regression import coefficient_names
from hetreg.models.weighting import GroupVariances, VarianceFunction, Weighting, column_name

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

    def __init__(
        self, problem: Problem, weighting: Weighting, cov: str, correction: Correction, rounds: int
    ) -> None:
        vars(self).update(_correction=correction, iterations=rounds)
        solved = least_squares(problem.source, problem.predictors.intercept)
        super().__init__(problem, *solved, weighting, cov)

    def _estimate(self, cov: str) -> Covariance:
        if cov != "corrected":
            return super()._estimate(cov)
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
        coef[0] += 2 * math.log(self.sigma)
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


@lists_keywords
def fgls(
    formula: str | Data,
    data: Data,
    *,
    groups: PerRow = None,
    variance: Any = None,
    iterate: bool = False,
    cov: str = "auto",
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
    intercept, missing, threads
        As for `ols`.

    Returns
    -------
    FeasibleFit
    """
    reading = variance_reading(Reading(intercept, missing, threads), groups, variance, iterate)
    return fit_feasible(open_problem(formula, data, reading), groups, variance, iterate, cov)


def variance_reading(reading: Reading, groups: PerRow, variance: Any, iterate: bool) -> Reading:
    """Check the model of the variance, and add its inputs to the row mask."""
    if (groups is None) == (variance is None):
        raise DataError("fgls needs either groups= or variance=")
    if groups is not None:
        return replace(reading, labels={**reading.labels, "groups": groups})
    if iterate:
        raise DataError("iterate= is for groups; location_scale fits a variance formula by ML")
    return replace(reading, auxiliary={"variance": variance})


def fit_feasible(
    problem: Problem, groups: PerRow, variance: Any, iterate: bool, cov: str
) -> FeasibleFit:
    """Take both steps."""
    name = resolve(cov, "estimated")
    first, solution = least_squares(problem.source, problem.predictors.intercept)
    if solution.rss == 0:
        raise DataError("the model fits every row exactly, so there are no variances to estimate")
    if groups is None:
        return _by_function(problem, first, solution, variance, name)
    return _by_group(problem, first, solution, groups, iterate, name)


def _residual_sums(problem: Problem, solution: Solution, groups: PerRow) -> GroupSums:
    """Sum e [1, x - shift, e] and the count by group, unweighted."""
    line, shift = LinearPredictor.of(solution), solution.shift[int(solution.intercept) : -1]

    def task(design: Design) -> GroupSums:
        residuals = replace(design, y=line.residual(design))
        return GroupSums.of(residuals, design.table.labels(groups, "groups"), shift)

    return problem.source.reduce(task).occupied("groups")


def _by_group(
    problem: Problem, first: Factor, ols: Solution, groups: PerRow, iterate: bool, cov: str
) -> FeasibleFit:
    found = _residual_sums(problem, ols, groups)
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
        solution = least_squares(reweighted(problem, model(), groups).source, ols.intercept)[1]
        before, variances = variances, _residual_sums(problem, solution, groups).sums[:, -2] / sizes
        rounds, change = rounds + 1, np.abs(variances / before - 1).max()
        worst = int(np.argmin(variances / start))
        if variances[worst] < 1e-10 * start[worst] or rounds > MAX_ITERATIONS:
            raise ConvergenceError(
                f"the variance of group {labels[worst]!r} keeps shrinking, because the model can "
                "fit its rows almost exactly; use iterate=False"
            )

    def correction(fit: FeasibleFit) -> Covariance:
        solution, k = fit._solution, fit._solution.k
        options = (CUBIC_CODE, 0) if iterate else (COVARIANCE_CODES["HC3"], 2)
        final = fit._rows().reduce(
            lambda d: GroupSums.with_meat(d, d.table.labels(groups, "groups"), solution, *options)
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
    return FeasibleFit(reweighted(problem, model(), groups), weighting, cov, correction, rounds)


def _by_function(
    problem: Problem, first: Factor, ols: Solution, variance: Any, cov: str
) -> FeasibleFit:
    predictors = learn_auxiliary(problem.source, variance, "variance")
    line, floor = LinearPredictor.of(ols), ols.noise**2 / ols.n

    def log_squares(design: Design) -> Design:
        """Leave out residuals that are zero but for rounding, whose logs are noise."""
        e, z = line.residual(design), auxiliary_columns(predictors, design.table, variance)
        squares = e * e
        return replace(
            design, x=z, y=squares.log(), weights=(squares - floor).positive(), intercept=True
        )

    logs = least_squares(problem.source.map(log_squares), True)[1]
    if logs.n == logs.rank or (logs.n < ols.n and logs.rank < logs.k):
        raise DataError(f"too few residuals are not zero to estimate the {logs.k} variance terms")
    model = VarianceFunction(predictors, logs)

    def own_influence(design: Design) -> Factor:
        assert design.weights is not None
        leverage = from_array(model.leverage(model.design(design.table, variance, False)))
        return Factor.of(replace(design, weights=design.weights * leverage))

    def correction(fit: FeasibleFit) -> Covariance:
        """A weight goes as |e|^(-2h), with h the row's leverage in the variance regression."""
        solution = fit._solution
        state = fit._rows().reduce(lambda d: Meat.of(d, solution, COVARIANCE_CODES["HC2"], 0, 2))
        check_unchanged(state, solution)
        rows = fit._rows().reduce(own_influence).rows_in_basis(solution)
        return estimated_weights.two_step(state, solution, first, 2 * rows.T @ rows)

    weighting = Weighting("estimated", column_name(variance), model)
    return FeasibleFit(reweighted(problem, model, variance), weighting, cov, correction, 1)
