"""The design-based covariance of a survey, with sampling units drawn with replacement."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from hetreg._base.errors import DataError, listed
from hetreg._base.types import Floats, PerRow
from hetreg._data.design import Design
from hetreg._data.labels import factorize, object_array
from hetreg._data.levels import code_column
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.source import Source
from hetreg._engine.states import Factor
from hetreg._inference.clusters import cluster_sums, enough, from_meat
from hetreg._inference.estimators import estimate
from hetreg._inference.lone import lone_in_clusters
from hetreg._inference.sandwich import Covariance
from hetreg._kernels.column import constant
from hetreg._kernels.solution import Solution
from hetreg._solve.predictor import LinearPredictor


def _inflation(strata: list[object], sizes: Floats) -> Floats:
    if lonely := [strata[i] for i in np.flatnonzero(sizes < 2)]:
        raise DataError(f"a stratum with one sampling unit has no variance; merge {listed(lonely)}")
    return sizes / (sizes - 1)


def _by_row(source: Source[Design], solution: Solution, strata: PerRow) -> tuple[Floats, int]:
    """Sum m / (m - 1) times each stratum's rows' squared scores, less its total's share."""
    if strata is None:
        meat = estimate("HC0", solution, lambda: source).meat
        return meat * (solution.n / (solution.n - 1)), solution.n - 1
    found, k = cluster_sums(source, solution, [strata], argument="strata"), solution.k
    labels, totals, sizes = found.labels, found.sums[:, :k], found.sums[:, -1]
    inflation = _inflation(labels, sizes)
    line = LinearPredictor.of(solution)
    unit = math.sqrt(solution.rss / solution.n)

    def squared_scores(design: Design) -> Factor:
        e = line.residual(design) * (1 / unit)
        w = design.weights or constant(1)
        codes = code_column(design.table.labels(strata, "strata"), labels, "strata", False)
        return Factor.of(replace(design, weights=w.reweighed(w * e * e * codes.lookup(inflation))))

    rows = source.reduce(squared_scores).rows_in_basis(solution) * unit
    return rows.T @ rows - (totals.T * (inflation / sizes)) @ totals, solution.n - len(labels)


def _by_unit(found: GroupSums, k: int, stratified: bool) -> tuple[Floats, int]:
    """Centre the units' scores in their strata. A label in two strata is two units."""
    scores, g = found.sums[:, :k], enough(len(found.labels))
    homes = factorize(object_array([key[0] if stratified else 0 for key in found.labels]), "strata")
    sizes = homes.counts()
    means = np.transpose([homes.counts(column) for column in scores.T]) / sizes[:, None]
    factors = np.sqrt(_inflation(homes.levels.tolist(), sizes))
    centred = (scores - means[homes.codes]) * factors[homes.codes, None]
    return centred.T @ centred, g - len(sizes)


def linearised(
    source: Source[Design], solution: Solution, cluster: PerRow, strata: PerRow
) -> Covariance:
    """Give the covariance, on the units less the strata less the slopes as degrees of freedom."""
    k = solution.k
    if cluster is None:
        (meat, free), blind = _by_row(source, solution, strata), np.zeros((k, k))
    else:
        keys = [cluster] if strata is None else [strata, cluster]
        found = cluster_sums(source, solution, keys)
        meat, free = _by_unit(found, k, strata is not None)
        blind = lone_in_clusters(source, solution, keys, found.labels, found.sums[:, :k])
    if (df := free + 1 - solution.rank) < 1:
        raise DataError(
            f"the design has {free} degrees of freedom, too few for {solution.rank} coefficients"
        )
    return from_meat("design", meat, blind, solution, df, free)
