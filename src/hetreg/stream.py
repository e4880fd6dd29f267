"""Fits to data larger than memory. The estimators are the usual ones, run over chunks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from hetreg._base.errors import DataError
from hetreg._engine.reading import IN_CHUNKS
from hetreg._io.csv_files import csv
from hetreg._io.sources import open_reader
from hetreg._models.accumulator.accumulator import Accumulator
from hetreg._models.accumulator.sums import Sums
from hetreg._models.feasible import estimate as _feasible
from hetreg._models.linear import estimate as _linear
from hetreg._models.linear import known_variances as _known
from hetreg._models.location_scale import estimate as _scale

__all__ = ["Accumulator", "Sums", "csv", "fgls", "gls", "location_scale", "ols", "wls"]

_Result = TypeVar("_Result")
_DOC = """Run `hetreg.{name}` over chunks, reading the source once for each pass.

    Parameters
    ----------
    formula : str or source
        A formula; or, alone, a source of ``(X, y)`` or ``(X, y, weights)`` chunks; or a Dask X.
    source : path, glob, dataset, frame or callable
        Files, an Arrow dataset, a Polars LazyFrame, a DuckDB relation, a Dask DataFrame, or a
        function that returns a fresh iterator of frames. After X, the Dask y.
    **options
        As for `hetreg.{name}`. Whatever has a value for each row is a column's name.

    Returns
    -------
    fit
        Diagnostics read the source again. It has no `fitted`, `resid` or `leverage`.
    """


def _streamed(estimator: Callable[..., _Result]) -> Callable[..., _Result]:
    """Make an estimator read any data as a stream, and take chunks of arrays."""

    def fit(formula: Any, source: Any = None, **options: Any) -> _Result:
        if isinstance(formula, str):
            if source is None:
                raise DataError("pass a formula and then the source")
            return estimator(formula, open_reader(source), **options)
        weights, chunks = options.get("weights"), formula
        if source is not None:
            chunks = (formula, source) if weights is None else (formula, source, weights)
        if estimator is _linear.wls or weights is not None:
            options["weights"] = weights if isinstance(weights, str) else IN_CHUNKS
        return estimator(None, open_reader(chunks), **options)

    fit.__name__ = fit.__qualname__ = estimator.__name__
    fit.__doc__ = _DOC.format(name=estimator.__name__)
    return fit


ols = _streamed(_linear.ols)
wls = _streamed(_linear.wls)
gls = _streamed(_known.gls)
fgls = _streamed(_feasible.fgls)
location_scale = _streamed(_scale.location_scale)
