"""The forms that a batch takes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.memory import check_memory
from hetreg._base.types import Data, Floats
from hetreg._batch.responses import Responses
from hetreg._data.keys import Keys
from hetreg._data.libraries import library_of
from hetreg._data.numbers import real_array, stored_values
from hetreg._data.table import Table
from hetreg._engine.grouping import Grouping
from hetreg._engine.problem import Problem, Reading, matrix_problem, open_problem
from hetreg._engine.source import Memory


@dataclass(frozen=True)
class Batch:
    """A problem with many members."""

    problem: Problem
    members: Grouping | Responses
    keys: Keys
    form: str  # "by", "stacked" or "responses"


def _numbered(name: str, keys: Any) -> Keys:
    return Keys({name: np.asarray(keys)}, named=False)


def unstack(X: Data) -> tuple[Any, tuple[int, int]]:
    """Lay the matrices of a 3-D array end to end. Also returns its first two sizes."""
    array = real_array(X, "X")
    if array is None or array.ndim != 3:
        raise DataError("X must be a real array of shape (fits, rows, predictors)")
    count, n, p = array.shape
    check_memory(count * (2 * p + 12), f"the results of {count:,} fits")
    return array.reshape(count * n, p), (count, n)


def _stacked_rows(values: Data, shape: tuple[int, int], label: str) -> Any:
    array = real_array(values, label)
    if array is None or array.shape not in (shape, shape[1:]):
        raise DataError(f"{label} must be a real array of shape {shape} or {shape[1:]}")
    return np.broadcast_to(array, shape).reshape(-1)


def open_batch(formula: str | Data, data: Data, by: Any, reading: Reading) -> Batch:
    """Read any of the four forms."""
    if by is not None:
        specs = by if isinstance(by, list | tuple) else [by]
        problem = open_problem(formula, data, replace(reading, reserved=specs))
        design = problem.source.sample()
        keys, codes = Keys.of(design.table, by)
        if not len(keys):
            raise DataError("no row has a key to group by")
        if design.refuse_missing and codes.min(initial=0) < 0:
            raise DataError(f"by is missing in {design.table.locate(int(codes.argmin()))}")
        return Batch(problem, Grouping.of(design, codes, len(keys)), keys, "by")
    if isinstance(formula, str):
        raise DataError("a batch from a formula needs by=, the column or columns to group by")
    if np.ndim(formula) == 3:
        X, shape = unstack(formula)
        if reading.weights is not None:
            reading = replace(reading, weights=_stacked_rows(reading.weights, shape, "weights"))
        if reading.labels:
            argument = next(iter(reading.labels))
            raise DataError(f"{argument}= needs the rows in one table: pass 2-D arrays with by=")
        problem = open_problem(X, _stacked_rows(data, shape, "y"), reading)
        grouping = Grouping(problem.source.sample(), shape[1] * np.arange(shape[0] + 1))
        return Batch(problem, grouping, _numbered("key", np.arange(shape[0])), "stacked")
    if len(np.shape(data)) != 2:
        raise DataError("a batch needs by=, a 3-D X, or a y with a column for each response")
    table = Table(formula)
    Y, names = _response_matrix(table.aligned(data, "y"))
    problem = matrix_problem(Memory(table), np.broadcast_to(0.0, table.n_rows), reading)
    members = Responses(problem.source.sample(), Y)
    return Batch(problem, members, _numbered("response", names), "responses")


def _response_matrix(data: Data) -> tuple[Floats, Any]:
    if library_of(data):
        table = Table(data)
        return np.array([stored_values(table.numbers(name)) for name in table.names]).T, table.names
    if (Y := real_array(data, "y")) is None:
        raise DataError("y must hold real numbers")
    return Y.astype(np.float64, copy=False), np.arange(Y.shape[1])
