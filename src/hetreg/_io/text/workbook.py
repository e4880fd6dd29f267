"""Reads a sheet of an Excel workbook as the CSV file that holds the same table."""

from __future__ import annotations

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, time
from typing import Any

from hetreg._base.errors import DataError, listed
from hetreg._base.extras import require
from hetreg._io.paths import File, naming
from hetreg._io.text.file import TextFile
from hetreg._io.text.layout import HEAD_LINES
from hetreg._io.text.options import TextOptions

# In its read-only mode, which alone is lean, openpyxl tells of neither of these.
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="(\w+:\w+)"')
_FORMULA = re.compile(rb'<c [^>]*?\br="(\w+)"[^>]*+><f[ >/]')


def _spelt(value: Any, decimal: str) -> str:
    """Write a cell so that it reads back exactly, and on one line, so that lines are rows."""
    if isinstance(value, float):
        if value.is_integer() and abs(value) < 2**53:
            return str(int(value))
        # 1.234 could be taken for a thousand, and 1.2340 cannot.
        return re.sub(r"\.\d{3}$", r"\g<0>0", repr(value)).replace(".", decimal)
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return "" if value is None else re.sub(r"[\r\n]+", " ", str(value))


def _rows(sheet: Any, decimal: str, n_rows: int | None = None) -> list[list[str]]:
    sheet.reset_dimensions()  # some writers record too small a size
    cells = itertools.islice(sheet.iter_rows(values_only=True), n_rows)
    rows = [[_spelt(value, decimal) for value in row] for row in cells]
    for row in rows:
        while row and not row[-1]:
            row.pop()
    return rows


def _bounds(references: Iterable[bytes]) -> Iterable[tuple[int, int, int]]:
    """Give each range's first column, first row and last row, counted from 0."""
    for reference in references:
        left, top, _, bottom = require("openpyxl.utils", "files").range_boundaries(
            reference.decode()
        )
        yield left - 1, top - 1, bottom - 1


def _cell(rows: list[list[str]], row: int, column: int) -> str:
    return rows[row][column] if row < len(rows) and column < len(rows[row]) else ""


def _fill_merged(rows: list[list[str]], xml: bytes) -> None:
    """Give a merged cell's value to each row beside it. Only the top one stores it."""
    for column, top, bottom in _bounds(_MERGED.findall(xml)):
        for row in filter(None, rows[top + 1 : bottom + 1]):
            row += [""] * (column + 1 - len(row))
            row[column] = _cell(rows, top, column)


def _uncomputed(rows: list[list[str]], xml: bytes) -> dict[int, str]:
    """Find the columns with formulas, if a program wrote them all with no result, or with 0."""
    faults: dict[int, str] = {}
    for column, row, _ in _bounds(match[1] for match in _FORMULA.finditer(xml)):
        if _cell(rows, row, column) not in ("", "0"):
            return {}
        reason = "that was never computed; open the workbook in a spreadsheet, and save it"
        faults.setdefault(column, f"has a formula in row {row + 1} {reason}")
    return faults


def _as_csv(rows: list[list[str]]) -> bytes:
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    csv.writer(text).writerows(row + [""] * (width - len(row)) if row else row for row in rows)
    return text.getvalue().encode()


def open_sheet(file: File, asked: set[str], options: TextOptions) -> TextFile:
    """Read the sheet that is named, or else the one that holds the model's names."""
    excel = require("openpyxl.reader.excel", "files")
    options, decimal = replace(options, delimiter=",", encoding=None), options.decimal or "."

    def n_found(sheet: Any) -> int:
        head = _as_csv(_rows(sheet, decimal, (options.skip or 0) + HEAD_LINES))
        is_blank = not b"".join(head.splitlines()[options.skip :])
        return -1 if is_blank else TextFile(file, asked, options, head).layout.n_found

    with (
        naming(f"the Excel workbook {file.name}"),
        open(file.path, "rb") as binary,
        warnings.catch_warnings(action="ignore"),  # of styles and extensions that it drops
    ):
        reader = excel.ExcelReader(binary, read_only=True, data_only=True, keep_links=False)
        reader.read()
        sheets = reader.wb.worksheets
        if options.sheet is None:
            merits = [(n_found(sheet), sheet.sheet_state == "visible") for sheet in sheets]
            chosen = [s for s, merit in zip(sheets, merits, strict=True) if merit == max(merits)]
            chosen = chosen if max(merits)[0] > 0 else chosen[:1]
        else:
            chosen = [sheet for sheet in sheets if sheet.title == options.sheet]
        if len(chosen) != 1:
            titles = listed(sheet.title for sheet in chosen or sheets)
            raise DataError(f"{file.name} has the sheets {titles}; pass the sheet to read")
        parts = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        rows, xml = _rows(chosen[0], decimal), reader.archive.read(parts[chosen[0].title])
        _fill_merged(rows, xml)
        text = TextFile(file, asked, options, _as_csv(rows))
        text.faults = _uncomputed(rows, xml)
        return text
