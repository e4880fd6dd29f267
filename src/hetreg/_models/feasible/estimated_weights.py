"""The covariance of feasible GLS, corrected for weights that come from the same residuals.

The estimate b depends on the first-step estimate b0 through the weights. With D = db/db0
(Windmeijer 2005), a row's influence is its own plus D times its influence on b0. If the weights
are iterated to a fixed point, it is (I - D)^-1 times its own.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from hetreg._base.types import Floats
from hetreg._engine.states import Factor, Meat
from hetreg._inference.sandwich import Covariance
from hetreg._kernels.solution import Solution


def _covariance(meat: Floats, state: Meat, solution: Solution, carry: Floats) -> Covariance:
    blind = state.matrices(solution.k)[1]
    noise, df = solution.noise / math.sqrt(solution.n), solution.n - solution.rank
    plain = Covariance("corrected", (meat + meat.T) / 2, df, noise)
    return replace(plain, blind=carry @ blind @ carry.T) if blind.any() else plain


def two_step(state: Meat, solution: Solution, first: Factor, derivative: Floats) -> Covariance:
    """Combine the meats of w, 1 and 1/w. `first` is the factor of the unweighted rows."""
    weighted, _, mixed, unweighted = state.matrices(solution.k)
    rows, known = first.rows_in_basis(solution), ~np.isnan(solution.coef)
    inverse = np.linalg.inv(np.linalg.qr(rows[:, known])[1])
    carry = np.zeros_like(weighted)
    carry[:, known] = derivative[:, known] @ inverse @ inverse.T
    meat = weighted + 2 * carry @ mixed + carry @ unweighted @ carry.T
    return _covariance(meat, state, solution, np.eye(solution.k))


def iterated(state: Meat, solution: Solution, derivative: Floats) -> Covariance:
    """Pass the meat through (I - D)^-1."""
    carry = np.linalg.inv(np.eye(solution.k) - derivative).astype(np.float64)
    return _covariance(carry @ state.matrices(solution.k)[0] @ carry.T, state, solution, carry)
