"""Picks and labels coefficients by the names that users know them by."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from hetreg._base.errors import DataError, listed
from hetreg._formula.spelling import canonical


class Named(Protocol):
    """Coefficients, grouped into terms."""

    @property
    def names(self) -> tuple[str, ...]:
        """Give their names."""

    def term_positions(self) -> Mapping[str, Sequence[int]]:
        """Give each term's coefficients."""


def positions_of(name: str, names: Sequence[str], terms: Mapping[str, Sequence[int]]) -> list[int]:
    """Find a coefficient or a term, however it is spelt; "g" also finds the factor C(g, ...)."""
    for spelling in (name, canonical(name), canonical(":".join(name.split(":")[::-1]))):
        if spelling in names:
            return [names.index(spelling)]
        if spelling in terms:
            return list(terms[spelling])
    factor = re.compile(rf"C\(`?{re.escape(name)}`?(, [^:]*)?\)")
    return [j for term, js in terms.items() if factor.fullmatch(term) for j in js]


def chosen(patterns: Any, fits: Sequence[Named], argument: str) -> list[str]:
    """List the coefficients that names, or compiled regular expressions, pick in any fit."""
    picked: list[str] = []
    known = list(dict.fromkeys(name for fit in fits for name in fit.names))
    is_one = isinstance(patterns, str) or not isinstance(patterns, Iterable)
    for pattern in [patterns] if is_one else patterns:
        if isinstance(pattern, re.Pattern):
            matches = list(filter(pattern.search, known))
        else:
            matches = [
                fit.names[j]
                for fit in fits
                for j in positions_of(str(pattern), fit.names, fit.term_positions())
            ]
        if not matches:
            raise DataError(f"{argument}: no fit has {pattern!r}; they have {listed(known, 20)}")
        picked += matches
    return list(dict.fromkeys(picked))


def level_of(name: str) -> str:
    """Give "2016" for "C(year)[T.2016]", and the name itself for anything but one level."""
    level = re.fullmatch(r"(?:C\(.*\)|[^\[]*)\[(?:[THSD]\.)?([^\]]*)\]", name)
    return level[1] if level and "]:" not in name else name


def coefficient_labels(labels: Mapping[str, str], fits: Sequence[Named]) -> dict[str, str]:
    """Give coefficients their labels. Those of a labelled factor become "Label: level"."""
    by_factor, by_name = {}, {}
    for fit in fits:
        for key, label in labels.items():
            positions = positions_of(str(key), fit.names, fit.term_positions())
            for name in (fit.names[j] for j in positions):
                if canonical(str(key)) == name or key == name:
                    by_name[name] = str(label)
                elif len(positions) > 1 or level_of(name) != name:
                    by_factor[name] = f"{label}: {level_of(name)}"
                else:
                    by_name[name] = str(label)
    return by_factor | by_name
