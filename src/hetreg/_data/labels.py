"""Labels of any type as dense, sorted codes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import DataError
from hetreg._base.types import Codes, Positions
from hetreg._data.libraries import library_of
from hetreg._kernels.codes import code_objects, code_range, code_words
from hetreg._kernels.text_codes import code_text

# A list, or a dict from each level to its position, which is built once for all of a stream.
KnownLevels: TypeAlias = Sequence[Any] | dict[Any, int]


@dataclass(frozen=True)
class Labels:
    """A code per row, -1 where missing, and the level that each code stands for."""

    codes: Codes
    levels: NDArray[Any]
    declared: bool = False  # the input was categorical, and its order is kept

    def recode(self, mapping: NDArray[Any]) -> Codes:
        """Replace code i by mapping[i]."""
        if np.array_equal(mapping, np.arange(len(mapping))):
            return self.codes
        return np.append(mapping, -1).astype(np.int32).take(self.codes)

    def take(self, rows: Positions | slice) -> Labels:
        """Pick rows. Few rows drop the unused levels, which would outweigh them."""
        codes = self.codes[rows]
        if len(codes) >= len(self.levels):
            return Labels(codes, self.levels, self.declared)
        used = np.unique(codes[codes >= 0])
        codes = np.where(codes < 0, -1, used.searchsorted(codes)).astype(np.int32)
        return Labels(codes, self.levels[used], self.declared)

    def positions_in(self, levels: KnownLevels) -> NDArray[np.intp]:
        """Find each of these levels among others; -1 if it is absent."""
        position = levels if isinstance(levels, dict) else {v: i for i, v in enumerate(levels)}
        return np.array([position.get(level, -1) for level in plain(self.levels)], dtype=np.intp)

    def counts(self, weights: NDArray[Any] | None = None) -> NDArray[Any]:
        """Count the rows of each level."""
        return np.bincount(self.codes + 1, weights, minlength=len(self.levels) + 1)[1:]

    def values(self) -> NDArray[Any]:
        """Spell the labels out. A missing one reads as the last level."""
        return self.levels[self.codes] if len(self.levels) else np.zeros(len(self.codes))


def plain(levels: NDArray[Any]) -> list[Any]:
    """Turn levels into Python objects that compare equal whichever library they came from."""
    if levels.dtype.kind in "mM":
        exact = levels.astype(f"{levels.dtype.kind}8[us]")
        if not np.array_equal(exact, levels):
            return list(levels)
        levels = exact
    items = levels.tolist()
    return (
        list(items)
        if levels.dtype.kind not in "fOM"
        else [v if type(v) is str else _plain(v) for v in items]
    )


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        moment = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        return moment.date() if moment.time() == time() else moment
    return int(value) if isinstance(value, float) and value.is_integer() else value


def object_array(items: Sequence[Any]) -> NDArray[Any]:
    """Make a vector of objects, even of tuples."""
    return np.fromiter(items, dtype=object, count=len(items))


def is_missing(value: object) -> bool:
    """Recognise None, NaN, NaT, pandas' NA and a masked entry."""
    return value is None or type(value).__name__ in ("NAType", "MaskedConstant") or value != value


def sort_order(levels: NDArray[Any], label: str) -> NDArray[np.intp]:
    """Order levels, which must be of one kind."""
    if levels.dtype != object:
        return np.argsort(levels)
    items = levels.tolist()
    try:
        return np.array(sorted(range(len(items)), key=items.__getitem__), dtype=np.intp)
    except TypeError:
        kinds = " and ".join(sorted({type(item).__name__ for item in items}))
        raise DataError(f"{label} mixes {kinds} labels; give it one type") from None


def factorize(values: Any, label: str) -> Labels:
    """Code a vector of labels."""
    library = library_of(values)
    if text := _from_text(values, library):
        return text
    if library == "pandas":
        found = _from_pandas(values)
    elif library == "polars":
        found = _from_polars(values)
    elif library == "pyarrow":
        found = _from_arrow(values)
    else:
        found = _from_numpy(values, label)
    return _without_missing_levels(found, label)


def crossed(keys: Sequence[Labels], label: str) -> tuple[Codes, list[NDArray[Any]]]:
    """Code the combinations that occur. Also gives each key's level in each of them."""
    codes, levels = keys[0].codes, [keys[0].levels]
    for other in keys[1:]:
        pairs = codes.astype(np.int64) * len(other.levels) + other.codes
        missing = (codes < 0) | (other.codes < 0)
        joint = factorize(np.where(missing, np.nan, pairs) if missing.any() else pairs, label)
        outer, inner = np.divmod(joint.levels.astype(np.int64), max(len(other.levels), 1))
        codes = joint.codes
        levels = [*(v[outer] for v in levels), other.levels[inner]]
    return codes, levels


def as_tuples(levels: Iterable[NDArray[Any]]) -> list[tuple[Any, ...]]:
    """Join several keys' levels into tuples that are equal across libraries."""
    return list(zip(*map(plain, levels), strict=True))


def _from_text(values: Any, library: str | None) -> Labels | None:
    """Code strings that are stored in one of Arrow's layouts."""
    if library == "pandas" and getattr(values.dtype, "storage", None) == "pyarrow":
        values, library = getattr(values, "array", values).__arrow_array__(), "pyarrow"
    declared = library == "polars" and str(values.dtype).startswith("Categorical")
    if library not in ("polars", "pyarrow") or not hasattr(values, "__arrow_c_stream__"):
        return None
    found = code_text(values.cast(str) if declared else values)
    return Labels(found[0], object_array(found[1]), declared) if found else None


def _without_missing_levels(found: Labels, label: str) -> Labels:
    levels = found.levels
    if levels.dtype == object:
        known = np.flatnonzero([not is_missing(level) for level in levels.tolist()])
    else:
        known = np.flatnonzero(levels == levels)
    order = known if found.declared else known[sort_order(levels[known], label)]
    mapping = np.full(len(levels), -1)
    mapping[order] = np.arange(len(order))
    return Labels(found.recode(mapping), levels[order], found.declared)


def _narrow_range(array: NDArray[Any]) -> range | None:
    """Give the range of integers that are dense enough to index a table."""
    if array.dtype.kind not in "iub" or not len(array):
        return None
    low, high = int(array.min()), int(array.max())
    return range(low, high + 1) if high - low < min(len(array), 2**22) and high < 2**63 else None


def _from_numpy(values: Any, label: str) -> Labels:
    array = object_array(values) if isinstance(values, list | tuple) else np.asarray(values)
    if array.ndim != 1:
        raise DataError(f"{label} must have one dimension, not shape {array.shape}")
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind in "OTV":
        try:
            codes, distinct = code_objects(array.tolist())
        except TypeError as error:
            raise DataError(f"{label} cannot serve as labels: {error}") from None
        levels = object_array(distinct)
    elif span := _narrow_range(array):
        codes, levels = code_range(array.astype(np.int64, copy=False), span.start, len(span))
        levels = levels.astype(array.dtype)
    else:
        if kind == "f":
            words = np.add(array, 0.0, dtype=np.float64)  # -0.0 becomes 0.0
        elif kind in "US":
            per_word = 2 if kind == "U" else 8
            words = array.astype(f"{kind}{max(-(-size // 8), 1) * per_word}", copy=False)
        else:
            words = array if size == 8 else array.astype(np.int64)
        codes, levels = code_words(words)
        levels = levels.astype(array.dtype)
    if np.ma.is_masked(values):
        codes[np.ma.getmaskarray(values)] = -1
    return Labels(codes, levels)


def _from_pandas(values: Any) -> Labels:
    if values.dtype.name == "category":
        declared = getattr(values, "array", values)
        return Labels(declared.codes.astype(np.int32), declared.categories.to_numpy(), True)
    if isinstance(values.dtype, np.dtype) and values.dtype != object:
        return _from_numpy(values.to_numpy(), "labels")
    codes, levels = values.factorize()
    return Labels(codes.astype(np.int32), levels.to_numpy())


def _from_polars(values: Any) -> Labels:
    import polars as pl

    if values.dtype == pl.Enum:
        codes = values.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return Labels(codes, values.dtype.categories.to_numpy(), True)
    found = _from_numpy(values.drop_nulls().to_numpy(), "labels")
    if not values.has_nulls():
        return found
    codes = np.full(len(values), -1, dtype=np.int32)
    codes[values.is_not_null().to_numpy()] = found.codes
    return Labels(codes, found.levels)


def _from_arrow(values: Any) -> Labels:
    import pyarrow as pa

    if pa.types.is_nested(values.type):
        raise DataError(f"a column of {values.type} holds neither numbers nor labels")
    declared = pa.types.is_dictionary(values.type)
    if pa.types.is_null(values.type):
        values = values.cast(pa.string())
    encoded = values if declared else values.dictionary_encode()
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.unify_dictionaries().combine_chunks()
    codes = encoded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
    return Labels(codes, encoded.dictionary.to_numpy(zero_copy_only=False), declared)
