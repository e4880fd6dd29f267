"""An argument that gives a number for each row, such as `weights`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hetreg._base.errors import DataError
from hetreg._base.types import PerRow
from hetreg._data.labels import Labels
from hetreg._data.table import Table
from hetreg._formula.tokens import Scanner, cached_by_text
from hetreg._kernels.column import Column

if TYPE_CHECKING:
    from hetreg._formula.expression import Expression


def read_numbers(table: Table, spec: PerRow, argument: str) -> Column:
    """Read a vector, a column's name, or an expression such as "1 / income"."""
    if not isinstance(spec, str) or spec in table or not (expression := _parse(spec)):
        return table.numbers(spec, argument)
    if expression.calls or expression.is_categorical:
        raise DataError(f"{argument} can only use each row's own numbers; compute {spec!r} first")
    values = expression.evaluate(table, {})
    if isinstance(values, Labels):
        raise DataError(f"{argument} must hold numbers, and {spec!r} gives text")
    return values[""]


@cached_by_text
def _parse(text: str) -> Expression | None:
    """Give None for what is no expression, and so must be a misspelt name."""
    from hetreg._formula.expression import Expression
    from hetreg._formula.syntax import read_expression

    try:
        scanner = Scanner(text, "the expression")
        node = read_expression(scanner)
        scanner.expect("")
    except DataError:
        return None
    return Expression(node, f"{{{text}}}") if node.has_columns and text != node.value else None
