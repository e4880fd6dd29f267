"""The result of feasible GLS."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from hetreg._base.options import lists_keywords
from hetreg._base.report import Grid, Report, number
from hetreg._base.results import frozen
from hetreg._base.types import Data, Floats, PerRow
from hetreg._fit.parts import coefficient_names
from hetreg._fit.weighting import HARVEY, GroupVariances, VarianceFunction
from hetreg._models.linear.result import LinearFit
from hetreg._models.linear.summary import linear_summary

_SHOWN_GROUPS = 20


@dataclass(frozen=True, repr=False, eq=False)
class FeasibleFit(LinearFit):
    """A `LinearFit` that keeps its estimated variances.

    Attributes
    ----------
    variances : dict or None
        Each group's estimated variance.
    variance_names, variance_coef : tuple and ndarray, or None
        The variance function: log variance = z @ variance_coef.
    iterations : int
        How many times the weights were estimated.
    """

    iterations: int

    def summary(self) -> Report:
        """Describe the fit, and its estimated variances."""
        if self.variance_coef is not None:
            rows = zip(self.variance_names or (), map(number, self.variance_coef), strict=True)
            return linear_summary(self, Grid(["Log variance", "Estimate"], list(rows)))
        groups, note = list((self.variances or {}).items()), []
        if len(groups) > _SHOWN_GROUPS:
            note = [f"The 5 smallest and largest of {len(groups):,} variances; .variances has all."]
            groups.sort(key=lambda pair: pair[1])
            groups = groups[:5] + groups[-5:]
        grid = Grid(["Group", "Variance"], [[str(label), number(v)] for label, v in groups])
        return linear_summary(self, grid, note)

    @property
    def variances(self) -> dict[Any, float] | None:
        """Each group's estimated variance; None for a variance function."""
        model = self.model.weighting.model
        if not isinstance(model, GroupVariances):
            return None
        return dict(zip(model.levels.values, model.variances.tolist(), strict=True))

    @property
    def variance_names(self) -> tuple[str, ...] | None:
        """The names of `variance_coef`."""
        model = self.model.weighting.model
        return coefficient_names(model.predictors) if isinstance(model, VarianceFunction) else None

    @property
    def variance_coef(self) -> Floats | None:
        """The coefficients of the log variance, with its level restored by the final scale."""
        model = self.model.weighting.model
        if not isinstance(model, VarianceFunction):
            return None
        coef = model.solution.coef.copy()
        coef[0] += HARVEY + 2 * math.log(self.sigma)
        return frozen(coef)

    @lists_keywords
    def predict_variance(self, new: Data, *, groups: PerRow = None, z: Any = None) -> Floats:
        """Give new rows' error variances, as prediction intervals use them.

        Parameters
        ----------
        new, groups, z
            As for `predict_interval`.

        Returns
        -------
        ndarray of shape (n,)
        """
        given = groups if z is None else z
        return self.sigma**2 / self.model.weighting.precision_of(
            self.predictor.new_rows(new), None, None, given
        )
