"""The covariance of feasible GLS, corrected for weights that come from the same residuals.

The estimate b depends on the first-step estimate b0 through the weights. With D = db/db0
(Windmeijer 2005), a row's influence is its own plus D times its influence on b0. If the weights
are iterated to a fixed point, it is (I - D)^-1 times its own.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.options import one_of
from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._data.keys import Key
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.states import Factor, Meat
from hetreg._fit.weighting import VarianceFunction
from hetreg._inference.covariance import Covariance
from hetreg._inference.least_squares_scores import LeastSquaresScores
from hetreg._inference.request import CovarianceRequest, choose_covariance
from hetreg._inference.sandwich import Sandwich
from hetreg._inference.scores import Scores
from hetreg._kernels.column import from_array
from hetreg._kernels.rows import SCORES
from hetreg._kernels.solution import COVARIANCE_CODES, CUBIC_CODE, Solution


class Steps(Protocol):
    """How the weights came about."""

    def corrected(self, scores: LeastSquaresScores) -> Sandwich:
        """Estimate the covariance."""


@dataclass(eq=False)
class FeasibleScores(LeastSquaresScores):
    """The last step's scores, and the steps before it."""

    steps: Steps | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"steps": None}


@dataclass
class Corrected(Covariance):
    """Allows for each row's effect on the weights."""

    satterthwaite: bool  # degrees of freedom from the rows under the final weights, not n - k
    name = "corrected"

    def estimate(self, scores: Scores) -> Sandwich:
        """Ask the steps."""
        scores.rows.open()
        assert isinstance(scores, FeasibleScores) and scores.steps is not None
        sandwich = scores.steps.corrected(scores)
        if self.satterthwaite:
            sandwich.correction = scores.row_degrees()
        return sandwich


def feasible_covariance(request: CovarianceRequest) -> Covariance:
    """Add "corrected" to the covariances of least squares, as the default without labels."""
    name = request.name(["corrected"])
    if name == "corrected" and request.has_labels:
        raise DataError("cov='corrected' takes no clusters or strata")
    if name not in ("auto", "corrected") or request.has_labels:
        return choose_covariance(request)
    usual = "satterthwaite" if name == "auto" else "residual"
    return Corrected(one_of("df", request.df or usual, ("satterthwaite", "residual")) != "residual")


def _group_scores(
    scores: LeastSquaresScores, key: Key, code: int, inverse_powers: int
) -> GroupSums:
    solution = scores.solution
    sums = scores.rows.open().reduce(
        lambda design: GroupSums.with_meat(
            design, key, "groups", solution, code, SCORES, inverse_powers
        )
    )
    scores.rows.verify(sums.occupied().overall)
    return sums


def _group_derivative(final: GroupSums, earlier_scores: Floats) -> Floats:
    """Give D. A group's variance moves by -2 / size times the score that it was estimated at."""
    slopes = final["scores"] * (2 / final["counts"])[:, None]
    derivative: Floats = np.einsum("gi,gj->ij", slopes, earlier_scores)
    return derivative


@dataclass
class GroupSteps:
    """Variances by group, from the OLS residuals."""

    key: Key
    factor: Factor
    ols: Solution
    residual_sums: GroupSums

    def corrected(self, scores: LeastSquaresScores) -> Sandwich:
        """Use HC3's residuals."""
        solution, k, sums = scores.solution, scores.size, self.residual_sums
        final = _group_scores(scores, self.key, COVARIANCE_CODES["HC3"], 2)
        products = np.column_stack([sums["y"], sums["xy"]]) if solution.intercept else sums["xy"]
        products = products + np.outer(sums["y"], self.ols.shift[:k] - solution.shift[:k])
        earlier = np.einsum(
            "gi,ij,g->gj", products, solution.basis[:k, :k], sums["counts"] / sums["yy"]
        )
        return _two_step(scores, final.overall, self.factor, _group_derivative(final, earlier))


@dataclass
class IteratedGroups:
    """Variances by group, at their fixed point."""

    key: Key

    def corrected(self, scores: LeastSquaresScores) -> Sandwich:
        """Pass the meat of e² / (1 - h)³ through (I - D)^-1."""
        final, k = _group_scores(scores, self.key, CUBIC_CODE, 0), scores.size
        carry = np.linalg.inv(np.eye(k) - _group_derivative(final, final["scores"]))
        meat, blind = (carry @ matrix @ carry.T for matrix in final.overall.matrices(k))
        return scores.sandwich(Corrected.name, (meat + meat.T) / 2, blind)


@dataclass
class FunctionSteps:
    """A variance function, fitted to the OLS residuals."""

    model: VarianceFunction
    given: Any
    factor: Factor

    def corrected(self, scores: LeastSquaresScores) -> Sandwich:
        """Use HC2's residuals. A weight goes as |e|^(-2h), for h in the variance regression."""
        solution, model, given = scores.solution, self.model, self.given

        def meats(design: Design) -> Meat:
            return Meat.of(design.with_leverage(), solution, COVARIANCE_CODES["HC2"], 0, 2)

        def own_influence(design: Design) -> Factor:
            assert design.weights is not None
            z = model.design(design.table, given, False).also_requiring(
                *design.required, *design.x, design.y
            )
            return Factor.of(design.changed(weights=design.weights * from_array(model.leverage(z))))

        state, influence = scores.rows.open().reduce_all(meats, own_influence)
        scores.rows.verify(state)
        root = influence.rows_in_basis(solution)
        return _two_step(scores, state, self.factor, 2 * root.T @ root)


def _two_step(
    scores: LeastSquaresScores, state: Meat, first: Factor, derivative: Floats
) -> Sandwich:
    """Combine the meats of w, 1 and 1/w. `first` is the factor of the unweighted rows."""
    solution, k = scores.solution, scores.size
    mixed, unweighted = state.divided_meats(k)
    root, known = first.rows_in_basis(solution), ~np.isnan(solution.coef)
    inverse = np.linalg.inv(np.linalg.qr(root[:, known])[1])
    carry = np.zeros((k, k))
    carry[:, known] = derivative[:, known] @ inverse @ inverse.T
    meat = state.matrix(k) + 2 * carry @ mixed + carry @ unweighted @ carry.T
    return scores.sandwich(Corrected.name, (meat + meat.T) / 2, state.blind(k))
