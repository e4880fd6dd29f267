"""The command's options."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any, NoReturn

from hetreg._engine.config import __version__

_COMBINING = "; for combinations of columns, write a:b"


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


def _shared() -> _Parser:
    shared = _Parser(add_help=False)
    add = shared.add_argument
    add("file", help="CSV, xlsx, dta, Parquet or Feather; a folder, a quoted glob, or - for stdin")
    add("formula", help='such as "y ~ x + C(g)"')
    add("--where", dest="subset", metavar="CONDITION", help="such as \"office == 'Senate'\"")
    add("--weights", metavar="COLUMN", help='or an expression, such as "1 / income"')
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
    return shared


def _of_one_model() -> _Parser:
    options = _Parser(add_help=False, parents=[_shared()])
    add = options.add_argument
    add("--absorb", action="append", metavar="LABELS", help="an intercept a level; repeatable")
    add = options.add_argument_group("errors that are correlated in time or space").add_argument
    add("--time", metavar="COLUMN", help="periods or dates; gives Newey-West errors")
    add("--unit", metavar="LABELS", help="a panel's units")
    add("--lat", metavar="COLUMN", help="with --lon and --km, gives Conley's errors")
    add("--lon", metavar="COLUMN")
    add("--km", type=float, metavar="N")
    return options


def _of_estimators() -> _Parser:
    options = _Parser(add_help=False, parents=[_of_one_model()])
    add = options.add_argument
    add("--cov", help="such as classical, HC1, CR1 or driscoll-kraay; the default suits the rest")
    add("--df", help="satterthwaite or residual")
    add("--strata", metavar="LABELS")
    add("--lonely", help="for a stratum of one unit: adjust, average or certainty")
    add("--lags", type=int, metavar="N", help="for --time")
    add("--kernel", help="for --km: bartlett or uniform")
    add("--by", action="append", metavar="COLUMN", help="fit each group apart; repeatable")
    return options


def parser() -> argparse.ArgumentParser:
    """Build the parser of every subcommand."""
    top = _Parser(prog="hetreg", description="Regression under unequal error variances.")
    top.add_argument("--version", action="version", version=__version__)
    command = top.add_subparsers(dest="command", required=True).add_parser
    estimator = [_of_estimators()]
    command("fit", parents=estimator, help="fit with robust errors")
    command("iv", parents=estimator, help='two-stage least squares, as in "y ~ x + [d ~ z]"')
    add = command("fgls", parents=estimator, help="weight by estimated variances").add_argument
    add("--groups", metavar="LABELS", help="a variance for each")
    add("--variance", metavar="FORMULA", help='such as "~ log(votes)"')
    add("--form", help="such as additive")
    add("--known", metavar="COLUMN", help="the known part of each row's variance")
    add("--iterate", action="store_true", default=None)
    add = command("quantile", parents=estimator, help="quantile regression").add_argument
    add("-q", action="append", type=float, help="0.5 by default; repeatable")
    add("--seed", type=int, metavar="N")
    command("diagnose", parents=[_of_one_model()], help="test for unequal variances")
    add = command(
        "compare", parents=[_shared()], help="test that groups share a regression"
    ).add_argument
    add("--groups", required=True, metavar="LABELS")
    add("--terms", action="append", metavar="TERM", help="test only these; repeatable")
    add("--method", help="as for hetreg.compare_regressions, such as robust (default) or bootstrap")
    add("--draws", type=int, metavar="N")
    add("--seed", type=int, metavar="N")
    add("--pairwise", action="store_true", help="say which groups differ")
    return top
