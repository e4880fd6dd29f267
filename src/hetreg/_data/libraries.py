"""Tells which library an object comes from, without importing any."""

import functools
import operator
import sys
from collections.abc import Mapping
from datetime import date
from numbers import Number
from typing import Any

from hetreg._base.options import one_of

_CLASSES = {
    "pandas": ("Series", "DataFrame", "Index", "api.extensions.ExtensionArray"),
    "polars": ("Series", "DataFrame"),
    "pyarrow": ("ChunkedArray", "Array", "Table", "RecordBatch"),
}


def home_of(value: object) -> str:
    """Name the package that defines a value's type."""
    return type(value).__module__.lstrip("_").partition(".")[0]


def library_of(value: object) -> str | None:
    """Name the library of a frame or series; None for anything else."""
    kind: Any = type(value)
    return _library_of_type(kind)


@functools.lru_cache(maxsize=256)
def _library_of_type(kind: type) -> str | None:
    for name, classes in _CLASSES.items():
        module = sys.modules.get(name)
        if module and issubclass(kind, operator.attrgetter(*classes)(module)):
            return name
    return None


def _cells(values: Any) -> list[Any]:
    """Keep objects that every library can hold, and spell out others, such as intervals."""
    return [v if isinstance(v, str | Number | date | bytes) else str(v) for v in values.tolist()]


def make_frame(columns: Mapping[str, Any], library: str | None) -> Any:
    """Build a frame of the given library; pandas if there is none."""
    import narwhals

    backend: Any = one_of("library", library or "pandas", _CLASSES)
    plain = {
        name: _cells(values) if getattr(values, "dtype", None) == "O" else values
        for name, values in columns.items()
    }
    return narwhals.from_dict(plain, backend=backend).to_native()
