"""The scores of a location-scale fit: those of the mean, in its solution's basis, then of θ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._engine.source import Source
from hetreg._inference.least_squares_scores import lone_in_regression
from hetreg._inference.scores import Clusters, Scores, scaled_basis, scaled_columns
from hetreg._kernels.column import Column, constant
from hetreg._models.location_scale.likelihood import Likelihood, Point, ScaledRows
from hetreg._solve.checksum import FitRows, checksummed
from hetreg._solve.least_squares import least_squares
from hetreg._solve.predictor import LinearPredictor

_LEAST_CURVATURE = 0.05  # added to each row's e² / σ², so that a residual of zero keeps its row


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
    def units(self) -> Floats:
        """The unit of each parameter in the information."""
        return np.append(
            np.full(self.point.solution.k, self.likelihood.model.unit),
            np.ones(len(self.point.theta)),
        )

    @property
    def basis(self) -> Floats:
        """The matrix that takes the columns to the mean's basis, times the inverse information."""
        k, to_basis = self.point.solution.k, np.eye(len(self.information))
        to_basis[:k, :k] = scaled_basis(self.point.solution)
        basis: Floats = to_basis @ np.linalg.inv(self.information) * self.units
        return basis

    def model_based(self) -> Floats:
        """Give the inverse of the observed information."""
        meat: Floats = np.linalg.inv(self.information) * np.outer(self.units, self.units)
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

    def mean_regression(self) -> tuple[Source[Design], Floats]:
        """Give the mean's working regression, of e / σ on x / σ, and the basis of its scores."""
        solution = self.point.solution
        known = np.flatnonzero(~np.isnan(solution.coef))

        def working(design: Design) -> Design:
            rows, standardised = self._standardised(design)
            x, inverse = scaled_columns(design, solution), constant(1) / rows.noise
            return self._counted(design, rows, [x[j] * inverse for j in known], standardised)

        return self.likelihood.source.map(working), scaled_basis(solution)[known]

    def scale_regression(self) -> tuple[Source[Design], Floats]:
        """Do the same for θ. A row's curvature, and so its leverage, grows with e² / σ²."""

        def working(design: Design) -> Design:
            rows, standardised = self._standardised(design)
            squares = standardised * standardised
            root = (squares + _LEAST_CURVATURE).sqrt()
            x = [root * gradient for gradient in rows.gradients]
            return self._counted(design, rows, x, (squares - 1) / root)

        return self.likelihood.source.map(working), np.eye(len(self.point.theta))

    def _standardised(self, design: Design) -> tuple[ScaledRows, Column]:
        """Build the columns at the maximum, and e / σ."""
        rows = self.likelihood.rows(design, self.point.theta)
        residual = LinearPredictor.of(self.point.solution).residual(design)
        return rows, residual / rows.noise * (1 / self.likelihood.model.unit)

    @staticmethod
    def _counted(design: Design, rows: ScaledRows, x: list[Column], y: Column) -> Design:
        """Regress y on x, weighted only as the log likelihood is."""
        weights = rows.counts or (design.weights and design.weights.positive())
        return design.with_columns(x, y).changed(weights=weights, intercept=False)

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
