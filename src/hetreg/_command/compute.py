"""From the command's options to a call of the library."""

from __future__ import annotations

import itertools
from typing import Any

import hetreg as hr
from hetreg._base.extras import require
from hetreg._data.table import Table
from hetreg._engine.threads import default_threads
from hetreg._io.reader import Reader, chunk_table
from hetreg._io.request import Request

Options = dict[str, Any]

_STREAM_ABOVE = 500e6  # bytes of files
_KEYWORDS = (  # options that are the library's keywords as they stand
    *("cov", "df", "lonely", "threads", "strata", "subset", "weights", "by", "groups"),
    *("variance", "form", "known", "iterate", "terms", "method", "draws", "seed"),
)
# The options that each covariance needs, and those that it may take.
_DEPENDENT_ERRORS = {
    "newey-west": ((), ("time", "lags", "unit")),
    "driscoll-kraay": (("time",), ("lags",)),
    "conley": (("lat", "lon", "km"), ("kernel",)),
}
_OF_DEPENDENCE = ("time", "unit", "lags", "lat", "lon", "km", "kernel")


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


def _request(options: Options) -> Request:
    """Tell the reader which columns the options name."""
    keys = (options.get(name) for name in ("strata", "groups", "time", "unit"))
    lists = (options.get(name) or () for name in ("by", "cluster", "absorb"))
    labels = (*filter(None, keys), *itertools.chain(*lists))
    numbers = ("formula", "weights", "subset", "variance", "known", "lat", "lon")
    mentions = filter(None, (*map(options.get, numbers), *labels))
    threads = max(options["threads"] or default_threads(), 1)
    return Request(tuple(mentions), labels, options["subset"], threads, options["progress"])


def _given_of_dependence(options: Options) -> list[str]:
    return [name for name in _OF_DEPENDENCE if options.get(name) is not None]


def _dependence(options: Options) -> Options:
    """Give the options of time and space, by the library's names."""
    return {
        "by" if name == "unit" else name: options[name] for name in _given_of_dependence(options)
    }


def _covariance(options: Options) -> Any:
    """Give --cov as it is, or the value that the options of time and space describe."""
    given = _given_of_dependence(options)
    implied = "conley" if {"lat", "lon", "km"} & set(given) else "newey-west" if given else "auto"
    name = (options["cov"] or implied).lower()
    needed, optional = _DEPENDENT_ERRORS.get(name, ((), ()))
    if unused := [option for option in given if option not in (*needed, *optional)]:
        raise hr.DataError(f"--cov {name} does not use --{unused[0]}")
    if lacking := [option for option in needed if option not in given]:
        raise hr.DataError(f"--cov {name} needs --{lacking[0]}")
    if name not in _DEPENDENT_ERRORS:
        return options["cov"] or implied
    return getattr(hr.cov, name.title().replace("-", ""))(**_dependence(options))


def _keywords(options: Options) -> Options:
    keywords = {name: options[name] for name in _KEYWORDS if options.get(name) is not None}
    for name in ("cluster", "absorb", "q"):
        if values := options.get(name):
            keywords[name] = values if len(values) > 1 else values[0]
    if "cov" in options:
        keywords["cov"] = _covariance(options)
    if options["weight_kind"] != "precision":
        if not options["weights"] or options["command"] == "fgls":
            raise hr.DataError("--weight-kind needs --weights, and those of fgls are precisions")
        keywords["weight_kind"] = options["weight_kind"]
    return keywords | {"progress": options["progress"]}


def compute(options: Options, reader: Reader, size: int) -> tuple[Any, Any]:
    """Give the result, and the fit behind it. `size` is that of the files, in bytes."""
    command, formula, keywords = options["command"], options["formula"], _keywords(options)
    if command == "compare":
        test = hr.compare_regressions(formula, _load(reader, _request(options)), **keywords)
        return test.pairwise() if options["pairwise"] else test, test
    name = command
    if command in ("fit", "diagnose"):
        name = "wls" if options["weights"] else "ols"
    if not hasattr(home := hr.batch if options.get("by") else hr, name):
        raise hr.DataError(f"{command} does not take --by")
    if command == "quantile" and options["absorb"]:
        raise hr.DataError("quantile does not take --absorb; put the factor in the formula")
    needs_memory = options["plot"] or command == "quantile" or _dependence(options)
    needs_memory = needs_memory or (command == "fgls" and options["by"])
    is_streamed = (size > _STREAM_ABOVE or options["progress"]) and not needs_memory
    data = reader if is_streamed else _load(reader, _request(options))
    fit = getattr(home, name)(formula, data, **keywords)
    return hr.diagnose(fit, **_dependence(options)) if command == "diagnose" else fit, fit
