"""CSV files, read by DuckDB."""

from __future__ import annotations

import functools
import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from hetreg._base.errors import DataError, listed
from hetreg._base.extras import require
from hetreg._data.numbers import numeric_column, stored_values
from hetreg._data.table import label_columns
from hetreg._formula.mentions import made_categorical, mentioned
from hetreg._io.frames import RelationReader, sql_name
from hetreg._io.paths import RAGGED, Path, expand, naming
from hetreg._io.reader import Reader

_TYPES = ["BIGINT", "DOUBLE", "DATE", "TIMESTAMP", "VARCHAR"]  # yes and no stay words
_TITLE_LINES, _SAMPLE_LINES = 10, 20_000
_LAYOUT = {
    "delim": "Delimiter",
    "quote": "Quote",
    "escape": "Escape",
    "skip": "SkipRows",
    "dateformat": "DateFormat",
    "timestampformat": "TimestampFormat",
}


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(int(value))


class _CsvFile:
    """One file, with the layout and the types of a sample."""

    def __init__(self, connection: Any, path: str, given: dict[str, Any]) -> None:
        self._connection, self.path, self._given = connection, path, given
        layout = self._sniff()
        for _ in range(_TITLE_LINES):  # a spreadsheet pads its title lines with empty fields
            names = [column["name"] for column in layout["Columns"][1:]]
            if not names or not all(re.fullmatch(r"column\d+", name) for name in names):
                break
            layout = self._sniff(skip=layout["SkipRows"] + 1)
        if len(layout["Columns"]) == 1 and re.search("[,;\t]", layout["Columns"][0]["name"]):
            raise DataError(f"cannot read {path}: {RAGGED}")
        self._layout = {key: layout[name] for key, name in _LAYOUT.items()}
        self._layout["quote"] = layout["Quote"] or '"'
        self._layout["escape"] = layout["Escape"] or self._layout["quote"]
        self._types = {column["name"]: column["type"] for column in layout["Columns"]}
        # DuckDB would round a late fraction to a whole number.
        self._types |= {name: "DOUBLE" for name, kind in self._types.items() if kind == "BIGINT"}
        self.names = tuple(self._names())

    def _call(self, function: str, **options: Any) -> Any:
        options = {"header": True, "comment": "", "auto_type_candidates": _TYPES} | options
        pairs = (options | self._given).items()
        text = "".join(f", {key}={_literal(value)}" for key, value in pairs)
        return self._connection.sql(f"FROM {function}({_literal(glob.escape(self.path))}{text})")

    def _sniff(self, **options: Any) -> dict[str, Any]:
        found = self._call("sniff_csv", **options)
        row = ("" if value == "(empty)" else value for value in found.fetchall()[0])
        return dict(zip(found.columns, row, strict=True))

    def _read(self, types: dict[str, str], header: bool = True) -> Any:
        layout = {key: value for key, value in self._layout.items() if value is not None}
        return self._call("read_csv", auto_detect=False, columns=types, header=header, **layout)

    def _as_text(self, header: bool = True) -> Any:
        return self._read(dict.fromkeys(self._types, "VARCHAR"), header)

    def _names(self) -> list[str]:
        """Undo the suffix that DuckDB gives a name that repeats, even in another case."""
        if not any(re.search(r"_\d+$", name) for name in self._types):
            return list(self._types)
        header = [(text or "").strip() for text in self._as_text(False).limit(1).fetchall()[0]]
        return [
            text if text and re.fullmatch(rf"{re.escape(text)}(_\d+)+", name) else name
            for name, text in zip(self._types, header, strict=True)
        ]

    def type_of(self, name: str) -> str:
        """Give a column's type. Dates in a format that had to be guessed count as text."""
        kind: str = self._types[self._own(name)]
        formats = (self._layout["dateformat"], self._layout["timestampformat"])
        guessed = any(text and not text.startswith("%Y-%m-%d") for text in formats)
        return "VARCHAR" if guessed and kind in ("DATE", "TIMESTAMP") else kind

    def set_type(self, name: str, kind: str) -> None:
        """Overrule the sample."""
        self._types[self._own(name)] = kind

    def _own(self, name: str) -> str:
        return str(list(self._types)[self.names.index(name)])

    def spelt(self, name: str) -> Any:
        """Give a column's text, as a relation with the column `label`."""
        return self._as_text().project(f"nullif(trim({sql_name(self._own(name))}), '') AS label")

    def starts_empty(self, name: str) -> bool:
        """Tell whether the sample said nothing of a column's type."""
        if self._types[self._own(name)] != "VARCHAR":
            return False
        return not self.spelt(name).limit(_SAMPLE_LINES).count("label").fetchall()[0][0]

    def chunks(self, mentions: Sequence[str]) -> Iterator[Any]:
        """Read the mentioned columns, without the spaces round their text."""
        cells = (
            f"nullif(trim({name}), '') AS {name}" if kind == "VARCHAR" else name
            for name, kind in zip(map(sql_name, self._types), self._types.values(), strict=True)
        )
        trimmed = self._read(self._types).project(", ".join(cells))
        return RelationReader(trimmed, self.names).chunks(mentions)


def _refusing_totals(file: str, batches: Iterator[Any]) -> Iterator[Any]:
    """Pass batches on. A spreadsheet's closing total would be fitted as one huge row."""
    sums: dict[str, Any] = {}
    last: dict[str, float] = {}
    for batch in batches:
        for name, cells in zip(batch.column_names, batch.columns, strict=True):
            if len(cells) and (column := numeric_column(cells, name)):
                values = stored_values(column)
                if not np.isfinite(values.sum()):
                    values[~np.isfinite(values)] = 0
                own = [values.sum(), np.count_nonzero(values != 0), np.abs(values).sum()]
                sums[name] = sums.get(name, 0) + np.array(own)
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
    """CSV files. Labels, and columns on which their samples disagree, are typed by every row."""

    def __init__(self, files: Sequence[str], **options: Any) -> None:
        duckdb = require("duckdb", "files")
        connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        connection.execute("SET enable_progress_bar = false")
        given = {name: value for name, value in options.items() if value is not None}
        self._files, self._given, self._checked, self._typed = [], given, set[str](), set[str]()
        for file in files:
            with naming(file):
                self._files.append(_CsvFile(connection, file, given))
        self.names = self._files[0].names

    def _holding(self, name: str) -> list[_CsvFile]:
        return [file for file in self._files if name in file.names]

    def _sampled_type(self, name: str) -> str | None:
        """Give the type that every file's sample shows, if there is one."""
        with naming(self._title):
            kinds = {None if f.starts_empty(name) else f.type_of(name) for f in self._holding(name)}
        return kinds.pop() if len(kinds) == 1 else None

    def _settle(self, name: str) -> list[str] | None:
        """Type a column by all its values. Returns some that differ only as text, if any do."""
        files = self._holding(name)
        point = _literal(self._given.get("decimal_separator", "."))
        spacer = _literal(self._given.get("thousands", ""))
        query = f"""
            WITH spelt AS (SELECT DISTINCT label FROM cells WHERE label IS NOT NULL),
            read AS (SELECT label, try_cast(replace(replace(label, {spacer}, ''), {point}, '.')
                                            AS DOUBLE) AS number FROM spelt)
            SELECT bool_and(number IS NOT NULL AND NOT regexp_matches(label, '^[-+]?0[0-9]')),
                   bool_and(try_cast(label AS BIGINT)::VARCHAR IS NOT DISTINCT FROM label),
                   (SELECT list(label ORDER BY label) FROM read GROUP BY number
                    HAVING count(*) > 1 ORDER BY 1 LIMIT 1)
            FROM read"""
        with naming(self._title):
            cells = functools.reduce(lambda a, b: a.union(b), (file.spelt(name) for file in files))
            ((numbers, whole, clash),) = cells.query("cells", query).fetchall()
        for file in files:
            file.set_type(name, "BIGINT" if whole else "DOUBLE" if numbers else "VARCHAR")
        return clash if numbers and not whole else None

    @property
    def _title(self) -> str:
        return self._files[0].path + " and the other files" * (len(self._files) > 1)

    def check_labels(self, formula: str | None, specs: Iterable[Any]) -> None:
        """Refuse labels such as 1.1 and 1.10, which may be one number or two codes."""
        named = (label_columns(spec, self.names) for spec in specs if isinstance(spec, str))
        columns = made_categorical(self.names, formula or "") + [n for some in named for n in some]
        for name in sorted(set(columns).intersection(self.names) - self._checked):
            kind = self._sampled_type(name)
            if kind == "VARCHAR":
                for file in self._holding(name):
                    file.set_type(name, "VARCHAR")
            elif kind in (None, "DOUBLE") and (clash := self._settle(name)):
                raise DataError(
                    f"column {name!r} of {self._title} has the labels {listed(clash, 3)}, "
                    "which are equal as numbers; spell them alike, or start each with a letter"
                )
            self._checked.add(name)

    def chunks(self, mentions: Sequence[str]) -> Iterator[Any]:
        """Read each file in turn."""
        for name in set(mentioned(self.names, mentions)) - self._typed - self._checked:
            if self._sampled_type(name) is None:
                self._settle(name)
            self._typed.add(name)
        for file in self._files:
            with naming(file.path):
                yield from _refusing_totals(file.path, file.chunks(mentions))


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
