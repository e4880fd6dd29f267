from typing import Any

from numpy.typing import NDArray

from hetreg._base.types import Floats, Positions
from hetreg._kernels.solution import Solution

def fit_cells(
    solution: Solution,
    rows: Positions,
    z: Floats,
    products: Floats,
    Y: Floats,
    weights: Floats,
    cov: int,
    stack: Any,
    declined: NDArray[Any],
    first: int,
    last: int,
) -> None: ...
