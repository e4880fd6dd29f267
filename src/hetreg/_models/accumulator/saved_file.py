"""The file that an accumulator is saved in: a .npz with a JSON header. See docs/streams.md."""

import contextlib
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from hetreg._base.atomic_file import replacing
from hetreg._base.errors import DataError
from hetreg._base.types import Floats

FORMAT, VERSION = "hetreg.Accumulator", 1
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def write(
    path: str | os.PathLike[str], header: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    """Write atomically."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **header})
    with replacing(path) as file:
        np.savez(file, header=np.array(text), **arrays)


@contextlib.contextmanager
def reading(
    path: str | os.PathLike[str],
) -> Iterator[tuple[dict[str, Any], Callable[[str, tuple[int, ...]], Floats]]]:
    """Give the header, and a function that fetches an array of a given shape."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if archive.testzip():
                    raise ValueError("a checksum is wrong")
            file.seek(0)
            stored = np.load(file, allow_pickle=False)
            header = json.loads(str(stored["header"]))
            if header["format"] != FORMAT:
                raise ValueError("it has another format")

            def array(name: str, shape: tuple[int, ...]) -> Floats:
                values = np.array(stored[name], dtype=np.float64, order="C")
                if values.shape != shape:
                    raise ValueError(f"{name} has the wrong shape")
                return values

            if header["version"] <= VERSION:
                yield header, array
                return
        except _DAMAGE as error:
            raise DataError(
                f"{os.fspath(path)} is damaged, or no saved Accumulator: {error}"
            ) from None
    raise DataError(
        f"{os.fspath(path)} has format version {header['version']}, and this hetreg reads up to "
        f"{VERSION}; upgrade hetreg"
    )
