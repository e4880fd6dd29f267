"""Figures, drawn with matplotlib. Each takes `ax=`, returns its axes, and never calls show."""

from hetreg._base.extras import require

require("matplotlib", "plot")

from hetreg.plot._effects import coefficients, margins  # noqa: E402
from hetreg.plot._groups import group_lines  # noqa: E402
from hetreg.plot._influence import influence, qq  # noqa: E402
from hetreg.plot._maps import residual_map  # noqa: E402
from hetreg.plot._residual import (  # noqa: E402
    overview,
    residuals,
    residuals_by_predictor,
    spread_by_group,
    spread_level,
)
from hetreg.plot._spread import bands, boxcox_profile, calibration, quantile_path  # noqa: E402

__all__ = [
    "bands",
    "boxcox_profile",
    "calibration",
    "coefficients",
    "group_lines",
    "influence",
    "margins",
    "overview",
    "qq",
    "quantile_path",
    "residual_map",
    "residuals",
    "residuals_by_predictor",
    "spread_by_group",
    "spread_level",
]
