"""The reader of Dask frames and arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from hetreg._base.errors import DataError
from hetreg._base.extras import require
from hetreg._data.table import Table
from hetreg._formula.mentions import mentioned
from hetreg._io.reader import Reader, chunk_table


class DaskReader(Reader):
    """A Dask DataFrame, or a tuple of Dask arrays (X, y[, weights])."""

    def __init__(self, collection: Any) -> None:
        self._collection = collection
        if not isinstance(collection, tuple):
            self.names = tuple(map(str, collection.columns))
            return
        if hasattr(collection[0], "columns"):  # frames keep their names, and their index
            if len({getattr(part, "npartitions", 0) for part in collection}) > 1:
                raise DataError("X, y and the weights must have the same partitions")
            return
        X, *vectors = map(require("dask.array", "dask").asarray, collection)
        X = X.rechunk({1: -1}) if X.ndim == 2 and X.numblocks[1] > 1 else X
        known = not math.isnan(X.shape[0])
        if any(v.ndim != 1 or (known and v.shape[0] != X.shape[0]) for v in vectors):
            raise DataError("y and the weights must have one value for each row of X")
        self._collection = (X, *(v.rechunk(X.chunks[:1]) if known else v for v in vectors))

    def chunks(self, mentions: Sequence[str]) -> Iterator[Any]:
        """Give the partitions, not yet computed."""
        if isinstance(self._collection, tuple):
            yield from zip(*map(_delayed_parts, self._collection), strict=True)
        else:
            yield from self._projected(mentions).to_delayed()

    def _projected(self, mentions: Sequence[str]) -> Any:
        wanted = mentioned(self.names, mentions)
        return self._collection[[c for c in self._collection.columns if str(c) in wanted]]

    def sample(self, mentions: Sequence[str]) -> Table:
        """Fetch a few rows of the first partition."""
        dask = require("dask", "dask")
        (head,) = dask.compute(dask.delayed(_head)(next(self.chunks(mentions))))
        return chunk_table(head, self.names)


def _delayed_parts(collection: Any) -> Any:
    parts = collection.to_delayed()
    return parts if isinstance(parts, list) else parts.ravel()


def _head(part: Any) -> Any:
    return tuple(array[:100] for array in part) if isinstance(part, tuple) else part.head(100)
