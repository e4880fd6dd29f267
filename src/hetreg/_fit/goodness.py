"""How well least squares fits. Each function takes one fit's numbers, or a batch's arrays."""

from __future__ import annotations

from typing import Any

import numpy as np


def _ratio(numerator: Any, denominator: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.where(denominator > 0, np.divide(numerator, denominator), np.nan)


def sigma(rss: Any, n: Any, rank: Any, sum_weights: Any, weight_kind: str | None) -> Any:
    """Give the error deviation of a row of weight 1 or, in a sample, of the population."""
    if weight_kind == "probability":
        rss = _ratio(rss * n, sum_weights)
    return np.sqrt(_ratio(rss, n - rank))


def r2(rss: Any, total: Any) -> Any:
    """Give the share of the total sum of squares that is explained."""
    return np.maximum(0, 1 - _ratio(rss, total))


def adjusted_r2(share: Any, n: Any, rank: Any, has_constant: Any) -> Any:
    """Adjust R² for degrees of freedom."""
    return 1 - (1 - share) * _ratio(n - has_constant, n - rank)
