"""Batches with clusters or an absorbed factor, and of other models, with their default errors."""

import numpy as np
import pandas as pd

import hetreg as hr

from .registry import case

SHAPES = [(40_000, 50, 5), (4_000, 500, 10)]
RUN = 5  # rows in a cluster, or in a level


def clustered_by_hand(X, y):
    """Give CR1 errors by the normal equations, for clusters that are runs of rows."""
    count, n, k = X.shape
    bread = np.linalg.inv(X.mT @ X)
    residuals = y[..., None] - X @ (bread @ (X.mT @ y[..., None]))
    moves = (X * residuals).reshape(count, -1, RUN, k).sum(2) @ bread
    return np.sqrt((moves**2).sum(1) * n / (n - RUN) * (n - 1) / (n - k))


def batch_and_runs(d, layout):
    """Give a function of the keywords, and the labels of the runs."""
    count, n, _ = d.shape
    runs = np.arange(n) // RUN
    if layout == "stacked":
        return lambda **options: hr.batch.ols(d.stacked(d.X), d.stacked(d.y), **options).se, runs
    labels = {"key": np.arange(count).repeat(n), "run": np.tile(runs, count)}
    frame = pd.DataFrame(d.columns | labels)
    return lambda **options: hr.batch.ols(d.formula, frame, by="key", **options).se, "run"


@case("batch with clusters, CR1, {}", "stacked", "pandas", sweep=SHAPES)
def clustered(d, layout):
    fit, runs = batch_and_runs(d, layout)
    return {
        "hetreg": lambda: fit(cluster=runs, cov="CR1"),
        "NumPy": lambda: clustered_by_hand(d.stacked(d.ones_X), d.stacked(d.y)),
    }


@case("batch with clusters, default errors, {}", "stacked", "pandas", sweep=SHAPES)
def jackknifed(d, layout):
    fit, runs = batch_and_runs(d, layout)
    return {
        "hetreg": lambda: fit(cluster=runs),
        "hetreg with CR1": lambda: fit(cluster=runs, cov="CR1"),
    }


@case("batch with absorb, {}", "stacked", "pandas", sweep=SHAPES)
def absorbed(d, layout):
    fit, runs = batch_and_runs(d, layout)
    return {"hetreg": lambda: fit(absorb=runs), "hetreg without it": fit}


# In R, p is one group's rows of a matrix.
OTHER_MODELS = {
    "quantile": ({}, 'quantreg::summary.rq(quantreg::rq(p[, "y"] ~ p[, 1:6]), se = "nid")'),
    "location_scale": (
        {"scale": "~ log(w)", "method": "reml"},
        'statmod::remlscore(p[, "y"], cbind(1, p[, 1:6]), cbind(1, log(p[, "w"])))',
    ),
}


@case("batch.{} with errors", *OTHER_MODELS, sweep=[(1_000, 200, 7)])
def other_models(d, name):
    (options, call), fit, keys = OTHER_MODELS[name], getattr(hr.batch, name), d.order // 200
    loop = f"for (rows in split(seq_along(y), d$key %/% 5)) {{p <- m[rows, ]; {call}}}"
    return {
        "hetreg": lambda: fit(d.formula, d.frame, by=keys, **options).pvalue,
        call.partition("::")[0]: d.r(loop, "m <- as.matrix(d)"),
    }
