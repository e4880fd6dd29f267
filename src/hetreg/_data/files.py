"""CSV and Parquet files, by path or glob."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from hetreg._data.readers import CHUNK_ROWS, DatasetReader, Reader, RelationReader, mentioned
from hetreg._errors import DataError
from hetreg._extras import require

Path = str | os.PathLike[str]


def expand(path: Path) -> list[str]:
    """List a path's files, in order. A name that exists is never taken for a pattern."""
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
            message = "it is not in the encoding given (UTF-8 by default); pass encoding latin-1 or utf-16"
        elif "sniffing" in message:
            message = (
                "its rows differ in their number of fields; pass its delimiter, or rows to skip"
            )
        raise DataError(f"cannot read {file}: {message[:300]}") from None


class ParquetReader(Reader):
    """Parquet files, a batch at a time."""

    def __init__(self, files: Sequence[str]) -> None:
        self._files, self._open = files, require("pyarrow.parquet", "files").ParquetFile
        self.n_rows = 0
        for file in reversed(files):
            with _naming(file), self._open(file) as parquet:
                self.names, self.n_rows = (
                    tuple(parquet.schema_arrow.names),
                    self.n_rows + parquet.metadata.num_rows,
                )

    def chunks(self, mentions: Sequence[str]) -> Iterator[Any]:
        """Read through small buffers, so that a large row group costs no memory."""
        columns = mentioned(self.names, mentions)
        for file in self._files:
            with _naming(file), self._open(file, pre_buffer=False, buffer_size=2**20) as parquet:
                yield from parquet.iter_batches(CHUNK_ROWS, columns=columns)


class CsvReader(Reader):
    """CSV files, read by DuckDB. Types come from every row, so a late value is never coerced."""

    def __init__(self, files: Sequence[str], **options: Any) -> None:
        connection = require("duckdb", "files").connect(
            config={"autoinstall_known_extensions": False}
        )
        given = {name: value for name, value in options.items() if value is not None}
        self._parts = []
        for file in files:
            with _naming(file):
                table = connection.read_csv(
                    glob.escape(file), header=True, sample_size=-1, comment="", **given
                )
                self._parts.append((file, RelationReader(table)))
        self.names = self._parts[0][1].names

    def chunks(self, mentions: Sequence[str]) -> Iterator[Any]:
        """Read each file in turn."""
        for file, part in self._parts:
            with _naming(file):
                yield from part.chunks(mentions)


def csv(
    path: Path,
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
        "decimal": decimal,
        "thousands": thousands,
        "na_values": [na] if isinstance(na, str) else list(na),
    }
    return CsvReader(expand(path), sep=delimiter, encoding=encoding, skiprows=skip, **numbers)


def open_files(path: Path, **csv_options: Any) -> Reader:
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
