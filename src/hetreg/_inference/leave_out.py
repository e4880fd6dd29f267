"""CR2 and CR3, which undo each cluster's pull on the fit.

With P = Z_g'Z_g, the adjusted score Z_g' (I - H_gg)^-power e_g equals (I - P)^-power Z_g'e_g. So a
cluster needs a k by k matrix, whatever its size. For a power of one, the adjusted score is how far
the estimate moves when the cluster is left out.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.types import Floats
from hetreg._data.design import MAX_COEFFICIENTS, Design
from hetreg._data.keys import Key
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.states import Factor
from hetreg._inference.cells import CellShifts, cell_sums, is_nested
from hetreg._inference.clustered import cluster_names
from hetreg._inference.covariance import Covariance, Inputs, key_inputs
from hetreg._inference.least_squares_scores import LeastSquaresScores, working_regression
from hetreg._inference.lone import FULL_LEVERAGE, full_directions
from hetreg._inference.sandwich import Sandwich
from hetreg._inference.satterthwaite import ClusterCorrection
from hetreg._inference.scores import Clusters, Scores, check_clusters
from hetreg._kernels.rows import GRAMS
from hetreg._solve.checksum import FitRows
from hetreg._solve.least_squares import refined, solve_factor

_MAX_DUMMY_WORK = 3e10  # clusters times the cube of the coefficients, with dummies
_SHORT_SERIES = 0.02  # below this trace, a short binomial series is exact
_LOG_ROUNDING = math.log(1e-16)


@dataclass
class Adjusted:
    """One way's adjusted scores, with what their degrees of freedom need."""

    scores: Floats
    blind: Floats
    grams: Floats

    @classmethod
    def of(cls, grams: Floats, totals: Floats, power: float) -> Self:
        """Adjust the clusters' totals."""
        adjustment, lone = inverse_powers(grams, power)
        return cls(np.einsum("gij,gj->gi", adjustment, totals), lone @ lone.T, grams)

    def meat(self) -> Floats:
        """Sum the squared scores."""
        meat: Floats = np.einsum("gi,gj->ij", self.scores, self.scores)
        return meat


def inverse_powers(grams: Floats, power: float) -> tuple[Floats, Floats]:
    """Give each (I - P)^-power, as a pseudoinverse; and the directions that it leaves out."""
    identity, traces = np.eye(grams.shape[1]), np.einsum("gii->g", grams)
    is_small, adjustment = traces < _SHORT_SERIES, np.empty_like(grams)
    if is_small.any():
        small, series = grams[is_small], identity
        n_terms = math.ceil(_LOG_ROUNDING / math.log(max(traces[is_small].max(), 1e-17)))
        for j in reversed(range(n_terms)):
            series = identity + (power + j) / (j + 1) * (small @ series)
        adjustment[is_small] = series
    values, vectors = np.linalg.eigh(grams[~is_small])
    gaps = np.where(values > FULL_LEVERAGE, np.inf, 1 - values)
    adjustment[~is_small] = vectors * gaps[:, None] ** -power @ vectors.mT
    return adjustment, full_directions(values, vectors)


def cluster_grams(regression: LeastSquaresScores, *keys: Key) -> list[Clusters]:
    """Take one pass for each key's Z'Z and Z'e by cluster, and its cells."""
    rows, absorption = regression.rows, regression.absorption

    def task(design: Design, key: Key) -> Clusters:
        sums = GroupSums.with_meat(design, key, "cluster", rows.solution, kind=GRAMS)
        return Clusters(key, sums, cell_sums(design, key, absorption) if absorption else None)

    source = rows.open(labels=[part for key in keys for part in key])
    ways: list[Clusters] = source.reduce_all(*(functools.partial(task, key=key) for key in keys))
    for clusters in ways:
        rows.verify(clusters.occupied().sums.overall, "cluster")
        check_clusters(len(clusters))
    return ways


def left_out(regression: LeastSquaresScores, clusters: Clusters) -> Adjusted:
    """Give the estimate's move when each cluster is left out."""
    grams, totals = clusters.sums["grams"], clusters.sums["scores"]
    if is_nested(clusters, regression.absorption):
        return Adjusted.of(grams, totals, 1)
    shifts = CellShifts.of(clusters, regression.solution)
    return Adjusted.of(grams + shifts.grams(), totals + shifts.scores(), 1)


def _with_dummies(regression: LeastSquaresScores, clusters: Clusters) -> tuple[Clusters, Floats]:
    """Append the levels' dummies, which are orthogonal to the columns within levels.

    Also gives the matrix that takes the regression's loadings to the longer basis.
    """
    absorption, solution, k = regression.absorption, regression.solution, regression.size
    assert absorption is not None
    size = k + absorption.rank
    if size > MAX_COEFFICIENTS or len(clusters) * size**3 > _MAX_DUMMY_WORK:
        raise DataError(
            f"the {absorption.rank:,} absorbed levels cross the clusters, and are too many for "
            "CR2; use cov='CR3' or 'CR1'"
        )
    source = regression.rows.open(labels=clusters.key).map(
        lambda design: design.changed(x=[*design.x, *absorption.dummies(design)], leverage=None)
    )
    removed = np.insert(absorption.removed_norms(), -1, np.zeros(absorption.rank))
    whole = refined(source, solve_factor(source.reduce(Factor.of), False, False, removed))
    signs = np.sign(solution.basis.diagonal()[:k]) * np.sign(whole.basis.diagonal()[:k])
    (clusters,) = cluster_grams(LeastSquaresScores(FitRows(source, whole)), clusters.key)
    return clusters, np.eye(k, whole.k) * signs[:, None]


class LeaveOut(Covariance):
    """CR2 or CR3, for one way of clustering."""

    needs_working_regression = True

    def __init__(self, name: str, ways: Key, satterthwaite: bool) -> None:
        if len(ways) > 1:
            raise DataError("clustering in several ways needs cov='CR1' or 'CR0'")
        self.name, self.ways, self.satterthwaite = name, ways, satterthwaite

    def inputs(self) -> Inputs:
        """List the way."""
        return key_inputs(cluster=self.ways)

    def estimate(self, scores: Scores) -> Sandwich:
        """Take one pass or, for CR2 with levels that cross the clusters, three."""
        regression = working_regression(scores)
        (clusters,), embed = cluster_grams(regression, self.ways), np.eye(scores.size)
        if self.name == "CR3":
            adjusted = left_out(regression, clusters)
        else:
            if not is_nested(clusters, regression.absorption):
                clusters, embed = _with_dummies(regression, clusters)
            adjusted = Adjusted.of(clusters.sums["grams"], clusters.sums["scores"], 0.5)
        meat, blind = (embed @ matrix @ embed.T for matrix in (adjusted.meat(), adjusted.blind))
        sandwich = scores.cluster_sandwich(self.name, meat, blind, len(clusters) - 1)
        sandwich.clusters = cluster_names(self.ways)
        if self.satterthwaite:
            root = inverse_powers(adjusted.grams, 0.5)[0]
            moved = adjusted.grams @ root
            seen = moved @ (np.eye(len(embed.T)) - adjusted.grams) @ root
            sandwich.correction = ClusterCorrection(moved, seen, embed)
        return sandwich
