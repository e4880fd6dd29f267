"""Robust covariances for groups that are too small for a sandwich of their own.

All groups share a working model of how a whitened error's variance changes within a group: as a
product of powers of the row's weight, its distance from the group's centre, and its predictors.
A row's variance is then a mixture of that model and its own squared residual. The smaller the
row's share in the estimates, the more its residual counts, so that in large groups this is the
usual sandwich. The priors and the mixture's constants were chosen by simulation.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hetreg._base.types import Floats
from hetreg._groups.estimates import hotelling_terms
from hetreg._inference.cluster_degrees import FULL_LEVERAGE

# Normal priors on the powers. That of the weight is 0 for precisions and 1 for idle weights. The
# others centre on 0, and the predictors share one prior variance among them.
_PRIOR_WEIGHT_POWER, _PRIOR_WEIGHT_PRECISION, _PRIOR_PRECISION = 0.75, 3.0, 4.0
_POWER_TOLERANCE, _LONGEST_STEP, _MOST_STEPS = 0.01, 0.5, 20
_WIDEST_LOG_VARIANCE = 12.0  # about the group's mean; it keeps the reweighted fits well conditioned
# A residual counts as much as the model if its row has this share in the estimates; in a group
# with `_HALFWAY_DEGREES`, half this share.
_HALF_TRUSTED_SHARE, _HALFWAY_DEGREES = 0.5, 40
_LEAST_GAP = 0.5  # 1 - h, below which the bound on a sandwich's variance is too loose


def _gram(columns: Floats, weights: Floats) -> Floats:
    """Give each group's weighted cross products of columns of shape (groups, k, rows)."""
    return columns * weights[:, None] @ columns.mT


def _quadratic(columns: Floats, matrices: NDArray[Any]) -> Floats:
    """Give z'Az for each row."""
    forms: Floats = np.einsum("gir,gir->gr", matrices @ columns, columns)
    return forms


@dataclass(frozen=True)
class PaddedGroups:
    """Groups of similar sizes, with the rows along the last axis. Padding has a count of zero."""

    basis: Floats  # each group's whitened design, made orthonormal
    bread: Floats  # takes that basis to the coefficients
    residuals: Floats  # whitened
    counts: Floats
    leverages: Floats
    terms: Floats  # of the working model: log weight, log distance, tamed predictors
    dof: Floats

    @classmethod
    def of(
        cls, x: Floats, y: Floats, weights: Floats, counts: Floats, standardised: Floats
    ) -> Self:
        """Fit each group. Padding needs finite values, and a positive weight."""
        root_weights = np.sqrt(weights)
        x, y = x * root_weights[:, None], y * root_weights
        bread = np.linalg.inv(np.linalg.qr((x * np.sqrt(counts)[:, None]).mT, mode="r"))
        basis = bread.mT @ x * (counts > 0)[:, None]
        residuals = y - np.einsum("gir,gi->gr", basis, np.einsum("gir,gr->gi", basis, counts * y))
        leverages = np.einsum("gir,gir->gr", basis, basis)
        sizes, total_weights = counts.sum(axis=1), (counts * weights).sum(axis=1, keepdims=True)
        distances = leverages * total_weights / weights  # 1 + the squared Mahalanobis distance
        tamed = np.arcsinh(2 * standardised)  # a logarithm in both tails
        terms = np.hstack([np.log(weights)[:, None], np.log1p(distances)[:, None], tamed])
        terms -= terms @ counts[..., None] / sizes[:, None, None]
        return cls(basis, bread, residuals, counts, leverages, terms, sizes - x.shape[1])

    def _relative_variances(self, powers: Floats) -> Floats:
        return np.exp(np.clip(powers @ self.terms, -_WIDEST_LOG_VARIANCE, _WIDEST_LOG_VARIANCE))

    def _reweighted(self, variances: Floats) -> tuple[Floats, Floats, Floats]:
        """Refit under relative variances. Gives whitened squares, their scale, and leverages."""
        precisions = self.counts / variances
        inverse = np.linalg.inv(_gram(self.basis, precisions))
        shift = inverse @ (self.basis @ (precisions * self.residuals)[..., None])
        squares = (self.residuals - (shift.mT @ self.basis)[:, 0]) ** 2 / variances
        scale = (self.counts * squares).sum(axis=1) / self.dof
        return squares, scale[:, None], _quadratic(self.basis, inverse) / variances

    def score(self, powers: Floats) -> tuple[Floats, Floats]:
        """Give the powers' REML score, with a free scale for each group, and their information."""
        squares, scale, leverages = self._reweighted(self._relative_variances(powers))
        freedom = self.counts * (1 - leverages)
        terms = self.terms - self.terms @ freedom[..., None] / self.dof[:, None, None]
        score = np.einsum("gtr,gr->t", terms, self.counts * squares / scale) / 2
        return score, _gram(terms, freedom).sum(axis=0) / 2

    def covariances(self, powers: Floats, p: int) -> tuple[Floats, Floats, Floats]:
        """Give those of the last p coefficients, their degrees of freedom, and their inflation."""
        relative = self._relative_variances(powers)
        scale, counts, gaps = self._reweighted(relative)[1], self.counts, 1 - self.leverages
        influence, bread = self.basis[:, -p:], self.bread[:, -p:, -p:]  # it is upper triangular
        modelled = _gram(self.basis, counts * relative)
        precision = np.linalg.inv(modelled[:, -p:, -p:])
        shares = relative * _quadratic(influence, precision)  # they add up to p
        half_trusted = (_HALF_TRUSTED_SHARE * self.dof / (self.dof + _HALFWAY_DEGREES))[:, None]
        trust = np.where(self.leverages < FULL_LEVERAGE, half_trusted / (half_trusted + shares), 0)
        expected_squares = relative * (2 * gaps - 1) + _quadratic(self.basis, modelled)
        own_scale = self.residuals**2 / np.where(expected_squares > 0, expected_squares, np.inf)
        variances = relative * (trust * own_scale + (1 - trust) * scale)
        vcov = bread @ _gram(influence, counts * variances) @ bread.mT

        # The sandwich's total variance is about 2 Σ share² / (1 - h), of which the scale accounts
        # for 2 p / dof. What is left is noise in its shape, which is matched to a Wishart.
        excess = shares / np.maximum(gaps, _LEAST_GAP) - 1 / self.dof[:, None]
        noise = 2 * (counts * trust * shares * excess).sum(axis=1) / (1 + 2 / self.dof)
        # An inefficient estimate's error shows in the residuals too, so less of the noise counts.
        best = np.linalg.inv(_gram(self.basis, counts / relative))[:, -p:, -p:]
        counted = np.sqrt(np.einsum("gij,gji->g", precision, best) / p)
        # The model's part keeps the mixture far from singular, so η is at least 2 p.
        inverse_eta = np.clip(counted * noise / (p * (p + 1)), 0, 1 / (2 * p))
        inflation, inverse_dof = hotelling_terms(inverse_eta, p)
        return vcov, 1 / (counted / self.dof + inverse_dof), inflation


def shared_powers(stacks: Sequence[PaddedGroups]) -> Floats:
    """Find the working model's most probable powers, by Fisher scoring."""
    n_predictors = stacks[0].terms.shape[1] - 2
    predictors = np.full(n_predictors, _PRIOR_PRECISION * n_predictors)
    prior_precision = np.diag([_PRIOR_WEIGHT_PRECISION, _PRIOR_PRECISION, *predictors])
    powers = prior = np.append(_PRIOR_WEIGHT_POWER, np.zeros(n_predictors + 1))
    for _ in range(_MOST_STEPS):
        scores, informations = zip(*(stack.score(powers) for stack in stacks), strict=True)
        score = sum(scores) - prior_precision @ (powers - prior)
        step = np.linalg.solve(sum(informations) + prior_precision, score)
        length = np.abs(step).max()
        powers = powers + step / max(length / _LONGEST_STEP, 1)
        if length < _POWER_TOLERANCE:
            break
    return powers
