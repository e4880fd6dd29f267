"""The reader of Dask frames and arrays."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from hetreg._base.errors import DataError
from hetreg._base.extras import require
from hetreg._data.libraries import is_lazy, translated_errors
from hetreg._data.table import Table
from hetreg._formula.mentions import mentioned
from hetreg._io.reader import Reader, chunk_table

DASK_FAILED = "Dask could not compute the data"
_SAMPLE_ROWS = 100
_UNORDERED_TASK = re.compile(r"(diskshuffle|\w*p2p\w*)-[0-9a-f]+")  # takes rows as they arrive


class DaskReader(Reader):
    """A Dask DataFrame, or a tuple (X, y[, weights]) of Dask arrays or of frames and series."""

    def __init__(self, collection: Any) -> None:
        self._tuples: list[tuple[Any, ...]] = []  # a delayed (X, y[, weights]) for each partition
        if isinstance(collection, tuple):
            with translated_errors(DASK_FAILED):
                columns = list(map(_delayed_parts, _with_common_partitions(collection)))
                _check_one_order([parts[0] for parts in columns])
                self._tuples = list(zip(*columns, strict=True))
        elif _is_frame(collection) and collection.ndim == 2:
            self.names = tuple(map(str, collection.columns))
        else:
            raise DataError(
                f"cannot stream a Dask {type(collection).__name__} alone: "
                "pass a formula and a DataFrame, or X and y"
            )
        self._collection = collection

    def chunks(self, mentions: Sequence[str]) -> Iterator[Any]:
        """Give the partitions, not yet computed."""
        if self._tuples:
            yield from self._tuples
            return
        wanted = set(mentioned(self.names, mentions))
        columns = [column for column in self._collection.columns if str(column) in wanted]
        with translated_errors(DASK_FAILED):
            yield from self._collection[columns].to_delayed()

    def sample(self, mentions: Sequence[str]) -> Table:
        """Fetch a few rows, with a value in each column of objects, which shows its type."""
        delayed_head, heads = require("dask", "dask").delayed(_head), []
        with translated_errors(DASK_FAILED):
            for part in self.chunks(mentions):
                head = delayed_head(part).compute()
                if isinstance(head, tuple):
                    return chunk_table(head, self.names)
                if not len(head):
                    continue
                heads.append(head)
                rows = require("pandas", "dask").concat(heads)
                if rows.loc[:, rows.dtypes == "object"].notna().any().all():
                    break
        if not heads:
            raise DataError("the source has no rows")
        return chunk_table(rows, self.names)


def _is_frame(collection: Any) -> bool:
    return is_lazy(collection) and hasattr(type(collection), "divisions")


def _with_common_partitions(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    if _is_frame(parts[0]):  # frames keep their names, and their index
        if len({getattr(part, "npartitions", 0) for part in parts}) > 1:
            raise DataError("X, y and the weights must have the same partitions")
        return parts
    X, *vectors = map(require("dask.array", "dask").asarray, parts)
    X = X.rechunk({1: -1}) if X.ndim == 2 and X.numblocks[1] > 1 else X
    known = not math.isnan(X.shape[0])
    if any(v.ndim != 1 or (known and v.shape[0] != X.shape[0]) for v in vectors):
        raise DataError("y and the weights must have one value for each row of X")
    return (X, *(v.rechunk(X.chunks[:1]) if known else v for v in vectors))


def _delayed_parts(collection: Any) -> Any:
    """Leave the graph as it is, so that X and y share the tasks that they have in common.

    Optimised apart, each would run its own merge or shuffle, and get its own order of rows.
    """
    parts = collection.to_delayed(optimize_graph=False)
    return parts if isinstance(parts, list) else parts.ravel()


def _check_one_order(parts: Sequence[Any]) -> None:
    """Refuse X and y that come from different shuffles, as arrays made from one frame may."""
    shuffles = set()
    for part in parts:
        tasks = {key[0] for key in part.__dask_graph__() if isinstance(key, tuple)}
        shuffles.add(frozenset(task for task in tasks if _UNORDERED_TASK.fullmatch(str(task))))
    if len(shuffles - {frozenset()}) > 1:
        raise DataError(
            "Dask would merge or shuffle X and y separately, which gives their rows different "
            "orders: pass a formula and the frame, or persist() the frame first"
        )


def _head(part: Any) -> Any:
    """Keep the first rows of a partition, and the first value of each column of objects."""
    if isinstance(part, tuple):
        return tuple(a.head(_SAMPLE_ROWS) if hasattr(a, "head") else a[:_SAMPLE_ROWS] for a in part)
    rows = set(range(min(len(part), _SAMPLE_ROWS)))
    if rows:
        rows.update(part.loc[:, part.dtypes == "object"].notna().to_numpy().argmax(axis=0))
    return part.iloc[sorted(rows)]
