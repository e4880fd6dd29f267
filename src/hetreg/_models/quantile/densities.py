"""Covariances of regression quantiles, within and across quantiles.

The sandwich is H^-1 J H^-1, with H the sum of w f zz' for a density f of each row at its
quantile, and J the variance of the sum of w (q - [e < 0]) z.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from hetreg._base.types import Codes, Floats
from hetreg._engine.group_sums import group_scores
from hetreg._engine.order_statistics import quantiles
from hetreg._engine.threads import run_in_order
from hetreg._solve.dense import Dense, padded

_NORMAL = NormalDist()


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
class JointErrors:
    """Roots F with cov(a, b) = link[a, b] F[a]' F[b], and each quantile's uninformed directions."""

    roots: Floats
    link: Floats
    blind: Floats

    def meat(self, i: int) -> Floats:
        """Give one quantile's covariance."""
        meat: Floats = self.link[i, i] * self.roots[i].T @ self.roots[i]
        return meat

    def joint(self) -> tuple[Floats, Floats]:
        """Give the covariance, and the uninformed directions, of all quantiles end to end."""
        size = self.roots.shape[0] * self.roots.shape[2]
        meat = np.einsum("ab,ari,brj->aibj", self.link, self.roots, self.roots, optimize=True)
        blind = np.einsum("ab,aij->aibj", np.eye(len(self.link)), self.blind)
        return meat.reshape(size, size), blind.reshape(size, size)


@dataclass(frozen=True)
class QuantileSample:
    """Solved quantiles, with what their errors need."""

    dense: Dense
    q: Floats
    coef: Floats
    n: int
    weight_kind: str | None
    clusters: Codes | None  # dense, and padded like the rows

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
            floor = 1.5e-8 * np.abs(rise).sum() / np.count_nonzero(self.dense.w)
            floor = max(floor, 1e-12 * float(np.linalg.norm(upper[i]) * self.dense.norms.max()))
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
        spread = min(spread, float(np.ptp(quantiles(e[kept], repeats, [0.25, 0.75]))) / 1.34)
        width = (_NORMAL.inv_cdf(q + h) - _NORMAL.inv_cdf(q - h)) * spread
        if not width:
            return np.zeros(len(e))
        bell: Floats = np.exp(-0.5 * np.minimum(np.abs(e) / width, 37) ** 2)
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
        return scale / sparsity if slope > 1e-12 * np.abs(near).max() else np.zeros(len(e))

    def sandwich(self, density: Callable[[int], Floats]) -> JointErrors:
        """Join densities with the variance of the scores, by row or by cluster."""
        dense, count, k = self.dense, len(self.q), len(self.dense.z)
        inverses, blind = np.empty((2, count, k, k))
        for i in range(count):
            _, sizes, directions = np.linalg.svd(
                dense.gram_root(dense.w * density(i)), full_matrices=False
            )
            seen = sizes > 1e-9 * sizes[0]
            inverses[i] = (directions[seen].T / sizes[seen] ** 2) @ directions[seen]
            blind[i] = directions[~seen].T @ directions[~seen]
        if self.clusters is None:
            rows = dense.gram_root(dense.w if self.weight_kind == "frequency" else dense.w**2)
            link = np.minimum.outer(self.q, self.q) - np.outer(self.q, self.q)
            return JointErrors(rows @ inverses, link, blind)
        g, scores = int(self.clusters.max()) + 1, []
        for q, coef in zip(self.q, self.coef, strict=True):
            pulls = q - (dense.residuals(coef) <= 0)
            scores.append(group_scores(dense.design(dense.w, pulls), self.clusters, g)[0][:, 1:-2])
        return _from_influences(np.array(scores) @ inverses * math.sqrt(g / (g - 1)), blind)

    def bootstrap(
        self, draws: int, rng: np.random.Generator, advance: Callable[[int], object]
    ) -> JointErrors:
        """Refit under exponential weights, by row or by cluster, which never lose a rare level."""
        dense, streams, kept = self.dense, rng.spawn(draws), np.flatnonzero(self.dense.w)

        def draw(i: int) -> Floats:
            if self.clusters is not None:
                w = (
                    dense.w
                    * streams[i].standard_exponential(self.clusters.max() + 1)[self.clusters]
                )
            elif self.weight_kind == "frequency":
                w = streams[i].standard_gamma(dense.w)
            else:
                w = dense.w.copy()
                w[kept] *= streams[i].standard_exponential(len(kept))
            worth = len(w) if self.clusters is None else self.clusters.max() + 1
            pairs = zip(self.q, self.coef, strict=True)
            return np.array([replace(dense, w=w).solve(q, coef, worth)[0] for q, coef in pairs])

        found: list[Floats] = []

        def take(coef: Floats) -> None:
            found.append(coef)
            advance(1)

        run_in_order(draws, draw, take, dense.threads_for(draws))
        moved = np.array(found) - np.mean(found, axis=0)
        k = len(dense.z)
        return _from_influences(
            moved.swapaxes(0, 1) / math.sqrt(draws - 1), np.zeros((len(self.q), k, k))
        )


def _from_influences(influences: Floats, blind: Floats) -> JointErrors:
    """Shrink a row for each cluster or draw to as few rows as the covariance needs."""
    count, _, k = influences.shape
    rows = np.linalg.qr(np.hstack(list(influences)))[1]
    return JointErrors(rows.reshape(-1, count, k).swapaxes(0, 1), np.ones((count, count)), blind)
