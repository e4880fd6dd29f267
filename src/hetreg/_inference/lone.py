"""Directions that only one cluster informs, such as that of a cluster's own dummy.

The fit reproduces the cluster there, so its residuals say nothing of the variance. Such a
direction is an eigenvector of the cluster's Z'Z, with eigenvalue one. The searches here spare a
matrix for each cluster, and most fits need no pass for them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._data.keys import Key, key_labels
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.per_row import projection, squared_norms
from hetreg._engine.states import Factor
from hetreg._inference.cells import CellShifts, is_nested
from hetreg._inference.cluster_degrees import FULL_LEVERAGE, full_directions
from hetreg._inference.refits import HEAVY, heavy_among, taken_by
from hetreg._inference.scores import Clusters
from hetreg._kernels.column import constant, from_array
from hetreg._kernels.rows import GRAMS
from hetreg._kernels.solution import Solution
from hetreg._solve.absorption import Absorption
from hetreg._solve.checksum import FitRows

_SILENT = 1e-12  # a direction's scores are all zero up to this share of the largest variance
_EIGENVALUE_ROUNDING = 1e-14  # times the condition number

# A task for one more pass, and what turns its state into directions, as columns.
_Search = tuple[Callable[[Design], Any], Callable[[Any], Floats]]


def lone_in_clusters(
    rows: FitRows, ways: Sequence[Clusters], absorption: Absorption | None
) -> Floats:
    """Sum vv' over those directions, for each way of clustering."""
    solution, total = rows.solution, np.zeros((rows.solution.k,) * 2)

    def plan(way: Clusters) -> _Search | None:
        if is_nested(way, absorption):
            return _by_marks(way, solution)
        if absorption and absorption.crossing:
            return _by_refits(way, rows, absorption)
        return _across_levels(way, solution)

    if searches := [search for search in map(plan, ways) if search]:
        source = rows.open(labels=[part for way in ways for part in way.key])
        states = source.reduce_all(*(task for task, _ in searches))
        for (_, finish), state in zip(searches, states, strict=True):
            directions = finish(state)
            total += directions @ directions.T
    return total


def _by_marks(way: Clusters, solution: Solution) -> _Search | None:
    """Search among the directions in which every cluster's score is zero.

    If each cluster's rows are weighted by a mark of its own, a lone direction is an eigenvector
    of the whole Z'Z, with that mark as its eigenvalue.
    """
    known = np.flatnonzero(~np.isnan(solution.coef))
    scores = way.sums["scores"]
    variances, directions = np.linalg.eigh(np.einsum("gi,gj->ij", scores, scores)[known][:, known])
    is_silent = variances <= _SILENT * variances.max(initial=solution.rss / solution.n)
    if not is_silent.any():
        return None
    candidates = np.zeros((solution.k, is_silent.sum()))
    candidates[known] = directions[:, is_silent]
    key, levels = way.key, way.sums.levels()
    marks = np.sort(np.random.default_rng(0).uniform(1, 2, len(levels)))

    def marked_factor(design: Design) -> Factor:
        own = levels.codes(design.table, key, "cluster").lookup(marks)
        weights = design.weights.reweighed(own) if design.weights else own
        return Factor.of(design.changed(weights=weights, frequency=False))

    def matching_a_mark(factor: Factor) -> Floats:
        root = factor.rows_in_basis(solution) @ candidates
        values, vectors = np.linalg.eigh(root.T @ root)
        tolerance = max(1 - FULL_LEVERAGE, _EIGENVALUE_ROUNDING * solution.condition)
        matches = marks.searchsorted(values - tolerance) < marks.searchsorted(values + tolerance)
        return np.asarray(candidates @ vectors[:, matches], dtype=np.float64)

    return marked_factor, matching_a_mark


def _across_levels(way: Clusters, solution: Solution) -> _Search | None:
    """Search the few clusters that take a trace of one or more from Z'Z, their cells included."""
    assert way.leverages is not None
    shifts = CellShifts.of(way, solution)
    suspects = np.flatnonzero(way.leverages["y"] + shifts.traces() > FULL_LEVERAGE).tolist()
    if not suspects:
        return None

    def fully_taken(sums: GroupSums) -> Floats:
        grams = sums.occupied()["grams"][-len(suspects) :]
        grams += [shifts.gram_of(cluster) for cluster in suspects]
        return full_directions(*np.linalg.eigh(grams))

    return grams_task(way.key, way.sums, suspects, solution), fully_taken


def _by_refits(way: Clusters, rows: FitRows, absorption: Absorption) -> _Search | None:
    """Search the few heavy clusters, where several factors are absorbed."""
    if way.sums.overall.top_leverage * way.sums["counts"].max() <= HEAVY:
        return None
    source = rows.open(labels=way.key)
    traces = source.reduce(lambda design: cluster_leverages(design, way.key, rows.solution))
    suspects = np.flatnonzero(traces.occupied()["y"] > HEAVY)
    if not len(suspects):
        return None

    def fully_taken(sums: GroupSums) -> Floats:
        heavy = suspects[heavy_among(sums.occupied()["grams"][-len(suspects) :])]
        return full_directions(*np.linalg.eigh(taken_by(rows, absorption, way, heavy.tolist())[0]))

    return grams_task(way.key, way.sums, suspects.tolist(), rows.solution), fully_taken


def cluster_leverages(design: Design, key: Key, solution: Solution) -> GroupSums:
    """Add up the leverages within levels by cluster, as "y". That is the trace of its Z'Z."""
    own = from_array(squared_norms(design, *projection(solution))[0])
    each = own / (design.counts() or constant(1))
    return GroupSums.of(design.unweighted().with_columns([], each), key, "cluster")


def grams_task(
    key: Key, groups: GroupSums, wanted: Sequence[int], solution: Solution
) -> Callable[[Design], GroupSums]:
    """Make the task that gives some groups' Z'Z, after that of all other rows together."""
    labels = groups.picked(wanted).levels().values
    number_of = {label: i for i, label in enumerate(labels)}

    def task(design: Design) -> GroupSums:
        own = key_labels(design.table, key, "cluster")
        numbers = own.recode(own.positions_in(number_of))  # all others are group -1
        return GroupSums.with_meat(design, (numbers,), "cluster", solution, kind=GRAMS)

    return task
