"""Covariances that trust the model, and so need no pass over the rows."""

from __future__ import annotations

import math

import numpy as np

from hetreg._inference.covariance import Covariance, Inputs
from hetreg._inference.sandwich import Sandwich
from hetreg._inference.scores import Scores


class NoCovariance(Covariance):
    """Coefficients alone."""

    name = "none"

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs

    def inputs(self) -> Inputs:
        """Keep any labels in the row mask, so that `with_cov` can use them."""
        return self._inputs

    def estimate(self, scores: Scores) -> Sandwich:
        """Give NaN."""
        return scores.unknown(self.name)


class Classical(Covariance):
    """The inverse of the information: σ² (X'WX)^-1 for least squares."""

    name = "classical"

    def estimate(self, scores: Scores) -> Sandwich:
        """Ask the model."""
        return Sandwich(self.name, scores.model_based(), scores.n - scores.rank)


class Exact(Covariance):
    """(X'WX)^-1, for known variances: no scale is estimated, and tests use the normal."""

    name = "exact"
    needs_working_regression = True
    needs_residuals = False

    def estimate(self, scores: Scores) -> Sandwich:
        """Give the identity, since the basis is orthonormal."""
        return Sandwich(self.name, np.eye(scores.size), math.inf)
