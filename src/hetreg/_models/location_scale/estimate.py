"""Location-scale regression: a model of the mean and one of the spread, fitted together."""

from __future__ import annotations

from typing import Any

from hetreg._base.options import lists_keywords
from hetreg._base.types import Data, PerRow
from hetreg._engine.problem import Reading, open_problem
from hetreg._fit.weighting import optional_weighting
from hetreg._models.location_scale.options import ScaleOptions
from hetreg._models.location_scale.result import LocationScaleFit


@lists_keywords
def location_scale(
    formula: str | Data,
    data: Data,
    *,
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
) -> LocationScaleFit:
    """Fit y ~ N(x'b, σ²), with σ or log σ linear in z.

    Parameters
    ----------
    formula, data
        ``(formula, data)`` or ``(X, y)``, as for `ols`.
    scale : str or array_like, optional
        A one-sided formula, or an array z; by default the mean's predictors. It gets an intercept.
    link : {"log", "identity"}
        On σ. Programs that model log σ² report coefficients twice these.
    method : {"ml", "reml"}
    weights, weight_kind
        As for `wls`. Under precision weights, the variance is σ² / w.
    cov : {"auto", "sandwich", "classical", "none"}
        "auto" is the sandwich, and "classical" the inverse of the observed information.
    cluster : str or array_like, optional
        Labels of rows whose errors may be correlated.
    intercept, missing, threads
        As for `ols`.

    Returns
    -------
    LocationScaleFit

    Raises
    ------
    ConvergenceError
        If the likelihood grows without bound as some row's σ goes to 0.
    """
    options = ScaleOptions(
        scale, link, method, optional_weighting(weights, weight_kind), cov, cluster
    )
    reading = options.reading(Reading(intercept, missing, threads, weights, weight_kind))
    problem = open_problem(formula, data, reading)
    return LocationScaleFit(problem, options.learn(problem), options)
