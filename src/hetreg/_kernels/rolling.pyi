from collections.abc import Callable
from typing import Any

from hetreg._base.types import Floats, Positions
from hetreg._kernels.rows import Rows

DECLINED: int

def span_starts(times: Positions, offsets: Positions, span: int) -> Positions: ...
def fit_windows(
    rows: Rows,
    starts: Positions,
    stops: Positions,
    members: Positions,
    intercept: bool,
    cov: int,
    stack: Any,
    clock: Floats | None,
    afresh: bool,
    discounted_rows: Callable[[int, Floats], Rows],
) -> None: ...
