"""Many fits in one call: by group, from stacked arrays, or for many responses."""

from __future__ import annotations

from typing import Any

import numpy as np

from hetreg._base.options import lists_keywords
from hetreg._base.types import Data, PerRow, Seed
from hetreg._batch.layouts import Batch, open_batch
from hetreg._batch.loop import AbsorbedFits, LoopedFits
from hetreg._batch.result import BatchFit
from hetreg._engine.problem import Reading
from hetreg._fit.weighting import Weighting, optional_weighting
from hetreg._inference.errors import Errors
from hetreg._models.linear.estimate import given_weighting
from hetreg._models.location_scale.options import ScaleOptions
from hetreg._models.location_scale.result import LocationScaleFit
from hetreg._models.quantile.estimate import QuantileOptions, fit_quantiles

__all__ = ["location_scale", "ols", "quantile", "wls"]


def _fit_all(
    batch: Batch, weighting: Weighting, errors: Errors, absorb: PerRow, progress: bool
) -> BatchFit | LoopedFits:
    if absorb is None:
        return BatchFit(batch, weighting, errors, progress)
    return AbsorbedFits(batch, weighting, errors, absorb, progress)


@lists_keywords
def ols(
    formula: str | Data,
    data: Data,
    *,
    by: Any = None,
    cov: str = "auto",
    cluster: PerRow = None,
    strata: PerRow = None,
    absorb: PerRow = None,
    df: str | None = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
    progress: bool = False,
) -> Any:
    """Fit ordinary least squares many times.

    A fit that fails gets a status and NaN, and the others finish. A formula's levels, means and
    knots come from all rows, so that a coefficient means the same in every group.

    Parameters
    ----------
    formula, data
        ``(formula, data)`` or ``(X, y)`` with `by`; ``(X[fits, n, p], y[fits, n])``; or
        ``(X[n, p], Y[n, responses])``.
    by : str, array_like or list of them, optional
        The key or keys to group rows by. The rows need not be sorted.
    cov, cluster, strata, absorb, df, intercept, missing, threads
        As for `hetreg.ols`.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    BatchFit, or LoopedFits with `absorb`
    """
    errors = Errors.of(cov, None, cluster, strata, df)
    reading = errors.reading(Reading(intercept, missing, threads), absorb)
    return _fit_all(open_batch(formula, data, by, reading), Weighting(), errors, absorb, progress)


@lists_keywords
def wls(
    formula: str | Data,
    data: Data,
    *,
    weights: PerRow,
    weight_kind: str = "precision",
    by: Any = None,
    cov: str = "auto",
    cluster: PerRow = None,
    strata: PerRow = None,
    absorb: PerRow = None,
    df: str | None = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
    progress: bool = False,
) -> Any:
    """Fit weighted least squares many times.

    Parameters
    ----------
    formula, data, by, progress
        As for `hetreg.batch.ols`.
    weights : str or array_like
        One for each row. Stacked fits may share one vector of weights.
    weight_kind, cov, cluster, strata, absorb, df, intercept, missing, threads
        As for `hetreg.wls`.

    Returns
    -------
    BatchFit, or LoopedFits with `absorb`
    """
    weighting = given_weighting(weights, weight_kind)
    errors = Errors.of(cov, weight_kind, cluster, strata, df)
    reading = errors.reading(Reading(intercept, missing, threads, weights, weight_kind), absorb)
    return _fit_all(open_batch(formula, data, by, reading), weighting, errors, absorb, progress)


@lists_keywords
def quantile(
    formula: str | Data,
    data: Data,
    *,
    by: Any = None,
    q: Any = 0.5,
    weights: PerRow = None,
    weight_kind: str = "precision",
    cov: str = "nid",
    cluster: PerRow = None,
    draws: int = 200,
    seed: Seed = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
    progress: bool = False,
) -> LoopedFits:
    """Fit quantile regression many times.

    Parameters
    ----------
    formula, data, by, progress
        As for `hetreg.batch.ols`.
    q, weights, weight_kind, cov, cluster, draws, seed, intercept, missing, threads
        As for `hetreg.quantile`.

    Returns
    -------
    LoopedFits
    """
    if isinstance(seed, np.random.Generator):  # members must not share a stream between threads
        seed = int(seed.integers(2**63))
    options = QuantileOptions(
        q, optional_weighting(weights, weight_kind), cov, cluster, draws, seed
    )
    reading = Reading(intercept, missing, threads, weights, weight_kind).with_labels(
        cluster=cluster
    )
    batch = open_batch(formula, data, by, reading)
    shape = (*np.shape(q), len(batch.problem.predictors.names) + batch.problem.predictors.intercept)
    shapes = {"coef": shape, "se": shape, "loss": shape[:-1]}
    return LoopedFits(
        batch, lambda part: fit_quantiles(part, options), shapes, progress, q=np.array(q)
    )


@lists_keywords
def location_scale(
    formula: str | Data,
    data: Data,
    *,
    by: Any = None,
    scale: Any = None,
    link: str = "log",
    method: str = "ml",
    weights: PerRow = None,
    weight_kind: str = "precision",
    cov: str = "auto",
    cluster: PerRow = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
    progress: bool = False,
) -> LoopedFits:
    """Fit location-scale regression many times.

    Parameters
    ----------
    formula, data, by, progress
        As for `hetreg.batch.ols`.
    scale, link, method, weights, weight_kind, cov, cluster, intercept, missing, threads
        As for `hetreg.location_scale`. With stacked arrays, `scale` is stacked too.

    Returns
    -------
    LoopedFits
    """
    if np.ndim(scale) > 1 and not isinstance(formula, str) and np.ndim(formula) == 3:
        scale = np.reshape(scale, (np.prod(np.shape(scale)[:2]), -1))
    options = ScaleOptions(
        scale, link, method, optional_weighting(weights, weight_kind), cov, cluster
    )
    reading = options.reading(Reading(intercept, missing, threads, weights, weight_kind))
    batch = open_batch(formula, data, by, reading)
    mean, spread = batch.problem.predictors, options.learn(batch.problem)
    names = ("Intercept", *(spread or mean).names)
    k, q = (len(mean.names) + mean.intercept,), (len(names),)
    shapes = {"coef": k, "se": k, "scale_coef": q, "scale_se": q, "loglik": ()}
    return LoopedFits(
        batch,
        lambda part: LocationScaleFit(part, spread, options),
        shapes,
        progress,
        scale_names=names,
    )
