"""One simulated data set, in each form that a job may want. A form is made when first used."""

import math
import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import hetreg as hr

from . import designs
from .r_peer import in_r


class Data:
    def __init__(self, kind, shape, threads=None):
        self.kind, self.shape, self.threads = kind, shape, threads
        self.n, self.k = math.prod(shape[:-1]), shape[-1]
        self.X, self.w = designs.predictors_and_weights(kind, self.n, self.k - 1)
        self.names = [f"x{j}" for j in range(1, self.k)]
        self.formula = "y ~ " + " + ".join(self.names)
        self.hc3 = {"cov": "HC3", "threads": threads}  # the work that the peers do

    def responses(self, count):
        return designs.responses(self.kind, self.X, self.w, count)

    @cached_property
    def y(self):
        return self.responses(1)[:, 0]

    @cached_property
    def positive_y(self):
        """Skew y, and add errors that are proportional to it."""
        factors = np.random.default_rng(3).lognormal(0, 0.01, self.n)
        return factors * np.exp((self.y - self.y.mean()) / (2 * self.y.std()))

    @cached_property
    def ones_X(self):
        return np.column_stack([np.ones(self.n), self.X])

    def stacked(self, values):
        """Give rows the shape (fits, rows, ...)."""
        return values.reshape(self.shape[:-1] + values.shape[1:])

    @cached_property
    def order(self):
        return np.random.default_rng(2).permutation(self.n)

    def labels(self, count):
        """Give shuffled groups of equal size."""
        return self.order % count

    def text_labels(self, count):
        return pd.Series([f"place {i}" for i in range(count)]).array.take(self.labels(count))

    @cached_property
    def columns(self):
        return dict(zip(self.names, self.X.T.copy(), strict=True)) | {"y": self.y, "w": self.w}

    @cached_property
    def frame(self):
        """Add text g with 50 levels, h with 5, and a key for each 40 rows."""
        labels = {"g": self.text_labels(50), "h": self.labels(5), "key": self.order // 40}
        return pd.DataFrame(self.columns | labels)

    def wls(self, frame, more_terms="", **options):
        return hr.wls(self.formula + more_terms, frame, weights="w", **self.hc3 | options)

    @cached_property
    def ols(self):
        return hr.ols(self.formula, self.frame, **self.hc3)

    @cached_property
    def statsmodels_ols(self):
        from statsmodels.api import OLS

        return OLS(self.y, self.ones_X).fit()

    @cached_property
    def _folder(self):
        return tempfile.TemporaryDirectory()

    def path(self, name):
        return str(Path(self._folder.name) / name)

    def saved(self, file_format):
        """Write the frame as "CSV" or "Parquet"."""
        suffix = file_format.lower()
        getattr(pl.from_pandas(self.frame), f"write_{suffix}")(path := self.path(f"rows.{suffix}"))
        return path

    def arrays_of(self, frame, drop_missing=False):
        """Take X with its constant, y and the weights out of a frame, as a peer must."""
        columns = [np.asarray(frame[name].to_numpy(), float) for name in (*self.names, "y", "w")]
        if drop_missing:
            kept = ~np.isnan(sum(columns))
            columns = [column[kept] for column in columns]
        *x, y, w = columns
        return np.array([np.ones(len(y)), *x]).T, y, w

    def r(self, call, setup="", **other_columns):
        """Give a peer in R. It sees the frame d, the formula f, its fit, X and y."""

        def timed_in_r():
            columns = self.frame.assign(g=self.labels(50), **other_columns)
            start = f"f <- {self.formula}; y <- d$y; fit <- lm(f, d); X <- model.matrix(fit)"
            return in_r(columns, call, f"{start}; {setup}")

        return timed_in_r
