"""The wild bootstrap, with the null imposed.

In the orthonormal basis, a unit (a cluster or a row) enters only through its score s and through
a = Z'Z c, for the restriction's loadings c. Imposing a miss of d makes its score s + a d, so a
draw's statistic is known for every d at once, and the test can be inverted without drawing again.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.extras import progress_bar
from hetreg._base.memory import check_memory
from hetreg._base.options import (
    generator,
    lists_keywords,
    number_of_draws,
    one_of,
    probability,
)
from hetreg._base.report import Report, number
from hetreg._base.results import TestResult
from hetreg._base.types import Floats, Seed
from hetreg._data.design import Design
from hetreg._diagnostics.residuals import checked_fit, residuals_and_counts
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.per_row import projected
from hetreg._inference.sandwich import BLIND_SHARE
from hetreg._inference.scores import check_clusters
from hetreg._kernels.column import linear
from hetreg._models.linear.result import LinearFit

_POINTS = {
    "rademacher": np.array([-1.0, 1.0]),
    "webb": np.outer([-1, 1], np.sqrt([0.5, 1, 1.5])).ravel(),
}
_BLOCK = 2**17


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class WildBootstrap(TestResult):
    """A `TestResult` whose statistic is t, or F for several restrictions, under CR1 or HC1.

    Attributes
    ----------
    estimate : float
        Of the restriction's left side; NaN for several.
    interval : tuple or None
        The values that the test does not reject at `level`.
    draws : int
    enumerated : bool
        Whether every pattern of weights was used, which leaves no Monte Carlo error.
    """

    estimate: float
    interval: tuple[float, float] | None
    level: float
    draws: int
    enumerated: bool

    def summary(self) -> Report:
        """Give the test, and any interval."""
        lines = [self.method, f"Statistic: {self.outcome()}"]
        if self.interval:
            ends = " to ".join(map(number, self.interval))
            lines.append(
                f"Estimate: {number(self.estimate)}, {100 * self.level:g}% interval {ends}"
            )
        return Report(lines)


def _cluster_parts(fit: LinearFit, loadings: Floats) -> tuple[Floats, Floats]:
    """Give each cluster's score, and its Z'Z times each row of the loadings."""
    solution, key = fit.estimate.solution, fit.request.cluster
    first, k = int(solution.intercept), solution.k
    basis, shift = solution.basis[:k, :k], solution.shift[first:k]

    def along(design: Design, slopes: Floats) -> GroupSums:
        z = linear(design.x, slopes[first:], slopes[0] if first else 0, shift)
        return GroupSums.of(design.with_columns(design.x, z), key, "cluster", shift)

    tasks = [functools.partial(along, slopes=basis @ c) for c in loadings]
    clusters, *sums = fit.scores.totals(unchecked=[key], alongside=tasks)
    products = (
        np.column_stack([each.occupied()["y"], each["xy"]])[:, 1 - first :] for each in sums
    )
    return clusters.sums["scores"], np.array([each @ basis for each in products])


def _row_parts(fit: LinearFit, loadings: Floats) -> tuple[Floats, Floats]:
    design, solution, k = (
        fit.rows.open().whole("a bootstrap by row"),
        fit.estimate.solution,
        fit.estimate.solution.k,
    )
    check_memory(design.table.n_rows * k * (len(loadings) + 3), "a bootstrap by row")
    e, counts, tally = residuals_and_counts(solution, design)
    fit.rows.verify(tally)
    z = projected(design, solution)[:, counts > 0].T
    return z * e[counts > 0, None], z * (loadings @ z.T)[:, :, None]


def _weights(points: Floats, units: int, draws: int, every: bool, seed: Seed) -> Iterator[Floats]:
    rng, size = generator(seed), max(_BLOCK // units, 8)
    for start in range(0, draws, size):
        count = min(size, draws - start)
        if every:
            patterns = np.arange(start, start + count)[:, None]
            yield points[patterns // len(points) ** np.arange(units) % len(points)]
        elif len(points) == 2:
            bits = np.unpackbits(
                rng.integers(256, size=(count, -(-units // 8)), dtype=np.uint8), axis=1, count=units
            )
            yield 2.0 * bits - 1
        else:
            yield points.take(rng.integers(len(points), size=(count, units), dtype=np.uint8))


def _redrawn(v: Floats, scores: Floats, moved: Floats, loadings: Floats) -> tuple[Floats, Floats]:
    """Give each draw's estimates (draws, q), and its refitted scores (draws, q, units)."""
    total = v @ scores
    refitted = v[:, None] * (loadings @ scores.T)
    refitted -= (total @ moved.reshape(-1, moved.shape[2]).T).reshape(refitted.shape)
    return total @ loadings.T, refitted


def _wald(estimates: Floats, scores: Floats) -> Floats:
    solved = np.linalg.pinv(scores @ scores.mT, hermitian=True) @ estimates[..., None]
    values: Floats = (estimates * solved[..., 0]).sum(axis=-1)
    return values


def _reach(accepts: Any, step: float) -> float:
    """Find where acceptance ends, going from zero in the direction of `step`."""
    inside, outside = 0.0, step
    while accepts(outside):
        inside, outside = outside, 2 * outside
        if abs(outside) > 1e9 * abs(step):
            return math.copysign(math.inf, step)
    for _ in range(24):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if accepts(middle) else (inside, middle)
    return inside


def _units_of(fit: LinearFit) -> str:
    cluster, absorption = fit.request.cluster, fit.estimate.absorption
    source = fit.rows.open(labels=cluster)
    if len(cluster) > 1 or fit.request.strata:
        raise DataError("the wild bootstrap allows one way of clustering, and no strata")
    if absorption and not (cluster and absorption.nested_in(source, cluster)):
        raise DataError(
            "the wild bootstrap needs each absorbed level within one cluster; use C(...)"
        )
    if fit.weight_kind == "frequency" and not cluster:
        raise DataError("a bootstrap by row needs the repeated rows themselves, not their counts")
    return "cluster" if cluster else "row"


@lists_keywords
def wild_bootstrap(
    fit: LinearFit,
    hypothesis: Any,
    value: Any = 0.0,
    *,
    draws: int = 9999,
    weights: str = "rademacher",
    level: float | None = 0.95,
    seed: Seed = None,
    progress: bool = False,
) -> WildBootstrap:
    """Test restrictions by redrawing the residuals' signs: by cluster, if the fit is clustered.

    Parameters
    ----------
    fit : LinearFit
    hypothesis, value
        As for `LinearFit.wald`.
    draws : int
        If there are no more patterns of weights than this, all of them are used.
    weights : {"rademacher", "webb"}
        Webb's six points suit fewer than about 10 clusters.
    level : float or None
        The coverage of the interval, for a single restriction; None for no interval.
    seed : int or numpy.random.Generator, optional
    progress : bool

    Returns
    -------
    WildBootstrap
    """
    by = _units_of(checked_fit(fit, "the wild bootstrap", False))
    points = _POINTS[one_of("weights", weights, _POINTS)]
    raw, distance, estimate = fit.restrictions(hypothesis, value)
    sizes, q = np.abs(raw).max(axis=1), len(raw)
    basis, triangle = np.linalg.qr((raw / sizes[:, None]).T)
    unit = math.sqrt(fit.estimate.solution.rss)
    loadings, miss = basis.T, np.linalg.solve(triangle.T, distance / sizes) / unit
    scores, moved = (_cluster_parts if by == "cluster" else _row_parts)(fit, loadings)
    scores, g = scores / unit, check_clusters(len(scores))
    own = loadings @ scores.T
    blind = fit.sandwich.blind if by == "cluster" else None
    unseen = blind is not None and np.trace(loadings @ blind @ loadings.T) > BLIND_SHARE
    if unseen or np.linalg.eigvalsh(own @ own.T)[0] < 1e-14 / fit.nobs or q >= g:
        raise DataError(f"the {by}s' residuals say nothing of this hypothesis")
    every = g < 63 and len(points) ** g <= number_of_draws(draws)
    count, parts = len(points) ** g if every else number_of_draws(draws), []
    with progress_bar(progress, count, "draws") as advance:
        for v in _weights(points, g, count, every, seed):
            if q > 1:
                imposed = scores + np.tensordot(miss, moved, 1)
                parts.append(_wald(*_redrawn(v, imposed, moved, loadings))[None])
            else:
                (n0, k0), (n1, k1) = (_redrawn(v, s, moved, loadings) for s in (scores, moved[0]))
                products = (
                    np.einsum("dqg,dqg->d", a, b) for a, b in ((k0, k0), (k0, k1), (k1, k1))
                )
                parts.append(np.array([n0[:, 0], n1[:, 0], *products]))
            advance(len(v))
    drawn, variance = np.hstack(parts), float((own * own).sum())

    if q == 1:  # flipping every sign or none reproduces the sample, whatever the miss
        drawn[3:, drawn[4] < 1e-24] = 0

    def pvalue_at(d: Any) -> float:
        if q > 1:
            reached = drawn[0] >= _wald(d, own) * (1 - 1e-9)
        else:
            spread = drawn[2] + d * (2 * drawn[3] + d * drawn[4])
            reached = (drawn[0] + d * drawn[1]) ** 2 * variance >= d * d * spread * (1 - 1e-9)
        return (int(np.count_nonzero(reached)) + (not every)) / (count + (not every))

    pvalue, scale, interval = pvalue_at(miss), float(triangle[0, 0] * sizes[0] * unit), None
    if q == 1 and level is not None:
        alpha = 1 - probability("level", level)
        reaches = (
            _reach(lambda d: pvalue_at(d) > alpha + 1e-12, s * math.sqrt(variance)) for s in (2, -2)
        )
        low, high = sorted(float(estimate[0]) - reach * scale for reach in reaches)
        interval = (low, high)
    wald = float(_wald(miss, own)) / (g / (g - 1) * (fit.nobs - 1) / fit.df_resid)
    null = f" of {hypothesis}" if isinstance(hypothesis, str) else ""
    null += f" = {value}" if null and "=" not in null else ""
    how = f"{'all ' * every}{count:,} draws of {weights.title()} weights"
    return WildBootstrap(
        math.copysign(math.sqrt(wald), distance[0]) if q == 1 else wald / q,
        pvalue,
        None,
        f"Wild bootstrap{null} by {by} ({how})",
        0.0 if every else math.sqrt(pvalue * (1 - pvalue) / count),
        estimate=float(estimate[0]) if q == 1 else math.nan,
        interval=interval,
        level=level or math.nan,
        draws=count,
        enumerated=every,
    )
