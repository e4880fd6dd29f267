"""Rows arranged so that each group is consecutive, and the work cut into even shares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hetreg._base.types import Codes, Positions
from hetreg._data.design import Design
from hetreg._engine.blocks import LEAST_WORK, MOST_WORK
from hetreg._engine.threads import default_threads, run_in_order
from hetreg._kernels.batch import sort_rows

_SHARES = 32
_ROWS_PER_FIT = 8  # what a fit costs besides its rows
_SORTED_AT_ONCE = 2**18  # rows that repay a thread


@dataclass(frozen=True)
class Grouping:
    """Group g is rows offsets[g] to offsets[g + 1] of the design."""

    design: Design
    offsets: Positions
    order: Positions | None = None  # the input row of each row, unless they came sorted

    @classmethod
    def of(cls, design: Design, codes: Codes, n_groups: int) -> Grouping:
        """Sort by code. The rows stay where they are, and are read through an index."""

        def run(work: Callable[[int], object], parts: range) -> list[object]:
            results: list[object] = []
            run_in_order(len(parts), work, results.append, design.threads)
            return results

        repaid = len(codes) // (_SORTED_AT_ONCE + 4 * n_groups)  # each part counts every group
        parts = max(min(repaid, design.threads or default_threads()), 1)
        offsets, order = sort_rows(np.ascontiguousarray(codes), n_groups, parts, run)
        return cls(design if order is None else design.take(order), offsets, order)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def codes(self) -> Codes:
        """Give the group of each row of the design."""
        return np.arange(len(self), dtype=np.int32).repeat(np.diff(self.offsets))

    def part(self, group: int) -> Design:
        """Give one group's design."""
        return self.design.take(slice(*self.offsets[group : group + 2].tolist()))

    def plan(self, cost: float) -> tuple[list[tuple[int, int]], list[int]]:
        """Give ranges of groups for threads to share, and the groups that need all threads."""
        total = int(self.offsets[-1]) + _ROWS_PER_FIT * len(self)
        share = int(min(max(total / _SHARES, LEAST_WORK / cost), MOST_WORK / cost)) + 1
        large = np.flatnonzero(np.diff(self.offsets) > 2 * share)
        done = self.offsets + _ROWS_PER_FIT * np.arange(len(self) + 1)
        cuts = done.searchsorted(np.arange(0, total, share))
        edges = np.unique(np.concatenate([cuts, large, large + 1, [len(self)]])).tolist()
        apart = set(large.tolist())
        return [pair for pair in pairwise(edges) if pair[0] not in apart], sorted(apart)
