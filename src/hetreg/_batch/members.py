"""The members of a batch: groups of rows, stacked matrices, or responses on one design."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from hetreg._base.errors import DataError, listed
from hetreg._base.memory import check_memory
from hetreg._base.results import Record, lazy
from hetreg._base.types import Codes, Data, Floats
from hetreg._batch.lines import all_lines, member_lines
from hetreg._batch.responses import Responses
from hetreg._batch.routes import Advance, Stack, fit_each_group
from hetreg._data.design import Design
from hetreg._data.keys import Keys, split_key
from hetreg._data.numbers import real_array
from hetreg._data.table import Table, as_table
from hetreg._engine.grouping import Grouping
from hetreg._engine.per_row import evaluate
from hetreg._engine.source import Memory
from hetreg._engine.states import Factor
from hetreg._fit.task import Task


class NewRows(NamedTuple):
    """Rows to predict, and who predicts them."""

    table: Table
    codes: Codes | None  # each row's member, or -1; None if every member predicts every row
    shape: tuple[int, ...]  # of the predictions


@dataclass(eq=False)
class Members(Record, ABC):
    """Each member's key and rows. A pickle keeps the keys alone."""

    keys: Keys
    task: Task | None
    split: Any  # the rows as the compiled routes take them; it has `design` and `part`

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"task": None, "split": None}

    def __len__(self) -> int:
        return len(self.keys)

    @lazy
    def positions(self) -> dict[tuple[Any, ...], int]:
        """Each key's position."""
        return {key: i for i, key in enumerate(self.keys.comparable())}

    def whole_task(self) -> Task:
        """Give the task of all rows, in their input order."""
        if self.task is None:
            raise DataError("these fits hold no rows (pickling leaves them out); fit them again")
        return self.task

    def whole_design(self) -> Design:
        """Give all rows, in their input order."""
        return self.whole_task().problem.source.whole("a batch")

    def task_of(self, index: int, **changes: Any) -> Task:
        """Give one member's task, with any changes to its design."""
        task = self.whole_task()
        design = self.split.part(index).changed(**changes)
        return replace(task, problem=replace(task.problem, source=Memory(design)), progress=False)

    @abstractmethod
    def fit_compiled(self, cov: str, advance: Advance, **wanted: bool) -> Stack:
        """Fit least squares to all members at once."""

    @abstractmethod
    def refuse_missing(self, stack: Stack) -> None:
        """Raise the error that names a missing value, given that a member has one."""

    @abstractmethod
    def excluded_counts(self) -> Floats:
        """Count each member's observations outside the subset."""

    @abstractmethod
    def fitted_and_resid(self, coef: Floats) -> Floats:
        """Give both, from a line for each member, in the shape of the response."""

    @abstractmethod
    def in_input_order(self, values: Sequence[Floats | None], extra: tuple[int, ...]) -> Floats:
        """Put each member's values for its rows into the shape of the response."""

    def new_rows(self, new: Data, by: Any) -> NewRows:
        """Find each new row's member by its key."""
        table = as_table(new)
        if by is None and not self.keys.named:
            raise DataError("pass by=, the key of each new row")
        keys, codes = Keys.of(table, split_key(by, table, "by") or tuple(self.keys.columns))
        members = np.array([*(self.positions.get(key, -1) for key in keys.comparable()), -1])
        if (unknown := members[:-1] < 0).any():
            raise DataError(f"no fit has the key {listed(keys.values()[unknown])}")
        return NewRows(table, members.astype(np.int32).take(codes), (table.n_rows,))


class Groups(Members):
    """The rows that share a key."""

    split: Grouping

    @classmethod
    def of(cls, task: Task) -> Self:
        """Group the rows by the task's `by`."""
        design = task.problem.source.whole("a batch")
        keys, codes = Keys.of(design.table, task.keys["by"])
        if not len(keys):
            raise DataError("no row has a key to group by")
        if design.refuse_missing and codes.min(initial=0) < 0:
            raise DataError(f"by is missing in {design.table.locate(int(codes.argmin()))}")
        return cls(keys, task, Grouping.of(design, codes, len(keys)))

    def input_codes(self) -> Codes:
        """Give each input row's member; -1 if it has no key."""
        if self.split.order is None:
            return self.split.codes()
        codes = np.full(self.whole_design().table.n_rows, -1, dtype=np.int32)
        codes[self.split.order] = self.split.codes()
        return codes

    def fit_compiled(self, cov: str, advance: Advance, **wanted: bool) -> Stack:
        """Fit least squares to all members at once."""
        return fit_each_group(self.split, cov, advance, **wanted)

    def refuse_missing(self, stack: Stack) -> None:
        """Raise the error that names the first missing value."""
        Factor.of(self.whole_design())

    def excluded_counts(self) -> Floats:
        """Count each member's observations outside the subset."""
        counts = np.bincount(self.split.codes(), self.split.design.excluded_counts(), len(self))
        return counts.astype(np.float64)

    def fitted_and_resid(self, coef: Floats) -> Floats:
        """Give both, for each input row. A bad row spoils only its own fit."""
        design = self.whole_design().changed(screened=False, refuse_missing=False)
        line = member_lines(design, self.input_codes(), coef)
        return self._shaped(evaluate(design, [line, design.y - line])[0].T, (2,))

    def in_input_order(self, values: Sequence[Floats | None], extra: tuple[int, ...]) -> Floats:
        """Put each member's values back in its rows."""
        n, offsets = self.whole_design().table.n_rows, self.split.offsets
        out, order = np.full((n, *extra), np.nan), self.split.order
        for start, stop, own in zip(offsets, offsets[1:], values, strict=False):
            if own is not None:
                out[slice(start, stop) if order is None else order[start:stop]] = own
        return self._shaped(out, extra)

    def _shaped(self, values: Floats, extra: tuple[int, ...]) -> Floats:
        return values


class Stacks(Groups):
    """Matrices of one shape, laid end to end."""

    @classmethod
    def of_shape(cls, task: Task, shape: tuple[int, int]) -> Self:
        """Cut the rows into equal runs."""
        grouping = Grouping(
            task.problem.source.whole("a batch"), shape[1] * np.arange(shape[0] + 1)
        )
        return cls(Keys({"key": np.arange(shape[0])}, named=False), task, grouping)

    def _shaped(self, values: Floats, extra: tuple[int, ...]) -> Floats:
        return values.reshape(len(self), -1, *extra)

    def new_rows(self, new: Data, by: Any) -> NewRows:
        """Give each member its own matrix, unless there are keys."""
        if by is not None:
            return super().new_rows(new, by)
        rows, shape = unstack(new)
        if shape[0] != len(self):
            raise DataError(f"X stacks {shape[0]} matrices, but there are {len(self)} fits")
        return NewRows(Table(rows), np.arange(len(self), dtype=np.int32).repeat(shape[1]), shape)


class ResponseColumns(Members):
    """The columns of a matrix of responses."""

    split: Responses

    def fit_compiled(self, cov: str, advance: Advance, **wanted: bool) -> Stack:
        """Fit least squares to all members at once."""
        return self.split.fit(cov, advance, **wanted)

    def refuse_missing(self, stack: Stack) -> None:
        """Raise the error that names a missing value of the response that has most."""
        Factor.of(self.split.part(int(stack["n_missing"].argmax())))

    def excluded_counts(self) -> Floats:
        """Count the observations outside the subset, which all members share."""
        return np.full(len(self), self.split.design.excluded_counts().sum())

    def fitted_and_resid(self, coef: Floats) -> Floats:
        """Give both, with a column for each response."""
        design, Y = self.whole_design().changed(screened=False, refuse_missing=False), self.split.Y
        fitted = np.where(np.isnan(Y), np.nan, all_lines(design, coef))
        return np.moveaxis(np.array([fitted, Y - fitted]), 0, -1)

    def in_input_order(self, values: Sequence[Floats | None], extra: tuple[int, ...]) -> Floats:
        """Give each member's values a column."""
        missing = np.full((self.whole_design().table.n_rows, *extra), np.nan)
        return np.stack([missing if own is None else own for own in values], axis=1)

    def new_rows(self, new: Data, by: Any) -> NewRows:
        """Let every member predict every row, unless there are keys."""
        if by is not None:
            return super().new_rows(new, by)
        table = as_table(new)
        return NewRows(table, None, (table.n_rows, len(self)))


def unstack(X: Data) -> tuple[Any, tuple[int, int]]:
    """Lay the matrices of a 3-D array end to end. Also returns its first two sizes."""
    array = real_array(X, "X")
    if array is None or array.ndim != 3:
        raise DataError("X must be a real array of shape (fits, rows, predictors)")
    count, n, p = array.shape
    check_memory(count * (2 * p + 12), f"the results of {count:,} fits")
    return array.reshape(count * n, p), (count, n)
