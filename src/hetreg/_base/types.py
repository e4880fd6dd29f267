"""Type aliases and protocols shared by every layer."""

from typing import Any, Protocol, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Codes: TypeAlias = NDArray[np.int32]
Positions: TypeAlias = NDArray[np.int64]
# Frames and series come from optional libraries, so these two only document intent.
Data: TypeAlias = Any  # a frame, a mapping of columns, or an array
PerRow: TypeAlias = Any  # a column name, or a vector with an entry per row
Seed: TypeAlias = "int | np.random.Generator | None"


class Mergeable(Protocol):
    """What a pass makes of a block of rows."""

    def merge(self, other: Self, /) -> Self:
        """Add the state of later rows. May change and return this state."""


State = TypeVar("State", bound=Mergeable)
