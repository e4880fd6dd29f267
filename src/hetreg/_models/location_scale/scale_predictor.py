"""Predictions of σ for new rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hetreg._base.errors import warn
from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._engine.per_row import values_of
from hetreg._fit.parts import breaks_collinearity
from hetreg._kernels.column import from_array
from hetreg._models.location_scale.likelihood import ScaleModel


class ScalePredictor(NamedTuple):
    """A model of the scale, at its estimate."""

    model: ScaleModel
    theta: Floats

    def terms(self, new: Design, z: Any) -> Design:
        """Build the scale's terms; missing in rows that break a collinearity of z."""
        model = self.model
        terms = new.changed(x=model.terms(new, z, strict=True), intercept=True)
        if len(model.used) == len(model.means):
            return terms
        broken = breaks_collinearity(
            model.factor, model.solution, terms.changed(x=model.columns(new, z))
        )
        return terms.also_requiring(from_array(np.where(broken, np.nan, 0)))

    def sigma(self, terms: Design) -> Floats:
        """Give σ; NaN where it is not positive."""
        sigma = self.model.unit * values_of(terms, self.model.relative(terms.x, self.theta))
        if negative := int((sigma <= 0).sum()):
            warn(f"σ is not positive in {negative:,} new rows, which get NaN; see link='log'")
        return np.where(sigma > 0, sigma, np.nan)
