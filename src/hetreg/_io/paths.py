"""Finding files, and saying why one cannot be read."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator

from hetreg._base.errors import DataError
from hetreg._data.libraries import home_of

Path = str | os.PathLike[str]
_LATE_TEXT = re.compile(
    r'Line: (\d+).*column "(.*?)"\. Could not convert string "(.*?)" to .DOUBLE'
)
RAGGED = (
    "its lines differ in their number of fields or their endings (look for a note, or a line of "
    "spaces); if they do not, pass its delimiter, or the lines to skip"
)


def expand(path: Path | list[Path]) -> list[str]:
    """List a path's files, in order. A name that exists is never taken for a pattern."""
    if isinstance(path, list):
        return [file for each in path for file in expand(each)]
    text = os.path.expanduser(os.fspath(path))
    files = [text] if os.path.exists(text) else sorted(glob.glob(text, recursive=True))
    if not files:
        raise FileNotFoundError(f"no file matches {text}")
    return files


@contextlib.contextmanager
def naming(file: str) -> Iterator[None]:
    """Turn a reader's complaint into one line that names the file and the cause."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:
        relayed = type(error) is OSError and error.errno is None  # DuckDB's, by way of Arrow
        if not relayed and home_of(error) not in ("duckdb", "pyarrow"):
            raise
        message = " ".join(re.split("Possible |The search space|\n\n\n", str(error))[0].split())
        if re.search("unicode|utf-8|encod", message, re.IGNORECASE):
            message = "its encoding is not UTF-8, or the one given; pass encoding latin-1 or utf-16"
        elif found := _LATE_TEXT.search(message):
            message = "column {1!r} must hold numbers, not {2!r} in line {0}".format(
                *found.groups()
            )
        elif "sniffing" in message or "Expected Number of Columns" in message:
            message = RAGGED
        elif "Header options" in message:
            message = "it is empty, or has no header"
        raise DataError(f"cannot read {file}: {message[:300]}") from None
