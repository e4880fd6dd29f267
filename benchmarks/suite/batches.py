"""Many fits at once, with HC3 errors unless they say otherwise."""

import numpy as np
import pandas as pd
import polars as pl

import hetreg as hr

from . import by_hand
from .registry import case

SMALL_FITS, TINY_FITS = (40_000, 50, 5), (120_000, 17, 3)


@case("batch, stacked", main=[SMALL_FITS, (4_000, 500, 10)], sweep=[TINY_FITS])
def stacked(d):
    X, y, w = map(d.stacked, (d.X, d.y, d.w))
    return {
        "hetreg": lambda: hr.batch.wls(X, y, weights=w, **d.hc3).se,
        "NumPy": lambda: by_hand.wls_hc3(d.stacked(d.ones_X), y, w),
    }


@case("batch, default errors and p-values", main=[SMALL_FITS], sweep=[TINY_FITS, (4_000, 500, 10)])
def default_errors(d):
    X, y, w = map(d.stacked, (d.X, d.y, d.w))
    return {
        "hetreg": lambda: hr.batch.wls(X, y, weights=w).pvalue,
        "hetreg with HC3": stacked(d)["hetreg"],
    }


@case("batch, shuffled Polars, {} key", "integer", "text", sweep=[SMALL_FITS])
def shuffled_polars(d, key):
    return shuffled(d, key, pl.from_pandas)


@case(
    "batch, shuffled pandas, {} key",
    "integer",
    "text",
    main=[SMALL_FITS],
    sweep=[TINY_FITS, (5, 40, 7), (500, 40, 7), (50_000, 40, 7), (5, 4_000, 7), (5, 400_000, 7)],
)
def shuffled(d, key, convert=lambda frame: frame):
    count = d.shape[0]
    keys = d.labels(count) if key == "integer" else d.text_labels(count)
    frame = pd.DataFrame(d.columns | {"key": keys})
    ours = convert(frame)
    return {
        "hetreg": lambda: hr.batch.wls(d.formula, ours, by="key", weights="w", **d.hc3).se,
        "NumPy": lambda: by_hand.sort_then_fit(frame, d.names, "key", count),
    }


@case("batch, one group with half of the rows", sweep=[(2_000_000, 5)])
def skewed(d):
    keys = np.maximum(np.arange(d.n) - d.n // 2, 0) // 50

    def fit(threads):
        return hr.batch.wls(d.X, d.y, by=keys, weights=d.w, cov="HC3", threads=threads).se

    return {"hetreg": lambda: fit(None), "hetreg on one thread": lambda: fit(1)}


@case("batch, {:,} responses", 20_000, sweep=[(500, 6)])
@case("batch, {:,} responses", 1_000, main=[(5_000, 8)])
def responses(d, count):
    Y = d.responses(count)
    return {
        "hetreg": lambda: hr.batch.wls(d.X, Y, weights=d.w, **d.hc3).se,
        "blocked NumPy": lambda: by_hand.many_responses_hc3(d.ones_X, Y, d.w),
    }


@case("batch, {:,} responses with a NaN each", 20_000, main=[(500, 6)])
def responses_with_gaps(d, count):
    Y = d.responses(count)
    Y[np.random.default_rng(0).integers(d.n, size=count), np.arange(count)] = np.nan
    return {
        "hetreg": lambda: hr.batch.wls(d.X, Y, weights=d.w, **d.hc3).se,
        "blocked NumPy": lambda: by_hand.responses_with_gaps_hc3(d.ones_X, Y, d.w),
    }


@case("batch, {:,} responses in pandas", 20_000, main=[(500, 6)])
def responses_in_a_frame(d, count):
    frame = pd.DataFrame(d.responses(count)).add_prefix("y")
    return {
        "hetreg": lambda: hr.batch.wls(d.X, frame, weights=d.w, **d.hc3).se,
        "blocked NumPy": lambda: by_hand.many_responses_hc3(d.ones_X, frame.to_numpy(), d.w),
    }


# In R, p is one group's rows: of the frame d for estimatr, and otherwise of a matrix.
OTHER_MODELS = {
    "ols, CR1": ({"cluster": "h", "cov": "CR1"}, 'estimatr::lm_robust(f, p, , , h, , "stata")'),
    "quantile": ({"cov": "none"}, 'quantreg::rq.fit.br(cbind(1, p[, 1:6]), p[, "y"])'),
    "location_scale": (
        {"scale": "~ w"},
        'statmod::remlscore(p[, "y"], cbind(1, p[, 1:6]), cbind(1, p[, "w"]))',
    ),
}


@case("batch.{}", *OTHER_MODELS, sweep=[(1, 200, 7), (100, 200, 7), (10_000, 200, 7)])
def other_models(d, name):
    (options, call), keys = OTHER_MODELS[name], d.order // 200
    table = "d" if "lm_robust" in call else "m"
    groups = "split(seq_along(y), as.integer(d$key %/% 5))"
    loop = f"for (rows in {groups}) {{p <- {table}[rows, ]; {call}}}"
    fit = getattr(hr.batch, name.partition(",")[0])
    return {
        "hetreg": lambda: fit(d.formula, d.frame, by=keys, **options).coef,
        call.partition("::")[0]: d.r(loop, "m <- as.matrix(d)"),
    }
