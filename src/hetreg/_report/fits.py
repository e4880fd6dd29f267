"""Summaries of least-squares fits and of tests."""

from __future__ import annotations

import math

import numpy as np

from hetreg._base.report import Block, Grid, Report, degrees, describe, number, pvalue
from hetreg._base.results import TestResult
from hetreg._diagnostics.wild import WildBootstrap
from hetreg._fit.estimates import Estimates
from hetreg._fit.regression import Regression
from hetreg._models.feasible.estimate import FeasibleFit
from hetreg._models.linear.result import LinearFit

_TITLES = {
    None: "Ordinary least squares",
    "known": "Generalized least squares",
    "omega": "Generalized least squares",
    "estimated": "Feasible generalized least squares",
}
_WEIGHTS = {
    None: "none",
    "known": "known variances",
    "omega": "a covariance matrix, known up to scale",
    "estimated": "estimated variances",
}


def heading(title: str, fit: Regression) -> list[str]:
    """Give the model and its rows."""
    dropped = f" ({fit.n_dropped:,} dropped for missing values)" * bool(fit.n_dropped)
    return [f"{title}: {fit.formula}" if fit.formula else title, f"Rows: {fit.nobs:,}{dropped}"]


def coefficient_grid(fit: Estimates, title: str = "") -> Grid:
    """Give estimates, errors, tests and 95% intervals."""
    columns = {title: list(fit.names), "Estimate": [number(b, 6) for b in fit.coef]}
    if fit.cov != "none":
        statistic = "z" if np.isinf(fit.df).all() else "t"
        columns["Std. error"] = [number(se) for se in fit.se]
        columns[statistic] = ["NaN" if math.isnan(t) else f"{t:.2f}" for t in fit.tvalue]
        if np.ndim(fit.df):
            columns["df"] = [number(df, 4) for df in fit.df]
        columns[f"P(>|{statistic}|)"] = [pvalue(p) for p in fit.pvalue]
        for name, ends in zip(("2.5%", "97.5%"), fit.conf_int().T, strict=True):
            columns[name] = [number(end, 4) for end in ends]
    return Grid(list(columns), list(zip(*columns.values(), strict=True)))


def outcome(test: TestResult) -> str:
    """Give a test's statistic, degrees of freedom and p-value on a line."""
    df = "" if test.df is None else f" on {degrees(test.df)} df"
    error = "" if test.mc_error is None else f" (Monte Carlo error {number(test.mc_error, 2)})"
    p = pvalue(test.pvalue)
    return f"{number(test.statistic)}{df}, p {'< ' + p[1:] if p[0] == '<' else '= ' + p}{error}"


@describe.register
def _describe_test(test: TestResult) -> Report:
    if np.ndim(test.pvalue):
        known = test.pvalue[~np.isnan(test.pvalue)]
        counts = f"{(known < 0.05).sum():,} of {len(known):,} fits have p < 0.05"
        untested = len(test.pvalue) - len(known)
        return Report([test.method, counts + f"; {untested:,} more have no test" * bool(untested)])
    lines = [test.method, f"Statistic: {outcome(test)}"]
    if isinstance(test, WildBootstrap) and test.interval:
        low, high = map(number, test.interval)
        lines.append(
            f"Estimate: {number(test.estimate)}, {100 * test.level:g}% interval {low} to {high}"
        )
    return Report(lines)


@describe.register
def describe_linear_fit(fit: LinearFit) -> Report:
    """Tell what R's summary.lm does, and which weights and covariance were used."""
    kind, origin = fit.weight_kind, fit._weighting.origin
    top = heading(_TITLES.get(kind, "Weighted least squares"), fit)
    top.append(f"Weights: {_WEIGHTS.get(kind, kind)}{f' ({origin})' * bool(origin)}")
    top.append(f"Covariance: {fit.cov}{_clusters(fit)}")
    if fit._absorbed:
        levels, column = len(fit._absorbed.levels), fit._absorbed.column
        top.append(f"Absorbed: {levels:,} levels of {column or 'a factor'}")

    residuals: Grid | list[str] = []
    if (quartiles := fit.residual_quartiles) is not None:
        row = ["Residuals" if kind in (None, "frequency") else "Weighted residuals"]
        header = ["", "Min", "1Q", "Median", "3Q", "Max"]
        residuals = Grid(header, [row + [number(q, 4) for q in quartiles]])

    scale = f"Residual standard error: {number(fit.sigma)}"
    if kind == "known":
        scale = f"Residual chi-square: {number(fit._solution.rss)}"
    bottom = [
        f"{scale} on {fit.df_resid:,} degrees of freedom",
        f"R²: {number(fit.r2, 4)}, adjusted: {number(fit.r2_adj, 4)}",
    ]
    if not math.isnan(fit.loglik):
        bottom.append(f"Log likelihood: {number(fit.loglik, 7)}")
    if fit.cov != "none" and np.ravel(fit.f_test.df)[0]:
        bottom.append(f"{fit.f_test.method}: {outcome(fit.f_test)}")
    if collinear := int(np.isnan(fit.coef).sum()):
        bottom.append(f"Not estimated because of collinearity: {collinear}")
    variances = _variance_blocks(fit) if isinstance(fit, FeasibleFit) else []
    return Report(top, residuals, coefficient_grid(fit), *variances, bottom)


def _clusters(fit: LinearFit) -> str:
    names, count = fit._cluster_names, f"{fit._covariance.rank + 1:,.0f} clusters"
    if not names:
        return ""
    if not fit.cov.startswith("CR") or math.isinf(fit._covariance.rank):
        return f", by {names[0]}"
    return f", by {' and '.join(names)} ({'at least ' * (len(names) > 1)}{count})"


def _variance_blocks(fit: FeasibleFit) -> list[Block]:
    if fit.variance_coef is not None:
        rows = zip(fit.variance_names or (), map(number, fit.variance_coef), strict=True)
        return [Grid(["Log variance", "Estimate"], list(rows))]
    groups = list((fit.variances or {}).items())
    note = []
    if len(groups) > 20:
        note = [f"The 5 smallest and largest of {len(groups):,} variances; .variances has all."]
        groups.sort(key=lambda pair: pair[1])
        groups = groups[:5] + groups[-5:]
    return [Grid(["Group", "Variance"], [[str(g), number(v)] for g, v in groups]), note]
