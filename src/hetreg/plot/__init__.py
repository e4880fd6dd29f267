"""Figures, drawn with matplotlib. Each takes `ax=`, returns its axes, and never calls show."""

from hetreg._extras import require

require("matplotlib", "plot")

from hetreg.plot.effects import coefficients, margins  # noqa: E402
from hetreg.plot.maps import residual_map  # noqa: E402
from hetreg.plot.residual import (  # noqa: E402
    overview,
    residuals,
    residuals_by_predictor,
    spread_by_group,
    spread_level,
)

__all__ = [
    "coefficients",
    "margins",
    "overview",
    "residual_map",
    "residuals",
    "residuals_by_predictor",
    "spread_by_group",
    "spread_level",
]
