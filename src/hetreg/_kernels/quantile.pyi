from hetreg._base.types import Floats

ROW_STEP: int

def solve_quantile(
    z: Floats, y: Floats, w: Floats, norms: Floats, q: float, informed: float, coef: Floats
) -> float | None: ...
