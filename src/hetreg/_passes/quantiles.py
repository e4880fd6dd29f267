"""Order statistics, which need all rows in memory. Counts stand for repeated rows."""

import numpy as np
from numpy.typing import ArrayLike

from hetreg._kernels.batch import sort_rows
from hetreg._types import Codes, Floats


def quantiles(values: Floats, counts: Floats | None, shares: ArrayLike) -> Floats:
    """Give quantiles by linear interpolation, R's default."""
    if counts is None:
        return np.asarray(np.quantile(values, np.asarray(shares, dtype=float)))
    return np.ravel(group_quantiles(values, counts, np.zeros(len(values), np.int32), 1, shares))


def group_quantiles(
    values: Floats, counts: Floats, codes: Codes, n_groups: int, shares: ArrayLike
) -> Floats:
    """Give a row of quantiles for each group. Every group and every count must be positive."""
    order = np.argsort(values)
    offsets, regrouped = sort_rows(codes[order], n_groups)
    order = order if regrouped is None else order[regrouped]
    ends = np.cumsum(np.append(0, counts[order]))
    before, size = ends[offsets[:-1], None], np.diff(ends[offsets])[:, None]
    position = before + (size - 1) * np.asarray(shares)
    low, high = (
        values[order[np.minimum(ends.searchsorted(f(position), "right") - 1, len(order) - 1)]]
        for f in (np.floor, np.ceil)
    )
    result: Floats = low + (high - low) * (position % 1)
    return result


def lowest(values: Floats, counts: Floats, wanted: int) -> Floats:
    """Give each row's count among the `wanted` lowest observations, with ties in row order."""
    kept = counts > 0
    if counts.max() == 1:
        threshold = np.partition(values[kept], wanted - 1)[wanted - 1]
    else:
        order = np.argsort(values[kept])
        threshold = values[kept][order[np.cumsum(counts[kept][order]).searchsorted(wanted)]]
    taken = np.where(values < threshold, counts, 0)
    tied = np.flatnonzero(values == threshold)
    room = wanted - taken.sum() - np.cumsum(counts[tied]) + counts[tied]
    taken[tied] = np.clip(room, 0, counts[tied])
    return taken
