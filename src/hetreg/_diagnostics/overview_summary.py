"""The summary of a diagnosis."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hetreg._base.report import Block, Grid, Report, degrees, number, pvalue

if TYPE_CHECKING:
    from hetreg._diagnostics.overview import Diagnosis

LOG_WEIGHT = "log(weight)"
_SHOWN = 10


def _verdict(diagnosis: Diagnosis) -> str:
    if not diagnosis.tests:
        reason = (
            "probability weights" if diagnosis.weight_kind == "probability" else "no predictors"
        )
        return f"The tests of constant variance do not apply with {reason}."
    subject = (
        "The residuals"
        if diagnosis.weight_kind in (None, "frequency")
        else "The weighted residuals"
    )
    deciding = [name for name in ("breusch_pagan", "white", "weights") if name in diagnosis.tests]
    rejected = [name for name in deciding if diagnosis.tests[name].pvalue < 0.05 / len(deciding)]
    if not rejected:
        return f"{subject} show no clear sign of unequal variances."
    verdict = f"{subject} have unequal variances: do not rely on classical errors."
    if "weights" in rejected:
        trust = "too much" if diagnosis.drivers[LOG_WEIGHT][0] > 0 else "too little"
        verdict += f"\nThe weights trust heavy rows {trust}, so prediction intervals will be off."
    return verdict


def diagnosis_summary(diagnosis: Diagnosis) -> Report:
    """Give the verdict, and the tables behind it."""
    blocks: list[Block] = [_verdict(diagnosis).splitlines()]
    if diagnosis.tests:
        tests = diagnosis.tests.values()
        rows = [[t.method, number(t.statistic, 4), degrees(t.df), pvalue(t.pvalue)] for t in tests]
        blocks.append(Grid(["Test of constant variance", "Statistic", "df", "p"], rows))
        rows = [
            [name, "rises" if r > 0 else "falls", f"{r:+.3f}", pvalue(test.pvalue)]
            for name, (r, test) in list(diagnosis.drivers.items())[:_SHOWN]
        ]
        blocks.append(Grid(["Predictor", "Variance", "Correlation with e²", "p"], rows, 2))
    ratio = diagnosis.se_ratio
    rows = [
        [
            diagnosis.names[j],
            number(diagnosis.classical_se[j]),
            number(diagnosis.robust_se[j]),
            number(ratio[j], 3),
        ]
        for j in diagnosis.telling_errors(_SHOWN)
    ]
    blocks.append(Grid(["Standard errors", "Classical", diagnosis.robust_cov, "Ratio"], rows))
    for title, table in (
        ("Highest leverage", diagnosis.high_leverage),
        ("Most influential", diagnosis.influential),
    ):
        rows = [[f"row {row}", *(number(v, 3) for v in values)] for row, *values in table.tolist()]
        blocks.append(Grid([title, "Leverage", "Studentized", "Cook's distance"], rows))
    if len(diagnosis.names) > _SHOWN:
        blocks.append([f"Predictors are cut to the {_SHOWN} that stand out most."])
    return Report(*blocks)
