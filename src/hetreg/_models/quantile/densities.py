"""Each row's density at its quantile, which the sandwich of quantile regression needs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from hetreg._base.types import Floats
from hetreg._engine.order_statistics import quantiles
from hetreg._solve.dense import Dense, padded

_NORMAL = NormalDist()
_LEAST_RISE = 1.5e-8  # of the mean distance between neighbouring quantiles, as in Koenker's nid
_ROUNDING = 1e-12
_NORMAL_IQR = 1.34
_UNDERFLOW = 37  # standard deviations


def hall_sheather(q: float, n: int) -> float:
    """Give the bandwidth, on the scale of probabilities, for 95% intervals."""
    x = _NORMAL.inv_cdf(q)
    return float(
        (_NORMAL.inv_cdf(0.975) ** 2 * 1.5 * _NORMAL.pdf(x) ** 2 / (2 * x * x + 1) / n) ** (1 / 3)
    )


def _inner_bandwidth(q: float, n: int) -> float:
    h = hall_sheather(q, n)
    while not 0 < q - h < q + h < 1:
        h /= 2
    return h


@dataclass(frozen=True)
class QuantileSample:
    """Solved quantiles, with what their errors need."""

    dense: Dense
    q: Floats
    coef: Floats
    n: int
    weight_kind: str | None

    def _scaled_residuals(self, i: int) -> tuple[Floats, Floats, Floats]:
        """Give residuals, the factor that puts them on one scale, and the rows' counts."""
        w = self.dense.w
        scale = w if self.weight_kind == "precision" else np.ones(len(w))
        counts = w if self.weight_kind == "frequency" else np.sign(w)
        return self.dense.residuals(self.coef[i]) * scale, scale, counts

    def nid_densities(self) -> Callable[[int], Floats]:
        """Take difference quotients of neighbouring quantiles (Hendricks and Koenker)."""
        h = np.array([_inner_bandwidth(q, self.n) for q in self.q])
        lower, upper = np.split(self.dense.solve_all([*(self.q - h), *(self.q + h)])[0], 2)

        def density(i: int) -> Floats:
            rise = self.dense.fit(upper[i] - lower[i])
            floor = _LEAST_RISE * np.abs(rise).sum() / np.count_nonzero(self.dense.w)
            floor = max(floor, _ROUNDING * float(np.linalg.norm(upper[i]) * self.dense.norms.max()))
            usable = rise > 2 * floor
            return np.where(usable, 2 * h[i] / np.where(usable, rise - floor, 1), 0)

        return density

    def kernel_density(self, i: int) -> Floats:
        """Put a normal kernel on the residuals (Powell)."""
        e, scale, counts = self._scaled_residuals(i)
        q, kept = self.q[i], counts > 0
        h, mean = _inner_bandwidth(q, self.n), np.average(e, weights=counts)
        repeats = counts[kept] if self.weight_kind == "frequency" else None
        spread = math.sqrt((counts * (e - mean) ** 2).sum() / max(self.n - 1, 1))
        spread = min(spread, float(np.ptp(quantiles(e[kept], repeats, [0.25, 0.75]))) / _NORMAL_IQR)
        width = (_NORMAL.inv_cdf(q + h) - _NORMAL.inv_cdf(q - h)) * spread
        if not width:
            return np.zeros(len(e))
        bell: Floats = np.exp(-0.5 * np.minimum(np.abs(e) / width, _UNDERFLOW) ** 2)
        return scale * bell / float(width * math.sqrt(2 * math.pi))

    def iid_density(self, i: int) -> Floats:
        """Take one density for all rows, from the slope of the sorted residuals near zero."""
        e, scale, counts = self._scaled_residuals(i)
        k, zeros = len(self.dense.z), int(counts[e == 0].sum())
        wanted = max(k + 1, math.ceil(self.n * hall_sheather(self.q[i], self.n))) + 1
        rows = np.flatnonzero((e != 0) & (counts > 0))
        rows = rows[np.argsort(np.abs(e[rows]))[:wanted]]
        near = np.sort(e[rows].repeat(np.minimum(counts[rows], wanted).astype(np.intp))[:wanted])
        if len(near) < 3 or zeros > k * counts.max() + wanted:  # an atom has no density
            return np.zeros(len(e))
        z = padded(np.array([np.ones(len(near)), np.linspace(-1, 1, len(near))]))
        slope = Dense(z, padded(near), z[0], np.hypot(*z)).solve(0.5)[0][1]
        sparsity = slope * 2 / (len(near) - 1) * (self.n - k)
        return scale / sparsity if slope > _ROUNDING * np.abs(near).max() else np.zeros(len(e))

    def densities(self, name: str) -> Callable[[int], Floats]:
        """Give a function from a quantile's position to its rows' densities."""
        if name == "nid":
            return self.nid_densities()
        return self.kernel_density if name == "kernel" else self.iid_density
