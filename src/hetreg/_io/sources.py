"""Chooses the reader for a source."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from hetreg._base.errors import DataError
from hetreg._data.libraries import home_of, library_of
from hetreg._io.dask import DaskReader
from hetreg._io.dataset import DatasetReader
from hetreg._io.files import open_files
from hetreg._io.frames import CallableReader, PolarsReader, RelationReader
from hetreg._io.paths import expand
from hetreg._io.reader import Reader
from hetreg._io.spark import SparkReader


def open_reader(source: Any) -> Reader:
    """Recognise a source."""
    if isinstance(source, Reader):
        return source
    paths = source if type(source) is list and source else [source]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        return open_files(expand(source))
    parts = source if type(source) is tuple else [source]
    if any(home_of(part).startswith("dask") for part in parts):
        return DaskReader(source)
    if library_of(source) or isinstance(source, dict):
        return CallableReader(lambda: [source])
    if callable(source):
        return CallableReader(source)
    if isinstance(source, list):
        return CallableReader(lambda: source)
    if isinstance(source, Iterator):
        raise DataError(
            "an iterator can be read only once, and a fit takes several passes: pass a function "
            "that returns a fresh one, or feed an Accumulator(robust=True) for HC0 and HC1"
        )
    readers: dict[str, Callable[[Any], Reader]] = {
        "polars": PolarsReader,
        "duckdb": RelationReader,
        "pyarrow": DatasetReader,
        "pyspark": SparkReader,
    }
    if home_of(source) not in readers:
        raise DataError(
            f"cannot stream a {type(source).__name__}: pass a path, an Arrow dataset, a LazyFrame, "
            "a DuckDB relation, a Dask collection, a Spark DataFrame or a function that returns "
            "chunks"
        )
    return readers[home_of(source)](source)
