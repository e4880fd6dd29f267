"""Readers of functions that give chunks, LazyFrames and DuckDB relations."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.extras import require
from hetreg._data.libraries import library_of
from hetreg._formula.mentions import mentioned
from hetreg._io.reader import CHUNK_ROWS, Reader


def shares_memory(first: Any, second: Any) -> bool:
    """Tell whether two chunks may be one buffer, filled twice."""
    if library_of(first) in ("polars", "pyarrow") and library_of(second):
        return False
    if isinstance(first, Mapping) or (library_of(first) and len(first.shape) == 2):
        return any(name in second and shares_memory(first[name], second[name]) for name in first)
    if isinstance(first, tuple):
        return any(map(shares_memory, first, second))
    return first is second or np.may_share_memory(first, second)


class CallableReader(Reader):
    """A function that returns a fresh iterator of chunks."""

    def __init__(self, start: Callable[[], Any]) -> None:
        self._start = start
        self._last: object = None

    def chunks(self, mentions: Sequence[str]) -> Iterator[Any]:
        """Call the function."""
        chunks = self._start()
        if library_of(chunks) or isinstance(chunks, Mapping) or not hasattr(chunks, "__iter__"):
            raise DataError("the source must return an iterator of chunks, not one chunk")
        iterator: Iterator[Any] = iter(chunks)
        if iterator is self._last:
            raise DataError(
                "the source returned the same iterator twice; each call must start afresh"
            )
        self._last = iterator
        return itertools.chain(iterator)  # the caller's own generator is not ours to close


class PolarsReader(Reader):
    """A LazyFrame."""

    def __init__(self, frame: Any) -> None:
        self._frame, self.names = frame, tuple(frame.collect_schema().names())

    def chunks(self, mentions: Sequence[str]) -> Iterator[Any]:
        """Run the query on the streaming engine."""
        query = self._frame.select(mentioned(self.names, mentions))
        yield from query.collect_batches(chunk_size=CHUNK_ROWS)


def sql_name(name: str) -> str:
    """Quote a column's name."""
    return '"' + name.replace('"', '""') + '"'


class RelationReader(Reader):
    """A DuckDB relation, with other names for its columns if given."""

    def __init__(self, relation: Any, names: Sequence[str] = ()) -> None:
        self.relation, self.names = relation, tuple(names or relation.columns)

    def chunks(self, mentions: Sequence[str]) -> Iterator[Any]:
        """Fetch Arrow batches."""
        require("pyarrow", "files")
        wanted = set(mentioned(self.names, mentions))
        pairs = zip(self.relation.columns, self.names, strict=True)
        own, names = zip(*(pair for pair in pairs if pair[1] in wanted), strict=True)
        query = self.relation.project(", ".join(map(sql_name, own)))
        with query.to_arrow_reader(CHUNK_ROWS) as batches:
            for batch in batches:
                yield batch.rename_columns(list(names))
