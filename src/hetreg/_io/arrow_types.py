"""Arrow arrays and their types, without the import of pandas that `pyarrow.array` brings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_EXTENSION_TAGS = (b"ARROW:extension:name", b"ARROW:extension:metadata")
_NUMERIC = (pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)


def _bits(truth: NDArray[np.bool_]) -> Any:
    return pa.py_buffer(np.packbits(truth, bitorder="little"))


def booleans(truth: NDArray[np.bool_]) -> Any:
    """Make an array of truth values."""
    return pa.Array.from_buffers(pa.bool_(), len(truth), [None, _bits(truth)])


def strings(texts: Sequence[str | None]) -> Any:
    """Make an array of text."""
    encoded = [(text or "").encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    present = np.array([text is not None for text in texts], dtype=bool)
    buffers = [_bits(present), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def repeated(text: str | None, count: int) -> Any:
    """Make a column that has one label throughout."""
    zeros = pa.py_buffer(np.zeros(count, np.int32))
    return strings([text]).take(pa.Array.from_buffers(pa.int32(), count, [None, zeros]))


def is_present(array: Any) -> NDArray[np.bool_]:
    """Tell where an array is not null."""
    if not array.null_count:
        return np.ones(len(array), dtype=bool)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset :][: len(array)].view(bool)


def values_of(array: Any, dtype: Any, fill: float) -> NDArray[Any]:
    """View an array of numbers, with `fill` in place of nulls."""
    values = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]
    return np.where(is_present(array), values, dtype(fill)) if array.null_count else values


def only_where(array: Any, keep: NDArray[np.bool_]) -> Any:
    """Make the other entries null. The array must not be a slice."""
    if keep.all():
        return array
    buffers = [_bits(keep & is_present(array)), *array.buffers()[1:]]
    return pa.Array.from_buffers(array.type, len(array), buffers)


def _value_type(kind: Any) -> Any:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if kind == pa.string_view() else kind


def common_field(fields: Sequence[Any]) -> Any:
    """Give a field whose type holds the values of all of these; None if there is none."""
    typed = [field for field in fields if field.type != pa.null()] or fields
    first = typed[0]
    # An extension type that Arrow has not been taught, such as a period, is in the metadata.
    if len({tuple(map((f.metadata or {}).get, _EXTENSION_TAGS)) for f in typed}) > 1:
        return None
    if all(field.type == first.type for field in typed):
        return first.with_nullable(True)
    if any(isinstance(field.type, pa.BaseExtensionType) for field in typed):
        return None
    kinds = {_value_type(field.type) for field in typed}
    if len(kinds) > 1 and all(any(test(kind) for test in _NUMERIC) for kind in kinds):
        whole = all(pa.types.is_integer(kind) or kind == pa.bool_() for kind in kinds)
        return pa.field(first.name, pa.int64() if whole else pa.float64())
    try:
        schemas = [pa.schema([(first.name, kind)]) for kind in kinds]
        common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None
    declared = all(pa.types.is_dictionary(field.type) for field in typed)
    return pa.field(first.name, pa.dictionary(pa.int32(), common) if declared else common)


def as_type(array: Any, kind: Any) -> Any:
    """Cast an array. Arrow raises if a value would change."""
    if array.type == kind:
        return array
    return pa.nulls(len(array), kind) if array.null_count == len(array) else array.cast(kind)
