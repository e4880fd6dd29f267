"""Places on the Earth, with an index that finds their neighbours.

They are unit vectors in three dimensions, where the date line and the poles are nothing special.
"""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import DataError
from hetreg._base.types import Codes, Floats, PerRow, Positions
from hetreg._data.labels import Labels
from hetreg._data.table import describe
from hetreg._engine.blocks import MOST_WORK
from hetreg._engine.threads import run_in_order
from hetreg._kernels.pair_meats import LEAF, nearby_sums

EARTH_KM = 6371.0088  # the mean radius
_CURVE_BITS = 10  # of one coordinate, in half of a position along the curve
_SPREAD = np.array([int(f"{cell:b}", 8) for cell in range(2**_CURVE_BITS)])  # bit i moves to 3i
_PAIR_COST = 32  # beside that of its columns, at worst
_GLOBES_APART = 8  # radii
_SAMPLED_PLACES = 101


def checked_km(km: Any) -> float:
    """Refuse anything but a positive distance."""
    if isinstance(km, bool) or not isinstance(km, numbers.Real) or not 0 < float(km) < math.inf:
        raise DataError(f"km must be a positive number of kilometres, not {km!r}")
    return float(km)


def check_coordinate_names(lat: PerRow, lon: PerRow) -> None:
    """Refuse columns whose names show that they are swapped, which their values may not."""
    if lat is None or lon is None:
        raise DataError("places need both lat and lon")
    first, second = (
        str(spec if isinstance(spec, str) else getattr(spec, "name", "")).lower()
        for spec in (lat, lon)
    )
    if ("lon" in first or "lng" in first) and "lat" in second and "lat" not in first:
        raise DataError(f"lat is {first!r} and lon is {second!r}: latitude comes first")


def unit_vectors(lat: Labels, lon: Labels, specs: tuple[PerRow, PerRow]) -> Floats:
    """Give a row of x, one of y and one of z, from degrees."""
    north = _radians(lat, describe(specs[0], "lat"), -90, 90, "; are lat and lon swapped?")
    east = _radians(lon, describe(specs[1], "lon"), -180, 360, "")
    ring = np.cos(north)
    return np.array([ring * np.cos(east), ring * np.sin(east), np.sin(north)])


def _radians(labels: Labels, label: str, least: int, most: int, hint: str) -> Floats:
    try:
        degrees = labels.values().astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"{label} must hold degrees as numbers: {error}") from None
    if len(outside := degrees[~((degrees >= least) & (degrees <= most))]):
        raise DataError(f"{label} must be degrees from {least} to {most}, not {outside[0]:g}{hint}")
    return np.radians(degrees, dtype=np.float64)


def typical_km(vectors: Floats, neighbours: int) -> float:
    """Give the distance within which the median place has so many others, up to two digits."""
    n, rank = vectors.shape[1], min(neighbours, vectors.shape[1] - 1)
    sample = vectors.T[np.linspace(0, n - 1, min(n, _SAMPLED_PLACES)).astype(np.intp)]
    squares = [np.partition(((vectors.T - at) ** 2).sum(axis=1), rank)[rank] for at in sample]
    km = max(2 * EARTH_KM * math.asin(min(math.sqrt(np.median(squares)) / 2, 1)), 1e-3)
    digit = 10.0 ** (math.floor(math.log10(km)) - 1)
    return float(f"{(km // digit + 1) * digit:.2g}")


def _curve_positions(vectors: Floats) -> NDArray[np.int64]:
    """Interleave the coordinates' bits (Morton's order), so that runs of places lie together."""
    offsets = vectors - vectors.min(axis=1, keepdims=True)
    cells = (offsets / (offsets.max() or 1) * (4**_CURVE_BITS - 1)).astype(np.int64)
    coarse, fine = cells >> _CURVE_BITS, cells & (2**_CURVE_BITS - 1)
    x, y, z = _SPREAD[coarse] << 3 * _CURVE_BITS | _SPREAD[fine]
    positions: NDArray[np.int64] = x << 2 | y << 1 | z
    return positions


@dataclass(frozen=True)
class Places:
    """Leaves of nearby places, under a tree of boxes; see hr_places."""

    order: Positions  # the input row of each place in the leaves
    points: Floats
    boxes: Floats

    @classmethod
    def of(cls, vectors: Floats, globes: Codes | None = None) -> Self:
        """Index unit vectors. Places on different globes, such as periods, are never neighbours."""
        order = np.argsort(_curve_positions(vectors))
        if globes is not None:
            order = order[np.argsort(globes[order], kind="stable")]
            vectors = vectors + np.outer([_GLOBES_APART, 0, 0], globes)
        filled = np.pad(order, (0, -len(order) % LEAF), "edge")  # the last place fills its leaf
        points = vectors.take(filled, axis=1).reshape(3, -1, LEAF).swapaxes(0, 1).copy()
        level = 1 << (len(points) - 1).bit_length()  # its first node, and its number of nodes
        low, high = np.full((2 * level, 3), np.inf), np.full((2 * level, 3), -np.inf)
        for corner, extreme in ((low, np.minimum), (high, np.maximum)):
            corner[level : level + len(points)] = extreme.reduce(points, axis=2)
            for first in (level >> up for up in range(1, level.bit_length())):
                children = corner[2 * first : 4 * first]
                corner[first : 2 * first] = extreme(children[::2], children[1::2])
        return cls(order, points, np.hstack([low, high]))

    def sums(
        self, values: Floats, km: float, threads: int | None, *, tapered: bool, halved: bool
    ) -> Floats:
        """Give K @ values, for the weights K = 1[d < km] or, if tapered, max(0, 1 - d / km).

        If `halved`, use an L for which K = L + L', in half the time.
        """
        (n, k), n_leaves = values.shape, len(self.points)
        arranged, sums = np.zeros((n_leaves * LEAF, k)), np.zeros((n_leaves, k, LEAF))
        values.take(self.order, axis=0, out=arranged[:n], mode="clip")
        arguments = (self.points, self.boxes, km / EARTH_KM, tapered, halved, arranged, sums)
        share = max(1, MOST_WORK // (n * LEAF * (_PAIR_COST + k)))
        run_in_order(
            -(-n_leaves // share),
            lambda i: nearby_sums(*arguments, i * share, min((i + 1) * share, n_leaves)),
            lambda _: None,
            threads,
        )
        arranged[self.order] = sums.swapaxes(1, 2).reshape(-1, k)[:n]
        return arranged[:n]
