"""A formula bound to what it learnt from the data, so that any table gives the same columns."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from hetreg._base.errors import DataError, listed
from hetreg._base.memory import check_memory
from hetreg._base.types import Floats
from hetreg._data.design import MAX_COEFFICIENTS, check_width, requiring
from hetreg._data.labels import Labels, plain
from hetreg._data.levels import LevelCounts, code_column
from hetreg._data.numbers import looks_like_number, odd_for_a_number
from hetreg._data.table import Table
from hetreg._formula.contrasts import Coding
from hetreg._formula.evaluation import Learnt
from hetreg._formula.expression import Expression
from hetreg._formula.full_rank import CodedFactor, code_terms
from hetreg._formula.naming import name_columns, products
from hetreg._formula.parser import Formula
from hetreg._formula.tokens import backticked, shortened
from hetreg._kernels.column import Column


@dataclass
class _Summaries:
    parts: dict[Any, Any]

    def merge(self, other: Self) -> Self:
        self.parts = {key: part.merge(other.parts[key]) for key, part in self.parts.items()}
        return self


# Runs a task on every table of the data, with each row's count, and merges the results.
Survey = Callable[[Callable[[Table, Floats], _Summaries]], _Summaries]
FactorColumns = dict[CodedFactor, list[Column]]
_FIXED_TERMS: WeakKeyDictionary[Formula, Terms] = WeakKeyDictionary()


class Terms:
    """Builds a formula's columns."""

    def __init__(self, formula: Formula, sample: Table, survey: Survey) -> None:
        self.intercept, self._response = formula.intercept, formula.response
        self.factors = formula.factors
        self.variables = tuple(dict.fromkeys(v for f in formula.factors for v in f.variables))
        self._n_computed = sum(factor.width for factor in self.factors if factor.name is None)
        self._check_memory(sample)
        # The columns whose types decide whether a factor gives numbers or labels.
        self.deciding_variables = [
            name for f in self.factors if f.may_give_labels for name in f.variables
        ]
        self._learnt = _learn_transforms(formula, survey)
        values = {factor: factor.evaluate(sample, self._learnt) for factor in formula.factors}
        categorical = [factor for factor in values if isinstance(values[factor], Labels)]
        self._levels = _learn_levels(categorical, self._learnt, survey) if categorical else {}
        self._numeric = {f: tuple(v) for f, v in values.items() if isinstance(v, dict)}  # suffixes
        self._parts = [part for t in code_terms(formula, frozenset(categorical)) for part in t]
        self._codings = self._code_levels() if categorical else {}
        suffixes = [((factor, False), own) for factor, own in self._numeric.items()]
        suffixes += [(key, tuple(coding.suffixes)) for key, coding in self._codings.items()]
        self.names, self.groups = name_columns(formula, frozenset(categorical), tuple(suffixes))

        is_sum = not categorical and all(
            len(term) == 1 and term[0].name is not None for term in formula.terms
        )
        self._plain = self.variables if is_sum and len(self.variables) == len(self.names) else None

    @classmethod
    def of(cls, formula: Formula, sample: Table, survey: Survey) -> Terms:
        """Learn the terms. Those that learn nothing from the data are kept for next time."""
        known = _FIXED_TERMS.get(formula)
        if known and all(map(sample.numbers_if_any, known.deciding_variables)):
            return known
        terms = cls(formula, sample, survey)
        if not terms._levels and not terms._learnt:
            _FIXED_TERMS[formula] = terms
        return terms

    def _check_memory(self, table: Table) -> None:
        check_memory(self._n_computed * table.n_rows, "the formula's computed columns")

    def is_categorical(self, factor: Expression) -> bool:
        """Tell whether a factor is coded by levels."""
        return factor in self._levels

    def _code_levels(self) -> dict[CodedFactor, Coding]:
        def width(factor: Expression, drops: bool) -> int:
            return len(self._levels.get(factor) or self._numeric[factor]) - drops

        # First by the levels alone, since a matrix of contrasts is their number squared.
        check_width(sum(math.prod(itertools.starmap(width, part)) for part in self._parts))
        return {
            (factor, drops): factor.contrasts.coding(factor.text, self._levels[factor], drops)
            for factor, drops in dict.fromkeys(itertools.chain.from_iterable(self._parts))
            if factor in self._levels
        }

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
        self._check_memory(table)
        codes = self._codes(table, strict)
        built = {key: coding.columns(codes[key[0]]) for key, coding in self._codings.items()}
        return built | {(factor, False): self._numbers(factor, table) for factor in self._numeric}

    def multiply_out(self, built: FactorColumns) -> list[Column]:
        """Build X from the factors' columns."""
        multiplied = (products([built[f] for f in part], operator.mul) for part in self._parts)
        return [column for columns in multiplied for column in columns]

    def response(self, table: Table) -> Column:
        """Build y. It carries the missing rows of factors that have one level, and no column."""
        assert self._response is not None
        y, *others = self._numbers(self._response, table)
        if others:
            raise DataError(f"the response {self._response.text} must be one column")
        lone = [f for f, levels in self._levels.items() if len(levels) == 1]
        return requiring(y, [table.presence(name) for f in lone for name in f.variables])


def _labels(factor: Expression, table: Table, learnt: Learnt) -> Labels:
    labels = factor.evaluate(table, learnt) if factor.name is None else table.labels(factor.name)
    if not isinstance(labels, Labels):
        raise DataError(f"{factor.text} gave categories in the fit, but gives numbers now")
    return labels


def _learn_transforms(formula: Formula, survey: Survey) -> Learnt:
    """Take one pass for each depth of nesting."""
    factors = (formula.response, *formula.factors)
    calls = {call.text: (factor, call) for factor in factors if factor for call in factor.calls}
    learnt: dict[str, Any] = {}

    def summarise(table: Table, counts: Floats) -> _Summaries:
        return _Summaries(
            {
                text: factor.summarise(call, table, counts, learnt)
                for text, (factor, call) in calls.items()
                if text not in learnt and learnt.keys() >= call.needs
            }
        )

    while len(learnt) < len(calls):
        learnt.update(survey(summarise).parts)
    return learnt


def _learn_levels(
    factors: list[Expression], learnt: Learnt, survey: Survey
) -> dict[Expression, list[Any]]:
    def count_one(factor: Expression, table: Table, counts: Floats) -> LevelCounts:
        labels = _labels(factor, table, learnt)
        may_be_undefined = factor.name is None and labels.codes.min(initial=0) < 0
        if may_be_undefined and len(rows := np.flatnonzero((labels.codes < 0) & (counts > 0))):
            raise DataError(
                f"{shortened(factor.text)} is undefined in {table.locate(int(rows[0]))}"
            )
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
        parts, columns = {}, 0
        for factor in factors:
            parts[factor.key] = own = count_one(factor, table, counts)
            if factor.name is None:  # a formula can have any number of these, so stop early
                columns += sum(n > 0 for n in own.counts.values()) - 1
                check_width(columns, "; it may have more")
        return _Summaries(parts)

    counted = survey(count).parts
    return {factor: _checked_levels(factor, counted[factor.key]) for factor in factors}


def _checked_levels(factor: Expression, counted: LevelCounts) -> list[Any]:
    if not factor.is_categorical and not counted.declared:
        _refuse_disguised(factor.text, {k: n for k, n in counted.counts.items() if n > 0})
    levels = counted.used(factor.text)
    if not levels:
        raise DataError("no rows are left: each has a missing value or zero weight")
    if factor.levels is None:
        return levels
    given = set(factor.levels)
    if unlisted := [level for level in levels if level not in given]:
        raise DataError(f"{factor.text} does not list {listed(unlisted)}")
    return [level for level in factor.levels if counted.counts.get(level, 0) > 0]


def _refuse_disguised(name: str, counts: dict[Any, float]) -> None:
    """Refuse to make a factor, unasked, of dates or of numbers that were read as text."""
    quoted = name if name.isidentifier() else backticked(name)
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
