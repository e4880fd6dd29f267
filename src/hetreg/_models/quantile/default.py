"""The default covariance of quantile regression, which allows for how little the rows may say.

Its bread has the densities of `window`. It adds the jackknife's term for each row of high leverage
that a line passes through, and its degrees of freedom count the rows that inform the densities.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from hetreg._base.types import Floats
from hetreg._inference.cluster_degrees import FULL_LEVERAGE
from hetreg._inference.covariance import Covariance, Inputs
from hetreg._inference.degrees import Degrees
from hetreg._inference.least_squares_scores import LeastSquaresScores
from hetreg._inference.sandwich import Sandwich
from hetreg._inference.scores import Scores
from hetreg._inference.working import spanning_rows, with_blocks, working_meat
from hetreg._models.quantile.scores import QuantileScores, block_diagonal, with_density

_HEAVY = 0.05  # the leverage from which one row can carry a line with it


@dataclass(eq=False)
class WindowDegrees(Degrees):
    """For the rows within the window: 1 + its share of Bell and McCaffrey's for all rows.

    A meat from clusters or strata is uncertain too, and adds its own 1 / df.
    """

    design: Degrees
    shares: Floats  # of each quantile's window
    meats: list[Degrees | float]  # each quantile's

    def of_quantile(self, index: int) -> WindowDegrees:
        """Give those of one quantile."""
        return WindowDegrees(self.design, self.shares[[index]], [self.meats[index]])

    def inverse(self, units: Floats) -> Floats:
        """Give 1 / df for functions of one quantile's coefficients."""
        (meat,), of_design = self.meats, self.design.inverse(units)
        of_meat = meat.inverse(units) if isinstance(meat, Degrees) else 1 / meat
        inverse: Floats = np.minimum(of_design / (of_design + self.shares[0]) + of_meat, 1)
        return inverse

    def hotelling(self, loadings: Floats) -> float:
        """Give those of a joint test, from the directions that it involves at any quantile."""
        q, meat = len(loadings), self.meats[0]
        directions = spanning_rows(loadings.reshape(q * len(self.shares), -1))
        of_window = q + float(self.shares.min()) * self.design.hotelling(directions)
        of_meat = meat.hotelling(directions) if isinstance(meat, Degrees) else meat
        return max(1 / (1 / of_window + 1 / of_meat), q)

    def for_many(self) -> Degrees:
        """Give the form that costs least for each of many functions."""
        meats = [each.for_many() if isinstance(each, Degrees) else each for each in self.meats]
        return WindowDegrees(self.design.for_many(), self.shares, meats)


@dataclass
class WindowCovariance(Covariance):
    """The sandwich of the window's densities."""

    name: str
    meats: tuple[Covariance, Covariance] | None  # with labels: plain, and least squares' default
    has_own_degrees: bool

    def inputs(self) -> Inputs:
        """List the labels."""
        return self.meats[0].inputs() if self.meats else Inputs()

    def estimate(self, scores: Scores) -> Sandwich:
        """Estimate the densities, the meat and the degrees of freedom."""
        scores = with_density(scores, "window")
        quantiles = range(len(scores.q))
        of_meats: list[Degrees | float] = [math.inf for _ in quantiles]
        if self.meats:
            plain, adjusted = self.meats
            sandwich = replace(plain.estimate(scores), name=self.name)
            each = [working_meat(adjusted, *scores.signs_regression(i)) for i in quantiles]
            sandwich.meat = with_blocks(sandwich.meat, [own.meat for own in each])
            of_meats = [own.degrees or sandwich.df for own in each]
        else:
            has_lone = scores.sample.leverages.max() > FULL_LEVERAGE
            lone = scores.lone_directions([]) if has_lone else None
            sandwich = scores.sandwich(self.name, scores.model_based(), lone)
        sandwich.meat += block_diagonal([_heavy_rows_meat(scores, i) for i in quantiles])
        if self.has_own_degrees and (design := LeastSquaresScores(scores.rows).row_degrees()):
            shares = np.array([window.share for window in scores.sample.windows])
            sandwich.correction = WindowDegrees(design, shares, of_meats)
        return sandwich


def _heavy_rows_meat(scores: QuantileScores, i: int) -> Floats:
    """Give HC3's terms for the heavy rows on a line, which show nothing of their own spread.

    Their residuals come from one refit without them.
    """
    sample, q, coef = scores.sample, scores.q[i], scores.coef[i]
    dense, heavy = sample.dense, sample.leverages > _HEAVY
    if heavy.any():
        heavy &= dense.residuals(coef) == 0
    if not heavy.any():
        return np.zeros((scores.rows.solution.k,) * 2)
    refit = dense.holding_out(heavy * dense.w).solve(q, coef, sample.n)[0]
    w, rows = dense.w[heavy], np.flatnonzero(heavy)
    pulls = dense.residuals(refit)[heavy] * (np.sqrt(w) if sample.weight_kind == "frequency" else w)
    moves = (dense.z[:, rows] * (pulls / scores.sum_weights)).T @ scores.to_effects
    meat: Floats = moves.T @ moves
    return meat
