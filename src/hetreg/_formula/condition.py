"""The rows that `subset=` picks."""

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.types import PerRow
from hetreg._data.numbers import stored_values
from hetreg._data.table import Table
from hetreg._formula.expression import expression
from hetreg._kernels.column import Column


def condition(table: Table, subset: PerRow) -> Column:
    """Read a truth column, or evaluate an expression: 1, 0, or NaN where it is unknown."""
    if isinstance(subset, str) and subset not in table.names:
        values = expression(subset, False).evaluate(table, {})
        if not isinstance(values, dict):
            raise DataError(f"subset={subset!r} gives labels, not true or false")
        column = values[""]
    else:
        column = table.numbers(subset, "subset")
    truth = stored_values(column)
    if len(rows := np.flatnonzero((truth != 0) & (truth != 1) & ~np.isnan(truth))):
        where = table.locate(int(rows[0]))
        raise DataError(f"subset is {truth[rows[0]]:g} in {where}; it must be true or false")
    return column
