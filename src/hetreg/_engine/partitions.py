"""Passes over Dask partitions: a task for each, and a tree of merges. Only states travel."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from hetreg._base.extras import require
from hetreg._base.types import State
from hetreg._engine.chunks import Lazy, through
from hetreg._engine.source import Item
from hetreg._io.reader import chunk_table

_FAN_IN = 8


def _run(steps: Sequence[Callable[[Any], Any]], names: tuple[str, ...], i: int, part: Any) -> Any:
    table = chunk_table(part, names)
    table.place = f" of partition {i}"
    return through(steps, table)


def _merge(first: Any, *others: Any) -> Any:
    """Merge into a copy, because Dask may run a task again."""
    return functools.reduce(
        lambda total, state: total.merge(state), copy.deepcopy(others), copy.deepcopy(first)
    )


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
        if not self.progress:
            return cast(State, states[0].compute())
        if dask.config.get("scheduler", None) == "dask.distributed":
            running = states[0].persist()
            require("distributed", "dask").progress(running)
            return cast(State, running.compute())
        with require("tqdm.dask", "progress").TqdmCallback():
            return cast(State, states[0].compute())
