"""The scores of a location-scale fit: those of the mean, in its solution's basis, then of θ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._inference.covariance import Covariance, Inputs
from hetreg._inference.least_squares_scores import lone_in_regression
from hetreg._inference.request import (
    CovarianceRequest,
    choose_for_scores,
    labelled_name,
    plain_sandwich_name,
)
from hetreg._inference.sandwich import Sandwich
from hetreg._inference.scores import Clusters, Scores, scaled_basis, scaled_columns
from hetreg._models.location_scale.likelihood import Likelihood, Point
from hetreg._solve.checksum import FitRows, checksummed
from hetreg._solve.least_squares import least_squares


@dataclass(eq=False)
class ScaleScores(Scores):
    """The likelihood at its maximum. `rows` are weighted by their fitted variances."""

    rows: FitRows
    likelihood: Likelihood
    point: Point
    information: Floats  # observed, with the mean in units of the model's `unit`
    nobs: int
    weights_repeat: bool

    @property
    def n(self) -> int:
        """The observations."""
        return self.nobs

    @property
    def rank(self) -> int:
        """The parameters of both models."""
        return self.point.solution.rank + len(self.point.theta)

    @property
    def noise(self) -> float:
        """Zero, since the two models' scores have different units."""
        return 0.0

    @property
    def _units(self) -> Floats:
        return np.append(
            np.full(self.point.solution.k, self.likelihood.model.unit),
            np.ones(len(self.point.theta)),
        )

    @property
    def basis(self) -> Floats:
        """The matrix that takes the columns to the mean's basis, times the inverse information."""
        k, to_basis = self.point.solution.k, np.eye(len(self.information))
        to_basis[:k, :k] = scaled_basis(self.point.solution)
        basis: Floats = to_basis @ np.linalg.inv(self.information) * self._units
        return basis

    def model_based(self) -> Floats:
        """Give the inverse of the observed information."""
        meat: Floats = np.linalg.inv(self.information) * np.outer(self._units, self._units)
        return meat

    def columns(self, design: Design) -> Design:
        """Build the derivatives of each row's log likelihood."""
        given, solution = design.given(), self.point.solution
        rows = self.likelihood.rows(design.original or given, self.point.theta)
        checked, residual = checksummed(design, solution)
        standardised = residual / rows.noise * (1 / self.likelihood.model.unit)
        pull, excess = standardised / rows.noise, standardised * standardised - 1
        x = [pull * column for column in scaled_columns(design, solution)]
        x += [excess * gradient for gradient in rows.gradients]
        return checked.changed(x=x, weights=rows.counts or given.counts())

    def lone_directions(self, ways: Sequence[Clusters]) -> Floats:
        """Give those of the mean's design and, with clusters, of the scale's."""
        k, keys, likelihood = self.point.solution.k, [way.key for way in ways], self.likelihood
        lone = np.zeros_like(self.information)
        lone[:k, :k] = lone_in_regression(self.rows, keys)
        if keys:

            def on_terms(design: Design) -> Design:
                terms = likelihood.model.terms(design, likelihood.given)
                return design.with_columns(terms, design.y, intercept=True)

            source = likelihood.source.map(on_terms)
            solution = least_squares(source, True)[1]
            bread = solution.bread / np.abs(solution.bread).max()
            lone[k:, k:] = bread @ lone_in_regression(FitRows(source, solution), keys) @ bread.T
        return lone


@dataclass
class Renamed(Covariance):
    """A covariance under the name that this model gives it."""

    name: str
    covariance: Covariance

    def inputs(self) -> Inputs:
        """List those of the covariance."""
        return self.covariance.inputs()

    def estimate(self, scores: Scores) -> Sandwich:
        """Estimate the covariance."""
        return replace(self.covariance.estimate(scores), name=self.name)


def scale_covariance(request: CovarianceRequest) -> Covariance:
    """Add "sandwich", which follows the labels, to the covariances that need only scores."""
    if request.name(["sandwich"]) not in ("auto", "sandwich"):
        return choose_for_scores(request, "location-scale regression")
    suited = choose_for_scores(
        replace(request, cov=plain_sandwich_name(request)), "location-scale regression"
    )
    return Renamed(labelled_name("sandwich", request), suited)
