"""The rows that `subset=` picks."""

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.types import PerRow
from hetreg._data.numbers import stored_values
from hetreg._data.table import Table
from hetreg._formula.evaluation import Evaluator, check_tree, computing, variables_of
from hetreg._formula.syntax import Node, read_expression
from hetreg._formula.tokens import Scanner, cached_by_text, shortened
from hetreg._formula.transforms import STATEFUL
from hetreg._formula.values import Truth, as_numbers
from hetreg._kernels.column import Column, from_array


def condition(table: Table, subset: PerRow) -> Column:
    """Read a truth column, or evaluate an expression: 1, 0, or NaN where it is unknown."""
    if not isinstance(subset, str) or subset in table:
        return _checked(table, table.numbers(subset, "subset"))
    node, variables = _parse(subset)
    try:
        evaluator = Evaluator.on(table, variables, {})
    except DataError as error:
        if all(name in table for name in variables):
            raise
        raise DataError(f"{error} (in a condition, text goes in quotes)") from None
    with computing(f"the condition {subset!r}"):
        value = evaluator.value(node)
        column = from_array(as_numbers(value), "subset")
    return column if isinstance(value, Truth) else _checked(table, column)


@cached_by_text
def _parse(text: str) -> tuple[Node, tuple[str, ...]]:
    scanner = Scanner(text, "the condition")
    root = read_expression(scanner)
    scanner.expect("")
    for node in root.walk():
        if node.is_call(*STATEFUL):
            scanner.fail(f"{node.value}() learns from the rows that are kept, so cannot pick them")
    check_tree(root)
    if not root.has_columns:
        raise DataError(
            f"the condition {shortened(text)!r} uses no column; "
            "a name goes bare or in `backticks`, not in quotes"
        )
    return root, variables_of(root)


def _checked(table: Table, column: Column) -> Column:
    truth = stored_values(column)
    if len(rows := np.flatnonzero((truth != 0) & (truth != 1) & ~np.isnan(truth))):
        where = table.locate(int(rows[0]))
        raise DataError(f"subset is {truth[rows[0]]:g} in {where}; it must be true or false")
    return column
