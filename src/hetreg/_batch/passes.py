"""Passes that give a row of state for each member, wherever the members' rows are."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hetreg._base.memory import check_memory
from hetreg._base.types import Floats, Positions
from hetreg._data.design import Design
from hetreg._data.keyed import Merge
from hetreg._engine.grouping import Grouping
from hetreg._engine.threads import run_in_order
from hetreg._kernels import keyed_states

Fill = Callable[[int, int, Floats], None]  # writes the states of groups `first` to `last`
Prepare = Callable[[Design], Design]


class Pass(NamedTuple):
    """A state of `size` numbers for each member."""

    size: int
    start: Callable[[Grouping, Positions], Fill]  # for some groups, and the members that they are
    merge: Merge = keyed_states.add_sums


def factor_pass(n_columns: int) -> Pass:
    """Describe the first pass of least squares."""

    def start(grouping: Grouping, members: Positions) -> Fill:
        return functools.partial(keyed_states.factor_groups, grouping.design.rows, grouping.offsets)

    size = keyed_states.state_sizes(n_columns)["factor"]
    return Pass(size, start, functools.partial(keyed_states.merge_factors, n_columns))


def for_shares(grouping: Grouping, work: Callable[[int, int], object]) -> None:
    """Call work(first, last) on ranges of groups, which the threads share."""
    rows = grouping.design.rows
    shares, large = grouping.plan(rows.cost)
    shares += [(group, group + 1) for group in large]
    threads = 1 if rows.uses_blas else grouping.design.threads
    run_in_order(len(shares), lambda i: work(*shares[i]), lambda _: None, threads)


def run_passes(passes: Sequence[Pass], grouping: Grouping, members: Positions) -> list[Floats]:
    """Give each pass's states, with a row for each group."""
    check_memory(len(members) * sum(each.size for each in passes), f"{len(members):,} fits' sums")
    states = [np.zeros((len(members), each.size)) for each in passes]
    fills = [each.start(grouping, members) for each in passes]

    def work(first: int, last: int) -> None:
        for fill, out in zip(fills, states, strict=True):
            fill(first, last, out)

    for_shares(grouping, work)
    return states


class MemberRows(ABC):
    """The rows of some members."""

    @abstractmethod
    def run(self, passes: Sequence[Pass], prepare: Prepare | None = None) -> list[Floats]:
        """Read the rows once. `prepare` puts other columns in place of the fit's own."""


@dataclass(frozen=True)
class RowsInMemory(MemberRows):
    """Members that come whole, in order, as the groups of one grouping after another."""

    groupings: Callable[[], Iterable[Grouping]]

    def run(self, passes: Sequence[Pass], prepare: Prepare | None = None) -> list[Floats]:
        """Run the passes on each grouping."""
        parts, done = [], 0
        for grouping in self.groupings():
            own = Grouping(prepare(grouping.design), grouping.offsets) if prepare else grouping
            parts.append(run_passes(passes, own, np.arange(done, done + len(own))))
            done += len(own)
        if len(parts) == 1:
            return parts[0]
        return [np.concatenate(states) for states in zip(*parts, strict=True)]


def some_groups(grouping: Grouping, groups: Positions) -> Grouping:
    """Keep only some groups."""
    starts, sizes = grouping.offsets[groups], np.diff(grouping.offsets)[groups]
    offsets = np.concatenate([[0], sizes.cumsum()])
    rows = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(sizes)
    return Grouping(grouping.design.take(rows), offsets)
