"""Group keys of one or several columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import DataError
from hetreg._base.types import Codes, PerRow
from hetreg._data.labels import Labels, as_tuples, crossed, object_array, sort_order
from hetreg._data.table import Table


def key_specs(by: Any, n_rows: int, names: Sequence[str]) -> list[PerRow]:
    """Tell a list of keys from a list with a label for each row."""
    if not isinstance(by, list | tuple):
        return [by]
    if not by:
        raise DataError("the list of keys is empty")
    are_keys = len(by) != n_rows or all(
        spec in names if isinstance(spec, str) else np.ndim(spec) == 1 and len(spec) == n_rows
        for spec in by
    )
    return list(by) if are_keys and (isinstance(by[0], str) or np.ndim(by[0])) else [by]


def _ascending(labels: Labels, argument: str) -> Labels:
    if not labels.declared:
        return labels
    order = sort_order(labels.levels, argument)
    return Labels(labels.recode(np.argsort(order)), labels.levels[order])


@dataclass(frozen=True)
class Keys:
    """The combinations that occur, sorted: a vector of levels for each column."""

    columns: dict[str, NDArray[Any]]
    named: bool  # the names are columns of the data

    @classmethod
    def of(cls, table: Table, by: Any, argument: str = "by") -> tuple[Keys, Codes]:
        """Read the keys, and code each row; -1 if one of its keys is missing."""
        specs = key_specs(by, table.n_rows, table.names)
        found = [table.labels(spec, argument) for spec in specs]
        first, *others = [_ascending(labels, argument) for labels in found]
        if found[0].declared and not others:  # it may have unused levels
            others = [Labels(np.zeros_like(first.codes), np.zeros(1))]
        codes, levels = crossed([first, *others], argument)
        unnamed = ["key"] if len(specs) == 1 else [f"key{i + 1}" for i in range(len(specs))]
        names = [s if isinstance(s, str) else name for s, name in zip(specs, unnamed, strict=True)]
        if len(set(names)) < len(names):
            raise DataError(f"{argument} names a column twice")
        columns = dict(zip(names, levels, strict=False))
        return cls(columns, all(isinstance(spec, str) for spec in specs)), codes

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def values(self) -> NDArray[Any]:
        """Give the keys as they were: labels, or tuples of them."""
        if len(self.columns) == 1:
            return next(iter(self.columns.values()))
        return object_array(self.comparable())

    def comparable(self) -> list[tuple[Any, ...]]:
        """Give each key as a tuple that is equal across libraries."""
        return as_tuples(self.columns.values())


def joint_labels(table: Table, specs: Sequence[PerRow], argument: str) -> Labels:
    """Label each row by one key, or by the tuple of several."""
    if len(specs) == 1:
        return table.labels(specs[0], argument)
    keys, codes = Keys.of(table, list(specs), argument)
    return Labels(codes, keys.values())
