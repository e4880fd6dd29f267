"""Ordinary and weighted least squares."""

from __future__ import annotations

from hetreg._errors import DataError
from hetreg._options import lists_keywords
from hetreg._passes.least_squares import least_squares
from hetreg._passes.problem import Problem, Reading, open_problem
from hetreg._types import Data, PerRow
from hetreg.covariance.estimators import resolve
from hetreg.models.linear_fit import LinearFit
from hetreg.models.weighting import Weighting, column_name


def fit_problem(problem: Problem, weighting: Weighting, cov: str) -> LinearFit:
    """Fit designs that already carry their weights."""
    name = resolve(cov, weighting.kind)
    factor, solution = least_squares(problem.source, problem.predictors.intercept)
    return LinearFit(problem, factor, solution, weighting, name)


def given_weighting(weights: PerRow, weight_kind: str) -> Weighting:
    """Describe the weights of a `wls` call."""
    if weights is None:
        raise DataError("wls needs weights=; ols fits without them")
    return Weighting(weight_kind, column_name(weights))


@lists_keywords
def ols(
    formula: str | Data,
    data: Data,
    *,
    cov: str = "auto",
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
) -> LinearFit:
    """Fit ordinary least squares, with errors that allow for unequal variances.

    Parameters
    ----------
    formula : str or array_like
        A formula such as ``"y ~ x + C(g)"``, or the predictors X. A formula is Python code:
        never build one from text that you do not trust.
    data : frame, dict or array_like
        A pandas, Polars or Arrow table or a dict of columns; or, after X, the response y.
    cov : str
        "auto" (HC3), "classical", "HC0" to "HC5", "HC4m", or "none" for coefficients only.
    intercept : bool
        Whether to put an intercept first.
    missing : {"drop", "raise"}
        What to do with a row in which any input is missing.
    threads : int, optional
        By default, the CPUs that the process may use. The result does not depend on it.

    Returns
    -------
    LinearFit

    Examples
    --------
    >>> import hetreg as hr
    >>> hr.ols("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]}).coef
    array([0.7, 2.2])
    """
    problem = open_problem(formula, data, Reading(intercept, missing, threads))
    return fit_problem(problem, Weighting(), cov)


@lists_keywords
def wls(
    formula: str | Data,
    data: Data,
    *,
    weights: PerRow,
    weight_kind: str = "precision",
    cov: str = "auto",
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
) -> LinearFit:
    """Fit weighted least squares.

    Parameters
    ----------
    formula, data
        ``(formula, data)`` or ``(X, y)``, as for `ols`.
    weights : str or array_like
        A column name, or a weight for each row. A row of weight zero is as if deleted.
    weight_kind : {"precision", "frequency", "probability"}
        Inverse variances up to scale, counts of repeated rows, or inverse sampling probabilities.
    cov, intercept, missing, threads
        As for `ols`.

    Returns
    -------
    LinearFit
    """
    weighting = given_weighting(weights, weight_kind)
    reading = Reading(intercept, missing, threads, weights, weight_kind)
    return fit_problem(open_problem(formula, data, reading), weighting, cov)
