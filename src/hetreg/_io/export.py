"""Writes a table of results as JSON, CSV or Parquet."""

from __future__ import annotations

import csv
import io
import json
import math
from pathlib import Path
from typing import Any

from hetreg._base.atomic_file import replacing
from hetreg._base.extras import require

FORMATS = (".json", ".csv", ".parquet")


def _known(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _as_text(value: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value


def write_table(table: Any, path: Path) -> None:
    """Write an Arrow table in the format that the suffix names. NaN is null, or an empty field."""
    rows = [{name: _known(value) for name, value in row.items()} for row in table.to_pylist()]
    with replacing(path) as file:
        if path.suffix.lower() == ".parquet":
            require("pyarrow.parquet", "files").write_table(table, file)
        elif path.suffix.lower() == ".json":
            file.write(json.dumps(rows, indent=2, default=str, ensure_ascii=False).encode() + b"\n")
        else:
            text = io.StringIO()
            lines = [table.column_names, *(row.values() for row in rows)]
            csv.writer(text).writerows(map(_as_text, line) for line in lines)
            file.write(text.getvalue().encode())
