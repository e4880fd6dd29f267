"""Feasible generalized least squares: weights from estimated variances."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

from hetreg._base.errors import ConvergenceError, DataError, listed
from hetreg._base.options import LeastSquaresOptions, lists_keywords
from hetreg._base.types import Data, PerRow
from hetreg._data.design import Design
from hetreg._data.keys import Key, key_name, without_arrays
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.problem import Problem, learn_auxiliary
from hetreg._engine.source import Source
from hetreg._engine.states import Factor
from hetreg._fit.regression import announced
from hetreg._fit.task import Task, open_task
from hetreg._fit.weighting import (
    GroupVariances,
    VarianceFunction,
    Weighting,
    column_name,
    reweighted,
)
from hetreg._formula.auxiliary import auxiliary_columns
from hetreg._kernels.solution import Solution
from hetreg._models.feasible.estimated_weights import (
    FeasibleScores,
    FunctionSteps,
    GroupSteps,
    IteratedGroups,
    Steps,
    feasible_covariance,
)
from hetreg._models.feasible.result import FeasibleFit
from hetreg._models.linear.estimate import least_squares_parts
from hetreg._solve.absorption import solve_within
from hetreg._solve.checksum import check_unchanged, checksummed
from hetreg._solve.least_squares import least_squares, refined
from hetreg._solve.predictor import LinearPredictor

SMALLEST_GROUP = 3
MAX_ITERATIONS = 1000
_SETTLED = 1e-9  # the relative change in a variance at which iterating stops
_ZERO_VARIANCE = 16  # squared rounding errors of a residual, up to which a variance is zero
_COLLAPSED = 1e-10  # the share of its first estimate to which a variance may fall


@lists_keywords
def fgls(
    formula: str | Data,
    data: Data,
    *,
    groups: PerRow = None,
    variance: Any = None,
    iterate: bool = False,
    **options: Unpack[LeastSquaresOptions],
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
    **options
        As for `ols`. `cov` is by default "corrected", which allows for the weights being
        estimated, with degrees of freedom for each contrast; by name, it has n - k. The other
        covariances treat them as given.

    Returns
    -------
    FeasibleFit
    """
    if (groups is None) == (variance is None):
        raise DataError("fgls needs either groups= or variance=")
    if iterate and groups is None:
        raise DataError("iterate= is for groups; location_scale fits a variance formula by ML")
    own: dict[str, Any] = {"labels": {"groups": groups}, "auxiliary": {"variance": variance}}
    task = open_task(formula, data, options, Weighting("estimated"), feasible_covariance, **own)
    first = _Step.of(task, task.problem)
    if first.solution.rss == 0:
        raise DataError("the model fits every row exactly, so there are no variances to estimate")
    return (
        _by_function(task, first, variance) if groups is None else _by_group(task, first, iterate)
    )


class _Step(NamedTuple):
    """One least-squares fit, with the rows that it saw."""

    source: Source[Design]
    factor: Factor
    solution: Solution

    @classmethod
    def of(cls, task: Task, problem: Problem) -> Self:
        source, factor, solution, _ = solve_within(
            problem.source, problem.predictors.intercept, task.absorb
        )
        return cls(source, factor, refined(source, solution))

    def residual_sums(self, key: Key) -> GroupSums:
        """Sum e, e (x - shift) and e² by group, unweighted."""
        solution = self.solution
        shift = solution.shift[int(solution.intercept) : -1]

        def task(design: Design) -> GroupSums:
            design, residual = checksummed(design, solution)
            return GroupSums.of(design.changed(y=residual, weights=None), key, "groups", shift)

        sums = self.source.reduce(task).occupied()
        check_unchanged(sums.overall, solution)
        return sums


def _finish(task: Task, weighting: Weighting, given: Any, steps: Steps, rounds: int) -> FeasibleFit:
    """Fit the last step, on the weighted rows."""
    assert weighting.model is not None
    task = replace(
        task, problem=reweighted(task.problem, weighting.model, given), weighting=weighting
    )
    parts = least_squares_parts(task, functools.partial(FeasibleScores, steps=steps))
    return announced(FeasibleFit(*parts, rounds))


def _by_group(task: Task, first: _Step, iterate: bool) -> FeasibleFit:
    key, ols = task.keys["groups"], first.solution
    sums = first.residual_sums(key)
    levels, sizes = sums.levels(), sums["counts"]
    if small := [levels.values[i] for i in np.flatnonzero(sizes < SMALLEST_GROUP)]:
        raise DataError(f"too few rows for a variance (under {SMALLEST_GROUP}): {listed(small)}")
    start = sums["yy"] / sizes
    if flat := [
        levels.values[i] for i in np.flatnonzero(start <= _ZERO_VARIANCE * ols.noise**2 / ols.n)
    ]:
        raise DataError(f"the residuals are zero, so there is no variance, in {listed(flat)}")
    model = GroupVariances(levels, start, without_arrays(key), sizes * (1 - ols.rank / ols.n))

    rounds, change = 1, math.inf if iterate else 0.0
    while change > _SETTLED:
        step = _Step.of(task, reweighted(task.problem, model, key))
        variances = step.residual_sums(key)["yy"] / sizes
        rounds, change = rounds + 1, np.abs(variances / model.variances - 1).max()
        model, worst = replace(model, variances=variances), int(np.argmin(variances / start))
        if variances[worst] < _COLLAPSED * start[worst] or rounds > MAX_ITERATIONS:
            raise ConvergenceError(
                f"the variance of group {levels.values[worst]!r} keeps shrinking, because the "
                "model can fit its rows almost exactly; use iterate=False"
            )
    origin = f"by {key_name(key) or 'group'}{', iterated' if iterate else ''}"
    steps = IteratedGroups(key) if iterate else GroupSteps(key, first.factor, ols, sums)
    return _finish(task, Weighting("estimated", origin, model), key, steps, rounds)


def _by_function(task: Task, first: _Step, variance: Any) -> FeasibleFit:
    predictors, ols = learn_auxiliary(task.problem.source, variance, "variance"), first.solution
    line, floor = LinearPredictor.of(ols), ols.noise**2 / ols.n

    def log_squares(design: Design) -> Design:
        """Leave out residuals that are zero but for rounding, whose logs are noise."""
        e, z = line.residual(design), auxiliary_columns(predictors, design.table, variance)
        squares = e * e
        return design.changed(
            x=z, y=squares.log(), weights=(squares - floor).positive(), intercept=True
        )

    logs = least_squares(first.source.map(log_squares), True)[1]
    if logs.n == logs.rank or (logs.n < ols.n and logs.rank < logs.k):
        raise DataError(f"too few residuals are not zero to estimate the {logs.k} variance terms")
    model = VarianceFunction(predictors, logs)
    weighting = Weighting("estimated", column_name(variance), model)
    return _finish(task, weighting, variance, FunctionSteps(model, variance, first.factor), 1)
