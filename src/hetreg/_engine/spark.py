"""Passes over Spark partitions. Each sends its state to the driver, and no rows travel."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

from hetreg._base.errors import DataError
from hetreg._base.extras import require
from hetreg._base.types import State
from hetreg._data.libraries import translated_errors
from hetreg._engine.chunks import through
from hetreg._engine.partitions import Partitions
from hetreg._engine.source import Item
from hetreg._io.reader import CHUNK_ROWS, chunk_table
from hetreg._io.spark import SPARK_FAILED


def _joined(batches: Iterable[Any]) -> Iterator[Any]:
    """Join Spark's small batches into chunks."""
    arrow, waiting, n_rows = require("pyarrow", "spark"), [], 0
    for batch in batches:
        waiting.append(batch)
        if (n_rows := n_rows + len(batch)) >= CHUNK_ROWS:
            yield arrow.Table.from_batches(waiting)
            waiting, n_rows = [], 0
    if n_rows:
        yield arrow.Table.from_batches(waiting)


def _run(
    steps: Sequence[Callable[[Any], Any]],
    all_names: tuple[str, ...],
    names: list[str],
    batches: Iterable[Any],
) -> Iterator[Any]:
    """Give a partition's state; or its DataError, which Spark would bury in a Java trace."""
    number = require("pyspark", "spark").TaskContext.get().partitionId()
    state, first_row = None, 0
    try:
        for chunk in _joined(batches):
            table = chunk_table(chunk.rename_columns(names), all_names)
            table.first_row, table.place = first_row, f" of partition {number}"
            own, first_row = through(steps, table), first_row + table.n_rows
            state = own if state is None else state.merge(own)
    except DataError as error:
        state = error
    if state is not None:
        pickled = require("pyspark.cloudpickle", "spark").dumps(state)
        yield require("pyarrow", "spark").record_batch({"state": [pickled]})


class SparkPartitions(Partitions[Item]):
    """Runs one Spark job for each pass. The executors need hetreg too."""

    def reduce(self, task: Callable[[Item], State]) -> State:
        """Merge the partitions' states in order."""
        with translated_errors(SPARK_FAILED):
            frame, names = next(self.reader.chunks(self.mentions))
            run = functools.partial(_run, (*self.steps, task), self.reader.names, names)
            rows = frame.mapInArrow(run, "state binary").collect()
        total = None
        for state in (pickle.loads(row.state) for row in rows):
            if isinstance(state, DataError):
                raise state
            total = state if total is None else total.merge(state)
        if total is None:
            raise DataError("the source has no rows")
        return cast(State, total)
