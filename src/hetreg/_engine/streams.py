"""The door for data that are not in memory: from any source to a problem."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from hetreg._base.errors import DataError
from hetreg._data.design import Design
from hetreg._data.predictors import MatrixPredictors
from hetreg._data.table import Table
from hetreg._engine.chunks import Chunks
from hetreg._engine.partitions import Partitions
from hetreg._engine.problem import Problem, Reading, check_size, formula_problem
from hetreg._engine.source import Source
from hetreg._io.dask import DaskReader
from hetreg._io.reader import ArrayChunk
from hetreg._io.sources import open_reader


def open_stream(
    formula: Any, source: Any, reading: Reading, weighted: bool, progress: bool
) -> Problem:
    """Read (formula, source), (source of arrays), or Dask's (X, y)."""
    if not isinstance(formula, str):
        arrays = (formula, source) + (reading.weights,) * (reading.weights is not None)
        formula, source = None, formula if source is None else arrays
        if source is arrays:
            reading = replace(reading, weights=None)
    elif source is None:
        raise DataError("pass a formula and then the source")
    reader = open_reader(source)
    kind = Partitions if isinstance(reader, DaskReader) else Chunks
    if kind is Partitions and reading.threads is None:  # Dask already runs a task on each core
        reading = replace(reading, threads=1)
    tables: Source[Table] = kind(reader, (), progress, reading.threads)
    specs = [
        reading.weights,
        reading.variances,
        *reading.auxiliary.values(),
    ]
    tables = tables.including(
        *(spec for spec in (formula, *specs) if spec is not None),
        labels=list(reading.labels.values()),
    )
    if isinstance(tables.sample(), ArrayChunk) == (formula is not None):
        raise DataError("chunks that are frames need a formula, and (X, y) chunks take none")
    if formula is None:
        return _array_problem(tables, reading, weighted)
    if weighted and reading.weights is None:
        raise DataError("wls needs weights=, the name of a column")
    return formula_problem(formula, tables, reading)


def _array_problem(tables: Source[Any], reading: Reading, weighted: bool) -> Problem:
    if reading.named_columns() or reading.auxiliary:
        raise DataError("(X, y) chunks have no named columns; stream frames, with a formula")
    first = tables.sample()
    predictors = MatrixPredictors(first.names, bool(reading.intercept), first.matrix is None)

    def design(chunk: ArrayChunk) -> Design:
        if len(getattr(chunk, "parts", ())) != 1 + weighted:
            raise DataError("each chunk must be (X, y) for ols, and (X, y, weights) for wls")
        y = chunk.numbers(chunk.parts[0], "y")
        built = reading.design(chunk, predictors.columns(chunk), y, predictors.intercept)
        built.weights = chunk.numbers(chunk.parts[1], "weights") if weighted else None
        return built

    check_size(predictors)
    return Problem(tables.map(design), predictors, None, first.library)
