"""Which categorical factors of a term drop a level, so that no column repeats earlier ones.

A term spans one piece for each subset of its categorical factors, all with a level dropped: a:b
spans 1, a, b and a:b. It gets the pieces that no earlier term has. Then P and P:a, with a level of
a dropped, join into P:a with all of them. This is the rule of patsy and formulaic.
"""

from __future__ import annotations

import functools
import itertools

from hetreg._data.design import check_width
from hetreg._formula.expression import Expression
from hetreg._formula.parser import Formula, Term

CodedFactor = tuple[Expression, bool]  # with whether it drops a level
CodedTerm = tuple[CodedFactor, ...]  # a product


@functools.lru_cache(maxsize=32)
def code_terms(formula: Formula, categorical: frozenset[Expression]) -> list[list[CodedTerm]]:
    """Split each term into its parts."""
    spanned: set[frozenset[Expression]] = {frozenset()} if formula.intercept else set()
    coded = []
    for term in formula.terms:
        pieces = [piece for piece in _pieces(term, categorical) if frozenset(piece) not in spanned]
        spanned.update(map(frozenset, pieces))
        check_width(len(spanned) - 1, "; the formula was not expanded any further")
        reduced = [tuple((f, f in categorical) for f in piece) for piece in pieces]
        coded.append(_joined(sorted(reduced, key=len)))
    return coded


def _pieces(term: Term, categorical: frozenset[Expression]) -> list[Term]:
    check_width(2 ** len(categorical.intersection(term)) - 1, "; it may have more")
    choices = [(factor, None) if factor in categorical else (factor,) for factor in term]
    return [tuple(filter(None, picked)) for picked in itertools.product(*choices)]


def _joined(pieces: list[CodedTerm]) -> list[CodedTerm]:
    """Join each piece, from the shortest on, with the earliest part that lacks one factor of it."""
    parts: dict[CodedTerm, int] = {}  # with the order in which they came
    for position, piece in enumerate(pieces):
        while partners := [
            (parts[shorter], i, shorter)
            for i, (_, drops) in enumerate(piece)
            if drops and (shorter := piece[:i] + piece[i + 1 :]) in parts
        ]:
            _, i, shorter = min(partners)
            del parts[shorter]
            piece = (*piece[:i], (piece[i][0], False), *piece[i + 1 :])
        parts[piece] = position
    return list(parts)
