"""Reads a sheet of an Excel workbook as the CSV file that holds the same table."""

from __future__ import annotations

import csv
import io
import itertools
import re
import warnings
from dataclasses import replace
from datetime import datetime, time
from typing import Any

from hetreg._base.errors import DataError, listed
from hetreg._base.extras import require
from hetreg._io.paths import File, naming
from hetreg._io.text.file import TextFile
from hetreg._io.text.layout import HEAD_LINES
from hetreg._io.text.options import TextOptions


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


def _as_csv(sheet: Any, decimal: str, n_rows: int | None = None) -> bytes:
    sheet.reset_dimensions()  # some writers record too small a size
    cells = itertools.islice(sheet.iter_rows(values_only=True), n_rows)
    rows = [[_spelt(value, decimal) for value in row] for row in cells]
    for row in rows:
        while row and not row[-1]:
            row.pop()
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    csv.writer(text).writerows(row + [""] * (width - len(row)) if row else row for row in rows)
    return text.getvalue().encode()


def open_sheet(file: File, asked: set[str], options: TextOptions) -> TextFile:
    """Read the sheet that is named, or else the one that holds the model's names."""
    load = require("openpyxl", "files").load_workbook
    options, decimal = replace(options, delimiter=",", encoding=None), options.decimal or "."

    def n_found(sheet: Any) -> int:
        head = _as_csv(sheet, decimal, (options.skip or 0) + HEAD_LINES)
        is_blank = not b"".join(head.splitlines()[options.skip :])
        return -1 if is_blank else TextFile(file, asked, options, head).layout.n_found

    with (
        naming(f"the Excel workbook {file.name}"),
        open(file.path, "rb") as binary,
        warnings.catch_warnings(action="ignore"),  # of styles and extensions that it drops
    ):
        sheets = load(binary, read_only=True, data_only=True, keep_links=False).worksheets
        if options.sheet is None:
            merits = [(n_found(sheet), sheet.sheet_state == "visible") for sheet in sheets]
            chosen = [s for s, merit in zip(sheets, merits, strict=True) if merit == max(merits)]
            chosen = chosen if max(merits)[0] > 0 else chosen[:1]
        else:
            chosen = [sheet for sheet in sheets if sheet.title == options.sheet]
        if len(chosen) != 1:
            titles = listed(sheet.title for sheet in chosen or sheets)
            raise DataError(f"{file.name} has the sheets {titles}; pass the sheet to read")
        return TextFile(file, asked, options, _as_csv(chosen[0], decimal))
