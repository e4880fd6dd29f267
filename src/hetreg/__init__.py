"""Regression under unequal error variances: detect it, correct for it, model it.

Each name is imported on first use, so that importing the package costs almost nothing.
Type checkers read __init__.pyi.
"""

import importlib

_EXPORTS = {
    "_config": ["__version__", "get_include", "show_config"],
    "_errors": ["ConvergenceError", "DataError", "HetregWarning"],
    "_results": ["TestResult"],
    "models.batch_fit": ["BatchFit"],
    "diagnostics.margins": ["margins"],
    "diagnostics.mean": ["curvature", "vif"],
    "diagnostics.overview": ["diagnose"],
    "diagnostics.score_tests": ["breusch_pagan", "cook_weisberg", "white"],
    "diagnostics.spread": ["equal_variances", "goldfeld_quandt", "spread_level"],
    "diagnostics.wild": ["wild_bootstrap"],
    "groups.compare": ["compare_means", "compare_means_from_stats", "compare_regressions"],
    "groups.result": ["GroupComparison"],
    "models.propensity": ["ipw"],
    "models.fgls": ["FeasibleFit", "fgls"],
    "report.comparison": ["compare_fits"],
    "diagnostics.calibration": ["calibration"],
    "models.location_scale": ["location_scale"],
    "models.location_scale_fit": ["LocationScaleFit"],
    "models.quantile": ["quantile"],
    "models.quantile_fit": ["QuantileFit", "QuantileFits"],
    "models.transformed": ["TransformedFit", "transformed"],
    "models.boxcox": ["boxcox"],
    "models.gls": ["gls", "whiten"],
    "models.linear_fit": ["LinearFit"],
    "models.wls": ["ols", "wls"],
}
_SUBMODULES = ["batch", "datasets", "plot", "sklearn", "stream"]
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(name for name in _HOMES if name[0] != "_")


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return importlib.import_module(f"hetreg.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'hetreg' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"hetreg.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_SUBMODULES])
