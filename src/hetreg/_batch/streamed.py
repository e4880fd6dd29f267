"""Groups of a source that is not in memory. A group's rows may be in any of its chunks."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.results import lazy
from hetreg._base.types import Codes, Floats, Positions
from hetreg._batch.gathered import MOST_GATHERED, gathered, share_numbers
from hetreg._batch.members import Groups, Members, keyed_rows
from hetreg._batch.passes import MemberRows, Pass, Prepare, factor_pass, run_passes
from hetreg._batch.quartics import Quartics, degrees_from
from hetreg._batch.routes import STATUS_CODES, Advance, Stack
from hetreg._batch.solutions import Sandwiches, Solutions, factor_parts
from hetreg._data.design import Design
from hetreg._data.encoding import recoded
from hetreg._data.keyed import Keyed, KeyIndex, picked, row_keys, united
from hetreg._data.keys import Key, Keys
from hetreg._data.numbers import stored_values
from hetreg._data.table import Table
from hetreg._engine.grouping import Grouping
from hetreg._engine.per_row import evaluate
from hetreg._engine.source import Source
from hetreg._engine.states import Factor
from hetreg._fit.task import Task
from hetreg._kernels.column import constant
from hetreg._kernels.keyed_states import scatter_rows

# A pass costs as much for each group as for some dozens of rows. So rows wait for later chunks
# until there are this many to a key, or until they fill the limit.
_ROWS_PER_KEY = 32
_MOST_WAITING = 2**23  # values
_N_MISSING = 1  # in a state; see csrc/internal.h
_LOST_KEY = "the data changed after they were first read: a key has no rows now"


class _Chunk(NamedTuple):
    """A copy of some rows, as `scatter_rows` takes them."""

    keys: Keys
    codes: Codes
    columns: Floats  # X, y, any weights, and a column that marks the missing rows

    @classmethod
    def of(cls, design: Design, keys: Keys, codes: Codes) -> _Chunk:
        weights = [design.weights] if design.weights else []
        columns = evaluate(
            design.changed(screened=False), [*design.x, design.y, *weights, constant(0)]
        )[0]
        if design.frequency and design.weights:  # it counts the missing observations too
            columns[-2] = stored_values(design.weights)
        return cls(keys, codes, columns)


@dataclass(frozen=True)
class _Plan:
    """What one reading of the source does with each chunk."""

    passes: Sequence[Pass]
    key: Key
    index: KeyIndex | None  # of the members that are wanted; None for every key that comes
    prepare: Prepare | None
    is_strict: bool = False  # a missing key is an error

    def read(self, design: Design) -> _States:
        if design.refuse_missing and Factor.unchecked(design).n_missing:
            Factor.of(design)
        keys, codes, n_unkeyed = keyed_rows(design, self.key, self.is_strict)
        if design.subset is not None:
            codes = np.where(stored_values(design.subset) == 0, np.int32(-1), codes)
        design = self.prepare(design) if self.prepare else design
        design = design.changed(refuse_missing=False)
        done = Keyed([], [each.merge for each in self.passes])
        if len(codes) >= _ROWS_PER_KEY * len(keys):
            done.parts.append(self._run_in_place(design, keys, codes))
            return _States(done, n_unkeyed, None, [])
        settings = (design.weights is not None, design.frequency, design.intercept, design.threads)
        run = functools.partial(self._run_on_copy, *settings)
        return _States(done, n_unkeyed, run, [_Chunk.of(design, keys, codes)])

    def _wanted(self, keys: Keys, sizes: Positions) -> tuple[Keys, Positions, Codes]:
        """Give the wanted keys that have rows, their members, and each key's place among them."""
        members = self.index.find(keys) if self.index else np.arange(len(keys))
        is_used = (members >= 0) & (sizes > 0)
        places = np.where(is_used, is_used.cumsum() - 1, -1).astype(np.int32)
        return picked(keys, is_used), members[is_used], places

    def _run_in_place(self, design: Design, keys: Keys, codes: Codes) -> tuple[Keys, list[Floats]]:
        keys, members, places = self._wanted(keys, _counts(codes, len(keys)))
        grouping = Grouping.of(design, recoded(codes, places), len(keys))
        return keys, run_passes(self.passes, grouping, members)

    def _run_on_copy(
        self, is_weighted: bool, frequency: bool, intercept: bool, threads: int | None, chunks: Any
    ) -> tuple[Keys, list[Floats]]:
        """Sort the chunks' rows by key, into one matrix, and run the passes on that."""
        keys, own_keys = united([chunk.keys for chunk in chunks])
        sizes = np.zeros(len(keys), dtype=np.int64)
        for chunk, own in zip(chunks, own_keys, strict=True):
            sizes[own] += _counts(chunk.codes, len(own))
        keys, members, places = self._wanted(keys, sizes)
        offsets = np.concatenate([[0], sizes[places >= 0].cumsum()])
        matrix, cursors = np.empty((offsets[-1], len(chunks[0].columns) - 1)), offsets.copy()
        for chunk, own in zip(chunks, own_keys, strict=True):
            scatter_rows(chunk.columns, recoded(chunk.codes, places[own]), cursors, matrix)
        table = Table(matrix)
        columns = list(table.matrix or ())
        weights = columns.pop() if is_weighted else None
        design = Design(table, columns[:-1], columns[-1], weights, frequency, intercept, threads)
        return keys, run_passes(self.passes, Grouping(design, offsets), members)


def _counts(codes: Codes, n_keys: int) -> Positions:
    return np.bincount(codes + 1, minlength=n_keys + 1)[1:]


@dataclass
class _States:
    """Each key's states, and the rows that have yet to enter them. A pickle holds no rows."""

    done: Keyed
    n_unkeyed: int
    run: Any
    waiting: list[_Chunk]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.flushed()) | {"run": None}

    def merge(self, other: Self) -> Self:
        self.done.merge(other.done)
        self.n_unkeyed += other.n_unkeyed
        self.waiting += other.waiting
        self.run = self.run or other.run
        n_keys = max((len(chunk.keys) for chunk in self.waiting), default=0)
        n_rows = sum(len(chunk.codes) for chunk in self.waiting)
        n_values = sum(chunk.columns.size for chunk in self.waiting)
        is_ready = n_rows >= _ROWS_PER_KEY * n_keys or n_values >= _MOST_WAITING
        return self.flushed() if is_ready else self

    def flushed(self) -> Self:
        if self.waiting:
            waiting, self.waiting = self.waiting, []
            self.done.merge(Keyed([self.run(waiting)], self.done.merges))
        return self


@dataclass(frozen=True)
class StreamedRows(MemberRows):
    """The rows of some keys."""

    source: Source[Design]
    key: Key
    index: KeyIndex

    def run(self, passes: Sequence[Pass], prepare: Prepare | None = None) -> list[Floats]:
        """Read the source once."""
        plan = _Plan(passes, self.key, self.index, prepare)
        keys, states = self.source.reduce(plan.read).flushed().done.pooled()
        if len(keys) < len(self.index.known):
            raise DataError(_LOST_KEY)
        order = np.argsort(self.index.find(keys))
        return list(states) if (np.diff(order) == 1).all() else [each[order] for each in states]


@dataclass(eq=False)
class StreamedGroups(Members):
    """The rows that share a key. `split` holds their solutions."""

    split: Solutions
    n_unkeyed: int = 0
    known: dict[str, Sandwiches] = field(default_factory=dict)  # by covariance
    _last_share: tuple[int, Groups] | None = field(default=None, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"known": {}, "_last_share": None}

    @classmethod
    def of(cls, task: Task, is_strict: bool) -> Self:
        """Take the first pass, which finds the keys."""
        source = task.problem.source
        sample = source.sample()
        n_columns = len(sample.x) + 1
        plan = _Plan([factor_pass(n_columns)], task.keys["by"], None, None, is_strict)
        states = source.reduce(plan.read).flushed()
        keys, (factors,) = states.done.pooled()
        return cls(keys, task, Solutions.of(factors, n_columns, sample.intercept), states.n_unkeyed)

    def count_unkeyed(self) -> int:
        """Count the rows of the subset that have no key."""
        return self.n_unkeyed

    def rows(self, some: Positions | None = None) -> StreamedRows:
        """Give the rows of some members, or of all."""
        task = self.whole_task()
        index = self.index if some is None else KeyIndex(picked(self.keys, some))
        return StreamedRows(task.problem.source, task.keys["by"], index)

    def solutions(self, some: Positions | None = None) -> Solutions:
        """Give those of the first pass."""
        self.whole_task()
        return self.split if some is None else self.split.picked(some)

    def sandwiches(self, cov: str, passes: Any = None) -> tuple[Sandwiches, list[Floats]]:
        """Read the source only for what is not known yet."""
        if cov not in self.known:
            self.known[cov], states = super().sandwiches(cov, passes)
            return self.known[cov], states
        return self.known[cov], self.rows().run(passes(self.split)) if passes else []

    @lazy
    def _sizes(self) -> Floats:
        """About as many values as each member's rows hold."""
        n_columns = len(self.whole_task().problem.source.sample().table.names)
        return (self.split["n"] + self.split.factors[:, _N_MISSING]) * n_columns

    @lazy
    def shares(self) -> Positions:
        """For each member, the number of the share with which it is brought into memory."""
        return share_numbers(self._sizes)

    def share(self, number: int) -> Groups:
        """Bring a share of the members into memory. The last one is kept, for the next call."""
        if not self._last_share or self._last_share[0] != number:
            self._last_share = None
            keys = picked(self.keys, self.shares == number)
            groups = gathered(self.whole_task(), KeyIndex(keys))
            if len(groups) != len(keys):
                raise DataError(_LOST_KEY)
            self._last_share = number, groups
        return self._last_share[1]

    def source_of(self, index: int, **changes: Any) -> Source[Design]:
        """Give one member's rows: in memory or, if they are too many, picked in each pass."""
        task, own = self.whole_task(), KeyIndex(picked(self.keys, [index]))
        key = task.keys["by"]
        if self._sizes[index] <= MOST_GATHERED:
            groups = self.share(self.shares[index])
            return groups.source_of(groups.index.find(own.known)[0], **changes)

        def own_rows(design: Design) -> Design:
            rows = np.flatnonzero(own.codes(*row_keys(design.table, key)) == 0)
            return design.take(rows).changed(**changes)

        return task.problem.source.map(own_rows)

    def fit_compiled(self, cov: str, advance: Advance, **wanted: bool) -> Stack:
        """Take the second pass, for robust errors and their degrees of freedom."""
        solutions = self.solutions()
        out = Stack(len(self), solutions.k, **wanted)
        bread = solutions["bread"]
        quartics = Quartics.of_each(solutions, bread)
        passes = None if out.df is None else lambda _: [quartics.as_pass()]
        sandwiches, sums = self.sandwiches(cov, passes)
        out.coef[:] = np.where(np.isnan(solutions["rss"])[:, None], np.nan, solutions["coef"])
        out.se = sandwiches.errors(bread)
        if out.vcov is not None:
            out.vcov = sandwiches.matrices(bread)
        if out.df is not None:
            out.df = degrees_from(quartics.totals(*sums), out.se)
        for name in ("n", "rank", "rss", "tss", "has_constant"):
            out[name][:] = solutions[name]
        r = factor_parts(solutions.factors, solutions.k + (not solutions.intercept))[1]
        out["n_missing"][:], out["sum_weights"][:] = (
            solutions.factors[:, _N_MISSING],
            r[:, 0, 0] ** 2,
        )
        lacks_errors = (solutions.status == 0) & np.isnan(out.se).any(axis=1) & (cov != "none")
        out.status[:] = np.where(lacks_errors, STATUS_CODES["leverage_one"], solutions.status)
        return out

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise DataError("fitted and resid need all the rows in memory, and these are streamed")

    refuse_missing = excluded_counts = fitted_and_resid = in_input_order = _refuse
