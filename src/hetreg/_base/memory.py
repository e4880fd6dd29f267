"""Refuses a request that cannot fit in memory, before any of it is made."""

import os
import sys

from hetreg._base.container import memory_limit
from hetreg._base.errors import DataError

_ALWAYS_FITS = 2**23  # float64 values, or 64 MiB


def check_memory(doubles: float, purpose: str) -> None:
    """Compare a number of float64 values with the memory that this process may use."""
    if doubles < _ALWAYS_FITS or sys.platform == "win32":
        return
    import resource

    limits = {
        "this machine has": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "this container is limited to": memory_limit(),
    }
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        limits["this process is limited to"] = address_space
    tightest = min(limits, key=limits.__getitem__)
    if 8 * doubles > limits[tightest]:
        raise DataError(
            f"{purpose} would need {8e-9 * doubles:,.1f} GB; "
            f"{tightest} {1e-9 * limits[tightest]:,.1f}"
        )
