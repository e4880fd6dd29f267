"""Summaries of comparisons between groups."""

import numpy as np

from hetreg._base.report import Grid, Report, describe, number, pvalue
from hetreg._groups.result import GroupComparison, Pairwise
from hetreg._report.fits import outcome

_SHOWN = 20


@describe.register
def _describe_comparison(found: GroupComparison) -> Report:
    shown = np.sort(np.argsort(-found.shares)[:_SHOWN])
    rows = []
    for i in shown:
        cells = [
            f"{number(b, 4)} ({number(e, 3)})"
            for b, e in zip(found.coef[i], found.se[i], strict=True)
        ]
        rows.append(
            [
                str(found.keys[i]),
                f"{found.nobs[i]:,}",
                *cells,
                number(found.sigma[i], 3),
                f"{found.shares[i]:.1%}",
            ]
        )
    rows.append(["Pooled", f"{found.nobs.sum():,}", *(number(b, 4) for b in found.pooled), "", ""])
    names = ["Mean"] if "means" in found.method else found.names
    note = f" These are the {_SHOWN} of {len(found.keys):,} groups with the largest shares."
    return Report(
        [found.method, f"Statistic: {outcome(found)}"],
        Grid(["Group", "Rows", *names, "σ", "Share of Q"], rows),
        ["Standard errors in parentheses." + note * (len(found.keys) > _SHOWN)],
    )


@describe.register
def _describe_pairwise(found: Pairwise) -> Report:
    columns = (found.first, found.second, found.statistic, found.df, found.pvalue, found.adjusted)
    rows = [
        [str(a), str(b), number(f, 4), number(df, 3), pvalue(p), pvalue(holm)]
        for a, b, f, df, p, holm in zip(*(values[:_SHOWN] for values in columns), strict=True)
    ]
    title = f"{found.differ.sum():,} of {len(found.df):,} pairs differ (Holm, {found.alpha:g})"
    grid = Grid(["First", "Second", "F", "df", "p", "Holm's p"], rows, 2)
    return Report([title], grid, ["tidy() has the rest."] * (len(found.df) > _SHOWN))
