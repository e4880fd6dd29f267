"""The blocks that the summaries of all fits share."""

from __future__ import annotations

import math

import numpy as np

from hetreg._base.report import Grid, number, pvalue
from hetreg._fit.coefficients import CoefficientTable
from hetreg._fit.regression import Regression
from hetreg._inference.sandwich import Sandwich

_WEIGHTS = {
    None: "none",
    "known": "known variances",
    "omega": "a covariance matrix, known up to scale",
    "estimated": "estimated variances",
}


def heading(title: str, fit: Regression) -> list[str]:
    """Give the model, its rows, its weights and its covariance."""
    rows, weighting = f"Rows: {fit.nobs:,}", fit.model.weighting
    if fit.n_dropped:
        rows += f" ({fit.n_dropped:,} dropped for missing values)"
    weights = f"Weights: {_WEIGHTS.get(weighting.kind, weighting.kind)}"
    if weighting.origin:
        weights += f" ({weighting.origin})"
    first = f"{title}: {fit.formula}" if fit.formula else title
    lines = [first, rows, weights, f"Covariance: {fit.cov}{_clusters(fit.sandwich)}"]
    if absorption := fit.estimate.absorption:
        lines.append(f"Absorbed: {absorption.rank:,} levels of {absorption.name or 'a factor'}")
    return lines


def _clusters(sandwich: Sandwich) -> str:
    if not sandwich.clusters:
        return ""
    ways = f", by {' and '.join(sandwich.clusters)}"
    if sandwich.name.endswith("design"):
        return ways
    at_least = "at least " if len(sandwich.clusters) > 1 else ""
    return f"{ways} ({at_least}{sandwich.rank + 1:,.0f} clusters)"


def coefficient_grid(table: CoefficientTable, title: str = "") -> Grid:
    """Give estimates, errors, tests and 95% intervals."""
    columns = {title: list(table.names), "Estimate": [number(b, 6) for b in table.coef]}
    if table.cov != "none":
        statistic = "z" if np.isinf(table.df).all() else "t"
        columns["Std. error"] = [number(se) for se in table.se]
        columns[statistic] = ["NaN" if math.isnan(t) else f"{t:.2f}" for t in table.tvalue]
        if np.ndim(table.df):
            columns["df"] = [number(df, 4) for df in table.df]
        columns[f"P(>|{statistic}|)"] = [pvalue(p) for p in table.pvalue]
        for name, ends in zip(("2.5%", "97.5%"), table.conf_int().T, strict=True):
            columns[name] = [number(end, 4) for end in ends]
    return Grid(list(columns), list(zip(*columns.values(), strict=True)))
