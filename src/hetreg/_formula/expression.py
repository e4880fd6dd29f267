"""One factor of a formula, such as `x`, `log(x)` or `C(g, contr.sum)`, and its values."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import DataError
from hetreg._base.types import Floats, Mergeable
from hetreg._data.labels import Labels, factorize
from hetreg._data.numbers import real_array, stored_values
from hetreg._data.table import Table
from hetreg._formula.mentions import QUOTED
from hetreg._formula.transforms import CONTRASTS, ROWWISE, STATEFUL, check_call
from hetreg._kernels.column import Column, from_array

Learnt = Mapping[str, Any]  # summaries of stateful calls, by the call's text


@dataclass(frozen=True)
class _StatefulCall:
    text: str
    learn: CodeType
    needs: tuple[str, ...]  # the stateful calls inside its arguments


def _compile(node: ast.expr) -> CodeType:
    return compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")


def _entry(mapping: str, key: str) -> ast.expr:
    return ast.Subscript(ast.Name(mapping, ast.Load()), ast.Constant(key), ast.Load())


class _Rewriter(ast.NodeTransformer):
    """Makes every variable a lookup in the data, and hands stateful calls their summaries."""

    def __init__(self) -> None:
        self.variables: dict[str, None] = {}
        self.calls: list[_StatefulCall] = []
        self.comparisons: set[type] = set()

    def _call(self, function: str, *operands: ast.expr) -> ast.expr:
        return ast.Call(ast.Name(function, ast.Load()), list(operands), [])

    def _number(self, node: ast.expr) -> ast.expr:
        """Make a truth value count as 0 or 1; NumPy would add two of them with `or`."""
        node = self.visit(node)
        is_truth = isinstance(node, ast.Compare | ast.Call)
        return self._call("number", node) if is_truth else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1:
            raise DataError(
                f"{ast.unparse(node)} chains comparisons; put each in brackets: (a > 1) & (a < 2)"
            )
        self.comparisons.update(map(type, node.ops))
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        left, right = self._number(node.left), self._number(node.right)
        if isinstance(node.op, ast.BitAnd | ast.BitOr):
            self.comparisons.add(ast.Eq)
            return self._call("both" if isinstance(node.op, ast.BitAnd) else "either", left, right)
        return ast.BinOp(left, node.op, right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Invert | ast.Not):
            self.comparisons.add(ast.Eq)
            return self._call("negation", self.visit(node.operand))
        return ast.UnaryOp(node.op, self._number(node.operand))

    def _variable(self, name: str) -> ast.expr:
        self.variables[name] = None
        return _entry("data", name)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._variable(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        dotted = ast.unparse(node)
        return node if dotted.startswith("np.") else self._variable(dotted)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        raise DataError(f"{ast.unparse(node)} picks rows; compute it as a column first")

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name, text, outer = ast.unparse(node.func), ast.unparse(node), len(self.calls)
        if name == "Q":
            return self._variable(ast.literal_eval(node.args[0]))
        check_call(name, len(node.args), [keyword.arg for keyword in node.keywords])
        args = [self.visit(arg) if name == "I" else self._number(arg) for arg in node.args]
        if name in ("np.where", "np.isin", "np.select"):
            self.comparisons.add(ast.Eq)
        keywords = [ast.keyword(k.arg, self.visit(k.value)) for k in node.keywords]
        if name not in STATEFUL:
            return ast.Call(node.func, args, keywords)
        learn = ast.Call(ast.Name("learn", ast.Load()), [ast.Constant(name), *args], keywords)
        needs = tuple(call.text for call in self.calls[outer:])
        self.calls.append(_StatefulCall(text, _compile(learn), needs))
        return ast.Call(node.func, [_entry("learnt", text), *args], keywords)


_FUNCTIONS = {
    "__builtins__": {},
    "np": np,
    "number": lambda v: v * 1.0 if getattr(v, "dtype", None) == np.bool_ else v,
    "both": np.logical_and,
    "either": np.logical_or,
    "negation": np.logical_not,
    **ROWWISE,
    **{name: transform.apply for name, transform in STATEFUL.items()},
}


def _categorical_options(contrasts: Any = None, *, levels: Any = None) -> tuple[Any, Any]:
    return contrasts, None if levels is None else list(levels)


class Expression:
    """A parsed factor. Get one from `expression`, which caches."""

    def __init__(self, text: str, is_name: bool) -> None:
        self.text, self._key = text, (text, is_name)
        self.name = text if is_name else None  # set if the values are just a column
        self.variables: tuple[str, ...] = (text,)
        self.calls: list[_StatefulCall] = []
        self.comparisons: set[type] = set()
        self.is_categorical, self.contrasts, self.levels = False, None, None
        if not is_name:
            try:
                self._parse()
            except DataError:
                raise
            except (
                SyntaxError,
                TypeError,
                IndexError,
                NameError,
                AttributeError,
                ValueError,
            ) as error:
                raise DataError(f"cannot read {text!r} in the formula: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return expression, self._key

    def _parse(self) -> None:
        code = re.sub(QUOTED, lambda m: f"Q({m[0][1:-1]!r})" if m[0][0] == "`" else m[0], self.text)
        node = ast.parse(code, mode="eval").body
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "C":
            self.is_categorical = True
            options = _compile(ast.Call(node.func, node.args[1:], node.keywords))
            scope = {"__builtins__": {}, "np": np, "C": _categorical_options, **CONTRASTS}
            self.contrasts, self.levels = eval(options, scope)
            node = node.args[0]
        rewriter = _Rewriter()
        node = rewriter.visit(node)
        self.variables, self.calls = tuple(rewriter.variables), rewriter.calls
        self._code, self.comparisons = _compile(node), rewriter.comparisons
        if isinstance(node, ast.Subscript):
            self.name = self.variables[0]

    def _run(self, code: CodeType, table: Table, **scope: Any) -> tuple[Any, NDArray[np.bool_]]:
        """Evaluate code on the table. Also returns where one of the variables is missing."""
        data: dict[str, NDArray[Any]] = {}
        missing = np.zeros(table.n_rows, dtype=bool)
        for name in self.variables:
            if column := table.numbers_if_any(name):
                data[name] = values = stored_values(column)  # floats, so that nothing overflows
                missing |= np.isnan(values)
            elif table.labels(name).declared and self.comparisons - {ast.Eq, ast.NotEq}:
                raise DataError(
                    f"{self.text} orders the categories of {name!r}; list them in np.isin"
                )
            else:
                data[name] = table.labels(name).values()
                missing |= table.labels(name).codes < 0
        try:
            with np.errstate(all="ignore"):
                return eval(code, _FUNCTIONS | scope | {"data": data}), missing
        except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
            text = [name for name in self.variables if not table.numbers_if_any(name)]
            hint = f" (column {text[0]!r} does not hold numbers)" if text else ""
            raise DataError(f"cannot compute {self.text}: {error}{hint}") from None

    def summarise(
        self, call: _StatefulCall, table: Table, counts: Floats, learnt: Learnt
    ) -> Mergeable:
        """Summarise the kept rows for one stateful call."""

        def learn(name: str, values: Any, *args: Any, **options: Any) -> Any:
            x, kept = np.asarray(values, dtype=np.float64), counts > 0
            if not np.isfinite(x).all() and len(bad := np.flatnonzero(kept & ~np.isfinite(x))):
                raise DataError(f"it is infinite or undefined in {table.locate(int(bad[0]))}")
            rows = slice(None) if kept.all() else kept
            return STATEFUL[name].learn(x[rows], counts[rows], *args, **options)

        summary: Mergeable = self._run(call.learn, table, learnt=learnt, learn=learn)[0]
        return summary

    def evaluate(self, table: Table, learnt: Learnt) -> Labels | dict[str, Column]:
        """Give labels, or numeric columns by the suffix of their names."""
        if self.name is not None:
            column = None if self.is_categorical else table.numbers_if_any(self.name)
            return {"": column} if column else table.labels(self.name)
        key = (self.text, *(repr(learnt[call.text]) for call in self.calls))
        if key not in table.computed:
            table.computed[key] = self._convert(*self._run(self._code, table, learnt=learnt))
        computed: Labels | dict[str, Column] = table.computed[key]
        return computed

    def _convert(self, values: Any, missing: NDArray[np.bool_]) -> Labels | dict[str, Column]:
        if isinstance(values, dict):
            return {f"[{key}]": self._numbers(part, missing) for key, part in values.items()}
        if np.shape(values) not in ((), missing.shape):
            raise DataError(f"{self.text} does not give one value per row")
        values = np.broadcast_to(values, missing.shape)
        numbers = None if self.is_categorical else real_array(values, self.text)
        if numbers is None:
            return factorize(np.ma.masked_array(values, missing), self.text)
        return {"": self._numbers(numbers, missing)}

    def _numbers(self, values: NDArray[Any], missing: NDArray[np.bool_]) -> Column:
        """Only a missing input makes a missing value: log(-1) is an error, as log(0) is."""
        numbers = np.asarray(values, dtype=np.float64)
        if missing.any() or np.isnan(numbers).any():
            numbers = np.where(missing, np.nan, np.where(np.isnan(numbers), np.inf, numbers))
        return from_array(numbers, self.text)


@functools.lru_cache(maxsize=4096)
def expression(text: str, is_name: bool) -> Expression:
    """Parse a factor."""
    return Expression(text, is_name)
