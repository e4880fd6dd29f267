"""Adjusts ascending p-values for their number."""

from collections.abc import Callable

import numpy as np

from hetreg._base.types import Floats


def _benjamini_hochberg(pvalues: Floats) -> Floats:
    scaled = pvalues * len(pvalues) / np.arange(1, len(pvalues) + 1)
    return np.minimum.accumulate(scaled[::-1])[::-1]


def _holm(pvalues: Floats) -> Floats:
    return np.maximum.accumulate(pvalues * np.arange(len(pvalues), 0, -1))


ADJUSTMENTS: dict[str, Callable[[Floats], Floats]] = {"bh": _benjamini_hochberg, "holm": _holm}
