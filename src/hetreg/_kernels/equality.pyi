import numpy as np

from hetreg._base.types import Floats

def count_exceedances(
    bit_generator: np.random.BitGenerator,
    roots: Floats,
    precisions: Floats,
    dof: Floats,
    fiducial: bool,
    observed: float,
    draws: int,
) -> int: ...
