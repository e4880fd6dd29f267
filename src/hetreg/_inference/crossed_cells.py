"""Clusters that cross several absorbed factors, in a fit too large for dummies.

As in cells.py, leaving out a cluster moves each level that it shares by r / W, and the factors'
moves are added up. That is exact in a balanced panel. Two things keep it near the jackknife
elsewhere. If units are nested in the clusters, W counts only what compares a level with others
within a unit, so workers who never move say nothing of their firm. And the moves are scaled to
the effects' total leverage, which is their rank.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from hetreg._base.types import Floats, Positions
from hetreg._data.design import Design
from hetreg._data.labels import Labels
from hetreg._engine.group_sums import GroupSums, totals_by
from hetreg._inference.cells import CellShifts
from hetreg._inference.scores import Clusters
from hetreg._kernels.column import constant
from hetreg._solve.absorption import Absorption
from hetreg._solve.checksum import FitRows

_NO_REST = 1e-10  # share of a level's weight; with less outside a cluster, it leaves with it


def crossing_factors(rows: FitRows, absorption: Absorption, clusters: Clusters) -> list[int]:
    """List those of several factors that have a level in more than one cluster."""
    return [
        i
        for i in absorption.distinct
        if len(absorption.factors[i]) < len(clusters)
        or not absorption.factors[i].nested_in(rows.open(labels=clusters.key), clusters.key)
    ]


def shifts_of(rows: FitRows, absorption: Absorption, clusters: Clusters) -> list[CellShifts]:
    """Give those of each factor that crosses the clusters. Several factors take a pass."""
    if not absorption.crossing:
        return [CellShifts.of(clusters, rows.solution)]
    key, factors = clusters.key, absorption.factors
    nested = [i for i in absorption.distinct if i not in clusters.crossed_by]
    units = factors[nested[0]].key if nested and len(factors[nested[0]]) > len(clusters) else ()

    def sums(design: Design, factor: int) -> GroupSums:
        columns = design.changed(x=[*design.x, design.y], y=constant(1))
        return GroupSums.of(columns, (*key, *units, *factors[factor].key), "cluster")

    tasks = [functools.partial(sums, factor=i) for i in clusters.crossed_by]
    ranks = [absorption.rank_beside(i, nested[:1]) for i in clusters.crossed_by]
    n_free = rows.solution.n - sum(len(factors[i]) for i in nested[:1])
    joint_rank = absorption.rank - absorption.rank_of(nested)
    scale, shifts = _joint_scale(ranks, joint_rank, n_free), []
    for cells, rank in zip(rows.open(labels=key).reduce_all(*tasks), ranks, strict=True):
        levels, weights, xy = cells.occupied().columns[-1], cells["y"], cells["xy"]
        if nested:
            weights = _within_units(cells.coarser(slice(-1)), weights)
        own_clusters = cells.coarser(slice(len(key)))
        if units:  # add up each cluster's units
            merged, first = _merged(own_clusters, levels)
            weights, xy = merged.counts(weights), totals_by(merged, xy)
            levels, own_clusters = (
                Labels(a.codes[first], a.levels) for a in (levels, own_clusters)
            )
        totals = levels.counts(weights)
        rest = totals[levels.codes] - weights
        rest[rest <= _NO_REST * totals[levels.codes]] = np.inf
        share = scale * rank / max(int(np.count_nonzero(totals)), 1)
        scaled = xy @ rows.solution.basis * np.sqrt(share / rest)[:, None]
        shifts.append(CellShifts(own_clusters, scaled[:, :-1], scaled[:, -1]))
    return shifts


def _within_units(units: Labels, weights: Floats) -> Floats:
    """Give what is left of each cell's weight once its unit's mean is removed."""
    totals = units.counts(weights)[units.codes]
    left: Floats = weights / totals * (totals - weights)
    return left


def _merged(clusters: Labels, levels: Labels) -> tuple[Labels, Positions]:
    """Number the pairs, and find the first entry of each."""
    pairs = clusters.codes.astype(np.int64) * len(levels.levels) + levels.codes
    distinct, first, codes = np.unique(pairs, return_index=True, return_inverse=True)
    return Labels(codes.astype(np.int32), distinct), first


def _joint_scale(ranks: Sequence[int], joint_rank: int, n: int) -> float:
    """Compare h / (1 - h) at the factors' joint mean leverage with the sum of each one's own."""

    def odds(rank: int) -> float:
        return rank / max(n - rank, 1)

    return odds(joint_rank) / sum(map(odds, ranks)) if any(ranks) else 1.0
