"""A formula bound to what it learnt from the data, so that any table gives the same columns."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from hetreg._base.errors import DataError, listed
from hetreg._base.types import Floats
from hetreg._data.design import MAX_COEFFICIENTS, check_width, requiring
from hetreg._data.labels import Labels, plain
from hetreg._data.levels import LevelCounts, code_column
from hetreg._data.numbers import looks_like_number, odd_for_a_number
from hetreg._data.table import Table
from hetreg._formula.expression import Expression, Learnt
from hetreg._formula.parser import CodedTerm, Formula, code_terms
from hetreg._kernels.column import Column


@dataclass
class _Summaries:
    parts: dict[Any, Any]

    def merge(self, other: Self) -> Self:
        self.parts = {key: part.merge(other.parts[key]) for key, part in self.parts.items()}
        return self


# Runs a task on every table of the data, with each row's count, and merges the results.
Survey = Callable[[Callable[[Table, Floats], _Summaries]], _Summaries]
FactorColumns = dict[tuple[Expression, bool], list[Column]]
_PLAIN_TERMS: WeakKeyDictionary[Formula, Terms] = WeakKeyDictionary()


@dataclass(frozen=True)
class _Coding:
    """The columns of one categorical factor: indicators of levels, or rows of a matrix."""

    names: list[str]
    indicated: list[int] | None
    matrix: Floats | None = None

    def columns(self, codes: Column) -> list[Column]:
        if self.matrix is None:
            return [codes.equals(code) for code in self.indicated or ()]
        return [codes.lookup(values) for values in self.matrix]


def _coding(factor: Expression, levels: list[Any], reduced: bool) -> _Coding:
    given: Any = TreatmentContrasts if factor.contrasts is None else factor.contrasts
    try:
        contrasts = given() if isinstance(given, type) else given
        if not isinstance(contrasts, Contrasts):
            contrasts = CustomContrasts(contrasts)
        fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
        pattern = contrasts.get_factor_format(levels, reduced_rank=reduced)
        names = [pattern.format(name=factor.text, field=field) for field in fields]
        if isinstance(contrasts, TreatmentContrasts):
            code = {level: i for i, level in enumerate(levels)}
            return _Coding(names, [code[field] for field in fields])
        matrix = np.asarray(contrasts.get_coding_matrix(levels, reduced_rank=reduced), dtype=float)
    except (IndexError, TypeError, ValueError) as error:
        raise DataError(f"cannot code {factor.text}: {error}") from None
    return _Coding(names, None, np.ascontiguousarray(matrix.T))


def _products(lists: Sequence[Sequence[Any]], multiply: Callable[[Any, Any], Any]) -> list[Any]:
    """Multiply out, with the first factor varying fastest, as R does."""
    if len(lists) == 1:
        return list(lists[0])
    return [functools.reduce(multiply, pick[::-1]) for pick in itertools.product(*lists[::-1])]


class Terms:
    """Builds a formula's columns."""

    def __init__(self, formula: Formula, sample: Table, survey: Survey) -> None:
        self.intercept, self._response = formula.intercept, formula.response
        self.factors = formula.factors
        self.variables = tuple(dict.fromkeys(v for f in formula.factors for v in f.variables))
        self._learnt = _learn_transforms(formula, survey)
        values = {factor: factor.evaluate(sample, self._learnt) for factor in formula.factors}
        categorical = [factor for factor in values if isinstance(values[factor], Labels)]
        self._levels = _learn_levels(categorical, self._learnt, survey) if categorical else {}
        self._widths = {f: list(v) for f, v in values.items() if isinstance(v, dict)}
        self._codings: dict[tuple[Expression, bool], _Coding] = {}
        coded = code_terms(formula, frozenset(categorical))
        self._parts = [part for term in coded for part in term]
        if categorical:
            check_width(sum(map(self._width, self._parts)))
        self.names: tuple[str, ...] = ()
        self.groups: dict[str, range] = {}  # each term's positions among the names
        for term, parts in zip(formula.terms, coded, strict=True):
            start = len(self.names)
            for part in parts:
                self.names += tuple(_products([self._names(*f) for f in part], "{}:{}".format))
            self.groups[":".join(factor.text for factor in term)] = range(start, len(self.names))

        is_plain = not categorical and all(len(t) == 1 and t[0].name for t in formula.terms)
        self._plain = (
            self.variables if is_plain and len(self.variables) == len(self.names) else None
        )

    @classmethod
    def of(cls, formula: Formula, sample: Table, survey: Survey) -> Terms:
        """Learn the terms. A sum of numeric columns learns nothing, and is kept for next time."""
        known = _PLAIN_TERMS.get(formula)
        if known and all(map(sample.numbers_if_any, known.variables)):
            return known
        terms = cls(formula, sample, survey)
        if terms._plain is not None and not terms._learnt:
            _PLAIN_TERMS[formula] = terms
        return terms

    def is_categorical(self, factor: Expression) -> bool:
        """Tell whether a factor is coded by levels."""
        return factor in self._levels

    def _width(self, part: CodedTerm) -> int:
        return math.prod(len(self._levels.get(f) or self._widths[f]) - drops for f, drops in part)

    def _names(self, factor: Expression, reduced: bool) -> list[str]:
        if factor in self._widths:
            return [factor.text + suffix for suffix in self._widths[factor]]
        self._codings[factor, reduced] = _coding(factor, self._levels[factor], reduced)
        return self._codings[factor, reduced].names

    def _numbers(self, factor: Expression, table: Table) -> list[Column]:
        if factor.name is not None and not factor.is_categorical:
            return [table.numbers(factor.name)]
        values = factor.evaluate(table, self._learnt)
        if isinstance(values, Labels):
            raise DataError(f"{factor.text} must give numbers")
        return list(values.values())

    def _codes(self, table: Table, strict: bool) -> dict[Expression, Column]:
        return {
            factor: code_column(_labels(factor, table, self._learnt), levels, factor.text, strict)
            for factor, levels in self._levels.items()
        }

    def columns(self, table: Table, strict: bool = False) -> list[Column]:
        """Build X, without the intercept. If `strict`, an unseen level is an error."""
        if self._plain is not None:
            return list(map(table.numbers, self._plain))
        return self.multiply_out(self.factor_columns(table, strict))

    def factor_columns(self, table: Table, strict: bool) -> FactorColumns:
        """Build each factor's own columns."""
        codes = self._codes(table, strict)
        built = {key: coding.columns(codes[key[0]]) for key, coding in self._codings.items()}
        return built | {(factor, False): self._numbers(factor, table) for factor in self._widths}

    def multiply_out(self, built: FactorColumns) -> list[Column]:
        """Build X from the factors' columns."""
        products = (_products([built[f] for f in part], operator.mul) for part in self._parts)
        return [column for columns in products for column in columns]

    def response(self, table: Table) -> Column:
        """Build y. It carries the missing rows of factors that have one level, and no column."""
        assert self._response is not None
        y, *others = self._numbers(self._response, table)
        if others:
            raise DataError(f"the response {self._response.text} must be one column")
        lone = [f for f, levels in self._levels.items() if len(levels) == 1]
        return requiring(y, [table.presence(name) for f in lone for name in f.variables])


def _labels(factor: Expression, table: Table, learnt: Learnt) -> Labels:
    labels = table.labels(factor.name) if factor.name else factor.evaluate(table, learnt)
    if not isinstance(labels, Labels):
        raise DataError(f"{factor.text} gave categories in the fit, but gives numbers now")
    return labels


def _learn_transforms(formula: Formula, survey: Survey) -> Learnt:
    """Take one pass for each depth of nesting."""
    factors = (formula.response, *formula.factors)
    calls = {call: factor for factor in factors if factor for call in factor.calls}
    learnt: dict[str, Any] = {}

    def summarise(table: Table, counts: Floats) -> _Summaries:
        ready = [c for c in calls if c.text not in learnt and learnt.keys() >= set(c.needs)]
        return _Summaries({c.text: calls[c].summarise(c, table, counts, learnt) for c in ready})

    while any(call.text not in learnt for call in calls):
        learnt.update(survey(summarise).parts)
    return learnt


def _learn_levels(
    factors: list[Expression], learnt: Learnt, survey: Survey
) -> dict[Expression, list[Any]]:
    def count_one(factor: Expression, table: Table, counts: Floats) -> LevelCounts:
        labels = _labels(factor, table, learnt)
        if len(labels.levels) > MAX_COEFFICIENTS:  # too many to keep: refuse now if they are used
            used = np.flatnonzero(labels.counts(counts))
            if len(used) > MAX_COEFFICIENTS and not (factor.is_categorical or labels.declared):
                _refuse_disguised(
                    factor.text,
                    dict.fromkeys(plain(labels.levels[np.r_[used[:999], used[-9:]]]), 1.0),
                )
            check_width(len(used) - 1)
        return LevelCounts.of(labels, counts)

    def count(table: Table, counts: Floats) -> _Summaries:
        return _Summaries({f.text: count_one(f, table, counts) for f in factors})

    found = survey(count).parts
    return {factor: _checked_levels(factor, found[factor.text]) for factor in factors}


def _checked_levels(factor: Expression, found: LevelCounts) -> list[Any]:
    if not factor.is_categorical and not found.declared:
        _refuse_disguised(factor.text, {k: n for k, n in found.counts.items() if n > 0})
    levels = found.used(factor.text)
    if not levels:
        raise DataError("no rows are left: each has a missing value or zero weight")
    if factor.levels is None:
        return levels
    if unlisted := [level for level in levels if level not in factor.levels]:
        raise DataError(f"{factor.text} does not list {listed(unlisted)}")
    return [level for level in factor.levels if found.counts.get(level, 0) > 0]


def _refuse_disguised(name: str, counts: dict[Any, float]) -> None:
    """Refuse to make a factor, unasked, of dates or of numbers that were read as text."""
    quoted = name if name.isidentifier() else f"`{name}`"
    numbers = {level: n for level, n in counts.items() if looks_like_number(level)}
    if 2 * len(numbers) > len(counts) or 2 * sum(numbers.values()) > sum(counts.values()):
        examples = listed(sorted(counts, key=odd_for_a_number, reverse=True), 3)
        raise DataError(
            f"column {name!r} is text that mostly looks like numbers, with values such as "
            f"{examples}; convert it to numbers, or write C({quoted}) if these are categories"
        )
    if others := [level for level in counts if not isinstance(level, str | bytes | int | float)]:
        raise DataError(
            f"column {name!r} holds {type(others[0]).__name__} values; convert it to numbers, "
            f"or write C({quoted}) if these are categories"
        )
