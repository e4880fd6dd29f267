"""Sources that give their rows a chunk at a time, as often as they are asked."""

from __future__ import annotations

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hetreg._data.libraries import library_of
from hetreg._data.mentions import mentioned
from hetreg._data.table import Table
from hetreg._errors import DataError
from hetreg._extras import require

CHUNK_ROWS = 131_072


class ArrayChunk(Table):
    """(X, y) or (X, y, weights), as a table whose names are those of X alone."""

    def __init__(self, chunk: tuple[Any, ...]) -> None:
        if len(chunk) not in (2, 3):
            raise DataError(
                f"a chunk must be a frame, (X, y) or (X, y, weights); not {len(chunk)} items"
            )
        super().__init__(chunk[0])
        self.parts = chunk[1:]


def chunk_table(chunk: Any, all_names: tuple[str, ...]) -> Table:
    """Wrap a chunk. `all_names` includes columns that were not read, for messages."""
    table = ArrayChunk(chunk) if isinstance(chunk, tuple) else Table(chunk)
    table.unread_names = all_names
    return table


def shares_memory(first: Any, second: Any) -> bool:
    """Tell whether two chunks may be one buffer, filled twice."""
    if library_of(first) in ("polars", "pyarrow") and library_of(second):
        return False
    if isinstance(first, Mapping) or (library_of(first) and len(first.shape) == 2):
        return any(name in second and shares_memory(first[name], second[name]) for name in first)
    if isinstance(first, tuple):
        return any(map(shares_memory, first, second))
    return first is second or np.may_share_memory(first, second)


class Reader(ABC):
    """Reads the columns that some formulas and names mention."""

    names: tuple[str, ...] = ()
    n_rows: int | None = None

    @abstractmethod
    def chunks(self, mentions: Sequence[str]) -> Iterator[Any]:
        """Start from the beginning."""

    @contextlib.contextmanager
    def opened(self, mentions: Sequence[str]) -> Iterator[Iterator[Any]]:
        """Give `chunks`, and release what they hold open, even after an error."""
        chunks = self.chunks(mentions)
        try:
            yield chunks
        finally:
            if isinstance(chunks, Generator):
                chunks.close()

    def pieces(self, mentions: Sequence[str]) -> list[tuple[int, Iterator[Any]]]:
        """Give stretches that threads can read at once, each with its first row; or none."""
        return []

    def check_labels(self, formula: str | None, specs: Iterable[Any]) -> None:  # noqa: B027
        """Refuse label columns in which reading would merge distinct labels."""

    def sample(self, mentions: Sequence[str]) -> Table:
        """Give the first chunk that has rows, and a value in each column, which shows its type."""
        first = None
        with self.opened(mentions) as chunks:
            for chunk in chunks:
                if not (table := chunk_table(chunk, self.names)).n_rows:
                    continue
                columns = chunk.columns if table.library == "pyarrow" and self.names else ()
                if all(column.null_count < table.n_rows for column in columns):
                    return table
                first = first or table
        if first is None:
            raise DataError("the source has no rows")
        return first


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


class DatasetReader(Reader):
    """An Arrow dataset."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.names = dataset, tuple(dataset.schema.names)

    def chunks(self, mentions: Sequence[str]) -> Iterator[Any]:
        """Scan with no reading ahead, which would let memory grow."""
        options = {"batch_size": CHUNK_ROWS, "batch_readahead": 0, "fragment_readahead": 0}
        if getattr(getattr(self._dataset, "format", None), "default_extname", "") == "parquet":
            scan = require("pyarrow.dataset", "files").ParquetFragmentScanOptions
            options["fragment_scan_options"] = scan(pre_buffer=False)
        yield from self._dataset.to_batches(columns=mentioned(self.names, mentions), **options)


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
