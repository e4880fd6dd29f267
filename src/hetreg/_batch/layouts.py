"""Reads the forms that a batch's arguments take, as those of one fit to all the rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.types import Data, Floats, PerRow
from hetreg._batch.members import Groups, Members, ResponseColumns, Stacks, unstack
from hetreg._batch.responses import Responses
from hetreg._data.keys import Keys
from hetreg._data.libraries import library_of
from hetreg._data.numbers import real_array, stored_values
from hetreg._data.table import Table
from hetreg._fit.task import Task

_PER_ROW_OPTIONS = ("cluster", "strata", "absorb", "subset")


class Layout(NamedTuple):
    """An estimator's arguments, and how to cut its task into members."""

    formula: Any
    data: Data
    weights: PerRow
    options: Mapping[str, Any]
    members: Callable[[Task], Members]


def read_layout(
    formula: str | Data, data: Data, by: Any, weights: PerRow, options: Mapping[str, Any]
) -> Layout:
    """Recognise groups, stacked arrays or many responses."""
    if by is not None:
        return Layout(formula, data, weights, {**options, "by": by}, Groups.of)
    if isinstance(formula, str):
        raise DataError("a batch from a formula needs by=, the column or columns to group by")
    if np.ndim(formula) == 3:
        X, shape = unstack(formula)
        flat = {
            name: _flat(options[name], shape, name) for name in _PER_ROW_OPTIONS if name in options
        }
        y, weights = _flat(data, shape, "y"), _flat(weights, shape, "weights")
        return Layout(X, y, weights, {**options, **flat}, lambda task: Stacks.of_shape(task, shape))
    if len(np.shape(data)) != 2:
        raise DataError("a batch needs by=, a 3-D X, or a y with a column for each response")
    table = Table(formula)
    Y, names = _response_matrix(table.aligned(data, "y"))

    def members(task: Task) -> Members:
        keys = Keys({"response": np.asarray(names)}, named=False)
        return ResponseColumns(keys, task, Responses(task.problem.source.whole("a batch"), Y))

    return Layout(table, np.broadcast_to(0.0, table.n_rows), weights, options, members)


def _flat(values: Any, shape: tuple[int, int], argument: str) -> Any:
    """Lay out values that are stacked like y, or that all fits share."""
    if values is None:
        return None
    is_labels = argument in ("cluster", "strata", "absorb")
    array = np.asarray(values) if is_labels else real_array(values, argument)
    if array is None or array.shape not in (shape, shape[1:]):
        kind = "an" if is_labels else "a real"
        raise DataError(f"{argument} must be {kind} array of shape {shape} or {shape[1:]}")
    return np.broadcast_to(array, shape).reshape(-1)


def _response_matrix(data: Data) -> tuple[Floats, Any]:
    if library_of(data):
        table = Table(data)
        return np.array([stored_values(table.numbers(name)) for name in table.names]).T, table.names
    if (Y := real_array(data, "y")) is None:
        raise DataError("y must hold real numbers")
    return Y.astype(np.float64, copy=False), np.arange(Y.shape[1])
