"""Comparisons of groups, clusters, absorbed factors and the wild bootstrap."""

import numpy as np
import pandas as pd

import hetreg as hr

from . import by_hand
from .registry import case, columns, regression
from .single import pyfixest_formula


@case("compare_regressions, {:,} groups, p = {}, {:,} draws", (15, 5, 100_000), (2_000, 3, 10_000))
def equality(count, p, draws):
    X, y, _ = regression(count, 40, p)
    predictors, rng = X[..., 1:].copy(), np.random.default_rng(0)
    return {
        "hetreg": lambda: hr.compare_regressions(predictors, y, draws=draws, seed=0),
        "NumPy": lambda: by_hand.bootstrap_equality(X.mT @ X, np.full(count, 40.0 - p), draws, rng),
    }


@case(
    "{}, {:,} x {}, {:,} unsorted clusters{}",
    *[
        (cov, 2_000_000, 10, 3_000, skew)
        for cov, skew in (("CR1", ""), ("CR2", ""), ("CR2", ", one with half the rows"))
    ],
)
def clustered(cov, n, k, count, skewed):
    X, y, w = regression(n, k)
    X = X[:, 1:].copy()
    labels = np.random.default_rng(0).integers(-count * bool(skewed), count, n).clip(0)
    return {
        "hetreg": lambda: hr.wls(X, y, weights=w, cluster=labels, cov=cov).pvalue,
        "hetreg HC3": lambda: hr.wls(X, y, weights=w).pvalue,
    }


@case("absorb, HC1, {:,} x {}, {:,} levels", (2_000_000, 10, 3_000))
def absorbed(n, k, count):
    data, formula = columns(n, k)
    frame = pd.DataFrame(data | {"g": np.random.default_rng(0).integers(count, size=n)})
    return {
        "hetreg": lambda: hr.wls(formula, frame, weights="w", absorb="g", cov="HC1").pvalue,
        "pyfixest": lambda: pyfixest_formula(f"{formula} | g", frame, vcov="HC1"),
    }


@case("wild_bootstrap with its fit, {:,} x {}, {} clusters", (2_000_000, 10, 50), (2_000, 5, 50))
def wild(n, k, count):
    X, y, _ = regression(n, k)
    predictors, labels = X[:, 1:].copy(), np.random.default_rng(0).integers(count, size=n)

    def peer():
        from statsmodels.api import OLS
        from wildboottest.wildboottest import wildboottest

        model = OLS(y, X)
        return wildboottest(model, param="x1", cluster=labels, B=9999, show=False)

    return {
        "hetreg": lambda: hr.wild_bootstrap(
            hr.ols(predictors, y, cluster=labels, cov="CR1"), "x1", level=None
        ),
        "wildboottest": peer,
    }
