"""Linear hypotheses, from text or from a matrix, as L b = value."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hetreg._base.errors import DataError, listed
from hetreg._base.types import Floats


def read_hypothesis(
    hypothesis: Any, value: Any, names: Sequence[str], terms: Mapping[str, Sequence[int]]
) -> tuple[Floats, Floats]:
    """Give L and the value. `terms` lets a term's name stand for all its coefficients."""
    k = len(names)
    texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if isinstance(texts, list | tuple) and texts and all(isinstance(t, str) for t in texts):
        forms = np.array([form for text in texts for form in _parse(text, names, terms)])
        matrix, constants = forms[:, :k], forms[:, k]
    else:
        try:
            matrix, constants = np.atleast_2d(np.asarray(hypothesis, dtype=float)), np.zeros(1)
        except (TypeError, ValueError):
            raise DataError("a hypothesis is text such as 'a = b', or a matrix") from None
    if matrix.ndim != 2 or matrix.shape[1] != k:
        raise DataError(f"the hypothesis has shape {matrix.shape}; it needs {k} columns")
    if np.shape(value) not in ((), (len(matrix),)) or np.asarray(value).dtype.kind not in "fiub":
        raise DataError(f"value must be one number, or one for each of {len(matrix)} restrictions")
    if constants.any() and np.any(value):
        raise DataError("the hypothesis already has a right side; leave out value")
    values = np.zeros(len(matrix)) + np.asarray(value, dtype=float) - constants
    if not (np.isfinite(matrix).all() and np.isfinite(values).all()):
        raise DataError("the hypothesis holds a NaN or an infinite number")
    if not len(matrix) or not matrix.any(axis=1).all():
        raise DataError("each restriction must involve a coefficient")
    return matrix, values


def _parse(text: str, names: Sequence[str], terms: Mapping[str, Sequence[int]]) -> list[Floats]:
    """Give each restriction as the k + 1 coefficients of a form that is zero."""
    symbols = {**terms, **{name: [j] for j, name in enumerate(names)}}
    units = np.eye(len(names) + 1)
    found: dict[str, Floats] = {}

    def substitute(match: re.Match[str]) -> str:
        found[f"_{len(found)}"] = units[list(symbols[match[1]])]
        return f" _{len(found) - 1} "

    choices = "|".join(map(re.escape, sorted(symbols, key=len, reverse=True)))
    code = re.sub(rf"(?<![\w.])`?({choices})`?(?![\w.\[])", substitute, text)
    try:
        forms: list[Floats] = []
        for equation in filter(str.strip, re.split("[,;\n]", code)):
            trees = [ast.parse(side.strip(), mode="eval") for side in re.split("==?", equation)]
            *sides, last = [_evaluate(tree.body, found, units[-1:]) for tree in trees]
            forms += [form for side in sides for form in side - last] if sides else list(last)
    except (SyntaxError, ValueError, KeyError):
        forms = []
    if not forms:
        raise DataError(
            f"cannot read the hypothesis {text!r}: it must be linear in {listed(names, 20)}"
        )
    return forms


def _evaluate(node: ast.expr, found: Mapping[str, Floats], one: Floats) -> Floats:
    match node:
        case ast.Name(name):
            return found[name]
        case ast.Constant(int() | float() as number):
            return one * number
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _evaluate(operand, found, one) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(first, operator, second):
            a, b = _evaluate(first, found, one), _evaluate(second, found, one)
            if isinstance(operator, ast.Add | ast.Sub):
                return a + b if isinstance(operator, ast.Add) else a - b
            if isinstance(operator, ast.Mult) and not a[:, :-1].any():
                return b * float(a[0, -1])
            if isinstance(operator, ast.Mult) and not b[:, :-1].any():
                return a * float(b[0, -1])
            if isinstance(operator, ast.Div) and not b[:, :-1].any() and b[0, -1]:
                return a / float(b[0, -1])
    raise ValueError
