"""The names of a formula's coefficients, and which of them belong to each term."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hetreg._base.errors import DataError
from hetreg._data.design import check_width
from hetreg._formula.expression import Expression
from hetreg._formula.full_rank import CodedFactor, CodedTerm, code_terms
from hetreg._formula.parser import Formula

MAX_NAME_CHARACTERS = 20_000_000  # of all coefficients together

Names = tuple[tuple[str, ...], dict[str, range]]


def products(lists: Sequence[Sequence[Any]], multiply: Callable[[Any, Any], Any]) -> list[Any]:
    """Multiply out, with the first factor varying fastest, as R does."""
    if len(lists) == 1:
        return list(lists[0])
    return [functools.reduce(multiply, pick[::-1]) for pick in itertools.product(*lists[::-1])]


@functools.lru_cache(maxsize=16)
def name_columns(
    formula: Formula,
    categorical: frozenset[Expression],
    suffixes: tuple[tuple[CodedFactor, tuple[str, ...]], ...],
) -> Names:
    """Give the names, and each term's positions among them.

    A column such as `log(x)`, `a:b` or `Intercept` keeps its backticks if it would otherwise
    share its name with something else in the model.
    """
    coded, titles = code_terms(formula, categorical), {f: f.text for f in formula.factors}
    names, _ = _named(formula, coded, dict(suffixes), titles)
    coefficients = Counter(["Intercept", *names] if formula.intercept else names)
    terms = Counter(":".join(factor.text for factor in term) for term in formula.terms)
    for factor in formula.factors:
        if factor.is_bare and max(coefficients[factor.text], terms[factor.text]) > 1:
            titles[factor] = factor.key
    return _named(formula, coded, dict(suffixes), titles)


def _named(
    formula: Formula,
    coded: list[list[CodedTerm]],
    suffixes: Mapping[CodedFactor, Sequence[str]],
    titles: Mapping[Expression, str],
) -> Names:
    names: list[str] = []
    groups, characters = {}, 0
    for term, parts in zip(formula.terms, coded, strict=True):
        start, title = len(names), ":".join(titles[factor] for factor in term)
        widths = [math.prod(len(suffixes[each]) for each in part) for part in parts]
        characters += (1 + sum(widths)) * len(title)
        check_width(start + sum(widths), "; it may have more")
        if characters > MAX_NAME_CHARACTERS:
            raise DataError(
                f"the coefficients' names pass the limit of {MAX_NAME_CHARACTERS:,} characters"
            )
        for part in itertools.compress(parts, widths):  # a factor of one level may have no column
            own = [[titles[f] + suffix for suffix in suffixes[f, drops]] for f, drops in part]
            names += products(own, "{}:{}".format)
        groups[title] = range(start, len(names))
    return tuple(names), groups
