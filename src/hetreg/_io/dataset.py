"""The reader of Arrow datasets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from hetreg._base.extras import require
from hetreg._formula.mentions import mentioned
from hetreg._io.reader import CHUNK_ROWS, Reader


class DatasetReader(Reader):
    """An Arrow dataset."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.names = dataset, tuple(dataset.schema.names)

    def chunks(self, mentions: Sequence[str]) -> Iterator[Any]:
        """Scan with no reading ahead, which would let memory grow."""
        options = {"batch_size": CHUNK_ROWS, "batch_readahead": 0, "fragment_readahead": 0}
        if getattr(getattr(self._dataset, "format", None), "default_extname", "") == "parquet":
            scan = require("pyarrow.dataset", "files").ParquetFragmentScanOptions
            options["fragment_scan_options"] = scan(pre_buffer=False)
        yield from self._dataset.to_batches(columns=mentioned(self.names, mentions), **options)
