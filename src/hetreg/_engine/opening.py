"""Chooses where the passes over a source run."""

from __future__ import annotations

from typing import Any

from hetreg._data.table import Table
from hetreg._engine.chunks import Chunks, Lazy
from hetreg._engine.partitions import Partitions
from hetreg._engine.source import Source
from hetreg._engine.spark import SparkPartitions
from hetreg._io.dask import DaskReader
from hetreg._io.sources import open_reader
from hetreg._io.spark import SparkReader

_ELSEWHERE: dict[type, type[Lazy[Table]]] = {DaskReader: Partitions, SparkReader: SparkPartitions}


def open_source(data: Any, threads: int | None, progress: bool) -> Source[Table]:
    """Run the passes in this process, unless the rows are spread over workers."""
    reader = open_reader(data)
    return _ELSEWHERE.get(type(reader), Chunks)(reader, (), progress, threads)
