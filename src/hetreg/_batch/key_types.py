"""Gives keys back the types that they had in the caller's frame, so that a join finds them."""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple

from numpy.typing import NDArray

from hetreg._base.types import Positions
from hetreg._data.keys import Key, Keys
from hetreg._data.libraries import library_of
from hetreg._data.table import Table


class KeyType(NamedTuple):
    """A column's type in a library."""

    library: str
    dtype: Any

    def column(self, levels: NDArray[Any], rows: Positions) -> Any:
        """Build a column of this type, whose rows hold these levels."""
        module = importlib.import_module(self.library)
        is_typed = levels.dtype != object
        if self.library == "pandas":
            return (
                module.Series(levels, dtype=levels.dtype)
                .astype(self.dtype)
                .take(rows)
                .reset_index(drop=True)
            )
        if self.library == "polars":
            series = module.Series(levels if is_typed else levels.tolist())
            return series.cast(self.dtype).gather(rows)
        values = module.array(levels if is_typed else levels.tolist())
        if module.types.is_dictionary(self.dtype):
            values = values.cast(self.dtype.value_type).dictionary_encode()
        return values.take(rows).cast(self.dtype)


def key_types(keys: Keys, by: Key, table: Table) -> dict[str, KeyType]:
    """Find the types of the keys that came from a library's columns."""
    given = dict(zip(keys.columns, by, strict=False))
    types = {}
    for name in keys.columns:
        values: Any = given.get(name, name if keys.named else None)
        if isinstance(values, str):
            values = table.whole().raw(values) if values in table else None
        if library := library_of(values):
            types[name] = KeyType(library, values.type if library == "pyarrow" else values.dtype)
    return types
