"""From a covariance's name to its meat."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.options import one_of
from hetreg._data.design import Design
from hetreg._engine.source import Source
from hetreg._inference.sandwich import Covariance
from hetreg._kernels.solution import COVARIANCE_CODES, Solution
from hetreg._solve.least_squares import row_meat

CLUSTERED = ("CR0", "CR1", "CR2", "CR3", "design")
_NAMES = ("auto", *COVARIANCE_CODES, "exact", "corrected", *CLUSTERED)
_DEFAULTS = {"known": "exact", "omega": "classical", "estimated": "corrected"}


def resolve(cov: str, weight_kind: str | None) -> str:
    """Check a covariance's name against the kind of weights, and settle "auto"."""
    name = one_of("cov", cov, _NAMES)
    if name == "classical" and weight_kind == "probability":
        raise DataError("probability weights have no classical covariance; use cov='HC3'")
    if name == "exact" and weight_kind != "known":
        raise DataError("cov='exact' needs known variances, as in gls(..., variances=)")
    if name == "corrected" and weight_kind != "estimated":
        raise DataError("cov='corrected' is for the estimated weights of fgls")
    return _DEFAULTS.get(weight_kind or "", "HC3") if name == "auto" else name


def estimate(name: str, solution: Solution, source: Callable[[], Source[Design]]) -> Covariance:
    """Estimate a covariance. The source is asked for only if a pass is needed."""
    k, df = solution.k, solution.n - solution.rank
    if name == "exact":
        return Covariance(name, np.eye(k), math.inf)
    if name == "none" or solution.rss == 0:
        return Covariance(name, np.full((k, k), np.nan), df)
    if name == "classical":
        return Covariance(name, np.eye(k) * (solution.rss / df), df)
    state = row_meat(source(), solution, name)
    matrices = state.matrices(k)
    blind = matrices[1] if state.top_leverage > 0.5 and matrices[1].any() else None
    return Covariance(name, matrices[0], df, solution.noise / math.sqrt(solution.n), blind)
