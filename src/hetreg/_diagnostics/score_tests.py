"""Tests that regress squared residuals on z: Breusch-Pagan, Cook-Weisberg and White."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from hetreg._base.errors import DataError, quietly
from hetreg._base.options import lists_keywords
from hetreg._base.results import TestResult, frozen
from hetreg._base.types import Codes
from hetreg._batch.lines import member_lines
from hetreg._batch.members import Groups
from hetreg._batch.result import BatchFit
from hetreg._batch.routes import fit_each_group
from hetreg._data.design import Design, check_width, requiring
from hetreg._diagnostics.residuals import ResidualView, checked_fit, whitened
from hetreg._engine.group_sums import code_sums
from hetreg._engine.problem import learn_auxiliary
from hetreg._engine.source import Source
from hetreg._engine.states import Factor
from hetreg._formula.auxiliary import auxiliary_columns, auxiliary_inputs
from hetreg._inference.distributions import chi2_pvalue
from hetreg._kernels.column import Column, constant, from_codes
from hetreg._models.linear.result import LinearFit
from hetreg._solve.least_squares import solve_factor

MAX_WHITE_TERMS = 2000

Regressors = Callable[[ResidualView], Sequence[Column]]


def white_size(p: int) -> int:
    """Count the predictors, their squares and their products."""
    return p * (p + 3) // 2


def white_terms(view: ResidualView) -> list[Column]:
    """Build them. Products are of standardised predictors, which keeps every digit."""
    products = [a * b for a, b in combinations_with_replacement(view.standardised(), 2)]
    return [*view.design.x, *products]


def fitted_and_square(view: ResidualView) -> list[Column]:
    """Build the short form of White's terms."""
    return [view.fitted, view.fitted * view.fitted]


def auxiliary_factor(fit: LinearFit, regressors: Regressors, z: Any = None) -> Factor:
    """Take one pass for the factor of [z, squared residual]."""
    estimate, given = fit.estimate, fit.given_factor

    def task(design: Design) -> Factor:
        view = ResidualView.of(estimate, given, design)
        return Factor.of(view.design.changed(x=regressors(view)))

    factor = (fit.rows.open() if z is None else fit.rows.open(z)).reduce(task)
    fit.rows.verify(factor, "z")
    return factor


def _result(
    explained: Any, total: Any, n: Any, df: Any, studentize: bool, method: str
) -> TestResult:
    with np.errstate(all="ignore"):
        statistic = np.where(
            total > 0, n * explained / np.asarray(total) if studentize else explained / 2, np.nan
        )
    statistic = np.where((df > 0) & (df < n - 1), statistic, np.nan)
    pvalue = chi2_pvalue(statistic, df)
    if statistic.ndim:
        return TestResult(frozen(statistic), frozen(pvalue), frozen(df), method)
    return TestResult(float(statistic), float(pvalue), df, method)


def score_test(factor: Factor, studentize: bool, method: str) -> TestResult:
    """Give n R², or half the explained sum of squares, from an auxiliary factor."""
    solution = solve_factor(factor, True, underdetermined=True)
    explained = float(solution.effects[1:] @ solution.effects[1:])
    return _result(explained, solution.tss, solution.n, solution.rank - 1, studentize, method)


def _batch_view(fits: BatchFit, design: Design, codes: Codes) -> ResidualView:
    """View a batch's rows in their input order, each with its own group's fit."""
    with np.errstate(all="ignore"):
        scale = np.sqrt(fits.nobs / fits.stack["rss"])
    usable = np.isfinite(scale)
    group = from_codes(np.where(np.append(usable, False)[codes], codes, -1))
    fitted, unit = member_lines(design, codes, fits.coef), group.lookup(np.where(usable, scale, 0))
    residual = whitened(design, design.y - fitted) * unit
    counts = design.counts()
    counts = counts and requiring(counts, [group])  # a bad count has already failed its group
    auxiliary = replace(
        design, y=residual * residual, weights=counts, intercept=True, refuse_missing=False
    )

    def centred(columns: Sequence[Column], scaled: bool) -> list[Column]:
        ones = auxiliary.changed(x=columns, y=constant(1)).also_requiring(auxiliary.y)
        sums = code_sums(ones, codes, len(fits))[0]
        means = sums["xy"] / np.maximum(sums["y"], 1)[:, None]
        deviations = [x - group.lookup(mean) for x, mean in zip(columns, means.T, strict=True)]
        if not scaled:
            return deviations
        sizes = Factor.of(replace(auxiliary, x=deviations)).deviations
        return [x * (1 / (size or 1)) for x, size in zip(deviations, sizes, strict=False)]

    return ResidualView(
        auxiliary, lambda: centred(design.x, True), centred([fitted * unit], False)[0]
    )


def _batch_test(
    fits: BatchFit, regressors: Regressors, studentize: bool, method: str
) -> TestResult:
    fits.run_again()
    if not isinstance(fits.members, Groups) or fits.members.whole_task().absorb:
        tests = [_member_test(fits, i, regressors, studentize, method) for i in range(len(fits))]
        statistic, pvalue, df = map(frozen, np.array(tests).reshape(-1, 3).T)
        return TestResult(statistic, pvalue, df, method)
    view, members = (
        _batch_view(fits, fits.members.whole_design(), fits.members.input_codes()),
        fits.members.split,
    )
    design = replace(view.design, x=regressors(view))
    design = design if members.order is None else design.take(members.order)
    stack = fit_each_group(replace(members, design=design), "none")
    explained = np.maximum(stack["tss"] - stack["rss"], 0)
    total = np.where(stack["n"] == fits.nobs, stack["tss"], np.nan)
    return _result(explained, total, stack["n"], stack["rank"].astype(int) - 1, studentize, method)


def _member_test(
    fits: BatchFit, index: int, regressors: Regressors, studentize: bool, method: str
) -> tuple[float, float, float]:
    if not fits.sigma[index] > 0:
        return np.nan, np.nan, 0
    with quietly():
        fit = fits.member(index)
    test = score_test(auxiliary_factor(fit, regressors), studentize, method)
    return test.statistic, test.pvalue, test.df


def _run(
    fit: Any, name: str, regressors: Regressors, studentize: bool, variant: str, z: Any = None
) -> TestResult:
    method = f"{name} test ({variant})"
    if isinstance(fit, BatchFit):
        if not fit.family.is_least_squares:
            raise DataError(f"the {name} test needs least-squares fits")
        if fit.model.weighting.kind == "probability":
            raise DataError(f"the {name} test does not apply to probability weights")
        return _batch_test(fit, regressors, studentize, method)
    result = score_test(
        auxiliary_factor(checked_fit(fit, f"the {name} test"), regressors, z), studentize, method
    )
    if result.df == 0:
        raise DataError(f"the {name} test has nothing to test against: z does not vary")
    if result.df >= fit.nobs - 1:
        raise DataError(f"{fit.nobs} rows are too few for the terms of the {name} test")
    return result


def _given(fit: Any, z: Any) -> tuple[Regressors, str]:
    source: Source[Design]
    if isinstance(fit, BatchFit):
        source = fit.members.whole_task().problem.source
    else:
        source = checked_fit(fit, "this test").rows.open(z)
    predictors = learn_auxiliary(source, z, "z")
    check_width(len(predictors.names))
    if len(predictors.names) > 100 and isinstance(fit, LinearFit):  # refuse before the long pass
        auxiliary_factor(fit, lambda view: auxiliary_inputs(view.design.table, z, "z")[:100], z)
    origin = z.lstrip("~ ") if isinstance(z, str) else "z"
    return lambda view: auxiliary_columns(predictors, view.design.table, z), origin


@lists_keywords
def breusch_pagan(fit: LinearFit | BatchFit, z: Any = None, studentize: bool = True) -> TestResult:
    """Test whether the error variance depends on the predictors.

    After a weighted fit, it tests whether the weights have made the variance constant.

    Parameters
    ----------
    fit : LinearFit or BatchFit
    z : str or array_like, optional
        What the variance may depend on: a one-sided formula, or an array with a row for each
        input row. By default the predictors. A constant is always added.
    studentize : bool
        Koenker's n R², which holds for any error distribution; or the original, for normal errors.

    Returns
    -------
    TestResult
        With arrays for a batch.
    """
    regressors, origin = (
        (lambda view: view.design.x, "the predictors") if z is None else _given(fit, z)
    )
    variant = "studentized" if studentize else "original"
    return _run(fit, "Breusch-Pagan", regressors, studentize, f"{variant}, on {origin}", z)


@lists_keywords
def cook_weisberg(fit: LinearFit | BatchFit, z: Any = None) -> TestResult:
    """Test whether the error variance changes with the fitted values, assuming normal errors.

    Parameters
    ----------
    fit, z
        As for `breusch_pagan`, but z is the fitted values by default.

    Returns
    -------
    TestResult
    """
    regressors, origin = (
        (lambda view: [view.fitted], "the fitted values") if z is None else _given(fit, z)
    )
    return _run(fit, "Cook-Weisberg", regressors, False, f"score test, on {origin}", z)


@lists_keywords
def white(fit: LinearFit | BatchFit, *, fitted: bool = False) -> TestResult:
    """Test for unequal variances of any form that biases classical errors.

    Parameters
    ----------
    fit : LinearFit or BatchFit
    fitted : bool
        Use the fitted values and their square, rather than the predictors, their squares and
        their products, of which there may be 2,000.

    Returns
    -------
    TestResult
        With arrays for a batch.
    """
    if fitted:
        return _run(fit, "White", fitted_and_square, True, "on the fitted values and their square")
    if (size := white_size(len(getattr(fit, "names", " ")) - 1)) > MAX_WHITE_TERMS:
        raise DataError(
            f"White's test would have {size:,} terms, and the limit is {MAX_WHITE_TERMS:,}; "
            "white(fit, fitted=True) tests on the fitted values"
        )
    return _run(fit, "White", white_terms, True, "on the predictors, squares and products")
