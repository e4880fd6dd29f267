"""States with a row for each key, which merge although no two chunks have the same keys."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hetreg._base.results import Record, lazy
from hetreg._base.types import Codes, Positions
from hetreg._data.keys import Key, Keys
from hetreg._data.labels import object_array, plain
from hetreg._data.table import Table

# merge(into, rows, parts) adds each of the parts to its own row of `into`. No row comes twice.
Merge = Callable[[Any, Positions, Any], None]
_ROW_KEYS = "the members of a batch"


def row_keys(table: Table, key: Key) -> tuple[Keys, Codes]:
    """Give a batch's keys in a table, and each row's code. They are read once."""
    if _ROW_KEYS not in table.computed:
        set_row_keys(table, *Keys.of(table, key))
    known: tuple[Keys, Codes] = table.computed[_ROW_KEYS]
    return known


def set_row_keys(table: Table, keys: Keys, codes: Codes) -> None:
    """Say which member each row belongs to, whatever the table's own columns are."""
    table.computed[_ROW_KEYS] = keys, codes


def picked(keys: Keys, which: Any) -> Keys:
    """Give some of the keys."""
    return Keys({name: levels[which] for name, levels in keys.columns.items()}, keys.named)


def united(several: Sequence[Keys]) -> tuple[Keys, list[Positions]]:
    """Give all the keys, sorted, and where each one's own are among them."""
    first = several[0]
    if all(_are_same(first, other) for other in several[1:]):
        return first, [np.arange(len(first))] * len(several)
    table = Table(
        {name: _joined([keys.columns[name] for keys in several]) for name in first.columns}
    )
    keys, codes = Keys.of(table, tuple(first.columns))
    ends = np.cumsum([len(each) for each in several[:-1]])
    return Keys(keys.columns, first.named), np.split(codes.astype(np.int64), ends)


def _are_same(ours: Keys, theirs: Keys) -> bool:
    pairs = zip(ours.columns.values(), theirs.columns.values(), strict=True)
    return all(a is b or (a.dtype == b.dtype and np.array_equal(a, b)) for a, b in pairs)


def _joined(pieces: Sequence[NDArray[Any]]) -> NDArray[Any]:
    pieces = [piece for piece in pieces if len(piece)] or pieces
    if len({piece.dtype.kind for piece in pieces}) == 1:
        return np.concatenate(pieces)
    return object_array([level for piece in pieces for level in plain(piece)])


@dataclass(frozen=True)
class KeyIndex(Record):
    """Finds keys among those that are known."""

    known: Keys

    @lazy
    def positions(self) -> dict[tuple[Any, ...], int]:
        """Each key's position."""
        return {key: i for i, key in enumerate(self.known.comparable())}

    @lazy
    def _ascending_numbers(self) -> NDArray[Any] | None:
        levels, *others = self.known.columns.values()
        if others or not len(levels) or levels.dtype.kind not in "iufM":
            return None
        return levels if (levels[1:] > levels[:-1]).all() else None

    def find(self, keys: Keys) -> Positions:
        """Give each key's position; -1 if it is unknown."""
        if len(keys.columns) != len(self.known.columns):
            return np.full(len(keys), -1)
        if _are_same(self.known, keys):
            return np.arange(len(keys))
        known, wanted = self._ascending_numbers, next(iter(keys.columns.values()))
        if known is not None and known.dtype == wanted.dtype:
            nearest = np.minimum(known.searchsorted(wanted), len(known) - 1)
            return np.where(known[nearest] == wanted, nearest, -1)
        return np.array([self.positions.get(key, -1) for key in keys.comparable()], dtype=np.int64)

    def codes(self, keys: Keys, codes: Codes) -> Codes:
        """Turn rows' codes among other keys into positions among these."""
        return np.append(self.find(keys), -1).astype(np.int32).take(codes)


@dataclass
class Keyed:
    """Arrays with a row for each key. Later parts wait until they outweigh the first."""

    parts: list[tuple[Keys, Sequence[NDArray[Any]]]]
    merges: Sequence[Merge]  # one for each array

    def merge(self, other: Self) -> Self:
        """Add later rows."""
        self.parts += other.parts
        sizes = [len(keys) for keys, _ in self.parts]
        if sizes and sum(sizes[1:]) >= sizes[0]:
            self.pooled()
        return self

    def pooled(self) -> tuple[Keys, Sequence[NDArray[Any]]]:
        """Merge the parts, in order."""
        keys, places = united([keys for keys, _ in self.parts])
        (first_keys, totals), *later = self.parts
        seen = np.zeros(len(keys), dtype=bool)
        seen[places[0]] = True
        if keys is not first_keys:
            firsts, totals = totals, [np.empty((len(keys), *a.shape[1:]), a.dtype) for a in totals]
            for total, values in zip(totals, firsts, strict=True):
                total[places[0]] = values
        for rows, (_, arrays) in zip(places[1:], later, strict=True):
            known = seen[rows]
            for merge, total, values in zip(self.merges, totals, arrays, strict=True):
                if not known.all():
                    total[rows[~known]], values = values[~known], values[known]
                if len(values):
                    merge(total, rows[known], values)
            seen[rows] = True
        self.parts = [(keys, totals)]
        return keys, totals
