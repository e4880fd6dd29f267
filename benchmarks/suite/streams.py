"""Chunks, files and Dask. benchmarks/memory.py runs the largest sizes, and measures memory."""

import atexit
import shutil
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import hetreg as hr

from .registry import case, columns, regression


def write_parquet(path, n, k, compression="snappy"):
    """Repeats a million simulated rows. Returns the formula."""
    data, formula = columns(1_000_000, k)
    table = pa.table(data)
    with pq.ParquetWriter(
        path, table.schema, use_dictionary=False, compression=compression
    ) as writer:
        for _ in range(n // len(table)):
            writer.write_table(table)
    return formula


def read_twice(path):
    for _ in range(2):
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
            for _ in file.iter_batches(2**17):
                pass


@case(
    "stream, {}, {:,} x {} in chunks of {:,}, one pass",
    *[(how, 2_000_000, 10, 10_000) for how in ("Accumulator", "callable")],
)
def chunks(how, n, k, size):
    X, y, w = regression(n, k)
    X = X[:, 1:].copy()
    parts = [(X[i : i + size], y[i : i + size], w[i : i + size]) for i in range(0, n, size)]

    def accumulate():
        total = hr.stream.Accumulator(k - 1, threads=1)
        for part in parts:
            total.update(*part)
        return total.fit("none")

    return {
        "hetreg": accumulate
        if how == "Accumulator"
        else lambda: hr.stream.wls(lambda: iter(parts), cov="none", threads=1),
        "hetreg in memory, one thread": lambda: hr.wls(X, y, weights=w, cov="none", threads=1),
    }


@case("stream, Parquet, {:,} x {}, {}", (10_000_000, 10, "snappy"), (10_000_000, 10, "zstd"))
def parquet(n, k, compression):
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    path = Path(folder) / "rows.parquet"
    formula = write_parquet(path, n, k, compression)
    return {
        "hetreg": lambda: hr.stream.wls(formula, path, weights="w").pvalue,
        "reading twice": lambda: read_twice(path),
    }


@case("stream, Dask array, {:,} x {}, {} partitions", (8_000_000, 10, 16))
def dask_array(n, k, count):
    import dask.array as da

    X, y, _ = regression(n, k)
    X, y = (da.from_array(a, (n // count, *a.shape[1:]), name=False).persist() for a in (X, y))
    return {
        "hetreg": lambda: hr.stream.ols(X, y, intercept=False).pvalue,
        "dask lstsq, coefficients only": lambda: da.linalg.lstsq(X, y)[0].compute(),
    }
