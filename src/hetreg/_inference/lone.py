"""Directions that only one cluster informs, such as that of a cluster's own dummy.

The fit reproduces the cluster there, so its residuals say nothing of the variance. Every score is
zero along such a direction. And if each cluster's rows are weighted by a number of its own, the
direction is an eigenvector of Z'Z with that number as its eigenvalue. So no matrix is needed for
each cluster.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hetreg._base.types import Floats, PerRow
from hetreg._data.design import Design
from hetreg._data.keys import joint_labels
from hetreg._data.levels import code_column
from hetreg._engine.source import Source
from hetreg._engine.states import Factor
from hetreg._kernels.solution import Solution


def lone_in_clusters(
    source: Source[Design],
    solution: Solution,
    keys: Sequence[PerRow],
    labels: Sequence[Any],
    scores: Floats,
) -> Floats:
    """Sum vv' over those directions, given the labels and a row of scores for each."""
    known = np.flatnonzero(~np.isnan(solution.coef))
    variances, directions = np.linalg.eigh(np.einsum("gi,gj->ij", scores, scores)[known][:, known])
    silent = variances <= 1e-12 * variances.max(initial=solution.rss / solution.n)
    if not silent.any():
        return np.zeros((solution.k,) * 2)
    candidates = np.zeros((solution.k, silent.sum()))
    candidates[known] = directions[:, silent]
    marks = np.sort(np.random.default_rng(0).uniform(1, 2, len(labels)))

    def marked(design: Design) -> Factor:
        found = joint_labels(design.table, keys, "cluster")
        own = code_column(found, labels, "cluster", False).lookup(marks)
        weights = design.weights.reweighed(own) if design.weights else own
        return Factor.of(replace(design, weights=weights, frequency=False))

    rows = source.reduce(marked).rows_in_basis(solution) @ candidates
    values, vectors = np.linalg.eigh(rows.T @ rows)
    tolerance = max(1e-10, 1e-14 * solution.condition)
    matched = marks.searchsorted(values - tolerance) < marks.searchsorted(values + tolerance)
    lone = candidates @ vectors[:, matched]
    return np.asarray(lone @ lone.T, dtype=np.float64)
