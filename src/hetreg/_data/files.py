"""CSV and Parquet files, by path or glob."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hetreg._data.numbers import numeric_column, stored_values
from hetreg._data.readers import CHUNK_ROWS, DatasetReader, Reader, RelationReader, mentioned
from hetreg._errors import DataError
from hetreg._extras import require

Path = str | os.PathLike[str]
_TYPES = ["BIGINT", "DOUBLE", "DATE", "TIMESTAMP", "VARCHAR"]  # yes and no stay words
_TITLE_LINES = 10
_RAGGED = (
    "its lines differ in their number of fields or their endings (look for a note, or a line of "
    "spaces); if they do not, pass its delimiter, or the lines to skip"
)
_LAYOUT = {
    "delim": "Delimiter",
    "quote": "Quote",
    "escape": "Escape",
    "skip": "SkipRows",
    "dateformat": "DateFormat",
    "timestampformat": "TimestampFormat",
}
_BATCH_VALUES = 700_000
_LONGEST_PIECE = 5_000_000  # rows; a thread cannot be stopped within a piece


def expand(path: Path | list[Path]) -> list[str]:
    """List a path's files, in order. A name that exists is never taken for a pattern."""
    if isinstance(path, list):
        return [file for each in path for file in expand(each)]
    text = os.path.expanduser(os.fspath(path))
    files = [text] if os.path.exists(text) else sorted(glob.glob(text, recursive=True))
    if not files:
        raise FileNotFoundError(f"no file matches {text}")
    return files


def is_parquet(file: str) -> bool:
    """Go by the name; a folder is a Parquet dataset."""
    return os.path.isdir(file) or file.lower().endswith((".parquet", ".pq", ".parq"))


@contextlib.contextmanager
def _naming(file: str) -> Iterator[None]:
    """Turn a reader's complaint into one line that names the file and the cause."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:
        if type(error).__module__.lstrip("_").partition(".")[0] not in ("duckdb", "pyarrow"):
            raise
        message = " ".join(re.split("Possible |The search space|\n\n\n", str(error))[0].split())
        if re.search("unicode|utf-8|encod", message, re.IGNORECASE):
            message = "its encoding is not UTF-8, or the one given; pass encoding latin-1 or utf-16"
        elif "sniffing" in message:
            message = _RAGGED
        elif "Header options" in message:
            message = "it is empty, or has no header"
        raise DataError(f"cannot read {file}: {message[:300]}") from None


class ParquetReader(Reader):
    """Parquet files, read through small buffers, so that a large row group costs no memory."""

    def __init__(self, files: Sequence[str]) -> None:
        self._files, self._open = files, require("pyarrow.parquet", "files").ParquetFile
        with _naming(files[0]), self._open(files[0]) as parquet:
            self.names = tuple(parquet.schema_arrow.names)

    def _batches(self, file: str, columns: list[str], size: int, **options: Any) -> Iterator[Any]:
        metadata = options.pop("metadata", None)
        with (
            _naming(file),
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
            with _naming(file), self._open(file) as parquet:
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


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(int(value))


def _open_csv(connection: Any, file: str, given: dict[str, Any]) -> Any:
    """Fix the layout and the types once, from every row, so that no late value is coerced."""

    def call(function: str, **options: Any) -> Any:
        options = {"header": True, "comment": "", "auto_type_candidates": _TYPES} | options | given
        listed = "".join(f", {key}={_literal(v)}" for key, v in options.items() if v is not None)
        return connection.sql(f"FROM {function}({_literal(glob.escape(file))}{listed})")

    def sniff(**options: Any) -> dict[str, Any]:
        found = call("sniff_csv", **options)
        row = ("" if value == "(empty)" else value for value in found.fetchall()[0])
        return dict(zip(found.columns, row, strict=True))

    layout = sniff()
    for _ in range(_TITLE_LINES):  # a spreadsheet pads its title lines with empty fields
        names = [column["name"] for column in layout["Columns"][1:]]
        if not names or not all(re.fullmatch(r"column\d+", name) for name in names):
            break
        layout = sniff(skip=layout["SkipRows"] + 1)
    layout = sniff(sample_size=-1, skip=layout["SkipRows"])
    if len(layout["Columns"]) == 1 and re.search("[,;\t]", layout["Columns"][0]["name"]):
        raise DataError(f"cannot read {file}: {_RAGGED}")
    return call(
        "read_csv",
        auto_detect=False,
        columns={column["name"]: column["type"] for column in layout["Columns"]},
        **{key: layout[name] for key, name in _LAYOUT.items()},
    )


def _refusing_totals(file: str, batches: Iterator[Any]) -> Iterator[Any]:
    """Pass batches on. A spreadsheet's closing total would be fitted as one huge row."""
    sums: dict[str, Any] = {}
    last: dict[str, float] = {}
    for batch in batches:
        for name in batch.column_names if batch.num_rows else ():
            if column := numeric_column(batch[name], name):
                values = np.nan_to_num(stored_values(column), posinf=0, neginf=0)
                sums[name] = sums.get(name, 0) + np.array(
                    [values.sum(), np.count_nonzero(values), np.abs(values).sum()]
                )
                last[name] = values[-1]
        yield batch
    for name, (total, count, size) in sums.items():
        if (
            count > 8
            and abs(last[name]) > 0.4999 * size
            and abs(total - 2 * last[name]) < 1e-7 * abs(last[name])
        ):
            raise DataError(f"the last row of {file} is the total of column {name!r}; remove it")


class CsvReader(Reader):
    """CSV files, read by DuckDB."""

    def __init__(self, files: Sequence[str], **options: Any) -> None:
        duckdb = require("duckdb", "files")
        connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        connection.execute("SET enable_progress_bar = false")
        given = {name: value for name, value in options.items() if value is not None}
        self._parts = []
        for file in files:
            with _naming(file):
                self._parts.append((file, RelationReader(_open_csv(connection, file, given))))
        self.names = self._parts[0][1].names

    def chunks(self, mentions: Sequence[str]) -> Iterator[Any]:
        """Read each file in turn."""
        for file, part in self._parts:
            with _naming(file):
                yield from _refusing_totals(file, part.chunks(mentions))


def csv(
    path: Path | list[Path],
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    na: Sequence[str] = ("", "NA"),
) -> Reader:
    """Describe CSV files whose format needs spelling out, as a source for `hetreg.stream`.

    Parameters
    ----------
    path : str or PathLike
        A file, gzipped or not, or a glob.
    delimiter : str, optional
        Found from the file by default.
    decimal, thousands : str, optional
        The separators within numbers: "." and none by default.
    encoding : {"utf-8", "latin-1", "utf-16"}, optional
    skip : int, optional
        The lines above the header. Found from the file by default.
    na : sequence of str
        The spellings of a missing value.

    Returns
    -------
    source
    """
    numbers = {
        "decimal_separator": decimal,
        "thousands": thousands,
        "nullstr": [na] if isinstance(na, str) else list(na),
    }
    return CsvReader(expand(path), delim=delimiter, encoding=encoding, skip=skip, **numbers)


def open_files(path: Path | list[Path], **csv_options: Any) -> Reader:
    """Choose a reader by the files' names."""
    files = expand(path)
    if os.path.isdir(files[0]) and len(files) == 1:
        with _naming(files[0]):
            return DatasetReader(
                require("pyarrow.dataset", "files").dataset(files[0], partitioning="hive")
            )
    if any(map(is_parquet, files)):
        return ParquetReader(files)
    return csv(path, **csv_options)
