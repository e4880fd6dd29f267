"""The hetreg command."""

from __future__ import annotations

import argparse
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import hetreg as hr
from hetreg._base.atomic_file import replacing
from hetreg._base.extras import require
from hetreg._data.table import Table
from hetreg._io.export import FORMATS, write_table
from hetreg._io.files import open_files
from hetreg._io.paths import expand
from hetreg._io.reader import Reader

_STREAM_ABOVE = 500e6  # bytes of files
_KEYWORDS = (
    "cov",
    "df",
    "threads",
    "strata",
    "absorb",
    "groups",
    "terms",
    "method",
    "draws",
    "seed",
)
_CSV_OPTIONS = ("delimiter", "decimal", "thousands", "encoding", "skip", "na")
_COMBINING = "; for combinations of columns, write a:b"
_HINTS = {
    "must hold numbers|looks like numbers": "see --decimal, --thousands and --na",
    "have no column": "put `backticks` round a name with spaces; --skip N passes title lines",
    "pass encoding": "the option is --encoding",
    "pass its delimiter": "the options are --delimiter and --skip",
}


class _Once(argparse.Action):
    """Refuses a second value, which would silently replace the first."""

    def __call__(self, parser: Any, given: Any, value: Any, option: str | None = None) -> None:
        if getattr(given, self.dest) != self.default:
            parser.error(f"{option} is given twice" + _COMBINING * (self.metavar == "LABELS"))
        setattr(given, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"hetreg: error: {message}\n")


def _parser() -> argparse.ArgumentParser:
    shared = _Parser(add_help=False)
    add = shared.add_argument
    add("file", help="a CSV (gzipped or not) or Parquet file, or a quoted glob")
    add("formula", help='such as "y ~ x + C(g)"; it is Python code, so use only your own')
    add("--weights", metavar="COLUMN")
    add("--weight-kind", default="precision", help="precision (default), frequency or probability")
    add("-o", "--output", type=Path, metavar="FILE", help="write a .json, .csv or .parquet table")
    add("--plot", type=Path, metavar="FILE", help="draw a figure: .png, .svg or .pdf")
    add("--threads", type=int, metavar="N")
    add("--progress", action="store_true")
    add = shared.add_argument_group("CSV format").add_argument
    add("--delimiter", metavar="CHAR")
    add("--decimal", metavar="CHAR")
    add("--thousands", metavar="CHAR")
    add("--encoding", help="utf-8 (default), latin-1 or utf-16")
    add("--skip", type=int, metavar="N", help="lines above the header")
    add("--na", action="append", metavar="TEXT", help="means missing, instead of NA; repeatable")

    parser = _Parser(prog="hetreg", description="Regression under unequal error variances.")
    parser.add_argument("--version", action="version", version=hr.__version__)
    command = parser.add_subparsers(dest="command", required=True).add_parser
    single = _Parser(add_help=False, parents=[shared])
    add = single.add_argument
    add("--absorb", metavar="LABELS", help="a column, or a:b; each level gets an intercept")
    add("--cluster", action="append", metavar="LABELS", help="twice for two-way clustering")

    add = command("fit", parents=[single], help="fit with robust errors").add_argument
    add(
        "--cov",
        default="auto",
        help="auto (default), classical, HC0 to HC5, HC4m, CR0 to CR3, design or none",
    )
    add("--df", help="satterthwaite or residual")
    add("--strata", metavar="LABELS")
    add("--by", action="append", metavar="COLUMN", help="fit each group apart; repeatable")
    command("diagnose", parents=[single], help="test for unequal variances")
    add = command(
        "compare", parents=[shared], help="test that groups share a regression"
    ).add_argument
    add("--groups", required=True, metavar="LABELS")
    add("--terms", action="append", metavar="TERM", help="test only these; repeatable")
    add("--method", help="bootstrap (default), fiducial, generalized or chi2")
    add("--draws", type=int, metavar="N")
    add("--seed", type=int, metavar="N")
    add("--pairwise", action="store_true", help="say which groups differ")
    return parser


def _load(reader: Reader, mentions: Sequence[str]) -> Any:
    """Read the mentioned columns into one Arrow table."""
    arrow = require("pyarrow", "files")
    sample = reader.sample(mentions)
    for name in sample.names:
        sample.raw(name)  # refuses a name that repeats
    batches = list(reader.chunks(mentions))
    alike = all(batch.schema == batches[0].schema for batch in batches)

    def untyped(column: Any) -> Any:
        """Drop what may differ between files: an empty column's type, and dictionaries."""
        if column.null_count == len(column):
            return arrow.nulls(len(column))
        return column if alike or not hasattr(column, "dictionary") else column.dictionary_decode()

    tables = [arrow.table(list(map(untyped, b.columns)), b.column_names) for b in batches]
    if len({frozenset(table.column_names) for table in tables}) > 1:
        raise hr.DataError("the files do not all have the columns that the model uses")
    try:
        whole = Table(arrow.concat_tables(tables, promote_options="permissive"))
    except (arrow.ArrowTypeError, arrow.ArrowInvalid) as error:
        raise hr.DataError(
            f"a column must hold numbers in every file or in none: {error}"
        ) from None
    whole.unread_names = reader.names
    return whole


def _compute(options: dict[str, Any], reader: Reader, size: int) -> tuple[Any, Any]:
    """Give the result, and the fit behind it."""
    formula, by = options["formula"], options.get("by")
    keywords = {name: options[name] for name in _KEYWORDS if options.get(name) is not None}
    if cluster := options.get("cluster", ()):
        if len(cluster) > 2:
            raise hr.DataError("--cluster can be given at most twice")
        keywords["cluster"] = cluster if len(cluster) > 1 else cluster[0]
    labels = [*(by or []), *(cluster or []), *map(options.get, ("strata", "absorb", "groups"))]
    reader.check_labels(formula, labels)
    if options["weights"]:
        keywords |= {"weights": options["weights"], "weight_kind": options["weight_kind"]}
    elif options["weight_kind"] != "precision":
        raise hr.DataError("--weight-kind needs --weights")
    mentions = [
        formula,
        *(by or []),
        *(cluster or []),
        *(v for v in keywords.values() if isinstance(v, str)),
    ]
    if options["command"] == "compare":
        found = hr.compare_regressions(
            formula, _load(reader, mentions), progress=options["progress"], **keywords
        )
        return found.pairwise() if options["pairwise"] else found, found
    home: Any = hr
    if by:
        home, keywords = hr.batch, keywords | {"by": by, "progress": options["progress"]}
    elif not options["plot"] and (size > _STREAM_ABOVE or options["progress"]):
        home, keywords = hr.stream, keywords | {"progress": options["progress"]}
    data = reader if home is hr.stream else _load(reader, mentions)
    fit = (home.wls if options["weights"] else home.ols)(formula, data, **keywords)
    return hr.diagnose(fit) if options["command"] == "diagnose" else fit, fit


def _run(options: dict[str, Any]) -> None:
    files, output, figure = expand(options["file"]), options["output"], options["plot"]
    if output and output.suffix.lower() not in FORMATS:
        raise hr.DataError(f"the output's name must end in {', '.join(FORMATS)}")
    if any(path and path.exists() and any(map(path.samefile, files)) for path in (output, figure)):
        raise hr.DataError("the output would overwrite an input file")
    if figure and (options.get("by") or figure.suffix.lower() not in (".png", ".svg", ".pdf")):
        raise hr.DataError("--plot draws a single fit, to a .png, .svg or .pdf file")
    layout = {name: options[name] for name in _CSV_OPTIONS if options[name] is not None}
    if "na" in layout:
        layout["na"] = ["", *layout["na"]]
    reader = open_files(options["file"], **layout)
    size = sum(map(os.path.getsize, files)) if os.path.isfile(files[0]) else sys.maxsize
    result, fit = _compute(options, reader, size)
    if output:
        write_table(result.tidy(library="pyarrow"), output)
    else:
        print(result.summary())
    if figure:
        require("matplotlib", "plot").use("Agg")
        panel: Any = (
            hr.plot.group_lines(fit)
            if options["command"] == "compare"
            else hr.plot.overview(fit)[0]
        )
        with replacing(figure) as file:
            panel.figure.savefig(file, format=figure.suffix[1:], dpi=150)


def _say(kind: str, message: object) -> None:
    text = " ".join(str(message).split())
    hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, text)]
    print(f"hetreg: {kind}: {'; '.join([text, *hints])}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command.

    Parameters
    ----------
    arguments : sequence of str, optional
        By default those of the process.

    Returns
    -------
    int
        The exit status.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = vars(_parser().parse_args(arguments))
    with warnings.catch_warnings():
        warnings.simplefilter("always", hr.HetregWarning)
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            _run(options)
        except BrokenPipeError:
            sys.stdout = None
        except (hr.DataError, hr.ConvergenceError, ImportError, MemoryError, OSError) as error:
            _say("error", error)
            return 1
        except KeyboardInterrupt:
            return 130
    return 0
