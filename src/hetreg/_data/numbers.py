"""Vectors of any library as numeric columns, read in place wherever that is possible."""

import re
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import DataError
from hetreg._base.types import Floats
from hetreg._data.labels import is_missing
from hetreg._data.libraries import library_of
from hetreg._kernels.column import Column, from_array, from_arrow
from hetreg._kernels.rows import Rows

_NUMBER_AS_TEXT = re.compile(
    r"\s*[-+−(<>]?[$€£]?\s*[-+−]?(\d[\d\s.,'’]*|[.,]\d+)([eE][-+]?\d+)?\s*[%$€£)]?\s*"
)


def looks_like_number(text: object) -> bool:
    """Recognise numbers that were read as text, such as "1,5", "12%" and "04013"."""
    return isinstance(text, Real) or bool(isinstance(text, str) and _NUMBER_AS_TEXT.fullmatch(text))


def odd_for_a_number(value: object) -> int:
    """Rank values by how well they explain why their column was not read as numbers."""
    if not looks_like_number(value):
        return 2
    return int(not re.fullmatch(r"[-+\d.eE]+(?<![-+])", str(value), re.ASCII))


def real_array(values: Any, label: str) -> NDArray[Any] | None:
    """View values as an array of real numbers, with NaN where missing; None if they are not."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise DataError(f"{label} has rows of different lengths") from None
    if array.dtype == object and array.ndim:
        if not all(isinstance(v, Real | Decimal | np.bool_) or is_missing(v) for v in array.flat):
            return None
        numbers = [np.nan if is_missing(v) else float(v) for v in array.flat]
        array = np.array(numbers).reshape(array.shape)
    if array.dtype.kind not in "fiub":
        return None
    if type(values) is not np.ndarray and np.ma.is_masked(values):
        return np.where(np.ma.getmaskarray(values), np.nan, array.astype(np.float64))
    return array


def numeric_column(values: Any, label: str) -> Column | None:
    """Read a vector as numbers; None if it holds labels or dates."""
    library = None if type(values) is np.ndarray else library_of(values)
    if library and len(getattr(values, "shape", ())) == 2:
        values, library = np.asarray(values), None
    if library == "pyarrow" and values.null_count == len(values):  # a reader had to guess its type
        return from_array(np.broadcast_to(np.nan, len(values)), label)
    if library == "pandas":
        dtype = values.dtype
        if isinstance(dtype, np.dtype):
            values = values.to_numpy()
        elif dtype.kind not in "fiub" and "decimal" not in dtype.name:
            return None
        elif hasattr(dtype, "pyarrow_dtype"):
            values, library = getattr(values, "array", values).__arrow_array__(), "pyarrow"
        else:
            values = values.to_numpy(dtype=np.float64, na_value=np.nan)
    if library == "polars":
        if not values.dtype.is_numeric() and str(values.dtype) not in ("Boolean", "Null"):
            return None
        return from_arrow(values, label) or from_arrow(values.cast(float), label)
    if library == "pyarrow":
        import pyarrow as pa

        kinds = ("integer", "floating", "decimal", "boolean", "null")
        if not any(getattr(pa.types, f"is_{kind}")(values.type) for kind in kinds):
            return None
        chunks = pa.chunked_array([values]) if isinstance(values, pa.Array) else values
        return from_arrow(chunks, label) or from_arrow(chunks.cast("float64"), label)

    array = real_array(values, label)
    if array is None:
        return None
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise DataError(f"{label} must have one value per row, not shape {array.shape}")
    return from_array(array, label)


def stored_values(column: Column) -> Floats:
    """Copy a stored column to float64, infinities included."""
    out = np.empty(column.length)
    # A zero weight exempts every row from screening.
    Rows(column.length, [column], from_array(np.broadcast_to(0.0, column.length))).evaluate(
        0, column.length, out
    )
    return out
