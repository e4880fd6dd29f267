"""A second set of predictors, for the variance: a one-sided formula, a column or an array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hetreg._data.predictors import MatrixPredictors, Predictors
from hetreg._data.table import Table
from hetreg._errors import DataError
from hetreg._kernels.column import Column

if TYPE_CHECKING:
    from hetreg._data.formula import Formula
    from hetreg._data.terms import Survey


def _formula(table: Table, text: str, argument: str) -> Formula:
    from hetreg._data.formula import parse

    formula = parse(f"`{text}`" if text in table.names else text, table.names)
    if formula.response is not None:
        raise DataError(f"{argument} must be a one-sided formula, such as '~ x'; not {text!r}")
    return formula if formula.intercept else replace(formula, intercept=True)


def _matrix(table: Table, values: Any, argument: str) -> tuple[Table, Sequence[Column]]:
    own = Table(values)
    holder = (
        table
        if own.n_rows == table.n_rows and table.whole().n_rows != own.n_rows
        else table.whole()
    )
    holder.aligned(range(own.n_rows) if isinstance(values, dict) else values, argument)
    columns = own.matrix or [own.numbers(name) for name in own.names]
    for j, column in enumerate(columns):
        column.label = f"{argument}, column {j},"
    return own, columns if holder is table else list(map(table.restrict, columns))


def auxiliary_inputs(table: Table, spec: Any, argument: str) -> Sequence[Column]:
    """Give columns that are missing where the predictors will be."""
    if isinstance(spec, str):
        return [table.presence(name) for name in _formula(table, spec, argument).variables]
    return _matrix(table, spec, argument)[1]


def auxiliary_predictors(table: Table, spec: Any, argument: str, survey: Survey) -> Predictors:
    """Learn the predictors. They always have an intercept."""
    if isinstance(spec, str):
        from hetreg._data.terms import Terms

        return Terms(_formula(table, spec, argument), table, survey)
    own = _matrix(table, spec, argument)[0]
    names = tuple(f"z{j + 1}" for j in range(len(own.names))) if own.matrix else own.names
    return MatrixPredictors(names, True, False)


def auxiliary_columns(
    predictors: Predictors, table: Table, given: Any, strict: bool = False
) -> Sequence[Column]:
    """Build the predictors from the table or, if they are an array, from `given`."""
    if not isinstance(predictors, MatrixPredictors):
        return predictors.columns(table, strict)
    if given is None:
        raise DataError("the variance's predictors were an array: pass z= for the new rows")
    columns = _matrix(table, given, "z")[1]
    if len(columns) != len(predictors.names):
        raise DataError(f"z has {len(columns)} columns, but the fit has {len(predictors.names)}")
    return columns
