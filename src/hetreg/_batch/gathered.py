"""Brings the rows of some of a stream's groups into memory, for the models that need them there."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hetreg._base.types import Floats, Positions
from hetreg._batch.members import Groups
from hetreg._data.design import Design
from hetreg._data.keyed import KeyIndex, row_keys
from hetreg._data.libraries import library_of, translated_errors
from hetreg._data.table import Table
from hetreg._engine.chunks import Lazy, through
from hetreg._engine.source import Memory
from hetreg._fit.task import Task

MOST_GATHERED = 2**25  # values, or 256 MB of doubles


def share_numbers(sizes: Floats) -> Positions:
    """Number runs of members that hold about the limit. A larger member is alone in its run."""
    blocks, is_large = sizes.cumsum() // MOST_GATHERED, sizes > MOST_GATHERED
    starts_run = (np.diff(blocks) > 0) | is_large[:-1]
    return np.concatenate([[0], starts_run.cumsum()])


@dataclass
class _Pieces:
    """Copies of some rows of each chunk, in the chunk's own library."""

    frames: list[Any]

    @classmethod
    def of(cls, table: Table, rows: Positions) -> Self:
        import narwhals

        if library_of(table.data) is None:
            return cls([{name: np.asanyarray(table.raw(name))[rows] for name in table.names}])
        frame = table.data
        if type(frame).__name__ == "RecordBatch":
            import pyarrow

            frame = pyarrow.Table.from_batches([frame])
        return cls([narwhals.from_native(frame, eager_only=True)[rows].to_native()])

    def merge(self, other: Self) -> Self:
        self.frames += other.frames
        return self

    def joined(self) -> Table:
        import narwhals

        first = self.frames[0]
        with translated_errors("the source's chunks cannot be joined"):
            if isinstance(first, dict):
                join: Any = np.ma.concatenate
                return Table({n: join([f[n] for f in self.frames]) for n in first})
            return Table(narwhals.concat(map(narwhals.from_native, self.frames)).to_native())


def gathered(task: Task, wanted: KeyIndex) -> Groups:
    """Read the source once, and keep the rows of these keys."""
    source, key = task.problem.source, task.keys["by"]
    assert isinstance(source, Lazy)

    def keep(design: Design) -> _Pieces:
        codes = wanted.codes(*row_keys(design.table, key))
        return _Pieces.of(design.table, np.flatnonzero(codes >= 0))

    design = through(source.steps, source.reduce(keep).joined())
    problem = replace(task.problem, source=Memory(design))
    return Groups.of(replace(task, problem=problem, progress=False))
