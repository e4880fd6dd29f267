"""Rows in the order of time, within the units of a panel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import DataError
from hetreg._base.types import Floats, PerRow, Positions
from hetreg._data.keys import Key, combine
from hetreg._data.labels import Labels, plain
from hetreg._data.table import Table, describe
from hetreg._data.times import ordered_times, spacing


def unit_key(by: Any) -> Key:
    """Read `by` before the data are known: a column, or a list of distinct columns' names."""
    if by is None:
        return ()
    is_names = isinstance(by, list | tuple) and all(isinstance(name, str) for name in by)
    return tuple(by) if is_names and len(set(by)) == len(by) else (by,)


def in_use(labels: Labels) -> Labels:
    """Drop the levels that no row has. No row may be missing."""
    used = np.zeros(len(labels.levels), dtype=bool)
    used[labels.codes] = True
    return labels if used.all() else Labels(labels.recode(used.cumsum() - 1), labels.levels[used])


def kept_labels(table: Table, spec: PerRow, argument: str, kept: Positions | slice) -> Labels:
    """Read the labels of the rows that a fit uses, which must all have one."""
    labels = table.labels(spec, argument).take(kept)
    if labels.codes.min() < 0:
        raise DataError(
            f"{describe(spec, argument)} is missing in {(labels.codes < 0).sum():,} of the rows "
            "that the fit uses; leave them out when fitting"
        )
    return labels


@dataclass(frozen=True)
class Series:
    """One or several series, laid end to end."""

    order: Positions  # the input row of each row
    follows: NDArray[np.bool_]  # for each row but the first: the one before is of the same unit
    gaps: Floats  # how many lags earlier that one is, for the rows that follow one
    lag: str  # one lag in words, unless it is simply 1

    def __len__(self) -> int:
        return len(self.order)

    @classmethod
    def of(cls, n: int, times: Labels | None, units: list[Labels], label: str) -> Self:
        """Sort n rows. With no times, each unit's rows are consecutive periods as they stand."""
        times = times and ordered_times(in_use(times), label)
        codes = times.codes if times else np.arange(n)
        time_bits = int(codes.max()).bit_length()
        keys = combine(units, "by")[0].astype(np.int64) if units else np.zeros(n, dtype=np.int64)
        keys <<= time_bits
        keys |= codes
        order = _sort(keys)
        changes = keys[1:] ^ keys[:-1]
        follows = changes < 1 << time_bits
        if times is None:
            return cls(order, follows, np.ones(follows.sum()), "")
        if not changes.all():
            raise DataError(repeated_time(times, units, label, int(order[changes.argmin()])))
        keys &= (1 << time_bits) - 1
        return cls(order, follows, *spacing(Labels(keys.astype(np.int32), times.levels), follows))

    @classmethod
    def in_table(
        cls, table: Table, is_kept: NDArray[np.bool_], n: int, time: PerRow, by: Key
    ) -> Series:
        """Sort the rows that hold a fit's n observations."""
        if np.count_nonzero(is_kept) < n:
            raise DataError("frequency weights repeat rows, and a series has one row at each time")
        kept = slice(None) if n == len(is_kept) else np.flatnonzero(is_kept)
        times = None if time is None else kept_labels(table, time, "time", kept)
        units = [kept_labels(table, part, "by", kept) for part in by]
        series = cls.of(n, times, units, describe(time, "time"))
        if isinstance(kept, slice):
            return series
        return cls(kept[series.order], series.follows, series.gaps, series.lag)

    @property
    def n_units(self) -> int:
        """The number of series."""
        return len(self) - len(self.gaps)

    def clock(self, apart: float) -> Floats:
        """Give ascending times in lags. Longer gaps, and those between units, become `apart`."""
        steps = np.full(len(self), float(apart))
        steps[1:][self.follows] = self.gaps
        np.minimum(steps, apart, out=steps)
        return steps.cumsum()


def _sort(keys: NDArray[np.int64]) -> Positions:
    """Sort in place, and give the order. Keys that can carry their rows sort much faster."""
    row_bits = len(keys).bit_length()
    if int(keys.max()).bit_length() + row_bits > 63:
        order = np.argsort(keys)
        keys[:] = keys[order]
        return order
    keys <<= row_bits
    keys |= np.arange(len(keys))
    keys.sort()
    order = keys & ((1 << row_bits) - 1)
    keys >>= row_bits
    return order


def repeated_time(times: Labels, units: list[Labels], label: str, row: int) -> str:
    """Explain that a row shares its time with another of its unit."""
    time, *unit = (plain(each.levels[each.codes[[row]]])[0] for each in (times, *units))
    if not unit:
        return f"{label} repeats {time}; for a panel, name its units with by="
    return f"{label} repeats {time} within the unit {':'.join(map(str, unit))!r}"
