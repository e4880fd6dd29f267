"""Summaries of the diagnostics."""

from __future__ import annotations

from hetreg._base.report import Block, Grid, Report, degrees, describe, number, pvalue
from hetreg._diagnostics.margins import Margins
from hetreg._diagnostics.mean import NamedTests
from hetreg._diagnostics.overview import LOG_WEIGHT, Diagnosis
from hetreg._diagnostics.spread import SpreadLevel
from hetreg._report.fits import outcome

_SHOWN = 10


@describe.register
def _describe_named_tests(tests: NamedTests) -> Report:
    rows = zip(tests.names, tests.statistic, tests.pvalue, strict=True)
    grid = Grid(["", "Statistic", "p"], [[name, number(t, 4), pvalue(p)] for name, t, p in rows])
    return Report([tests.method], grid)


@describe.register
def _describe_spread_level(line: SpreadLevel) -> Report:
    found = f"Slope: {number(line.slope, 3)}; suggested power of y: {number(line.power, 3)}"
    return Report([line.method, found, f"Statistic: {outcome(line)}"])


@describe.register
def _describe_margins(margins: Margins) -> Report:
    numbers = (margins.estimate, margins.se, margins.conf_low, margins.conf_high)
    values = [number(v) if isinstance(v, float) else str(v) for v in margins.values]
    rows = [[value, *map(number, row)] for value, *row in zip(values, *numbers, strict=True)]
    header = [margins.variable, "Estimate", "Std. error", "Lower", "Upper"]
    if margins.percentiles:
        header = ["Percentile", *header]
        rows = [[f"{p:g}", *row] for p, row in zip(margins.percentiles, rows, strict=True)]
    title = f"Predictions of {margins.response} with {100 * margins.level:g}% intervals"
    return Report([f"{title}, other predictors at their means"], Grid(header, rows))


def _verdict(found: Diagnosis) -> str:
    if not found.tests:
        reason = "probability weights" if found.weight_kind == "probability" else "no predictors"
        return f"The tests of constant variance do not apply with {reason}."
    subject = f"The {'weighted ' * (found.weight_kind not in (None, 'frequency'))}residuals"
    deciding = [name for name in ("breusch_pagan", "white", "weights") if name in found.tests]
    rejected = [name for name in deciding if found.tests[name].pvalue < 0.05 / len(deciding)]
    if not rejected:
        return f"{subject} show no clear sign of unequal variances."
    verdict = f"{subject} have unequal variances: do not rely on classical errors."
    if "weights" in rejected:
        trust = "too much" if found.drivers[LOG_WEIGHT][0] > 0 else "too little"
        verdict += f"\nThe weights trust heavy rows {trust}, so prediction intervals will be off."
    return verdict


@describe.register
def _describe_diagnosis(found: Diagnosis) -> Report:
    blocks: list[Block] = [_verdict(found).splitlines()]
    if found.tests:
        tests = found.tests.values()
        rows = [[t.method, number(t.statistic, 4), degrees(t.df), pvalue(t.pvalue)] for t in tests]
        blocks.append(Grid(["Test of constant variance", "Statistic", "df", "p"], rows))
        rows = [
            [name, "rises" if r > 0 else "falls", f"{r:+.3f}", pvalue(test.pvalue)]
            for name, (r, test) in list(found.drivers.items())[:_SHOWN]
        ]
        blocks.append(Grid(["Predictor", "Variance", "Correlation with e²", "p"], rows, 2))
    ratio = found.se_ratio
    rows = [
        [
            found.names[j],
            number(found.classical_se[j]),
            number(found.robust_se[j]),
            number(ratio[j], 3),
        ]
        for j in found.telling_errors(_SHOWN)
    ]
    blocks.append(Grid(["Standard errors", "Classical", found.robust_cov, "Ratio"], rows))
    for title, table in (
        ("Highest leverage", found.high_leverage),
        ("Most influential", found.influential),
    ):
        rows = [[f"row {row}", *(number(v, 3) for v in values)] for row, *values in table.tolist()]
        blocks.append(Grid([title, "Leverage", "Studentized", "Cook's distance"], rows))
    cut = len(found.names) > _SHOWN
    return Report(*blocks, [f"Predictors are cut to the {_SHOWN} that stand out most."] * cut)
