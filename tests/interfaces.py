"""One weighted fit of y on a, b and c, through every way in."""

import json
from types import SimpleNamespace

import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
from conftest import FRAMES

import hetreg as hr
from hetreg.cli import main

COLUMNS = ["a", "b", "c"]
FORMULA = "y ~ a + b + c"


def arrays(d):
    return d[COLUMNS].to_numpy(), d.y.to_numpy(), d.w.to_numpy()


def chunks(d):
    return [d[:1], d[1:1], d[1:40], d[40:]]


def member(fits, index=0):
    """A batch reports by status what a single fit raises."""
    if fits.status[index] in ("bad_value", "too_few_rows"):
        fits[fits.keys[index]]
    return SimpleNamespace(coef=fits.coef[index], se=fits.se[index], nobs=fits.nobs[index])


def from_arrays(layout):
    def fit(d, cov, folder):
        X, y, w = arrays(d)
        return hr.wls(layout(X), y, weights=w, cov=cov)

    return fit


def from_frame(convert):
    return lambda d, cov, folder: hr.wls(FORMULA, convert(d), weights="w", cov=cov)


def from_stream(source):
    return lambda d, cov, folder: hr.stream.wls(FORMULA, source(d, folder), weights="w", cov=cov)


def saved(d, path):
    d.to_parquet(path, row_group_size=30) if path.suffix == ".parquet" else d.to_csv(path)
    return path


def by_key(d, cov, folder):
    return member(hr.batch.wls(FORMULA, d.assign(key=0), by="key", weights="w", cov=cov))


def stacked(d, cov, folder):
    X, y, w = (np.stack([values] * 9) for values in arrays(d))
    return member(hr.batch.wls(X, y, weights=w, cov=cov), 1)


def responses(d, cov, folder):
    X, y, w = arrays(d)
    return member(hr.batch.wls(X, np.column_stack([y, -y]), weights=w, cov=cov))


def dask_arrays(d, cov, folder):
    X, y, w = (da.from_array(values, chunks=40) for values in arrays(d))
    return hr.stream.wls(X, y, weights=w, cov=cov)


def accumulator(d, cov, folder):
    total = hr.stream.Accumulator(3, robust=True)
    for part in (d[:40], d[40:]):
        total.update(*arrays(part))
    return total.fit(cov)


def regressor(d, cov, folder):
    return hr.sklearn.LinearRegressor(cov=cov).fit(*arrays(d)).fit_


def command(d, cov, folder):
    out, path = folder / "fit.json", saved(d, folder / "rows.csv")
    if main(["fit", str(path), FORMULA, "--weights", "w", "--cov", cov, "-o", str(out)]):
        raise hr.DataError("the command failed")
    rows = json.loads(out.read_text())
    coef, se = np.array([[row[key] for row in rows] for key in ("estimate", "std_error")], float)
    return SimpleNamespace(coef=coef, se=se, nobs=None)


INTERFACES = {
    "C array": from_arrays(np.ascontiguousarray),
    "F array": from_arrays(np.asfortranarray),
    **{name: from_frame(convert) for name, convert in FRAMES.items()},
    "batch by key": by_key,
    "stacked batch": stacked,
    "many responses": responses,
    "chunks": from_stream(lambda d, folder: chunks(d)),
    "CSV": from_stream(lambda d, folder: saved(d, folder / "rows.csv")),
    "Parquet": from_stream(lambda d, folder: saved(d, folder / "rows.parquet")),
    "LazyFrame": from_stream(lambda d, folder: pl.from_pandas(d).lazy()),
    "DuckDB": from_stream(lambda d, folder: duckdb.from_arrow(pa.table(d))),
    "Dask frame": from_stream(lambda d, folder: dd.from_pandas(d, npartitions=3, sort=False)),
    "Dask arrays": dask_arrays,
    "accumulator": accumulator,
    "scikit-learn": regressor,
    "command": command,
}
