"""Optional dependencies."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import a module, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}, which comes with the extra hetreg[{extra}]"
        ) from error


@contextlib.contextmanager
def progress_bar(shown: bool, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    """Give a function that advances a bar on stderr, or does nothing."""
    if not shown:
        yield lambda _: None
        return
    with require("tqdm", "progress").tqdm(total=total, unit=f" {unit}", unit_scale=True) as bar:
        yield bar.update
