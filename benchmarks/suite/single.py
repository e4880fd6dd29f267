"""One weighted fit with HC3 errors and p-values."""

import pandas as pd
import polars as pl

import hetreg as hr

from . import by_hand
from .registry import case, columns, regression


def statsmodels_wls(X, y, w):
    from statsmodels.api import WLS

    return WLS(y, X, weights=w).fit(cov_type="HC3").pvalues


def statsmodels_formula(formula, frame):
    from statsmodels.formula.api import wls

    return wls(formula, frame, weights=frame["w"]).fit(cov_type="HC3").pvalues


def pyfixest_formula(formula, frame, **options):
    from pyfixest import feols

    options = {"vcov": "HC3", "weights": "w"} | options
    return feols(formula, frame, lean=True, copy_data=False, store_data=False, **options).pvalue()


def polars_ds_report(frame):
    """Its weighted report has classical errors only, so this one is unweighted."""
    from polars_ds import lin_reg_report

    return frame.select(
        lin_reg_report(*frame.columns[:-2], target="y", add_bias=True, std_err="hc3")
    )


@case(
    "wls, arrays, {:,} x {}",
    *[(2_000_000, k) for k in (3, 10, 20)],
    (200_000, 100),
    (20_000, 1000),
    (1_700, 5),
)
def arrays(n, k):
    X, y, w = regression(n, k)
    predictors = X[:, 1:].copy()
    return {
        "hetreg": lambda: hr.wls(predictors, y, weights=w).pvalue,
        "NumPy": lambda: by_hand.wls_hc3(X, y, w),
        "statsmodels": lambda: statsmodels_wls(X, y, w),
    }


@case(
    "wls, formula on {}, {:,} x {}",
    *[
        (library, *shape)
        for shape in ((2_000_000, 10), (1_700, 5))
        for library in ("pandas", "Polars")
    ],
)
def formula(library, n, k):
    data, text = columns(n, k)
    X, y, w = regression(n, k)
    predictors = X[:, 1:].copy()
    frame = (pd if library == "pandas" else pl).DataFrame(data)
    calls = {
        "hetreg": lambda: hr.wls(text, frame, weights="w").pvalue,
        "hetreg on arrays": lambda: hr.wls(predictors, y, weights=w).pvalue,
    }
    if library == "Polars":
        return calls | {"polars-ds": lambda: polars_ds_report(frame)}
    return calls | {
        "statsmodels": lambda: statsmodels_formula(text, frame),
        "pyfixest": lambda: pyfixest_formula(text, frame),
    }
