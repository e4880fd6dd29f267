"""Feasible generalized least squares, as a family of a batch."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from hetreg._base.errors import DataError, TooFewClusters, TooFewRows
from hetreg._base.types import Data, PerRow
from hetreg._batch.estimate import least_squares_family
from hetreg._batch.outcomes import Family
from hetreg._fit.task import Task, open_task
from hetreg._fit.weighting import Weighting
from hetreg._models.feasible.estimate import _by_function, _by_group, _Step
from hetreg._models.feasible.estimated_weights import feasible_covariance
from hetreg._models.feasible.result import FeasibleFit


def feasible_task(
    formula: Any,
    data: Data,
    groups: PerRow,
    variance: Any,
    iterate: bool,
    options: Mapping[str, Any],
) -> Task:
    """Check the arguments, and the variance's predictors, whose faults are no member's."""
    if (groups is None) == (variance is None) or (iterate and groups is None):
        raise DataError("fgls needs either groups=, which may be iterated, or variance=")
    weighting, labels = Weighting("estimated"), {"groups": groups}
    own: dict[str, Any] = {"labels": labels, "auxiliary": {"variance": variance}}
    return open_task(formula, data, options, weighting, feasible_covariance, **own)


def feasible_family(task: Task, variance: Any, iterate: bool) -> Family:
    """Describe it. Its statistics are those of least squares."""
    fit = functools.partial(_fit_member, variance=variance, iterate=iterate)
    return Family(fit, least_squares_family(task).shapes)


def _fit_member(task: Task, variance: Any, iterate: bool) -> FeasibleFit:
    """Count it against the member alone if its residuals cannot give the variances."""
    try:
        first = _Step.of(task, task.problem)
        if first.solution.rss == 0:
            raise TooFewRows("the model fits every row exactly")
        if variance is None:
            return _by_group(task, first, iterate)
        return _by_function(task, first, variance)
    except DataError as error:
        if isinstance(error, TooFewClusters | TooFewRows):
            raise
        raise TooFewRows(str(error)) from error
