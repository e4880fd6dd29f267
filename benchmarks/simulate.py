"""Print the simulated size, power and coverage tables of the docs."""

import argparse
import warnings

import numpy as np

import hetreg as hr


def table(header, rows):
    for line in (header, ["---"] * len(header), *rows):
        cells = (cell if isinstance(cell, str) else f"{100 * cell:.1f}" for cell in line)
        print(f"| {' | '.join(cells)} |")
    print()


def groups(samples, rng):
    designs = {
        "n = 8, 12, 20; p = 3": ([8, 12, 20], 3),
        "10 groups of 6; p = 2": ([6] * 10, 2),
        "10 groups of 5; p = 1": ([5] * 10, 1),
    }
    methods = ("chi2", "fiducial", "bootstrap")

    def rejections(sizes, p, shift):
        labels = np.arange(len(sizes)).repeat(sizes)
        X = rng.normal(size=(len(labels), p - 1))
        y = shift * (labels == 0) + np.linspace(1, 3, len(sizes))[labels] * rng.normal(
            size=len(labels)
        )
        tests = [
            hr.compare_regressions(X, y, groups=labels, method=m, draws=999, seed=rng)
            for m in methods
        ]
        return [test.pvalue <= 0.05 for test in tests] + [tests[0].pairwise().differ.any()]

    rows = [
        [name, what, *np.mean([rejections(*design, shift) for _ in range(samples)], axis=0)]
        for what, shift in (("size", 0), ("power", 2.5))
        for name, design in designs.items()
    ]
    table(["design", "% rejected", *methods, "any pair"], rows)


def coverage(samples, rng):
    def by_row(n):
        x = rng.lognormal(size=n)
        fit = hr.ols(x, np.sqrt(x) * rng.normal(size=n))
        others = [fit.with_cov(cov) for cov in ("classical", "HC1")]
        return [f.pvalue[1] > 0.05 for f in (*others, fit, fit.with_cov("HC2", df="satterthwaite"))]

    def by_cluster(sizes):
        labels = np.arange(len(sizes)).repeat(sizes)
        x, y = rng.normal(size=(2, len(sizes)))[:, labels] + rng.normal(size=(2, len(labels)))
        fit = hr.ols(x, y, cluster=labels)
        wild = hr.wild_bootstrap(fit, "x1", draws=999, weights="webb", level=None, seed=rng)
        return [p > 0.05 for p in (fit.with_cov("CR1").pvalue[1], fit.pvalue[1], wild.pvalue)]

    def feasible(count, size, iterate):
        labels = np.arange(count * size) // size
        y = np.exp(rng.normal(0, 0.7, count))[labels] * rng.normal(size=len(labels))
        try:
            fit = hr.fgls(rng.normal(size=(len(y), 2)), y, groups=labels, iterate=iterate)
        except hr.ConvergenceError:
            return [np.nan] * 2
        return [f.pvalue[1] > 0.05 for f in (fit.with_cov("HC3"), fit)]

    def rows(cases, trial):
        return [
            [name, *np.nanmean([trial(*case) for _ in range(samples)], axis=0)]
            for name, case in cases.items()
        ]

    cases = {f"n = {n}": [n] for n in (20, 50, 200)}
    table(
        ["lognormal x", "classical", "HC1", "HC3 (default)", "HC2, Satterthwaite"],
        rows(cases, by_row),
    )
    cases = {
        "6 of 30 rows": [[30] * 6],
        "10, of 5 to 200 rows": [np.geomspace(5, 200, 10).astype(int)],
        "30, one with half the rows": [[290] + [10] * 29],
    }
    table(["clusters", "CR1", "CR2 (default)", "wild bootstrap"], rows(cases, by_cluster))
    cases = {
        f"{g} of {m} rows{', iterated' * i}": [g, m, i]
        for i in (False, True)
        for g, m in ((8, 5), (60, 5), (20, 10))
    }
    table(["groups", "HC3", "corrected (default)"], rows(cases, feasible))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["groups", "coverage"])
    parser.add_argument("--samples", type=int, default=4000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", hr.HetregWarning)
    {"groups": groups, "coverage": coverage}[options.study](
        options.samples, np.random.default_rng(0)
    )
