"""Finding files, and saying why one cannot be read."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import PurePath
from urllib.parse import unquote

from hetreg._base.errors import DataError

Path = str | os.PathLike[str]
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_MARKER = re.compile(r"_SUCCESS|_(common_)?metadata|_(started|committed)_\d+")  # Spark's, Dask's
_TABLE_LOGS = {
    "_delta_log": "Delta Lake",
    ".hoodie": "Hudi",
    "_spark_metadata": "Spark streaming",
    "metadata/*.metadata.json": "Iceberg",
}


class File:
    """A file that can be read many times. A pipe is first copied to a temporary file."""

    def __init__(self, name: str, keys: dict[str, str | None] | None = None) -> None:
        self.name = "standard input" if name == "-" else name  # for messages
        self.path = os.path.abspath(name)  # which no library takes for a URL or a home folder
        self.keys = keys or {}  # from the key=value folders above it
        if name == "-" or not os.path.isfile(name):
            handle, self.path = tempfile.mkstemp(prefix="hetreg-")
            weakref.finalize(self, _remove_own, self.path, os.getpid())
            with open(handle, "wb") as copy, contextlib.ExitStack() as stack:
                pipe = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
                shutil.copyfileobj(pipe, copy)

    @property
    def suffix(self) -> str:
        """Give the name's ending, in lower case."""
        return os.path.splitext(self.name)[1].lower()

    def first_bytes(self) -> bytes:
        """Read the signature with which most formats begin."""
        with open(self.path, "rb") as file:
            return file.read(16)

    def stamp(self) -> tuple[int, int]:
        """Give the size and the time of the last change."""
        status = os.stat(self.path)
        return status.st_size, status.st_mtime_ns


def _remove_own(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave it
        os.remove(path)


def expand(path: Path | list[Path]) -> list[File]:
    """List a path's files, in order. A name that exists is never taken for a pattern."""
    if isinstance(path, list | tuple) and path:
        return [file for each in path for file in expand(each)]
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"pass a path, a glob or a list of paths, not {path!r:.60}")
    text = os.fspath(path)
    if not os.path.exists(text):
        text = os.path.expanduser(text)
    if text == "-" or (os.path.exists(text) and not os.path.isdir(text)):
        return [File(text)]
    root, names = text, [text]
    if not os.path.isdir(text):
        root = os.path.dirname(re.split(r"[*?\[]", text)[0])
        matches = sorted(glob.glob(text, recursive=True))
        names = [name for name in matches if not _MARKER.fullmatch(os.path.basename(name))]
    if not names:
        raise FileNotFoundError(f"no file matches {text}")
    for folder in {parent for name in names for parent in PurePath(os.path.abspath(name)).parents}:
        _refuse_logged_table(str(folder))
    listed = (_folder(name) if os.path.isdir(name) else [name] for name in names)
    # A pattern with ** matches both a folder and its files.
    distinct = {os.path.abspath(name): name for some in listed for name in some}
    return [File(name, _keys(name, root)) for name in distinct.values()]


def _keys(name: str, root: str) -> dict[str, str | None]:
    """Read the key=value folders between the root and a file."""
    folders = PurePath(os.path.relpath(name, root or os.curdir)).parent.parts
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): None if value == _NULL_KEY else unquote(value) for key, value in pairs}


def _folder(root: str) -> list[str]:
    """List a dataset's files, but for those such as _SUCCESS and .part.crc."""

    def fail(error: OSError) -> None:
        raise error

    files = []
    for folder, inner, names in os.walk(root, onerror=fail, followlinks=True):
        _refuse_logged_table(folder)
        inner[:] = sorted(name for name in inner if name[0] not in "._" or "=" in name)
        files += [os.path.join(folder, name) for name in sorted(names) if name[0] not in "._"]
    if not files:
        raise DataError(f"the folder {root} has no files")
    return files


def _refuse_logged_table(folder: str) -> None:
    for log, kind in _TABLE_LOGS.items():
        if glob.glob(os.path.join(glob.escape(folder), log)):
            raise DataError(
                f"{folder} is a {kind} table, whose files include rows that its log has removed; "
                "open it with a library that reads the log, and pass the LazyFrame or relation"
            )


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    """Turn a library's complaint, whatever its class, into one line that names the file."""
    try:
        yield
    except (DataError, ImportError, MemoryError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        message = " ".join(str(error).split())[:300] or type(error).__name__
        if isinstance(error, UnicodeError):
            message += "; pass its encoding, such as cp1252 or utf-16"
        raise DataError(f"cannot read {name}: {message}") from None
