"""The grammar inside a call or a condition: text becomes a tree, which knows its one spelling.

It is a small part of Python's, but ^ is a power, and & and | bind as `and` and `or` do.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import Any, Literal

from hetreg._formula.tokens import Scanner, Token, shortened

Binding = IntEnum("Binding", "OR AND NOT COMPARISON SUM PRODUCT SIGN POWER ATOM")

_INFIX = {
    **dict.fromkeys(["or", "|"], Binding.OR),
    **dict.fromkeys(["and", "&"], Binding.AND),
    **dict.fromkeys(["==", "!=", "<", "<=", ">", ">=", "in", "not in"], Binding.COMPARISON),
    **dict.fromkeys(["+", "-"], Binding.SUM),
    **dict.fromkeys(["*", "/", "//", "%"], Binding.PRODUCT),
    "**": Binding.POWER,
}
CONSTANTS = {
    "True": True,
    "False": False,
    "None": None,
    "np.pi": math.pi,
    "np.e": math.e,
    "np.inf": math.inf,
    "np.nan": math.nan,
}
_BARE_DATE = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?/\d\d?/(19|20)\d\d)\b")
_MAX_DIGITS = 300  # so that any integer is also a float

Kind = Literal["column", "constant", "list", "dict", "call", "keyword", "prefix", "chain"]


class Node:
    """A part of an expression.

    `value` is the constant; the name of the column, function or keyword; the prefix's symbol; or
    the symbols between a chain's operands. A chain is flat, so a long sum is not a deep tree.
    A dict's operands are its keys and values in turn.
    """

    in_brackets = False  # as it was typed

    def __init__(
        self,
        kind: Kind,
        value: Any,
        text: str,
        operands: Sequence[Node] = (),
        binding: Binding = Binding.ATOM,
    ) -> None:
        self.kind, self.value, self.text = kind, value, text
        self.operands, self.binding = operands, binding
        self.depth: int = 1 + max((operand.depth for operand in operands), default=0)
        self.has_columns: bool = kind == "column" or any(each.has_columns for each in operands)

    def walk(self) -> Iterator[Node]:
        """Give every node, from left to right, operands before what uses them."""
        for operand in self.operands:
            yield from operand.walk()
        yield self

    def is_call(self, *names: str) -> bool:
        """Tell whether this calls one of the functions."""
        return self.kind == "call" and self.value in names

    def is_symbolic_logic(self) -> bool:
        """Tell whether this is a chain of & or of |, not of words."""
        return self.kind == "chain" and set(self.value) <= {"&", "|"}

    def arguments(self) -> tuple[list[Node], dict[str, Node]]:
        """Give a call's positional and named arguments."""
        named = {each.value: each.operands[0] for each in self.operands if each.kind == "keyword"}
        return [each for each in self.operands if each.kind != "keyword"], named


def read_expression(scanner: Scanner, weakest: int = Binding.OR) -> Node:
    """Read as far as the operators bind at least as tightly as `weakest`."""
    with scanner.nested():
        node = _read_prefix(scanner)
        while (symbol := _infix(scanner)) and _INFIX[symbol] >= weakest:
            if node.kind == "prefix" and not node.in_brackets:
                _refuse_unclear_negation(scanner, node, symbol)
            node = _read_chain(scanner, node, _INFIX[symbol])
        scanner.check_depth(node.depth)
        return node


def read_call(scanner: Scanner) -> Node:
    """Read a function's name and its arguments."""
    name = scanner.advance().text
    scanner.expect("(")
    operands = _read_items(scanner, ")", _read_argument)
    node = Node("call", name, f"{name}({_joined(operands)})", operands)
    positional, named = node.arguments()
    if len(positional) + len(named) < len(operands) or operands[: len(positional)] != positional:
        scanner.fail(f"named arguments of {shortened(name)}() must come last, and once each")
    if name != "Q":
        return node
    if len(operands) != 1 or operands[0].kind != "constant" or type(operands[0].value) is not str:
        scanner.fail("Q() takes one name, in quotes")
    return Node("column", operands[0].value, node.text)


def _infix(scanner: Scanner) -> str | None:
    symbol = scanner.current.text
    if symbol == "not" and scanner.following.text == "in":
        return "not in"
    return "**" if symbol == "^" else symbol if symbol in _INFIX else None


def _refuse_unclear_negation(scanner: Scanner, negation: Node, symbol: str) -> None:
    """Refuse `~a > 1` and `not a & b`, which Python, pandas and R read in different ways."""
    compared = negation.value == "~" and _INFIX[symbol] == Binding.COMPARISON
    if compared or (negation.value == "not" and symbol in ("&", "|")):
        scanner.fail(f"use brackets to show how far the {negation.value!r} reaches")


def _read_chain(scanner: Scanner, first: Node, binding: Binding) -> Node:
    """Read a run of operators that bind alike, as in `a - b + c` or `0 < x <= 1`."""
    operands, symbols = [first], []
    while (symbol := _infix(scanner)) and _INFIX[symbol] == binding:
        for _ in symbol.split():
            scanner.advance()
        symbols.append(symbol)
        operands.append(read_expression(scanner, Binding.SIGN if symbol == "**" else binding + 1))

    def spelt(operand: Node, symbol: str, may_bind_alike: bool) -> str:
        if symbol in ("&", "|") and operand.binding in (Binding.NOT, Binding.COMPARISON):
            return f"({operand.text})"
        if binding == Binding.COMPARISON and operand.is_symbolic_logic():
            return operand.text  # names are spelt as Python would spell them
        return _bracketed(operand, binding if may_bind_alike else binding + 1)

    parts = [spelt(first, symbols[0], binding not in (Binding.COMPARISON, Binding.POWER))]
    for symbol, operand in zip(symbols, operands[1:], strict=True):
        parts += [symbol, spelt(operand, symbol, binding == Binding.POWER)]
    return Node("chain", tuple(symbols), " ".join(parts), operands, binding)


def _read_prefix(scanner: Scanner) -> Node:
    is_not = scanner.current.text == "not"
    if not is_not and scanner.current.text not in ("-", "+", "~"):
        return _read_atom(scanner)
    symbol, binding = scanner.advance().text, Binding.NOT if is_not else Binding.SIGN
    operand = read_expression(scanner, binding)
    text = ("not " if is_not else symbol) + _bracketed(operand, binding)
    return Node("prefix", symbol, text, [operand], binding)


def _read_atom(scanner: Scanner) -> Node:
    token = scanner.current
    if token.kind == "name" and scanner.following.text == "(":
        return read_call(scanner)
    if token.kind == "number" and (day := _BARE_DATE.match(scanner.text, token.start)):
        scanner.fail(f"{day[0]} would be arithmetic; write a date as '2020-01-31', in quotes")
    if token.kind in ("name", "backticked", "number", "string"):
        return _leaf(scanner.advance())
    if scanner.take("["):
        items = _read_items(scanner, "]", read_expression)
        return Node("list", None, f"[{_joined(items)}]", items)
    if scanner.take("{"):
        pairs = _read_items(scanner, "}", _read_pair)
        operands = [each for pair in pairs for each in pair.operands]
        return Node("dict", None, f"{{{_joined(pairs)}}}", operands)
    scanner.expect("(")
    first = read_expression(scanner)
    if scanner.take(")"):
        first.in_brackets = True
        return first
    scanner.expect(",")
    others = _read_items(scanner, ")", read_expression)
    return Node("list", None, f"({first.text}, {_joined(others)}".rstrip() + ")", [first, *others])


def _leaf(token: Token) -> Node:
    if token.kind == "string":
        return Node("constant", token.content, repr(token.content))
    if token.kind == "number":
        is_integer = token.text.replace("_", "").isdigit() and len(token.text) <= _MAX_DIGITS
        number = int(token.text) if is_integer else float(token.text)
        return Node("constant", number, repr(number).replace("inf", "1e309"))
    if token.text in CONSTANTS:
        return Node("constant", CONSTANTS[token.text], token.text)
    return Node("column", token.content, token.text)


def _read_items(scanner: Scanner, closing: str, read: Callable[[Scanner], Node]) -> list[Node]:
    items = []
    while not scanner.take(closing):
        items.append(read(scanner))
        if scanner.current.text != closing:
            scanner.expect(",")
    return items


def _read_argument(scanner: Scanner) -> Node:
    if scanner.current.kind != "name" or scanner.following.text != "=":
        return read_expression(scanner)
    name = scanner.advance().text
    scanner.expect("=")
    value = read_expression(scanner)
    return Node("keyword", name, f"{name}={value.text}", [value])


def _read_pair(scanner: Scanner) -> Node:
    key = read_expression(scanner)
    scanner.expect(":")
    value = read_expression(scanner)
    return Node("list", None, f"{key.text}: {value.text}", [key, value])


def _bracketed(node: Node, weakest: int) -> str:
    return node.text if node.binding >= weakest else f"({node.text})"


def _joined(nodes: Sequence[Node]) -> str:
    return ", ".join(node.text for node in nodes)
