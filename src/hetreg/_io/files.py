"""The choice of a reader for files."""

from __future__ import annotations

from collections.abc import Sequence

from hetreg._base.errors import DataError
from hetreg._base.extras import require
from hetreg._io.paths import File
from hetreg._io.reader import Reader
from hetreg._io.text.options import TextOptions

_SIGNATURES = {
    b"PAR1": "Parquet",
    b"ARROW1\0": "Feather",
    b"<stata_dta>": "Stata",
    b"PK\3\4": "Excel",
}
_SUFFIXES = {
    **dict.fromkeys((".parquet", ".pq", ".parq"), "Parquet"),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), "Feather"),
    **dict.fromkeys((".xlsx", ".xlsm"), "Excel"),
    ".dta": "Stata",
    ".zip": "CSV",
}
_NOT_READ = {
    **dict.fromkeys((".xls", ".xlsb"), "a binary Excel workbook"),
    **dict.fromkeys((".rds", ".rdata", ".rda"), "an R file"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "JSON"),
    ".ods": "an OpenDocument spreadsheet",
    ".sav": "an SPSS file",
    ".sas7bdat": "a SAS file",
}


def _format_of(file: File) -> str:
    if file.suffix in _NOT_READ:
        raise DataError(
            f"{file.name} is {_NOT_READ[file.suffix]}; save it as CSV, xlsx, dta or Parquet"
        )
    if file.suffix in _SUFFIXES:
        return _SUFFIXES[file.suffix]
    start = file.first_bytes()
    return next((kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)), "CSV")


def open_files(files: Sequence[File], options: TextOptions | None = None) -> Reader:
    """Choose a reader by the files' names, or else by their first bytes."""
    require("pyarrow", "files")
    options = options or TextOptions()
    formats = {_format_of(file): file.name for file in files}
    if len(formats) > 1:
        examples = ", and ".join(f"{name} is {kind}" for kind, name in formats.items())
        raise DataError(f"the files must have one format, but {examples}")
    (kind,) = formats
    if kind in ("CSV", "Excel"):
        from hetreg._io.text.file import TextFile
        from hetreg._io.text.reader import TextReader
        from hetreg._io.text.workbook import open_sheet

        return TextReader(files, options, open_sheet if kind == "Excel" else TextFile)
    if options.na is not None:
        raise DataError(f"na is for CSV and Excel files; in {kind}, leave rows out by a condition")
    from hetreg._io import typed_files

    if kind == "Parquet":
        return typed_files.ParquetReader(files)
    return typed_files.FeatherReader(files) if kind == "Feather" else typed_files.StataReader(files)
