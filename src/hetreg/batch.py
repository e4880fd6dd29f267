"""Many fits in one call: by group, from stacked arrays, or for many responses."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from hetreg._base.options import FitOptions, LeastSquaresOptions, lists_keywords
from hetreg._base.types import Data, PerRow, Seed
from hetreg._batch.estimate import fit_batch, fit_layout
from hetreg._batch.layouts import read_layout
from hetreg._batch.outcomes import Family
from hetreg._batch.result import BatchFit
from hetreg._fit.weighting import Weighting
from hetreg._models.linear.estimate import given_weighting
from hetreg._models.location_scale.estimate import fit_location_scale, scale_names, scale_task
from hetreg._models.quantile.estimate import fit_quantiles, quantile_task

__all__ = ["location_scale", "ols", "quantile", "wls"]


@lists_keywords
def ols(
    formula: str | Data, data: Data, *, by: Any = None, **options: Unpack[LeastSquaresOptions]
) -> BatchFit:
    """Fit ordinary least squares many times.

    A fit that fails gets a status and NaN, and the others finish. A formula's levels, means and
    knots come from all rows, so that a coefficient means the same in every group.

    Parameters
    ----------
    formula, data
        ``(formula, data)`` or ``(X, y)`` with `by`; ``(X[fits, n, p], y[fits, n])``; or
        ``(X[n, p], Y[n, responses])``.
    by : str, array_like, or a list or frame of them, optional
        The key or keys to group rows by. The rows need not be sorted.
    **options
        As for `hetreg.ols`. With stacked arrays, labels and `subset` have the shape of y, or of
        one fit's.

    Returns
    -------
    BatchFit
    """
    return fit_layout(read_layout(formula, data, by, None, options), Weighting())


@lists_keywords
def wls(
    formula: str | Data,
    data: Data,
    *,
    weights: PerRow,
    weight_kind: str = "precision",
    by: Any = None,
    **options: Unpack[LeastSquaresOptions],
) -> BatchFit:
    """Fit weighted least squares many times.

    Parameters
    ----------
    formula, data, by, **options
        As for `hetreg.batch.ols`.
    weights, weight_kind
        As for `hetreg.wls`. Stacked fits may share one vector of weights.

    Returns
    -------
    BatchFit
    """
    weighting = given_weighting(weights, weight_kind)
    return fit_layout(read_layout(formula, data, by, weights, options), weighting)


@lists_keywords
def quantile(
    formula: str | Data,
    data: Data,
    *,
    by: Any = None,
    q: Any = 0.5,
    weights: PerRow = None,
    weight_kind: str = "precision",
    draws: int = 200,
    seed: Seed = None,
    **options: Unpack[FitOptions],
) -> BatchFit:
    """Fit quantile regression many times.

    Parameters
    ----------
    formula, data, by
        As for `hetreg.batch.ols`.
    q, weights, weight_kind, draws, seed, **options
        As for `hetreg.quantile`.

    Returns
    -------
    BatchFit
    """
    if isinstance(seed, np.random.Generator):  # members must not share a stream between threads
        seed = int(seed.integers(2**63))
    layout = read_layout(formula, data, by, weights, options)
    quiet = {**layout.options, "progress": False}  # the batch has one bar for all members
    task = quantile_task(
        layout.formula, layout.data, q, layout.weights, weight_kind, draws, seed, quiet
    )
    family = Family(
        functools.partial(fit_quantiles, q=q), {"loss": np.shape(q)}, {"q": np.array(q)}
    )
    return fit_batch(layout.members(replace(task, progress=options.get("progress", False))), family)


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
    **options: Unpack[FitOptions],
) -> BatchFit:
    """Fit location-scale regression many times.

    Parameters
    ----------
    formula, data, by
        As for `hetreg.batch.ols`.
    scale, link, method, weights, weight_kind, **options
        As for `hetreg.location_scale`. With stacked arrays, `scale` is stacked too.

    Returns
    -------
    BatchFit
    """
    if np.ndim(scale) > 1 and not isinstance(formula, str) and np.ndim(formula) == 3:
        scale = np.reshape(scale, (np.prod(np.shape(scale)[:2]), -1))
    layout = read_layout(formula, data, by, weights, options)
    task, own = scale_task(
        layout.formula,
        layout.data,
        scale,
        link,
        method,
        layout.weights,
        weight_kind,
        layout.options,
    )
    names = scale_names(task, own)
    shapes = {"scale_coef": (len(names),), "scale_se": (len(names),), "loglik": ()}
    family = Family(
        functools.partial(fit_location_scale, scale=own), shapes, {"scale_names": names}
    )
    return fit_batch(layout.members(task), family)
