"""Print a LaTeX document with every kind of report, for pdflatex to check."""

import numpy as np

import hetreg as hr

rows = hr.datasets.simulated_precincts(300, counties=6)
formula, awkward = "income ~ pct_college + I(pct_senior^2)", r"[a] 5% & $_{x}^2 \ ~ < | -- é σ"
rows[awkward] = np.arange(300) % 3
ols, spread = hr.ols(formula, rows), hr.location_scale(formula, rows, scale="~ log(votes)")
groups = hr.compare_regressions(formula, rows, groups="county", draws=100)
fits = {
    awkward: hr.wls(f"{formula} | county", rows, weights="votes", cluster="county"),
    "IV": hr.iv("margin ~ [pct_college ~ pct_senior + votes]", rows),
    "Q": hr.quantile(formula, rows, q=[0.25, 0.75]),
    "LS": spread,
}
results = [
    *fits.values(),
    hr.ols(f"margin ~ C(`{awkward}`)", rows),
    hr.fgls(formula, rows, groups="county"),
    hr.fgls(formula, rows, variance="~ log(votes)"),
    hr.gls(formula, rows, variances="1 / votes"),
    hr.boxcox(formula, rows),
    hr.transformed(formula, rows),
    hr.batch.ols(formula, rows, by="county"),
    *(test(ols) for test in (hr.diagnose, hr.white, hr.curvature, hr.spread_level, hr.reset)),
    hr.wild_bootstrap(ols, "pct_college", draws=99),
    hr.calibration(spread, rows),
    hr.margins(ols, "pct_college"),
    hr.slopes(ols, "pct_senior", by="county"),
    hr.compare_means("income", "county", data=rows),
    groups,
    groups.pairwise(),
]
tables = [
    hr.compare_fits(fits, show=show, stars=True, digits=2, caption=awkward, notes=awkward)
    for show in ("se", "interval", "t", "p")
]
print(r"\documentclass{article}\usepackage[landscape,margin=1cm]{geometry}\usepackage{booktabs}")
print(r"\begin{document}")
print("\n\n".join(report.latex() for report in (*tables, *(each.summary() for each in results))))
print(r"\end{document}")
