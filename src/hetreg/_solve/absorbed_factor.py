"""One absorbed factor: its levels, and its effects on every column."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hetreg._base.results import Record
from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._data.keys import Key, SeenLevels, key_name, without_arrays
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.source import Memory, Source
from hetreg._kernels.column import Column, constant

_GLANCE = 20_000  # rows, which mostly suffice to find a level in two groups


@dataclass(frozen=True, eq=False)
class AbsorbedFactor(Record):
    """The levels, with their total weights, their counts, and their effects on [X, y]."""

    key: Key
    levels: SeenLevels
    weights: Floats
    counts: Floats
    effects: Floats  # a row for each column, less its centre; a factor on its own has the means

    def __getstate__(self) -> dict[str, Any]:
        levels = SeenLevels(self.levels.values)
        return super().__getstate__() | {"key": without_arrays(self.key), "levels": levels}

    def __len__(self) -> int:
        return len(self.levels)

    @property
    def name(self) -> str | None:
        """The factor's name, unless it was an array."""
        return key_name(self.key)

    def codes(self, design: Design) -> Column:
        """Build each row's level."""
        return self.levels.codes(design.table, self.key, "absorb")

    def shares(self, by_weight: bool) -> Floats:
        """Give each level's share of the observations, or of the weights."""
        sizes = self.weights if by_weight else self.counts
        return sizes / float(sizes.sum())

    def is_named_by(self, key: Key) -> bool:
        """Tell whether a key is this factor's own."""
        return len(key) == 1 and (key[0] is self.key[0] or key_name(key) == (self.name or ""))

    def nested_in(self, source: Source[Design], key: Key) -> bool:
        """Tell whether each level lies within one group of a key."""
        if self.is_named_by(key):
            return True

        def cells(design: Design) -> GroupSums:
            return GroupSums.of(design.with_columns([], constant(1)), (*key, *self.key), "cluster")

        def has_one_cell_each(sums: GroupSums) -> bool:
            return len(sums.occupied()) == len(sums.coarser(slice(len(key), None)).levels)

        if isinstance(source, Memory) and (design := source.sample()).table.n_rows > _GLANCE:
            for part in (*key, *self.key):
                design.table.labels(part, "cluster")  # so that the first rows find their own
            if not has_one_cell_each(cells(design.given().take(slice(0, _GLANCE)))):
                return False
        return has_one_cell_each(source.reduce(cells))
