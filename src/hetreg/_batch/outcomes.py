"""What a batch knows of its estimator, and what its routes give back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hetreg._base.types import Floats
from hetreg._batch.routes import Stack
from hetreg._fit.task import Task
from hetreg._kernels.solution import STATUS_NAMES


class Family(NamedTuple):
    """An estimator, as a batch needs it."""

    fit: Callable[[Task], Any]
    shapes: Mapping[str, tuple[int, ...]]  # of its own results, which a batch stacks
    constants: Mapping[str, Any] = {}  # what all members share, such as `q`
    is_least_squares: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Family, (None, *self[1:])  # the estimator's arguments may hold rows


class Outcomes(NamedTuple):
    """The results of a route other than that of plain least squares."""

    status: NDArray[np.str_]
    values: Mapping[str, Floats]  # stacked, by the name of a single fit's attribute
    fits: Sequence[Any] | None = None  # each member's fit or None, if they were made one by one


def status_names(stack: Stack) -> NDArray[np.str_]:
    """Spell out the statuses of the compiled routes."""
    return np.array(list(STATUS_NAMES.values()))[stack.status]
