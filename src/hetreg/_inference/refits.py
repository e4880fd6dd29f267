"""Clusters and rows that weigh much in a fit with several absorbed factors.

Leaving out a cluster moves the effects of all factors that cross it, and no sum by cell gives that
exactly. Few clusters can weigh much, so the effects are solved for again without each of them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._engine.per_row import evaluate, projection, squared_norms
from hetreg._engine.states import Factor
from hetreg._inference.scores import Clusters
from hetreg._kernels.column import constant, from_array
from hetreg._solve.absorption import Absorption, remove_effects
from hetreg._solve.checksum import FitRows
from hetreg._solve.predictor import LinearPredictor

HEAVY = 0.25  # a cluster's or a row's share of what the data say in some direction
_ILLEGIBLE = 1000  # a residual below so many times its rounding error is zero


def heavy_among(grams: Floats) -> list[int]:
    """Find the matrices with an eigenvalue above HEAVY."""
    possible = np.flatnonzero(np.einsum("gii->g", grams) > HEAVY)
    heavy: list[int] = possible[np.linalg.eigvalsh(grams[possible])[:, -1] > HEAVY].tolist()
    return heavy


def taken_by(
    rows: FitRows, absorption: Absorption, clusters: Clusters, wanted: Sequence[int]
) -> tuple[Floats, Floats]:
    """Give what leaving out each of these clusters takes from Z'Z and from Z'e."""
    solution, key, line = rows.solution, clusters.key, LinearPredictor.of(rows.solution)
    levels, whole = clusters.sums.levels(), np.diag(~np.isnan(solution.coef))
    grams, scores = np.empty((len(wanted), *whole.shape)), np.empty((len(wanted), solution.k))
    for i, cluster in enumerate(wanted):

        def others(design: Design, cluster: int = cluster) -> Design:
            is_other = constant(1) - levels.codes(design.table, key, "cluster").equals(cluster)
            weights = design.weights.reweighed(is_other) if design.weights else is_other
            return design.changed(y=line.residual(design), weights=weights).without_effects()

        factor = remove_effects(rows.open(labels=key).map(others), absorption.key)[1]
        root = factor.rows_in_basis(solution)
        grams[i], scores[i] = whole - root.T @ root, -root.T @ factor.unshifted_rows()[:, -1]
    return grams, scores


def lone_rows(rows: FitRows) -> Floats:
    """Sum zz' over the heavy rows without a residual, for when leverages are not exact."""
    solution, line = rows.solution, LinearPredictor.of(rows.solution)

    def task(design: Design) -> Factor:
        weights = design.weights or constant(1)
        residual, w = evaluate(design, [line.residual(design), weights])[0]
        is_lone = squared_norms(design, *projection(solution))[0] > HEAVY
        is_lone &= (
            np.abs(residual) * np.sqrt(np.abs(w)) < _ILLEGIBLE * solution.noise / solution.n**0.5
        )
        return Factor.of(design.changed(weights=weights.reweighed(from_array(is_lone))))

    root = rows.open().reduce(task).rows_in_basis(solution)
    return root.T @ root
