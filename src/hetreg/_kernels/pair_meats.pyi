from hetreg._base.types import Floats

LEAF: int

def earlier_sums(times: Floats, bandwidth: float, values: Floats, sums: Floats) -> None: ...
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
