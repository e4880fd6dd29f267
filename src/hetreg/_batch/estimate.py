"""Fits a batch: by the compiled routes if they have its covariance, else one member at a time."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from hetreg._base.errors import ConvergenceError, TooFewClusters, TooFewRows, listed, quietly, warn
from hetreg._base.extras import progress_bar
from hetreg._base.results import frozen
from hetreg._batch.layouts import Layout
from hetreg._batch.members import Members
from hetreg._batch.outcomes import Family, Outcomes, status_names
from hetreg._batch.result import BatchFit
from hetreg._batch.routes import Stack
from hetreg._engine.threads import run_in_order
from hetreg._fit.task import Task, open_task
from hetreg._fit.weighting import Weighting
from hetreg._inference.classical import Classical, NoCovariance
from hetreg._inference.covariance import Inputs
from hetreg._inference.robust import Robust
from hetreg._models.linear.estimate import fit_least_squares

_FAILURES = ("too_few_rows", "bad_value", "out_of_range")
_COMPILED = (NoCovariance, Classical, Robust)
_WORTH_A_THREAD = 4000  # rows; a smaller fit holds the GIL for most of its time


def least_squares_family(task: Task) -> Family:
    """Describe least squares."""
    statistics = (
        ("sigma", "r2", "r2_adj", "r2_within") if task.absorb else ("sigma", "r2", "r2_adj")
    )
    return Family(fit_least_squares, dict.fromkeys(statistics, ()), is_least_squares=True)


def fit_layout(layout: Layout, weighting: Weighting) -> BatchFit:
    """Fit least squares to every member."""
    task = open_task(layout.formula, layout.data, layout.options, weighting, weights=layout.weights)
    return fit_batch(layout.members(task))


def fit_batch(members: Members, family: Family | None = None) -> BatchFit:
    """Fit every member, and warn once of those that fail. The default family is least squares."""
    task = members.whole_task()
    family, covariance = family or least_squares_family(task), task.covariance
    is_compiled = family.is_least_squares and not task.absorb and isinstance(covariance, _COMPILED)
    with_degrees = is_compiled and isinstance(covariance, Robust) and covariance.satterthwaite
    with progress_bar(task.progress and is_compiled, len(members), "fits") as advance:
        stack = members.fit_compiled(
            covariance.name if is_compiled else "none", advance, with_degrees=with_degrees
        )
    if members.split.design.refuse_missing and stack["n_missing"].any():
        members.refuse_missing(stack)
    n_dropped = stack["n_missing"]
    if members.split.design.subset is not None:
        n_dropped = n_dropped - members.excluded_counts()
    outcomes = None if is_compiled else _fit_one_by_one(members, family, stack)
    names = (
        (fit.cov for fit in outcomes.fits or () if fit and fit.cov != "none")
        if outcomes
        else iter(())
    )
    n_unkeyed = members.whole_design().table.n_rows - members.split.design.table.n_rows
    counts = frozen(n_dropped.astype(np.int64)), n_unkeyed
    fits = BatchFit(
        members,
        task.model(),
        family,
        stack,
        outcomes,
        next(names, covariance.name),
        *counts,
        fit_batch,
        members.split.design.threads,
    )
    if outcomes or stack.status.any():
        _warn_of_failures(fits)
    return fits


def _fit_member(task: Task, family: Family, status: str) -> tuple[Any, str]:
    """Give a fit, if any, and its status. A refused option is no member's fault, and raises."""
    try:
        with quietly():
            fit = family.fit(task)
    except TooFewClusters:
        without_errors = replace(task, covariance=NoCovariance(Inputs()))
        fit, status = _fit_member(without_errors, family, status)
        return fit, "too_few_clusters" if fit else status
    except TooFewRows:
        return None, "too_few_rows"
    except ConvergenceError:
        return None, "not_converged"
    if status == "ok" and np.isnan(fit.coef).any():
        return fit, "collinear"
    if status == "ok" and fit.cov != "none" and np.isnan(fit.se).any():
        return fit, "errors_unknown"
    return fit, status


def _fit_one_by_one(members: Members, family: Family, screen: Stack) -> Outcomes:
    """Fit the members that least squares has not ruled out."""
    count, threads, screened = (
        len(members),
        members.split.design.threads,
        status_names(screen).tolist(),
    )
    in_parallel = count > 8 and screen["n"].sum() > _WORTH_A_THREAD * count
    outcomes: list[tuple[Any, str]] = []

    def work(i: int) -> tuple[Any, str]:
        if screened[i] in _FAILURES:
            return None, screened[i]
        return _fit_member(
            members.task_of(i, threads=1 if in_parallel else threads, refuse_missing=False),
            family,
            screened[i],
        )

    with progress_bar(members.whole_task().progress, count, "fits") as advance:

        def take(outcome: tuple[Any, str]) -> None:
            outcomes.append(outcome)
            advance(1)

        run_in_order(count, work, take, threads if in_parallel else 1)
    fits, status = zip(*outcomes, strict=True)
    return Outcomes(frozen(np.array(status)), {}, fits)


def _warn_of_failures(fits: BatchFit) -> None:
    if len(failed := np.flatnonzero(fits.status != "ok")):
        kinds = ", ".join(
            f"{n:,} {status}" for status, n in Counter(fits.status[failed].tolist()).items()
        )
        warn(
            f"{len(failed):,} of {len(fits):,} fits have NaN results ({kinds}), such as "
            f"{listed(fits.keys[failed], 3)}; see .status"
        )
