"""Fits to data larger than memory. The estimators are the usual ones, run over chunks."""

from __future__ import annotations

from typing import Any

from hetreg._base.options import lists_keywords
from hetreg._engine.problem import Reading
from hetreg._engine.streams import open_stream
from hetreg._fit.weighting import Weighting, column_name, optional_weighting
from hetreg._inference.errors import Errors
from hetreg._io.csv_files import csv
from hetreg._models.accumulator.accumulator import Accumulator
from hetreg._models.accumulator.sums import Sums
from hetreg._models.feasible.estimate import FeasibleFit, FeasibleOptions, fit_feasible
from hetreg._models.linear.estimate import fit_problem
from hetreg._models.linear.known_variances import known_reading, known_variances
from hetreg._models.linear.result import LinearFit
from hetreg._models.location_scale.options import ScaleOptions
from hetreg._models.location_scale.result import LocationScaleFit

__all__ = ["Accumulator", "Sums", "csv", "fgls", "gls", "location_scale", "ols", "wls"]


@lists_keywords
def ols(
    formula: Any,
    source: Any = None,
    *,
    cov: str = "auto",
    cluster: Any = None,
    strata: Any = None,
    absorb: Any = None,
    df: str | None = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
    progress: bool = False,
) -> LinearFit:
    """Fit ordinary least squares, reading the source once for each pass.

    Parameters
    ----------
    formula : str or source
        A formula; or, alone, a source of ``(X, y)`` chunks; or a Dask array X.
    source : path, glob, dataset, frame or callable
        CSV or Parquet files, an Arrow dataset, a Polars LazyFrame, a DuckDB relation, a Dask
        DataFrame, or a function that returns a fresh iterator of frames. After X, the Dask y.
    cov, cluster, strata, absorb, df, intercept, missing, threads
        As for `hetreg.ols`.
    progress : bool
        Whether to show a bar for each pass.

    Returns
    -------
    LinearFit
        Diagnostics read the source again. It has no `fitted`, `resid` or `leverage`.
    """
    errors = Errors.of(cov, None, cluster, strata, df)
    reading = errors.reading(Reading(intercept, missing, threads), absorb)
    problem = open_stream(formula, source, reading, False, progress)
    return fit_problem(problem, Weighting(), errors, absorb)


@lists_keywords
def wls(
    formula: Any,
    source: Any = None,
    *,
    weights: Any = None,
    weight_kind: str = "precision",
    cov: str = "auto",
    cluster: Any = None,
    strata: Any = None,
    absorb: Any = None,
    df: str | None = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
    progress: bool = False,
) -> LinearFit:
    """Fit weighted least squares, reading the source once for each pass.

    Parameters
    ----------
    formula, source, progress
        As for `hetreg.stream.ols`. Chunks of arrays are ``(X, y, weights)``.
    weights : str or Dask array
        A column's name.
    weight_kind, cov, cluster, strata, absorb, df, intercept, missing, threads
        As for `hetreg.wls`.

    Returns
    -------
    LinearFit
    """
    errors = Errors.of(cov, weight_kind, cluster, strata, df)
    reading = errors.reading(Reading(intercept, missing, threads, weights, weight_kind), absorb)
    problem = open_stream(formula, source, reading, True, progress)
    return fit_problem(problem, Weighting(weight_kind, column_name(weights)), errors, absorb)


@lists_keywords
def gls(
    formula: str,
    source: Any,
    *,
    variances: Any,
    groups: str | None = None,
    cov: str = "auto",
    cluster: Any = None,
    strata: Any = None,
    absorb: Any = None,
    df: str | None = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
    progress: bool = False,
) -> LinearFit:
    """Fit least squares with known variances, reading the source once for each pass.

    Parameters
    ----------
    formula, source, progress
        As for `hetreg.stream.ols`.
    variances, groups, cov, cluster, strata, absorb, df, intercept, missing, threads
        As for `hetreg.gls`.

    Returns
    -------
    LinearFit
    """
    errors = Errors.of(cov, "known", cluster, strata, df)
    reading = known_reading(Reading(intercept, missing, threads), variances, groups)
    problem = open_stream(formula, source, errors.reading(reading, absorb), False, progress)
    return fit_problem(*known_variances(problem, variances, groups), errors, absorb)


@lists_keywords
def fgls(
    formula: str,
    source: Any,
    *,
    groups: str | None = None,
    variance: str | None = None,
    iterate: bool = False,
    cov: str = "auto",
    cluster: Any = None,
    strata: Any = None,
    absorb: Any = None,
    df: str | None = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
    progress: bool = False,
) -> FeasibleFit:
    """Fit feasible GLS, reading the source once for each pass.

    Parameters
    ----------
    formula, source, progress
        As for `hetreg.stream.ols`.
    groups, variance, iterate, cov, cluster, strata, absorb, df, intercept, missing, threads
        As for `hetreg.fgls`.

    Returns
    -------
    FeasibleFit
    """
    errors = Errors.of(cov, "estimated", cluster, strata, df)
    options = FeasibleOptions(groups, variance, iterate, errors, absorb)
    reading = options.reading(Reading(intercept, missing, threads))
    return fit_feasible(open_stream(formula, source, reading, False, progress), options)


@lists_keywords
def location_scale(
    formula: Any,
    source: Any = None,
    *,
    scale: str | None = None,
    link: str = "log",
    method: str = "ml",
    weights: Any = None,
    weight_kind: str = "precision",
    cov: str = "auto",
    cluster: str | None = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
    progress: bool = False,
) -> LocationScaleFit:
    """Fit location-scale regression, in two passes a step, or three for REML.

    Parameters
    ----------
    formula, source, progress
        As for `hetreg.stream.ols`.
    scale, link, method, weights, weight_kind, cov, cluster, intercept, missing, threads
        As for `hetreg.location_scale`.

    Returns
    -------
    LocationScaleFit
    """
    options = ScaleOptions(
        scale, link, method, optional_weighting(weights, weight_kind), cov, cluster
    )
    reading = options.reading(Reading(intercept, missing, threads, weights, weight_kind))
    problem = open_stream(formula, source, reading, weights is not None, progress)
    return LocationScaleFit(problem, options.learn(problem), options)
