"""The factors after a formula's bar, as in ``y ~ x | a + b:c``."""

from __future__ import annotations

from hetreg._formula.tokens import Scanner, cached_by_text, tokens

_FORM = "after '|' come columns to absorb, as in 'y ~ x | a + b:c'"


@cached_by_text
def split_at_bar(formula: str) -> tuple[str, tuple[str, ...]]:
    """Give the formula before any bar, and each factor after it as `absorb` would name it."""
    depth = 0
    for token in tokens(formula):
        depth += (token.text in ("(", "{", "[")) - (token.text in (")", "}", "]"))
        if token.text == "|" and depth == 0:
            scanner = Scanner(formula, "the formula", token.start + 1)
            return formula[: token.start], _factors(scanner)
    return formula, ()


def _factors(scanner: Scanner) -> tuple[str, ...]:
    factors: list[str] = []
    while not factors or scanner.take("+"):
        columns = [_column(scanner)]
        while scanner.take(":", "^"):
            columns.append(_column(scanner))
        factors.append(":".join(columns))
    if scanner.current.kind != "end":
        scanner.fail(_FORM)
    return tuple(factors)


def _column(scanner: Scanner) -> str:
    is_wrapped = scanner.following.text == "(" and scanner.take("C") and scanner.take("(")
    if not scanner.current.may_be_name:
        scanner.fail(_FORM)
    name = scanner.advance().content
    if is_wrapped and not scanner.take(")"):
        scanner.fail(_FORM)
    return name
