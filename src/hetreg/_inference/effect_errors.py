"""The errors of absorbed levels' means, which predictions need beside those of the slopes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.per_row import evaluate
from hetreg._inference.least_squares_scores import LeastSquaresScores
from hetreg._inference.sandwich import Sandwich
from hetreg._kernels.rows import MEAN_ERRORS
from hetreg._kernels.solution import COVARIANCE_CODES, Solution

_WITHOUT_LEVERAGE = ("classical", "exact")


@dataclass(frozen=True)
class EffectErrors:
    """For each level's mean, and then their mixture: its covariance with z, and its variance."""

    with_slopes: Floats
    variances: Floats

    @classmethod
    def of(cls, regression: LeastSquaresScores, sandwich: Sandwich, shares: Floats) -> Self:
        """Take a pass. Clusters say nothing of a level within one, so they get HC3's variance."""
        absorption, solution, name = regression.absorption, regression.solution, sandwich.name
        assert absorption is not None
        weights, with_slopes = absorption.weights, np.zeros((absorption.rank, solution.k))
        if name in (*_WITHOUT_LEVERAGE, "none") or regression.is_perfect:
            variances = sandwich.meat[0, 0] / weights
        else:
            by_row, key = name in COVARIANCE_CODES, absorption.key
            code = COVARIANCE_CODES[name if by_row else "HC3"]
            top = regression.row_meat(name).top_leverage if name == "HC5" else 0
            sums = regression.rows.open().reduce(
                lambda d: GroupSums.with_meat(d, key, "absorb", solution, code, MEAN_ERRORS, 0, top)
            )
            regression.rows.verify(sums.occupied().overall)
            variances = sums["squares"] / weights**2
            if by_row:
                with_slopes = sums["scores"] / weights[:, None]
        mixed = shares**2 @ variances
        if name not in _WITHOUT_LEVERAGE:
            variances[absorption.counts == 1] = np.nan  # leverage one
        return cls(np.vstack([with_slopes, shares @ with_slopes]), np.append(variances, mixed))

    def added_variance(self, new: Design, solution: Solution) -> Floats:
        """Give what its level's mean adds to the variance of each new row's prediction."""
        assert new.levels is not None
        codes, *x = evaluate(new, [new.levels, *new.x])[0]
        level = np.nan_to_num(codes).astype(np.intp)
        crossed = ((np.transpose(x) @ solution.bread) * self.with_slopes[level]).sum(axis=1)
        variance: Floats = 2 * crossed + self.variances[level]
        return variance
