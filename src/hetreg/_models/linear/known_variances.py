"""Least squares with known variances, or with a known covariance matrix."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from hetreg._base.errors import DataError, listed
from hetreg._base.options import lists_keywords
from hetreg._base.types import Data, Floats, PerRow
from hetreg._data.design import Design
from hetreg._data.labels import factorize, object_array, plain
from hetreg._engine.per_row import evaluate
from hetreg._engine.problem import Problem, Reading, open_problem
from hetreg._engine.states import Tally
from hetreg._fit.weighting import GroupVariances, VarianceModel, Weighting, column_name
from hetreg._inference.errors import Errors
from hetreg._models.linear.correlated import CorrelatedFit
from hetreg._models.linear.estimate import fit_problem
from hetreg._models.linear.result import LinearFit


@lists_keywords
def gls(
    formula: str | Data,
    data: Data,
    *,
    variances: PerRow | Mapping[Any, float] = None,
    groups: PerRow = None,
    omega: Any = None,
    cov: str = "auto",
    cluster: PerRow = None,
    strata: PerRow = None,
    absorb: PerRow = None,
    df: str | None = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
) -> LinearFit:
    """Fit generalized least squares, given the errors' variances or their covariance matrix.

    Parameters
    ----------
    formula, data
        ``(formula, data)`` or ``(X, y)``, as for `ols`.
    variances : str, array_like or mapping, optional
        Each row's error variance or, with `groups`, a mapping from label to variance.
    groups : str or array_like, optional
        Each row's label.
    omega : array_like of shape (n, n), optional
        The errors' covariance matrix, up to scale.
    cov : str
        "auto" is "exact" (no estimated scale, z inference) for `variances`, and "classical"
        for `omega`. The covariances of `ols` apply to the whitened rows.
    cluster, strata, absorb, df, intercept, missing, threads
        As for `ols`. `omega` takes no clusters, strata or absorbed factor.

    Returns
    -------
    LinearFit
    """
    if (variances is None) == (omega is None) or (omega is not None and groups is not None):
        raise DataError("gls needs variances=, or groups= with variances=, or omega= alone")
    errors = Errors.of(cov, "known" if omega is None else "omega", cluster, strata, df)
    reading = errors.reading(Reading(intercept, missing, threads), absorb)
    if omega is None:
        problem = open_problem(formula, data, known_reading(reading, variances, groups))
        return fit_problem(*known_variances(problem, variances, groups), errors, absorb)
    if absorb is not None:
        raise DataError("whitening by omega mixes the levels' rows: use C(...), not absorb=")
    return CorrelatedFit(open_problem(formula, data, reading), omega, errors)


def known_reading(reading: Reading, variances: Any, groups: PerRow) -> Reading:
    """Add the variances, or their groups, to the row mask."""
    if groups is not None:
        return reading.with_labels(groups=groups)
    if variances is None:
        raise DataError("gls needs variances=")
    if isinstance(variances, Mapping):
        raise DataError("variances by label need groups=, which gives each row's label")
    return replace(reading, variances=variances)


def known_variances(problem: Problem, variances: Any, groups: PerRow) -> tuple[Problem, Weighting]:
    """Describe the variances and, if they are by group, weight the rows."""
    if groups is None:
        return problem, Weighting("known", column_name(variances))
    model = GroupVariances(_checked_variances(variances), column_name(groups))

    def check(design: Design) -> Tally:
        labels = design.table.labels(groups, "groups")
        unknown = labels.recode(labels.positions_in(list(model.variances))) < 0
        if unknown.any() and len(rows := np.flatnonzero(unknown * design.kept_counts())):
            absent = listed(plain(labels.levels[list(dict.fromkeys(labels.codes[rows]))]))
            where = design.table.locate(int(rows[0]))
            raise DataError(f"variances has no entry for group {absent} ({where})")
        return Tally.empty()

    problem.source.reduce(check)
    origin = f"by {column_name(groups) or 'group'}"
    return reweighted(problem, model, groups), Weighting("known", origin, model)


def reweighted(problem: Problem, model: VarianceModel, given: PerRow) -> Problem:
    """Weight the problem's rows by a model of their variances."""
    source = problem.source.map(lambda d: replace(d, weights=model.weights(d.table, given, False)))
    return replace(problem, source=source)


def _checked_variances(variances: Any) -> dict[Any, float]:
    if not hasattr(variances, "items"):
        raise DataError("with groups=, variances must map each label to its variance")
    given = dict(variances.items())
    for label, value in given.items():
        if not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise DataError(f"variances gives group {label!r} {value!r}; it must be positive")
    labels = factorize(object_array(list(given)), "variances")
    levels = plain(labels.levels)
    return {
        levels[c]: float(v) for c, v in zip(labels.codes, given.values(), strict=True) if c >= 0
    }


def whiten(X: Data, y: PerRow, variances: PerRow) -> tuple[Floats, Floats]:
    """Divide each row by its error's standard deviation.

    Parameters
    ----------
    X : array_like of shape (n, k)
        The whole design. Include the column of ones: it is rescaled like the others.
    y, variances : array_like of shape (n,)

    Returns
    -------
    X, y : ndarray
        Rows for ``ols(X, y, intercept=False)``. A row with a missing value is NaN.
    """
    design = open_problem(X, y, Reading(intercept=False, variances=variances)).source.sample()
    assert design.weights is not None
    root = design.weights.sqrt()
    columns = evaluate(design, [column * root for column in (*design.x, design.y)])[0]
    return columns[:-1].T, columns[-1]
