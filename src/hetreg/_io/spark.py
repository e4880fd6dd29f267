"""The reader of Spark DataFrames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from hetreg._base.errors import DataError
from hetreg._base.extras import require
from hetreg._data.libraries import translated_errors
from hetreg._data.table import Table
from hetreg._formula.mentions import mentioned
from hetreg._io.reader import Reader, chunk_table

SPARK_FAILED = "Spark could not compute the data"
_SAMPLE_ROWS = 100


class SparkReader(Reader):
    """A Spark DataFrame. Its rows stay with the executors, but for a sample."""

    def __init__(self, frame: Any) -> None:
        if not (hasattr(type(frame), "mapInArrow") and hasattr(type(frame), "toArrow")):
            raise DataError(
                f"cannot stream this pyspark {type(frame).__name__}: pass a DataFrame of "
                "pyspark.sql, version 4.0 or later"
            )
        require("pyarrow", "spark")
        self._frame, self.names = frame, tuple(frame.columns)

    def chunks(self, mentions: Sequence[str]) -> Iterator[Any]:
        """Give the mentioned columns, as one DataFrame that is not yet computed, with their names.

        In Spark they are numbered, since it reads dots and backticks in a name, and ignores case.
        """
        wanted = mentioned(self.names, mentions)
        numbered = self._frame.toDF(*(f"c{i}" for i in range(len(self.names))))
        picked = [f"c{i}" for i, name in enumerate(self.names) if name in wanted]
        yield numbered.select(*picked), wanted

    def sample(self, mentions: Sequence[str]) -> Table:
        """Fetch a few rows. Their columns have the types of the schema."""
        with translated_errors(SPARK_FAILED):
            frame, names = next(self.chunks(mentions))
            rows = frame.limit(_SAMPLE_ROWS).toArrow().rename_columns(names)
        if not len(rows):
            raise DataError("the source has no rows")
        return chunk_table(rows, self.names)
