"""Parquet files, and the choice of a reader by a file's name."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

from hetreg._base.extras import require
from hetreg._formula.mentions import mentioned
from hetreg._io.csv_files import csv
from hetreg._io.dataset import DatasetReader
from hetreg._io.paths import Path, expand, naming
from hetreg._io.reader import CHUNK_ROWS, Reader

_BATCH_VALUES = 700_000
_LONGEST_PIECE = 5_000_000  # rows; a thread cannot be stopped within a piece


def is_parquet(file: str) -> bool:
    """Go by the name; a folder is a Parquet dataset."""
    return os.path.isdir(file) or file.lower().endswith((".parquet", ".pq", ".parq"))


class ParquetReader(Reader):
    """Parquet files, read through small buffers, so that a large row group costs no memory."""

    def __init__(self, files: Sequence[str]) -> None:
        self._files, self._open = files, require("pyarrow.parquet", "files").ParquetFile
        with naming(files[0]), self._open(files[0]) as parquet:
            self.names = tuple(parquet.schema_arrow.names)

    def _batches(self, file: str, columns: list[str], size: int, **options: Any) -> Iterator[Any]:
        metadata = options.pop("metadata", None)
        with (
            naming(file),
            self._open(file, metadata=metadata, pre_buffer=False, buffer_size=2**16) as parquet,
        ):
            yield from parquet.iter_batches(size, columns=columns, **options)

    def chunks(self, mentions: Sequence[str]) -> Iterator[Any]:
        """Read each file in turn."""
        for file in self._files:
            yield from self._batches(file, mentioned(self.names, mentions), CHUNK_ROWS)

    def pieces(self, mentions: Sequence[str]) -> list[tuple[int, Iterator[Any]]]:
        """Give runs of row groups, in batches that stay in the cache until they are used."""
        columns, pieces, row = mentioned(self.names, mentions), [], 0
        size = max(_BATCH_VALUES // len(columns), 8192)
        for file in self._files:
            with naming(file), self._open(file) as parquet:
                metadata = parquet.metadata
            groups: list[int] = []
            start = row
            for group in range(metadata.num_row_groups):
                groups.append(group)
                row += metadata.row_group(group).num_rows
                if row - start > _LONGEST_PIECE:
                    return []
                if row - start >= 2 * CHUNK_ROWS or group + 1 == metadata.num_row_groups:
                    options = {"row_groups": groups, "use_threads": False, "metadata": metadata}
                    pieces.append((start, self._batches(file, columns, size, **options)))
                    groups, start = [], row
        self.n_rows = row
        return pieces


def open_files(path: Path | list[Path], **csv_options: Any) -> Reader:
    """Choose a reader by the files' names."""
    files = expand(path)
    if os.path.isdir(files[0]) and len(files) == 1:
        with naming(files[0]):
            return DatasetReader(
                require("pyarrow.dataset", "files").dataset(files[0], partitioning="hive")
            )
    if any(map(is_parquet, files)):
        return ParquetReader(files)
    return csv(path, **csv_options)
