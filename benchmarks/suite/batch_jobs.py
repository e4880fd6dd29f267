"""What users do with a batch, each beside the fit that it follows or the reading that it needs."""

import dataclasses

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import hetreg as hr

from .registry import case

GROUPS, GENES = (20_000, 50, 5), (500, 6)


def cells_hc3(X, Y, W):
    """HC3 fits by normal equations, with a column of weights for each response."""
    outer = np.einsum("ni,nj->nij", X, X).reshape(len(X), -1)
    W, Y = np.where(np.isnan(Y), 0, W), np.nan_to_num(Y)
    inverse = np.linalg.inv((W.T @ outer).reshape(-1, X.shape[1], X.shape[1]))
    coef = np.einsum("gij,gj->gi", inverse, (W * Y).T @ X)
    scores = W * (Y - X @ coef.T) / (1 - W * (outer @ inverse.reshape(len(coef), -1).T))
    meat = ((scores**2).T @ outer).reshape(inverse.shape)
    return np.sqrt(np.einsum("gii->gi", inverse @ meat @ inverse))


def afresh(fits):
    """The same fits, without what earlier calls have cached."""
    return dataclasses.replace(fits)


@case("batch, {:,} responses with cell weights and gaps", 20_000, main=[GENES])
def cell_weights(d, count):
    rng, Y = np.random.default_rng(0), d.responses(count)
    Y[rng.random(Y.shape) < 0.02] = np.nan
    W = rng.gamma(3, size=Y.shape)
    frames = pd.DataFrame(Y), pd.DataFrame(W)
    return {
        "hetreg": lambda: hr.batch.wls(d.X, Y, weights=W, **d.hc3).se,
        "hetreg from frames": lambda: hr.batch.wls(d.X, frames[0], weights=frames[1], **d.hc3).se,
        "hetreg by default": lambda: hr.batch.wls(d.X, Y, weights=W).pvalue,
        "NumPy": lambda: cells_hc3(d.ones_X, Y, W),
    }


@case("batch, vcov of {:,} responses", 20_000, sweep=[GENES])
def responses_vcov(d, count):
    Y = d.responses(count)
    fits = hr.batch.wls(d.X, Y, weights=d.w)
    return {
        "hetreg": lambda: afresh(fits).vcov,
        "hetreg's fit": lambda: hr.batch.wls(d.X, Y, weights=d.w),
    }


def shuffled(d):
    return pd.DataFrame(d.columns | {"key": d.labels(d.shape[0])})


AFTER_THE_FIT = {
    "predict_interval": lambda fits, frame: fits.predict_interval(frame, weights="w"),
    "f_test": lambda fits, _: fits.f_test,
    "contrast": lambda fits, _: fits.contrast(" - ".join(fits.names[1:3])).pvalue,
    "tidy": lambda fits, _: fits.tidy(adjust="bh"),
}


@case("batch, {}", *AFTER_THE_FIT, sweep=[GROUPS])
def after_the_fit(d, name):
    frame = shuffled(d)
    fits = hr.batch.wls(d.formula, frame, by="key", weights="w")
    return {
        "hetreg": lambda: AFTER_THE_FIT[name](afresh(fits), frame),
        "hetreg's fit": lambda: hr.batch.wls(d.formula, frame, by="key", weights="w"),
    }


@case("batch, a predictor centred in each group", sweep=[GROUPS])
def centred(d):
    frame, first = shuffled(d), d.names[0]
    formula = d.formula.replace(first, f"center({first})", 1)

    def by_hand():
        means = frame.groupby("key")[first].transform("mean")
        own = frame.assign(**{first: frame[first] - means})
        return hr.batch.wls(d.formula, own, by="key", weights="w")

    return {
        "hetreg": lambda: hr.batch.wls(formula, frame, by="key", weights="w"),
        "pandas, then hetreg": by_hand,
    }


@case("batch, groups of a {} Parquet file", "sorted", "shuffled", sweep=[(2_000, 2_000, 5)])
def from_a_file(d, order):
    frame, path = shuffled(d), d.path("groups.parquet")
    (frame.sort_values("key") if order == "sorted" else frame).to_parquet(path)

    def read_twice():
        for _ in range(2):
            for _ in pq.ParquetFile(path).iter_batches(131_072):
                pass

    return {
        "hetreg": lambda: hr.batch.wls(d.formula, path, by="key", weights="w").pvalue,
        "pyarrow, reading it twice": read_twice,
    }
