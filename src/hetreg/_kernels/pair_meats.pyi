from hetreg._base.types import Floats, Positions

LEAF: int

def lagged_products(
    times: Floats, bandwidth: float, order: Positions, scores: Floats, first: int, last: int
) -> Floats: ...
def weight_totals(times: Floats, bandwidth: float, totals: Floats) -> float: ...
def nearby_sums(
    points: Floats,
    boxes: Floats,
    angle: float,
    tapered: bool,
    halved: bool,
    values: Floats,
    sums: Floats,
    first: int,
    last: int,
) -> None: ...
