"""Sums by label. Each table codes its own labels, and merging matches them up."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hetreg._base.memory import check_memory
from hetreg._base.types import Codes, Floats
from hetreg._data.design import Design, requiring
from hetreg._data.labels import Labels, object_array, plain, sort_order
from hetreg._engine.blocks import run_blocks
from hetreg._engine.states import Meat, Tally, add_sums, merge_meats
from hetreg._kernels.rows import GRAMS, SCORES, TALLY_SIZE, gram_row
from hetreg._kernels.solution import Solution


def group_scores(
    design: Design, codes: Codes, n_groups: int, shift: Floats | None = None
) -> tuple[Floats, Tally]:
    """Sum w y [1, x - shift, y], and the count, over the rows of each code."""
    rows = design.labelled(codes)
    centres = np.append(np.zeros(len(design.x)) if shift is None else shift, 0)
    slots, width = max(n_groups, 1), rows.n_columns + 2
    arguments = (centres, slots)
    state = run_blocks(rows, design.threads, rows.group_scores, arguments, add_sums, slots * width)
    design.check(rows, state)
    sums = state[TALLY_SIZE:].reshape(slots, -1)[:n_groups, :width]
    return sums, Tally(state[:TALLY_SIZE])


@dataclass
class GroupSums:
    """A row of sums for each label, of which the last is its count; and a state for all rows."""

    labels: list[Any]
    sums: Floats
    overall: Any
    _row_of: dict[Any, int] | None = None

    @classmethod
    def of(cls, design: Design, labels: Labels, shift: Floats | None = None) -> Self:
        """Run `group_scores`."""
        return cls(
            plain(labels.levels), *group_scores(design, labels.codes, len(labels.levels), shift)
        )

    @classmethod
    def with_meat(
        cls,
        design: Design,
        labels: Labels,
        solution: Solution,
        cov: int,
        inverse_powers: int = 0,
        kind: int = SCORES,
        top_leverage: float = 0,
    ) -> Self:
        """Run a meat pass that also keeps a kind of sums by label; see hr_group_kind."""
        rows, k = design.labelled(labels.codes), solution.k
        slots, end = max(len(labels.levels), 1), TALLY_SIZE + 1 + (2 + inverse_powers) * k * k
        arguments, width = (solution, cov, top_leverage, inverse_powers, slots, kind), k + 2
        if kind == GRAMS:
            width = gram_row(k + 1)
            check_memory(8 * slots * width, f"CR2 or CR3 for {slots:,} clusters, unlike cov='CR1',")
        state = run_blocks(
            rows, design.threads, rows.meat, arguments, merge_meats, end + slots * width
        )
        design.check(rows, state)
        sums = state[end:].reshape(slots, -1)[: len(labels.levels), :width]
        if kind == GRAMS:  # a row at the centre of every column would leave no other trace
            present = sums[:, 0]
            if not present.all():
                counted = replace(design, x=[], y=requiring(design.y, design.x))
                present = group_scores(counted, labels.codes, len(sums))[0][:, -1]
            sums = np.column_stack([sums, present])
        return cls(plain(labels.levels), sums, Meat(state[:end]))

    def merge(self, other: Self) -> Self:
        """Add later rows."""
        row_of = self._row_of or {label: i for i, label in enumerate(self.labels)}
        rows = [row_of.setdefault(label, len(row_of)) for label in other.labels]
        if len(row_of) > len(self.sums):  # room doubles, so that many small chunks stay cheap
            self.sums = np.pad(self.sums, [(0, len(row_of)), (0, 0)])
        known = len(self.labels)
        self.labels += [x for x, row in zip(other.labels, rows, strict=True) if row >= known]
        self.sums[rows] += other.sums[: len(rows)]
        self.overall, self._row_of = self.overall.merge(other.overall), row_of
        return self

    def occupied(self, argument: str) -> GroupSums:
        """Keep the labels that have rows, in sorted order."""
        used = np.flatnonzero(self.sums[:, -1])
        labels = object_array(self.labels)[used]
        order = sort_order(labels, argument)
        return replace(
            self, labels=labels[order].tolist(), sums=self.sums[used[order]], _row_of=None
        )
