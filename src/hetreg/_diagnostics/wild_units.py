"""What the wild bootstrap needs of each unit, which is a cluster or a row.

In the fit's orthonormal basis, a unit enters only through its score s = Z'e and its Gram matrix
P = Z'Z. The restrictions have orthonormal loadings C, and the estimate misses them by d, so the
restricted fit's score is s + P C'd. With N = I - C'C, the jackknife (WCR-B of MacKinnon, Nielsen
and Webb) redraws (I - PN)⁻¹ times that, and studentizes by the shifts C (I - P)⁻¹ s.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hetreg._base.memory import check_memory
from hetreg._base.types import Floats
from hetreg._data.keys import Key
from hetreg._engine.per_row import projected
from hetreg._inference.cluster_degrees import FULL_LEVERAGE, inverse_powers
from hetreg._inference.least_squares_scores import LeastSquaresScores
from hetreg._inference.leave_out import cluster_grams
from hetreg._models.linear.residuals import residuals_and_counts
from hetreg._models.linear.result import LinearFit


def _inverse_gaps(leverages: Floats) -> Floats:
    """Give 1 / (1 - h); zero for a row that fits itself."""
    return 1 / np.where(leverages > FULL_LEVERAGE, np.inf, 1 - leverages)


@dataclass(frozen=True)
class Units:
    """The units of q restrictions on k coefficients, with residuals scaled to a norm of one."""

    loadings: Floats  # C, (q, k)
    shifts: Floats  # the sample's own, (q, units)
    scores: Floats  # what is redrawn if the miss is zero, (units, k)
    scores_per_miss: Floats  # (q, units, k)
    to_shifts: Floats  # takes a unit's score to its shifts, (q, units, k)
    pulls: Floats  # takes a refit's move to what it removes from the shifts, (q, units, k)
    lone_share: float  # how much of the restrictions rests on units that fit themselves

    def __len__(self) -> int:
        return len(self.scores)

    @classmethod
    def of_clusters(cls, fit: LinearFit, key: Key, loadings: Floats, jackknife: bool) -> Self:
        """Take one pass. Any absorbed level must lie within one cluster."""
        (clusters,) = cluster_grams(LeastSquaresScores(fit.rows), [key])
        grams = clusters.sums["grams"]
        scores = clusters.sums["scores"][..., None] / math.sqrt(fit.estimate.solution.rss)
        leave_out, lone = inverse_powers(grams, 1)
        to_shifts = loadings @ leave_out if jackknife else np.tile(loadings, (len(grams), 1, 1))
        restricted = np.concatenate([scores, grams @ loadings.T], axis=2)
        if jackknife:  # (I - PN)⁻¹ = I + PN (I - NPN)⁻¹ N
            free = np.eye(fit.estimate.solution.k) - loadings.T @ loadings
            left_out = inverse_powers(free @ grams @ free, 1)[0] @ (free @ restricted)
            restricted += grams @ (free @ left_out)
        return cls(
            loadings,
            (to_shifts @ scores)[..., 0].T,
            restricted[..., 0].copy(),
            restricted[..., 1:].transpose(2, 0, 1).copy(),
            to_shifts.swapaxes(0, 1),
            (to_shifts @ grams).swapaxes(0, 1).copy(),
            float(((loadings @ lone) ** 2).sum()),
        )

    @classmethod
    def of_rows(cls, fit: LinearFit, loadings: Floats, jackknife: bool) -> Self:
        """Hold every row's z. Here P is zz', so each inverse is a division by 1 - h."""
        design, solution = fit.rows.open().whole("a bootstrap by row"), fit.estimate.solution
        size = design.table.n_rows * solution.k * 3 * (len(loadings) + 1)
        check_memory(size, "a bootstrap by row")
        residuals, counts, tally = residuals_and_counts(solution, design)
        fit.rows.verify(tally)
        z = projected(design, solution)[:, counts > 0].T
        residuals, tested = residuals[counts > 0] / math.sqrt(solution.rss), loadings @ z.T
        leverages = (z * z).sum(axis=1)
        leave_out = leave_out_restricted = np.ones(len(z))
        if jackknife:
            leave_out = _inverse_gaps(leverages)
            leave_out_restricted = _inverse_gaps(leverages - (tested * tested).sum(axis=0))
        return cls(
            loadings,
            tested * leave_out * residuals,
            z * (leave_out_restricted * residuals)[:, None],
            z * (leave_out_restricted * tested)[..., None],
            loadings[:, None] * leave_out[:, None],
            z * (leave_out * tested)[..., None],
            float((tested[:, leverages > FULL_LEVERAGE] ** 2).sum()),
        )

    def redrawn(self, weights: Floats, scores: Floats) -> tuple[Floats, Floats]:
        """Refit with each draw's weights. Gives misses (draws, q) and shifts (draws, q, units)."""
        moves = weights @ scores
        shifts = weights[:, None] * np.einsum("qgk,gk->qg", self.to_shifts, scores)
        shifts -= (moves @ self.pulls.reshape(-1, scores.shape[1]).T).reshape(shifts.shape)
        return moves @ self.loadings.T, shifts
