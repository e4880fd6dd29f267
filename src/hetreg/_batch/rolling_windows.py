"""Puts rows in order within their series, and finds each window's first and last."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import DataError
from hetreg._base.options import positive_integer
from hetreg._base.types import Floats, PerRow, Positions
from hetreg._batch.rolling_times import as_ticks, length_of, read_duration, read_times
from hetreg._data.design import Design
from hetreg._data.keys import Key, Keys
from hetreg._engine.grouping import Grouping
from hetreg._kernels.batch import sort_rows
from hetreg._kernels.rolling import span_starts

HALF_LIVES_KEPT = 53  # an older row's discount is below the precision of a float
_LONGEST_SPAN = 2**64 - 1


@dataclass(frozen=True)
class WindowRule:
    """The checked keywords that say which rows a window has."""

    window: int | np.timedelta64 | None
    halflife: float | np.timedelta64 | None
    min_rows: int | None
    step: int

    @classmethod
    def of(cls, window: Any, halflife: Any, min_rows: Any, step: Any) -> Self:
        """Check them."""
        if (span := read_duration(window, "window")) is not None:
            window = span
        elif isinstance(window, Integral) and int(window) > 0:
            window = int(window)
        elif window is not None:
            raise DataError(
                f"window must be a positive number of rows, a duration or None, not {window!r}"
            )
        if (span := read_duration(halflife, "halflife")) is not None:
            halflife = span
        elif isinstance(halflife, Real) and 0 < float(halflife) < math.inf:
            halflife = float(halflife)
        elif halflife is not None:
            raise DataError(
                f"halflife must be a positive number of rows or a duration, not {halflife!r}"
            )
        if min_rows is not None:
            min_rows = positive_integer("min_rows", min_rows)
            if isinstance(window, int) and min_rows > window:
                raise DataError(f"min_rows is {min_rows:,}, but a window has {window:,} rows")
        return cls(window, halflife, min_rows, positive_integer("step", step))


def order_series(design: Design, by: Key, order_by: PerRow) -> tuple[Grouping, NDArray[Any] | None]:
    """Sort the rows by series and time, and give the sorted times. Rows without either are left."""
    table, times = design.table, None
    codes = Keys.of(table, by)[1] if by else None
    if design.refuse_missing and codes is not None and codes.min(initial=0) < 0:
        raise DataError(f"by is missing in {table.locate(int(codes.argmin()))}")
    if order_by is not None:
        times, is_missing = read_times(table, order_by)
        if is_missing.any():
            if design.refuse_missing:
                raise DataError(f"order_by is missing in {table.locate(int(is_missing.argmax()))}")
            codes = np.where(is_missing, -1, 0 if codes is None else codes).astype(np.int32)

    def grouped(rows: Positions | None) -> tuple[Positions, Positions | None]:
        if codes is None:
            return np.array([0, table.n_rows]), rows
        own = np.ascontiguousarray(codes) if rows is None else codes[rows]
        offsets, order = sort_rows(own, int(codes.max(initial=0)) + 1)
        return offsets, rows if order is None else order if rows is None else rows[order]

    offsets, order = grouped(None)
    if times is not None:
        ordered = times if order is None else times[order]
        if not np.isin(np.flatnonzero(ordered[1:] < ordered[:-1]) + 1, offsets).all():
            offsets, order = grouped(np.argsort(times, kind="stable"))
            ordered = times[order]
        times = ordered
    return Grouping(design if order is None else design.take(order), offsets, order), times


@dataclass(frozen=True)
class Windows:
    """Window i is rows starts[i] to stops[i] of the series, end to end. It may be empty."""

    starts: Positions
    stops: Positions
    rows: Positions  # the row that each belongs to
    clock: Floats | None  # each row's time in half-lives, if rows are discounted
    may_repeat: bool  # neighbours may be the same window

    @classmethod
    def of(cls, series: Grouping, times: NDArray[Any] | None, rule: WindowRule) -> Self:
        """Give each row its window. One that is not to be fitted starts where it stops."""
        offsets, lengths = series.offsets, np.diff(series.offsets)
        rows = np.arange(offsets[-1])
        first_rows = offsets[:-1].repeat(lengths) if len(series) > 1 else np.zeros(1, np.int64)
        starts, stops, clock = first_rows, rows + 1, None
        for limit, multiple in ((rule.window, 1), (rule.halflife, HALF_LIVES_KEPT)):
            if isinstance(limit, np.timedelta64):
                ticks, tick = as_ticks(times)
                span = min(-(-multiple * length_of(limit) // tick), _LONGEST_SPAN)
                own = span_starts(ticks, offsets, span)
            elif limit is not None:
                own = stops - math.ceil(min(multiple * limit, len(rows) + 1))
            else:
                continue
            starts = np.maximum(starts, own, out=own)
        if isinstance(rule.halflife, np.timedelta64):
            ticks, tick = as_ticks(times)
            elapsed = (ticks - ticks[first_rows[: len(rows)]]).view(np.uint64)
            clock = elapsed.astype(np.float64) * (tick / length_of(rule.halflife))
        elif rule.halflife:
            clock = (rows - first_rows).astype(np.float64) / rule.halflife

        counts_rows = isinstance(rule.window, int) or isinstance(rule.halflife, float)
        may_repeat = False
        if times is not None and not counts_rows and (ties := times[1:] == times[:-1]).any():
            ties[offsets[(offsets > 0) & (offsets < len(rows))] - 1] = False
            ends = np.append(np.flatnonzero(~ties) + 1, len(rows))
            stops, may_repeat = ends.repeat(np.diff(ends, prepend=0)), True
        if len(starts) != len(rows):
            starts = np.zeros_like(rows)

        if rule.min_rows:
            usable = np.concatenate([[0], np.cumsum(series.design.kept_counts() > 0)])
            starts = np.where(usable[stops] - usable[starts] < rule.min_rows, stops, starts)
        elif isinstance(rule.window, int):
            early = _leading_rows(offsets, min(rule.window - 1, len(rows)))
            starts[early] = stops[early]
        windows = cls(starts, stops, rows, clock, may_repeat)
        if rule.step == 1:
            return windows
        step = min(rule.step, len(rows) + 1)
        return windows.take(np.flatnonzero((rows - first_rows) % step == step - 1))

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, chosen: Positions) -> Self:
        """Keep some of the windows."""
        return replace(
            self, starts=self.starts[chosen], stops=self.stops[chosen], rows=self.rows[chosen]
        )

    def originals(self) -> Positions:
        """Give the first of the windows that are the same as each."""
        is_new = (np.diff(self.starts, prepend=-1) != 0) | (np.diff(self.stops, prepend=-1) != 0)
        return np.maximum.accumulate(np.where(is_new, np.arange(len(self)), 0))

    def discounts(self, start: int, stop: int) -> Floats:
        """Give the factors on the weights of one window's rows."""
        assert self.clock is not None
        factors: Floats = np.exp2(self.clock[start:stop] - self.clock[stop - 1])
        return factors


def _leading_rows(offsets: Positions, count: int) -> Positions:
    """List the first rows of each series, or all of a shorter one's."""
    counts = np.minimum(np.diff(offsets), count)
    rows: Positions = np.arange(counts.sum()) + (offsets[:-1] - counts.cumsum() + counts).repeat(
        counts
    )
    return rows
