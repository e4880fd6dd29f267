"""The hetreg command."""

from __future__ import annotations

import dataclasses
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import hetreg as hr
from hetreg._base.atomic_file import replacing
from hetreg._base.extras import require
from hetreg._command.arguments import parser
from hetreg._command.compute import compute
from hetreg._io.export import FORMATS, write_table
from hetreg._io.files import open_files
from hetreg._io.paths import expand
from hetreg._io.text.options import TextOptions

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


def _draw(command: str, fit: Any) -> Any:
    if command == "compare":
        return hr.plot.group_lines(fit)
    if command in ("iv", "quantile"):
        return hr.plot.coefficients({command: fit})
    return hr.plot.overview(fit)[0]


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
    result, fit = compute(options, reader, size)
    if output:
        write_table(result.tidy(library="pyarrow"), output)
    else:
        print(result.summary())
    if figure:
        require("matplotlib", "plot").use("Agg")
        panel = _draw(options["command"], fit)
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
    options = vars(parser().parse_args(arguments))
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
