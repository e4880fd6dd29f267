"""The errors of absorbed levels' means, which predictions need beside those of the slopes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.per_row import evaluate, values_of
from hetreg._inference.degrees import Degrees, QuarticDegrees, pair_indices, unit_rows
from hetreg._inference.least_squares_scores import LeastSquaresScores
from hetreg._inference.row_degrees import RowDegrees
from hetreg._inference.sandwich import Sandwich
from hetreg._kernels.rows import MEAN_ERRORS
from hetreg._kernels.solution import COVARIANCE_CODES, Solution
from hetreg._solve.absorbed_factor import AbsorbedFactor

_WITHOUT_LEVERAGE = ("classical", "exact")
_MAX_QUARTIC_VALUES = 2**15


@dataclass(frozen=True)
class EffectErrors:
    """For each level's mean, and then their mixture: its covariance with z, and its variance."""

    with_slopes: Floats
    variances: Floats
    inverse_df: Floats  # of those variances
    quartics: list[tuple[float, QuarticDegrees]] | None  # see `_level_quartics`

    @classmethod
    def of(cls, regression: LeastSquaresScores, sandwich: Sandwich, by_weight: bool) -> Self:
        """Take a pass. Clusters say nothing of a level within one, so they get HC3's variance."""
        assert regression.absorption is not None
        factor, solution, name = regression.absorption.largest, regression.solution, sandwich.name
        weights, with_slopes = factor.weights, np.zeros((len(factor), solution.k))
        shares = factor.shares(by_weight)
        if name in (*_WITHOUT_LEVERAGE, "none") or regression.is_perfect:
            variances = _variance_of_a_row(regression, sandwich) / weights
        else:
            by_row, key = name in COVARIANCE_CODES, factor.key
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
            variances[factor.counts == 1] = np.nan  # leverage one
        inverse_df = (
            _level_inverse_degrees(regression) if sandwich.correction else np.zeros(len(shares))
        )
        inverse_df = np.append(
            inverse_df, np.nan_to_num((shares**2 * variances / mixed) ** 2) @ inverse_df
        )
        quartics = _level_quartics(sandwich.correction, factor, shares)
        return cls(
            np.vstack([with_slopes, shares @ with_slopes]),
            np.append(variances, mixed),
            inverse_df,
            quartics,
        )

    def inverse_degrees(
        self, new: Design, loadings: Floats, variance: Floats, slopes: Degrees
    ) -> Floats:
        """Give 1 / df of each prediction; in a large fit, from its two parts' (Satterthwaite)."""
        assert new.levels is not None
        level = np.nan_to_num(values_of(new, new.levels)).astype(np.intp)
        if self.quartics is None:
            own = np.minimum(self.variances[level] / variance, 1)
            of_slopes = np.nan_to_num(slopes.for_many().inverse(unit_rows(loadings)))
            return np.asarray(
                own**2 * self.inverse_df[level] + (1 - own) ** 2 * of_slopes, dtype=np.float64
            )
        inverse = np.empty(len(level))
        for each in np.unique(level).tolist():
            rows, (size, quartic) = level == each, self.quartics[each]
            inverse[rows] = quartic.inverse(
                unit_rows(np.column_stack([loadings[rows], np.full(rows.sum(), size)]))
            )
        return inverse

    def added_variance(self, new: Design, solution: Solution) -> Floats:
        """Give what its level's mean adds to the variance of each new row's prediction."""
        assert new.levels is not None
        codes, *x = evaluate(new, [new.levels, *new.x])[0]
        level = np.nan_to_num(codes).astype(np.intp)
        crossed = ((np.transpose(x) @ solution.bread) * self.with_slopes[level]).sum(axis=1)
        variance: Floats = 2 * crossed + self.variances[level]
        return variance


def _variance_of_a_row(regression: LeastSquaresScores, sandwich: Sandwich) -> float:
    """Read it off a meat that is a multiple of the identity, unless there are no slopes."""
    if regression.size:
        return float(sandwich.meat[0, 0])
    if sandwich.name == "classical" and not regression.is_perfect:
        return regression.solution.rss / sandwich.df
    return 1.0 if sandwich.name == "exact" else math.nan


def _level_inverse_degrees(regression: LeastSquaresScores) -> Floats:
    """Give 1 / (m - 1), for each level's effective number of rows m = (Σw)² / Σw²."""
    assert regression.absorption is not None
    factor = regression.absorption.largest
    key = factor.key

    def task(design: Design) -> GroupSums:
        assert design.leverage is not None
        each = (
            design.leverage / design.weights
            if design.frequency and design.weights
            else design.leverage
        )
        return GroupSums.of(design.with_columns([], each), key, "absorb")

    sizes = factor.weights / regression.rows.open().reduce(task).occupied()["y"]
    return np.asarray(1 / np.maximum(sizes - 1, 1), dtype=np.float64)


def _level_quartics(
    degrees: Degrees | None, factor: AbsorbedFactor, shares: Floats
) -> list[tuple[float, QuarticDegrees]] | None:
    """In a small fit, take each level's mean as one more direction of the basis.

    Gives a prediction's loading on that direction, and the quartic in all its loadings.
    """
    if not isinstance(degrees, RowDegrees) or degrees.profile.threshold:
        return None
    profile = degrees.profile
    if len(factor) * len(pair_indices(len(degrees.bread) + 1)[0]) ** 2 > _MAX_QUARTIC_VALUES:
        return None
    level, quartics = profile.levels.astype(np.intp), []
    for mixture in np.vstack([np.eye(len(factor)), shares]):
        loadings = mixture / np.sqrt(factor.weights)
        size = float(np.linalg.norm(loadings))
        influence = np.sqrt(profile.absorbed) * loadings[level] / size
        quartics.append(
            (size, QuarticDegrees(degrees.quartic(np.column_stack([profile.z, influence]))))
        )
    return quartics
