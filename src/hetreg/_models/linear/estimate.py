"""Ordinary and weighted least squares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from hetreg._base.errors import DataError
from hetreg._base.options import lists_keywords
from hetreg._base.types import Data, PerRow
from hetreg._engine.problem import Problem, Reading, open_problem
from hetreg._fit.weighting import Weighting, column_name
from hetreg._inference.errors import Errors
from hetreg._models.linear.absorbed import AbsorbedFit
from hetreg._models.linear.result import LinearFit
from hetreg._solve.least_squares import least_squares

Fit = TypeVar("Fit", bound=LinearFit)


def fit_problem(
    problem: Problem, weighting: Weighting, errors: Errors, absorb: PerRow = None
) -> LinearFit:
    """Fit designs that already carry their weights."""
    return fit_as(LinearFit, AbsorbedFit, problem, weighting, errors, absorb)


def fit_as(
    plain: type[Fit],
    absorbed: Callable[..., Fit],
    problem: Problem,
    weighting: Weighting,
    errors: Errors,
    absorb: PerRow,
    **fields: Any,
) -> Fit:
    """Do the same for a kind of `LinearFit`, and its twin with an absorbed factor."""
    if absorb is not None:
        return absorbed(problem, weighting, errors, absorb, **fields)
    factor, solution = least_squares(problem.source, problem.predictors.intercept)
    return plain(problem, factor, solution, weighting, errors, **fields)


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
    cluster: PerRow = None,
    strata: PerRow = None,
    absorb: PerRow = None,
    df: str | None = None,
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
        With clusters: "auto" (CR2), "CR0" to "CR3". For surveys: "design".
    cluster : str or array_like, or a list of two, optional
        Labels of rows whose errors may be correlated; the sampling units of a survey.
    strata : str or array_like, optional
        A survey's strata.
    absorb : str or array_like, optional
        A factor whose levels each get an intercept, without dummies.
    df : {"satterthwaite", "residual"}, optional
        By default Satterthwaite's for CR2. With HC2 they are Bell and McCaffrey's.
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
    errors = Errors.of(cov, None, cluster, strata, df)
    reading = errors.reading(Reading(intercept, missing, threads), absorb)
    return fit_problem(open_problem(formula, data, reading), Weighting(), errors, absorb)


@lists_keywords
def wls(
    formula: str | Data,
    data: Data,
    *,
    weights: PerRow,
    weight_kind: str = "precision",
    cov: str = "auto",
    cluster: PerRow = None,
    strata: PerRow = None,
    absorb: PerRow = None,
    df: str | None = None,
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
    cov, cluster, strata, absorb, df, intercept, missing, threads
        As for `ols`.

    Returns
    -------
    LinearFit
    """
    weighting = given_weighting(weights, weight_kind)
    errors = Errors.of(cov, weight_kind, cluster, strata, df)
    reading = errors.reading(Reading(intercept, missing, threads, weights, weight_kind), absorb)
    return fit_problem(open_problem(formula, data, reading), weighting, errors, absorb)
