from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from hetreg._base.types import Codes, Floats, Positions
from hetreg._kernels.rows import Rows
from hetreg._kernels.solution import Solution

RESPONSE_BLOCK: int
STATISTICS: tuple[str, ...]

def sort_rows(
    codes: Codes,
    n_groups: int,
    parts: int = 1,
    run: Callable[[Callable[[int], object], range], Iterable[object]] = ...,
) -> tuple[Positions, Positions | None]: ...
def fit_groups(
    rows: Rows,
    offsets: Positions,
    first: int,
    last: int,
    intercept: bool,
    cov: int,
    coef: Floats,
    se: Floats,
    vcov: Floats | None,
    statistics: Floats,
    status: NDArray[np.uint8],
    df: Floats | None = None,
) -> None: ...
def response_sums(
    start: int,
    stop: int,
    rows: Rows,
    Y: Floats,
    solution: Solution,
    origin: Floats,
    effects: Floats | None,
    cov: int,
    top_leverage: float,
    coef: Floats | None,
) -> Floats: ...
def inexact_responses(
    solution: Solution, job_rows: float, norms: Floats, coef: Floats, se: Floats
) -> NDArray[np.bool_]: ...
def t_tails(t: Floats, df: Floats, out: Floats) -> None: ...
