"""Passes over Dask partitions: a task for each, and a tree of merges. Only states travel."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from hetreg._base.errors import DataError
from hetreg._base.extras import require
from hetreg._base.types import State
from hetreg._data.libraries import translated_errors
from hetreg._engine.chunks import Lazy, through
from hetreg._engine.source import Item
from hetreg._io.dask import DASK_FAILED
from hetreg._io.reader import chunk_table

_FAN_IN = 8


def _run(steps: Sequence[Callable[[Any], Any]], names: tuple[str, ...], i: int, part: Any) -> Any:
    table = chunk_table(part, names)
    table.place = f" of partition {i}"
    return through(steps, table) if table.n_rows else None


def _merge(*states: Any) -> Any:
    """Merge copies, because Dask may run a task again. An empty partition has no state."""
    copies = [copy.deepcopy(state) for state in states if state is not None]
    return functools.reduce(lambda total, state: total.merge(state), copies) if copies else None


class Partitions(Lazy[Item]):
    """Runs on whichever Dask scheduler is current."""

    def reduce(self, task: Callable[[Item], State]) -> State:
        """Build the graph, and compute it."""
        dask = require("dask", "dask")
        run = dask.delayed(
            functools.partial(_run, (*self.steps, task), self.reader.names), pure=False
        )
        states = [run(i, part) for i, part in enumerate(self.reader.chunks(self.mentions))]
        merge = dask.delayed(_merge, pure=False)
        while len(states) > 1:
            states = [merge(*states[i : i + _FAN_IN]) for i in range(0, len(states), _FAN_IN)]
        with translated_errors(DASK_FAILED):
            state = _compute_with_bar(states[0]) if self.progress else states[0].compute()
        if state is None:
            raise DataError("the source has no rows")
        return cast(State, state)


def _compute_with_bar(delayed: Any) -> Any:
    if require("dask", "dask").config.get("scheduler", None) == "dask.distributed":
        running = delayed.persist()
        require("distributed", "dask").progress(running)
        return running.compute()
    with require("tqdm.dask", "progress").TqdmCallback():
        return delayed.compute()
