"""Passes over a stream of chunks, with the next one read while the last is computed."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Generic, cast

from hetreg._data.readers import Reader, chunk_table, shares_memory
from hetreg._data.table import Table
from hetreg._errors import DataError
from hetreg._extras import progress_bar
from hetreg._passes.source import Item, Other, Source
from hetreg._types import State

_WORTH_OVERLAPPING = 1e-3  # seconds to read a chunk


@dataclass(frozen=True)
class Lazy(Source[Item], Generic[Item]):
    """A reader, the columns wanted of it, and the steps from a table to a part."""

    reader: Reader
    mentions: tuple[str, ...]  # formulas and names; only columns that they mention are read
    progress: bool = False
    steps: tuple[Callable[[Any], Any], ...] = ()
    _samples: dict[tuple[str, ...], Table] = field(default_factory=dict)

    def map(self, function: Callable[[Item], Other]) -> Source[Other]:
        """Add a step."""
        return cast("Source[Other]", replace(self, steps=(*self.steps, function)))

    def including(self, *specs: Any) -> Source[Item]:
        """Read the columns that these formulas or names mention, too."""
        if not all(isinstance(spec, str) for spec in specs):
            raise DataError(
                "in a stream, each row's values are a column: pass its name, not an array"
            )
        return replace(self, mentions=(*self.mentions, *specs))

    def first(self) -> Item:
        """Give the first chunk, which is read only once."""
        if self.mentions not in self._samples:
            self._samples[self.mentions] = self.reader.sample(self.mentions)
        part: Item = through(self.steps, self._samples[self.mentions])
        return part


def through(steps: Iterable[Callable[[Any], Any]], value: Any) -> Any:
    """Apply steps in order."""
    for step in steps:
        value = step(value)
    return value


class Chunks(Lazy[Item]):
    """The caller's thread reads, since a source such as a database cursor may insist on it."""

    def reduce(self, task: Callable[[Item], State]) -> State:
        """Run a task on each chunk. At most two are in memory."""
        steps, names = (*self.steps, task), self.reader.names
        total: Any = None
        first_row = 0

        def absorb(chunk: Any) -> None:
            nonlocal total, first_row
            table = chunk_table(chunk, names)
            table.first_row = first_row
            state = through(steps, table)
            total, first_row = (
                state if total is None else total.merge(state),
                first_row + table.n_rows,
            )
            advance(table.n_rows)

        with progress_bar(self.progress, self.reader.n_rows, "rows") as advance:
            _overlap(self.reader.chunks(self.mentions), absorb)
        if total is None:
            raise DataError("the source gave no chunks this time; each call must start afresh")
        return cast(State, total)


def _overlap(chunks: Iterator[Any], absorb: Callable[[Any], None]) -> None:
    """Absorb chunks in order: on a helper thread, once reading is seen to be slow and safe."""
    previous, since = None, time.perf_counter()
    for chunk in chunks:
        slow = time.perf_counter() - since > _WORTH_OVERLAPPING
        if slow and previous is not None and not shares_memory(previous, chunk):
            break
        absorb(chunk)
        previous, since = chunk, time.perf_counter()
    else:
        return
    del previous
    with ThreadPoolExecutor(1, "hetreg") as helper:
        pending: Future[None] = helper.submit(absorb, chunk)
        for chunk in chunks:
            pending.result()
            pending = helper.submit(absorb, chunk)
        pending.result()
