"""Clusters that cross absorbed levels. A cell is the rows of one level in one cluster.

Leaving a cluster out moves the means of the levels that it shares with others. With s and r a
cell's sums of w z and of w e, and W the weight of the rest of its level, the cluster takes a
further s s' / W from Z'Z and s r / W from Z'e. So no dummies are needed.
"""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np

from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._data.keys import Key
from hetreg._data.labels import Labels
from hetreg._engine.group_sums import GroupSums, totals_by
from hetreg._inference.scores import Clusters
from hetreg._kernels.column import constant
from hetreg._kernels.solution import Solution
from hetreg._solve.absorbed_factor import AbsorbedFactor
from hetreg._solve.absorption import Absorption


def cell_sums(design: Design, key: Key, factor: AbsorbedFactor) -> GroupSums | None:
    """Sum w [1, X, y] by cell, within levels; None if the levels are the clusters."""
    if factor.is_named_by(key):
        return None
    columns = design.changed(x=[*design.x, design.y], y=constant(1))
    return GroupSums.of(columns, (*key, *factor.key), "cluster")


def is_nested(clusters: Clusters, absorption: Absorption | None) -> bool:
    """Tell whether each absorbed level lies within one cluster, where its dummy changes nothing."""
    if absorption and absorption.crossing:
        return not clusters.crossed_by
    return absorption is None or clusters.cells is None or len(clusters.cells) == absorption.rank


class CellShifts(NamedTuple):
    """Each cell's cluster, with s / √W and r / √W."""

    clusters: Labels
    z: Floats
    residual: Floats

    @classmethod
    def of(cls, clusters: Clusters, solution: Solution) -> Self:
        """Take a cell that is a whole level as zero: it leaves with its cluster."""
        cells, split = clusters.cells, len(clusters.key)
        assert cells is not None
        levels, weights = cells.coarser(slice(split, None)), cells["y"]
        rest = levels.counts(weights)[levels.codes] - weights
        is_shared = (levels.counts()[levels.codes] > 1) & (rest > 0)
        scaled = cells["xy"] @ solution.basis / np.sqrt(np.where(is_shared, rest, np.inf))[:, None]
        return cls(cells.coarser(slice(split)), scaled[:, :-1], scaled[:, -1])

    def traces(self) -> Floats:
        """Give the trace of what each cluster further takes from Z'Z."""
        return self.clusters.counts(np.einsum("ci,ci->c", self.z, self.z))

    def grams(self) -> Floats:
        """Give what each cluster further takes from Z'Z."""
        return np.stack([totals_by(self.clusters, self.z * z[:, None]) for z in self.z.T], axis=1)

    def gram_of(self, cluster: int) -> Floats:
        """Give that of one cluster."""
        own = self.z[self.clusters.codes == cluster]
        gram: Floats = own.T @ own
        return gram

    def scores(self) -> Floats:
        """Give what each cluster further takes from Z'e."""
        return totals_by(self.clusters, self.z * self.residual[:, None])
