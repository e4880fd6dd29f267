"""Predictions of a batch, each row by its own member."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hetreg._base.errors import quietly
from hetreg._base.types import Data, Floats, PerRow, Positions
from hetreg._batch.lines import all_lines, member_lines
from hetreg._batch.members import NewRows
from hetreg._data.design import Design
from hetreg._data.numbers import stored_values
from hetreg._data.table import TableRows
from hetreg._engine.per_row import evaluate
from hetreg._fit.parts import Estimate
from hetreg._kernels.batch import sort_rows
from hetreg._kernels.column import constant

if TYPE_CHECKING:
    from hetreg._batch.result import BatchFit


def _rows_of_members(rows: NewRows, count: int) -> Iterator[tuple[int, Positions]]:
    """Give each member that has new rows, with their positions."""
    everyone = np.arange(rows.table.n_rows)
    if rows.codes is None:
        yield from ((i, everyone) for i in range(count))
        return
    offsets, order = sort_rows(rows.codes, count)
    for i in np.flatnonzero(np.diff(offsets)).tolist():
        yield i, (everyone if order is None else order)[offsets[i] : offsets[i + 1]]


def predict_by_lines(fits: BatchFit, rows: NewRows, collinear: Mapping[int, Estimate]) -> Floats:
    """Predict from the stacked coefficients. `collinear` members may not know some rows."""
    predictors, coef = fits.model.predictors, fits.coef
    x = predictors.columns(rows.table, strict=True)
    design = Design(
        rows.table, x, constant(0), intercept=predictors.intercept, threads=fits.threads
    )
    if rows.codes is None:
        values = all_lines(design, coef)
    else:
        by_quantile = coef.reshape(len(coef), -1, coef.shape[-1]).swapaxes(0, 1)
        values = evaluate(design, [member_lines(design, rows.codes, each) for each in by_quantile])[
            0
        ].T
    for i, own in _rows_of_members(rows, len(coef)) if collinear else ():
        if i in collinear:
            unknown = own[collinear[i].not_estimable(design.take(own))]
            values[(unknown, i) if rows.codes is None else unknown] = np.nan
    return values.reshape(*rows.shape, *coef.shape[1:-1])


def predict_by_member(
    fits: BatchFit,
    new: Data,
    by: Any,
    weights: PerRow,
    predict: Callable[..., Floats],
    shape: tuple[int, ...],
) -> Floats:
    """Run predict(fit, rows, weights) on each member's new rows, for a `shape` for each row."""
    new, levels = new if isinstance(new, tuple) else (new, None)
    rows = fits.members.new_rows(new, by)
    table, is_stacked = rows.table, rows.codes is not None and len(rows.shape) == 2

    def flat(values: Any) -> Any:
        return np.broadcast_to(values, rows.shape).ravel() if is_stacked else values

    if levels is not None:
        table.labels(levels := flat(levels), "absorb")  # so that each member's rows find their own
    w = None if weights is None else stored_values(table.numbers(flat(weights), "weights"))
    values = np.full((*((table.n_rows,) if is_stacked else rows.shape), *shape), np.nan)
    for i, own in _rows_of_members(rows, len(fits)):
        if np.isnan(fits.coef[i]).all() or (shape and fits.status[i] == "too_few_clusters"):
            continue
        part = TableRows(table, own)
        with quietly():
            given = part if levels is None else (part, levels)
            values[(own, i) if rows.codes is None else own] = predict(
                fits.member(i), given, None if w is None else w[own]
            )
    return values.reshape(*rows.shape, *shape)
