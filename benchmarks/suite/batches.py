"""Many fits at once, with HC3 errors."""

import numpy as np
import pandas as pd
import polars as pl

import hetreg as hr

from . import by_hand
from .registry import case, columns, regression


@case("batch, stacked, {:,} fits of {} x {}", (40_000, 50, 5), (120_000, 17, 3), (4_000, 500, 10))
def stacked(*shape):
    X, y, w = regression(*shape)
    predictors = X[..., 1:].copy()
    return {
        "hetreg": lambda: hr.batch.wls(predictors, y, weights=w).se,
        "hetreg with p-values": lambda: hr.batch.wls(predictors, y, weights=w).pvalue,
        "NumPy": lambda: by_hand.wls_hc3(X, y, w),
    }


@case(
    "batch, shuffled {} frame, {} key, {:,} fits of {} x {}",
    *[(lib, key, 40_000, 50, 5) for lib in ("pandas", "Polars") for key in ("integer", "text")],
    ("pandas", "text", 120_000, 17, 3),
)
def shuffled(library, key, count, n, k):
    data, formula = columns(count * n, k)
    keys = np.random.default_rng(0).permutation(count * n) % count
    frame = pd.DataFrame(data | {"key": keys if key == "integer" else [f"place {i}" for i in keys]})
    ours = frame if library == "pandas" else pl.from_pandas(frame)

    def sort_then_fit():
        order = np.argsort(pd.factorize(frame["key"], sort=True)[0]).reshape(count, n)
        *x, y, w = (values[order] for values in data.values())
        return by_hand.wls_hc3(np.stack([np.ones_like(y), *x], axis=-1), y, w)

    return {
        "hetreg": lambda: hr.batch.wls(formula, ours, by="key", weights="w").se,
        "NumPy": sort_then_fit,
    }


@case("batch, one group with half of {:,} x {}", (2_000_000, 5))
def skewed(n, k):
    X, y, w = regression(n, k)
    X, keys = X[:, 1:].copy(), np.maximum(np.arange(n) - n // 2, 0) // 50
    return {
        "hetreg": lambda: hr.batch.wls(X, y, by=keys, weights=w).se,
        "hetreg on one thread": lambda: hr.batch.wls(X, y, by=keys, weights=w, threads=1).se,
    }


@case("batch, {:,} responses on {:,} x {}", (1_000, 5_000, 8))
def responses(count, n, k):
    X, _, w = regression(n, k)
    rng = np.random.default_rng(1)
    Y = X @ rng.standard_normal((k, count)) + rng.standard_normal((n, count))
    predictors = X[:, 1:].copy()
    return {
        "hetreg": lambda: hr.batch.wls(predictors, Y, weights=w).se,
        "NumPy": lambda: by_hand.many_responses_hc3(X, Y, w),
    }


@case("scikit-learn regressor, {:,} x {}", (2_000_000, 10))
def regressor(n, k):
    from sklearn.linear_model import LinearRegression

    X, y, w = regression(n, k)
    X = X[:, 1:].copy()
    return {
        "hetreg": lambda: hr.sklearn.LinearRegressor().fit(X, y, w),
        "scikit-learn, coefficients only": lambda: LinearRegression().fit(X, y, w),
    }
