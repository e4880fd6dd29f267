"""The hetreg command."""

from __future__ import annotations

import argparse
import dataclasses
import io
import itertools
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
from hetreg._engine.threads import default_threads
from hetreg._io.export import FORMATS, write_table
from hetreg._io.files import open_files
from hetreg._io.paths import expand
from hetreg._io.reader import Reader, chunk_table
from hetreg._io.request import Request
from hetreg._io.text.options import TextOptions

_STREAM_ABOVE = 500e6  # bytes of files
_KEYWORDS = (
    "cov",
    "df",
    "threads",
    "strata",
    "subset",
    "groups",
    "terms",
    "method",
    "draws",
    "seed",
)
_COMBINING = "; for combinations of columns, write a:b"
_HINTS = {
    "must hold numbers|looks like numbers": "see --decimal, --na and --where",
    "have no column": "put `backticks` round a name with spaces; see also --skip and --delimiter",
    "fields, and not the": "if the header is another line, see --skip and --delimiter",
    "pass its encoding": "the option is --encoding",
    "pass the decimal mark": "the options are --decimal and --thousands",
    "pass the lines to skip": "the option is --skip",
    "pass the sheet": "the option is --sheet",
    "or keep totals": "the options are --where and --keep-totals",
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
    add("file", help="CSV, xlsx, dta, Parquet or Feather; a folder, a quoted glob, or - for stdin")
    add("formula", help='such as "y ~ x + C(g)"')
    add("--where", dest="subset", metavar="CONDITION", help="such as \"office == 'Senate'\"")
    add("--weights", metavar="COLUMN")
    add("--weight-kind", default="precision", help="precision (default), frequency or probability")
    add("--cluster", action="append", metavar="LABELS", help="a column, or a:b; repeatable")
    add("-o", "--output", type=Path, metavar="FILE", help="write a .json, .csv or .parquet table")
    add("--plot", type=Path, metavar="FILE", help="draw a figure: .png, .svg or .pdf")
    add("--threads", type=int, metavar="N")
    add("--progress", action="store_true")
    add = shared.add_argument_group("CSV files and workbooks").add_argument
    add("--delimiter", metavar="CHAR")
    add("--decimal", metavar="CHAR")
    add("--thousands", metavar="CHAR")
    add("--encoding", help="such as cp1252 or utf-16; utf-8 by default")
    add("--skip", type=int, metavar="N", help="lines above the header")
    add("--na", action="append", metavar="TEXT", help="means missing, as -999 may; repeatable")
    add("--sheet", metavar="NAME")
    add("--keep-totals", action="store_true", help="fit a row that looks like a total")

    parser = _Parser(prog="hetreg", description="Regression under unequal error variances.")
    parser.add_argument("--version", action="version", version=hr.__version__)
    command = parser.add_subparsers(dest="command", required=True).add_parser
    single = _Parser(add_help=False, parents=[shared])
    add = single.add_argument
    add("--absorb", action="append", metavar="LABELS", help="an intercept a level; repeatable")

    add = command("fit", parents=[single], help="fit with robust errors").add_argument
    add(
        "--cov",
        default="auto",
        help="such as classical, HC1, CR1 or design; the default suits the weights and clusters",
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
    add("--method", help="as for hetreg.compare_regressions, such as bootstrap or chi2")
    add("--draws", type=int, metavar="N")
    add("--seed", type=int, metavar="N")
    add("--pairwise", action="store_true", help="say which groups differ")
    return parser


def _load(reader: Reader, request: Request) -> Table:
    """Read the mentioned columns into one table."""
    arrow = require("pyarrow", "files")
    reader = reader.for_request(request)
    tables = [  # pyarrow.table would import pandas
        chunk if isinstance(chunk, arrow.Table) else arrow.Table.from_batches([chunk])
        for chunk in filter(len, reader.chunks(request.mentions))
    ]
    if not tables:
        raise hr.DataError("the source has no rows")
    return chunk_table(arrow.concat_tables(tables), reader.names)


def _request(options: dict[str, Any]) -> Request:
    """Tell the reader which columns the options name."""
    keys = (options.get(name) for name in ("strata", "groups"))
    lists = (options.get(name) or () for name in ("by", "cluster", "absorb"))
    labels = (*filter(None, keys), *itertools.chain(*lists))
    mentions = filter(None, (options["formula"], options["weights"], options["subset"], *labels))
    threads = max(options["threads"] or default_threads(), 1)
    return Request(tuple(mentions), labels, options["subset"], threads, options["progress"])


def _compute(options: dict[str, Any], reader: Reader, size: int) -> tuple[Any, Any]:
    """Give the result, and the fit behind it."""
    formula, by = options["formula"], options.get("by")
    keywords = {name: options[name] for name in _KEYWORDS if options.get(name) is not None}
    for name in ("cluster", "absorb"):
        if keys := options.get(name):
            keywords[name] = keys if len(keys) > 1 else keys[0]
    if options["weights"]:
        keywords |= {"weights": options["weights"], "weight_kind": options["weight_kind"]}
    elif options["weight_kind"] != "precision":
        raise hr.DataError("--weight-kind needs --weights")
    if options["command"] == "compare":
        found = hr.compare_regressions(
            formula, _load(reader, _request(options)), progress=options["progress"], **keywords
        )
        return found.pairwise() if options["pairwise"] else found, found
    home: Any = hr
    streams = not options["plot"] and (size > _STREAM_ABOVE or options["progress"])
    data = reader if streams else _load(reader, _request(options))
    if by:
        home, keywords = hr.batch, keywords | {"by": by}
    estimator = home.wls if options["weights"] else home.ols
    fit = estimator(formula, data, progress=options["progress"], **keywords)
    return hr.diagnose(fit) if options["command"] == "diagnose" else fit, fit


def _run(options: dict[str, Any]) -> None:
    files, output, figure = expand(options["file"]), options["output"], options["plot"]
    if output and output.suffix.lower() not in FORMATS:
        raise hr.DataError(f"the output's name must end in {', '.join(FORMATS)}")
    written = [path for path in (output, figure) if path and path.exists()]
    if any(path.samefile(file.path) for path in written for file in files):
        raise hr.DataError("the output would overwrite an input file")
    if figure and (options.get("by") or figure.suffix.lower() not in (".png", ".svg", ".pdf")):
        raise hr.DataError("--plot draws a single fit, to a .png, .svg or .pdf file")
    text_options = {field.name: options[field.name] for field in dataclasses.fields(TextOptions)}
    reader = open_files(files, TextOptions(**text_options))
    size = sum(os.path.getsize(file.path) for file in files)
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
        # An ASCII locale limits what a terminal can show, but not what a file can hold.
        is_limited = sys.stdout.isatty() or "PYTHONIOENCODING" in os.environ
        encoding = "utf-8" if sys.stdout.encoding == "ascii" and not is_limited else None
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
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
