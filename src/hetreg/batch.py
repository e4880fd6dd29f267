"""Many fits in one call: by group, from stacked arrays, or for many responses."""

from __future__ import annotations

from typing import Any

from hetreg._options import lists_keywords
from hetreg._passes.problem import Reading
from hetreg._types import Data, PerRow
from hetreg.covariance.estimators import resolve
from hetreg.models.batch_fit import BatchFit
from hetreg.models.batch_layouts import open_batch
from hetreg.models.weighting import Weighting
from hetreg.models.wls import given_weighting

__all__ = ["ols", "wls"]


@lists_keywords
def ols(
    formula: str | Data,
    data: Data,
    *,
    by: Any = None,
    cov: str = "auto",
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
    progress: bool = False,
) -> BatchFit:
    """Fit ordinary least squares many times.

    A fit that fails gets a status and NaN, and the others finish.

    Parameters
    ----------
    formula, data
        ``(formula, data)`` or ``(X, y)`` with `by`; ``(X[fits, n, p], y[fits, n])``; or
        ``(X[n, p], Y[n, responses])``.
    by : str, array_like or list of them, optional
        The key or keys to group rows by. The rows need not be sorted.
    cov, intercept, missing, threads
        As for `hetreg.ols`.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    BatchFit
    """
    name, reading = resolve(cov, None), Reading(intercept, missing, threads)
    return BatchFit(open_batch(formula, data, by, reading), Weighting(), name, progress)


@lists_keywords
def wls(
    formula: str | Data,
    data: Data,
    *,
    weights: PerRow,
    weight_kind: str = "precision",
    by: Any = None,
    cov: str = "auto",
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
    progress: bool = False,
) -> BatchFit:
    """Fit weighted least squares many times.

    Parameters
    ----------
    formula, data, by, progress
        As for `hetreg.batch.ols`.
    weights : str or array_like
        One for each row. Stacked fits may share one vector of weights.
    weight_kind, cov, intercept, missing, threads
        As for `hetreg.wls`.

    Returns
    -------
    BatchFit
    """
    weighting, name = given_weighting(weights, weight_kind), resolve(cov, weight_kind)
    reading = Reading(intercept, missing, threads, weights, weight_kind)
    return BatchFit(open_batch(formula, data, by, reading), weighting, name, progress)
