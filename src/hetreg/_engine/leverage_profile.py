"""What Bell-McCaffrey degrees of freedom need from the rows, so that they need no rows later.

With a = z @ loading, scaled to a unit sum of squares, and t = a² / (1 - h), over observations,

    1 / df = sum(a⁴) + |sum(t zz')|² - sum(t² h²)  <=  sum(a⁴ / (1 - h))

The bound is close for rows of small leverage. The other rows are few, because leverages sum to
the rank, and are copied. Rows of leverage one are in neither part.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from hetreg._base.types import Floats
from hetreg._kernels.solution import HEAVY_FIELDS, coefficient_degrees, inverse_degrees

_INFLUENCES_AT_ONCE = 2**22  # rows times loadings


@dataclass(slots=True, eq=False)
class LeverageProfile:
    """A copy of the m heavy rows, and sums over the light ones."""

    threshold: float  # a row is heavy if its leverage, within any absorbed levels, is above this
    light: Floats  # (k,): each coefficient's sum of a⁴ / (1 - h) over the light rows
    leverage: Floats  # (m,): of one observation, with the absorbed effects' part
    counts: Floats  # (m,): the observations that each row stands for
    absorbed: Floats  # (m,): that part
    levels: Floats  # (m,): the value of `design.levels`, or -1
    z: Floats  # (m, k): one observation in the solution's orthonormal basis
    _storage: Floats | None = field(default=None, init=False, repr=False)

    @classmethod
    def from_pass(cls, threshold: float, light: Floats, heavy: Floats) -> Self:
        """Wrap what a meat pass gives: a row of `heavy` for each field, and then z transposed."""
        return cls(threshold, light, heavy[0], heavy[1], heavy[2], heavy[3], heavy[HEAVY_FIELDS:].T)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.threshold, self.light, *self._heavy())

    def _heavy(self) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        return self.leverage, self.counts, self.absorbed, self.levels, self.z

    def merge(self, other: Self) -> Self:
        """Add later rows. The storage doubles, so that many small parts stay cheap."""
        self.light = self.light + other.light
        start, stop = len(self.z), len(self.z) + len(other.z)
        if stop == start:
            return self
        if self._storage is None or stop > self._storage.shape[1]:
            self._storage = np.empty((HEAVY_FIELDS + len(self.light), start + stop))
            self._write(self, 0)
        self._write(other, start)
        merged = self.from_pass(self.threshold, self.light, self._storage[:, :stop])
        self.leverage, self.counts, self.absorbed, self.levels, self.z = merged._heavy()
        return self

    def _write(self, rows: LeverageProfile, start: int) -> None:
        assert self._storage is not None
        *fields, z = rows._heavy()
        self._storage[:HEAVY_FIELDS, start : start + len(z)] = fields
        self._storage[HEAVY_FIELDS:, start : start + len(z)] = z.T

    def inverse_degrees(self, loadings: Floats) -> Floats:
        """Give the heavy rows' part of 1 / df, for each of (q, k) loadings of unit length.

        It is the bound where that moves a t quantile by under 0.1%, and otherwise the exact sum;
        always the latter if `threshold` is 0. Either way, an absorbed factor's terms are still to
        be added: the sum over levels of 2 |sum(t √p z)|² + sum(t p)², where p is `absorbed`.
        """
        loadings = np.ascontiguousarray(loadings, dtype=np.float64)
        step = max(_INFLUENCES_AT_ONCE // (len(self.z) + 1), 1)
        if len(loadings) <= step:
            return inverse_degrees(self, loadings)
        starts = range(0, len(loadings), step)
        return np.concatenate([inverse_degrees(self, loadings[i : i + step]) for i in starts])

    def coefficient_degrees(self, bread: Floats) -> Floats:
        """Give each coefficient's degrees of freedom, without an absorbed factor's terms.

        `bread` is the solution's own. A collinear coefficient gets NaN.
        """
        return coefficient_degrees(self, bread)
