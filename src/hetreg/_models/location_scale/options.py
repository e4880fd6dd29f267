"""The arguments of location-scale regression, and the model of the scale that they give."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.options import one_of
from hetreg._base.types import PerRow
from hetreg._data.design import Design
from hetreg._data.predictors import Predictors
from hetreg._engine.problem import Problem, Reading, is_two_way, learn_auxiliary
from hetreg._engine.states import Factor
from hetreg._fit.regression import warn_of_collinearity
from hetreg._fit.weighting import Weighting
from hetreg._formula.auxiliary import auxiliary_columns
from hetreg._kernels.column import linear
from hetreg._models.location_scale.likelihood import ScaleModel
from hetreg._solve.least_squares import solve_factor


@dataclass(frozen=True)
class ScaleOptions:
    """The checked arguments of `location_scale`."""

    scale: Any
    link: str
    method: str
    weighting: Weighting
    cov: str
    cluster: PerRow = None

    def __post_init__(self) -> None:
        one_of("link", self.link, ("log", "identity"))
        one_of("method", self.method, ("ml", "reml"))
        one_of("cov", self.cov, ("auto", "sandwich", "classical", "none"))
        if self.weighting.kind == "probability" and (
            self.cov == "classical" or self.method == "reml"
        ):
            raise DataError("probability weights allow neither cov='classical' nor method='reml'")
        if is_two_way(self.cluster) or (self.cluster is not None and self.cov == "classical"):
            raise DataError("clusters need the sandwich covariance, and one way of clustering")

    def reading(self, reading: Reading) -> Reading:
        """Add the scale's inputs, and the clusters, to the row mask."""
        reading = reading.with_labels(cluster=self.cluster)
        return reading if self.scale is None else replace(reading, auxiliary={"scale": self.scale})

    def learn(self, problem: Problem) -> Predictors | None:
        """Learn the scale's predictors."""
        return None if self.scale is None else learn_auxiliary(problem.source, self.scale, "scale")


def scale_model(
    problem: Problem, predictors: Predictors | None, options: ScaleOptions, unit: float
) -> tuple[ScaleModel, tuple[str, ...]]:
    """Standardise the scale's independent terms. Also gives the names of all of them."""
    given = options.scale

    def scale_terms(design: Design) -> Factor:
        z = design.x if predictors is None else auxiliary_columns(predictors, design.table, given)
        return Factor.of(
            replace(design.unweighted(), x=z, witness=linear(design.x, np.zeros(len(design.x))))
        )

    factor = problem.source.reduce(scale_terms)
    solution = solve_factor(factor, True, underdetermined=True)
    names = ("Intercept", *(predictors or problem.predictors).names)
    if predictors is not None:
        warn_of_collinearity(names, solution)
    used = np.flatnonzero(~np.isnan(solution.coef[1:])).tolist()
    counted = options.weighting.kind in ("frequency", "probability")
    moments = (factor.means[:-1], factor.deviations)
    model = ScaleModel(predictors, used, *moments, factor, solution, options.link, unit, counted)
    return model, names
