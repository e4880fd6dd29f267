"""Tests of constant variance, feasible GLS and plots. The first fit is not timed."""

import io

import numpy as np

import hetreg as hr

from .registry import case, regression


@case(
    "{}, {:,} x {}", ("white", 1_000_000, 6), ("breusch_pagan", 2_000_000, 10), ("white", 1_700, 5)
)
def variance_test(name, n, k):
    X, y, _ = regression(n, k)
    fit = hr.ols(X[:, 1:].copy(), y)
    resid = fit.resid

    def statsmodels():
        from statsmodels.stats import diagnostic

        return getattr(diagnostic, "het_" + name.replace("_", ""))(resid, X)

    return {"hetreg": lambda: getattr(hr, name)(fit), "statsmodels": statsmodels}


@case("fgls, {:,} x {}, {:,} groups", (2_000_000, 10, 3_000))
def feasible(n, k, count):
    X, y, w = regression(n, k)
    X, groups = X[:, 1:].copy(), np.random.default_rng(0).integers(count, size=n)
    return {
        "hetreg": lambda: hr.fgls(X, y, groups=groups).pvalue,
        "hetreg wls": lambda: hr.wls(X, y, weights=w).pvalue,
    }


@case("plot.{} to PNG, {:,} rows", ("residuals", 1_000_000), ("overview", 1_000_000))
def figure(name, n):
    import matplotlib.pyplot as plt

    X, y, _ = regression(n, 5)

    def draw():
        getattr(hr.plot, name)(hr.ols(X[:, 1:], y))
        plt.savefig(io.BytesIO())
        plt.close()

    return {"hetreg": draw}
