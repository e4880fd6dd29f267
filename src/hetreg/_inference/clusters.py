"""Clustered covariances. A cluster needs only its score and, for CR2 and CR3, a k by k matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hetreg._base.errors import DataError, TooFewClusters
from hetreg._base.types import Floats, PerRow
from hetreg._data.design import MAX_COEFFICIENTS, Design
from hetreg._data.keys import joint_labels
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.source import Source
from hetreg._engine.states import Factor, Meat
from hetreg._inference.lone import lone_in_clusters
from hetreg._inference.sandwich import Covariance
from hetreg._inference.satterthwaite import ClusterCorrection
from hetreg._kernels.rows import GRAMS, SCORES, gram_row
from hetreg._kernels.solution import COVARIANCE_CODES, Solution
from hetreg._solve.absorb import Absorbed
from hetreg._solve.checksum import check_unchanged
from hetreg._solve.least_squares import least_squares, refined, solve_factor
from hetreg._solve.nesting import is_nested

_MAX_DUMMY_WORK = 3e10  # clusters times the cube of the coefficients, with dummies


def cluster_sums(
    source: Source[Design],
    solution: Solution,
    keys: Sequence[PerRow],
    kind: int = SCORES,
    argument: str = "cluster",
) -> GroupSums:
    """Take one pass for a row of sums for each cluster that has rows."""
    found = source.reduce(
        lambda d: GroupSums.with_meat(
            d, joint_labels(d.table, keys, argument), solution, COVARIANCE_CODES["none"], 0, kind
        )
    )
    if found.overall.n < solution.n:
        raise DataError(
            f"{argument} is missing in {solution.n - found.overall.n:,} of the fit's rows, or the "
            f"data changed; to leave such rows out, pass {argument}= when fitting"
        )
    check_unchanged(found.overall, solution)
    return found.occupied(argument)


def enough(count: int) -> int:
    """Refuse one or two clusters."""
    if count < 3:
        raise TooFewClusters(f"clustered errors need at least 3 clusters, not {count}")
    return count


def from_meat(
    name: str, meat: Floats, blind: Floats, solution: Solution, df: int, rank: int
) -> Covariance:
    """Wrap a meat that rests on a limited number of clusters."""
    noise = (solution.noise + 1e-10 * math.sqrt(solution.rss)) / math.sqrt(solution.n)
    covariance = Covariance(name, meat, df, noise, rank=rank)
    covariance.add_blind(blind)
    return covariance


def plain(
    name: str, source: Source[Design], solution: Solution, keys: Sequence[PerRow]
) -> Covariance:
    """Give CR0 or CR1. Two-way clustering adds the two meats, less that of their intersection."""
    (meat, blind), fewest = np.zeros((2, solution.k, solution.k)), solution.n
    for sign, some in [(1, [key]) for key in keys] + [(-1, list(keys))] * (len(keys) > 1):
        found = cluster_sums(source, solution, some)
        scores, g = found.sums[:, : solution.k], enough(len(found.labels))
        inflation = g / (g - 1) * (solution.n - 1) / (solution.n - solution.rank)
        meat += sign * (inflation if name == "CR1" else 1) * np.einsum("gi,gj->ij", scores, scores)
        fewest = min(fewest, g)
        if sign > 0:
            blind += lone_in_clusters(source, solution, some, found.labels, scores)
    return from_meat(name, meat, blind, solution, fewest - 1, fewest - 1)


def _with_dummies(
    source: Source[Design], solution: Solution, absorbed: Absorbed, cluster: PerRow
) -> tuple[Source[Design], Solution]:
    """Append the levels' dummies, which are orthogonal to the columns within levels."""
    size = solution.k + len(absorbed.levels)
    if (
        size > MAX_COEFFICIENTS
        or len(cluster_sums(source, solution, [cluster]).labels) * size**3 > _MAX_DUMMY_WORK
    ):
        raise DataError(
            f"the {len(absorbed.levels):,} absorbed levels cross the clusters, and are too many "
            "for CR2 or CR3; use cov='CR1'"
        )

    def extended(design: Design) -> Design:
        codes = absorbed.codes(design.table, absorbed.spec, False)
        return replace(
            design, x=[*design.x, *map(codes.equals, range(len(absorbed.levels)))], leverage=None
        )

    source = source.map(extended)
    factor = source.reduce(Factor.of)
    removed = np.insert(absorbed.removed_norms(), -1, np.zeros(len(absorbed.levels)))
    return source, refined(source, solve_factor(factor, False, False, removed))


def _unpacked(sums: Floats, k: int) -> tuple[Floats, Floats]:
    """Give each cluster's Z'Z and Z'e from its packed triangle."""
    starts, (i, j) = np.array([gram_row(row) for row in range(k + 1)]), np.indices((k, k))
    grams = sums.take(starts[np.maximum(i, j)] + np.minimum(i, j), axis=1)
    return grams, sums[:, starts[k] : starts[k] + k]


def _functions_of(grams: Floats, power: float) -> tuple[Floats, Floats]:
    """Give (I - P)^-power, as a pseudoinverse, and P without its eigenvalues of one."""
    identity, trace = np.eye(grams.shape[1]), np.einsum("gii->g", grams)
    small = trace < 0.02  # the trace bounds the eigenvalues, so a short binomial series is exact
    adjustment, seen = np.empty_like(grams), grams.copy()
    if small.any():
        some, series = grams[small], np.broadcast_to(identity, grams[small].shape)
        for j in reversed(range(math.ceil(-37 / math.log(max(trace[small].max(), 1e-17))))):
            series = identity + (power + j) / (j + 1) * (some @ series)
        adjustment[small] = series
    values, vectors = np.linalg.eigh(grams[~small])
    room = 1 - values[:, None]
    free = room > 1e-10
    adjustment[~small] = vectors * (free * np.where(free, room, 1) ** -power) @ vectors.mT
    seen[~small] = vectors * (free * values[:, None]) @ vectors.mT
    return adjustment, seen


def adjusted(
    name: str,
    source: Source[Design],
    solution: Solution,
    cluster: PerRow,
    absorbed: Absorbed | None,
) -> Covariance:
    """Give CR2 or CR3: Z_g' (I - H_gg)^-power e_g equals (I - Z_g'Z_g)^-power Z_g'e_g."""
    whole, embed = solution, np.eye(solution.k)
    if absorbed and not is_nested(source, absorbed, cluster):
        source, whole = _with_dummies(source, solution, absorbed, cluster)
        k = solution.k
        signs = np.sign(solution.basis.diagonal()[:k]) * np.sign(whole.basis.diagonal()[:k])
        embed = np.eye(k, whole.k) * signs[:, None]
    found = cluster_sums(source, whole, [cluster], GRAMS)
    (grams, totals), g = _unpacked(found.sums, whole.k), enough(len(found.labels))
    adjustment, seen = _functions_of(grams, 0.5 if name == "CR2" else 1)
    scores = np.einsum("gij,gj->gi", adjustment, totals)
    meat = embed @ np.einsum("gi,gj->ij", scores, scores) @ embed.T
    blind = embed @ lone_in_clusters(source, whole, [cluster], found.labels, totals) @ embed.T
    covariance = from_meat(name, meat, blind, solution, g - 1, g - 1)
    return replace(covariance, correction=ClusterCorrection(grams @ adjustment, seen, embed))


def lone_directions(source: Source[Design], solution: Solution, cluster: PerRow) -> Floats:
    """Sum vv' over the directions that only one cluster informs; or, without clusters, one row."""
    if cluster is None:
        state = source.reduce(lambda design: Meat.of(design, solution, COVARIANCE_CODES["HC2"]))
        blind: Floats = state.matrices(solution.k)[1]
        return blind
    found = cluster_sums(source, solution, [cluster])
    return lone_in_clusters(source, solution, [cluster], found.labels, found.sums[:, : solution.k])


def lone_across_levels(source: Source[Design], solution: Solution, cluster: PerRow) -> Floats:
    """Do the same for a fit within levels that cross the clusters.

    Subtracting the levels' means spreads such a direction over all clusters, so it is looked for in
    the caller's own columns.
    """
    given = source.map(lambda design: replace(design.given(), intercept=True))
    pooled = least_squares(given, True)[1]
    slopes = pooled.bread[1:] @ lone_directions(given, pooled, cluster)
    if not slopes.any():
        return np.zeros((solution.k,) * 2)
    within = source.reduce(Factor.of)
    lone = within.rows_in_basis(solution).T @ within.unshifted_rows()[:, 1:-1] @ slopes
    return np.asarray(lone @ lone.T, dtype=np.float64)
