"""Refuses a request that cannot fit in memory, before any of it is made."""

import os

from hetreg._base.errors import DataError


def check_memory(doubles: float, purpose: str) -> None:
    """Compare a number of float64 values with the machine's memory."""
    if doubles < 2**27 or not hasattr(os, "sysconf"):
        return
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if 8 * doubles > total:
        raise DataError(
            f"{purpose} would need {8e-9 * doubles:,.0f} GB; this machine has {1e-9 * total:.0f}"
        )
