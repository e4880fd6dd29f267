"""Wald tests, computed in the covariance's orthonormal basis."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.results import TestResult
from hetreg._base.types import Floats
from hetreg._inference.distributions import chi2_pvalue, f_pvalue
from hetreg._inference.sandwich import Sandwich
from hetreg._kernels.solution import Solution

# An eigenvalue this small beside the largest is rounding error.
_SINGULAR = 1e-13
_INDEPENDENT = 1e-10  # the share of a restriction that the earlier ones must leave
_CONTRADICTION = 1e-8  # the share by which a dependent restriction's value must be off


def independent_restrictions(matrix: Floats, values: Floats) -> list[int]:
    """Pick restrictions that imply the others. Raise if they contradict each other."""
    kept: list[int] = []
    basis = np.empty((0, matrix.shape[1] + 1))
    units = np.abs(matrix).max(axis=0)
    for i, row in enumerate(np.column_stack([matrix / np.where(units, units, 1), values])):
        left = row - (basis[:, :-1] @ row[:-1]) @ basis
        if (length := np.linalg.norm(left[:-1])) > _INDEPENDENT * np.linalg.norm(row[:-1]):
            kept.append(i)
            basis = np.vstack([basis, left / length])
        elif abs(left[-1]) > _CONTRADICTION * np.abs(values).max():
            raise DataError("the restrictions contradict each other")
    return kept


def wald_test(loadings: Floats, distance: Floats, sandwich: Sandwich) -> TestResult:
    """Test that independent linear functions, estimated at `distance`, are zero."""
    size = np.abs(loadings).max(axis=1, keepdims=True)
    basis, triangle = np.linalg.qr((loadings / size).T)
    return orthonormal_test(basis.T, np.linalg.solve(triangle.T, distance / size[:, 0]), sandwich)


def why_untestable(loadings: Floats, sandwich: Sandwich) -> str:
    """Give the cause of a NaN from `wald_test`."""
    if sandwich.name == "none":
        return "this fit has cov='none'"
    textbook = wald_test(loadings, np.ones(len(loadings)), replace(sandwich, correction=None))
    if math.isnan(textbook.statistic):
        return f"the {sandwich.name} covariance of these restrictions is singular"
    return (
        f"{len(loadings)} restrictions are too many for Hotelling's reference here; "
        "test fewer, or pass df='residual' for the textbook test, which rejects too often"
    )


def orthonormal_test(loadings: Floats, distance: Floats, sandwich: Sandwich) -> TestResult:
    """Do the same for orthonormal loadings. NaN if their covariance is singular."""
    q, loadings = len(loadings), np.ascontiguousarray(loadings)
    statistics = [_chi_square(loadings, distance, each) for each in sandwich.candidates()]
    statistic = float(np.fmin.reduce(statistics))
    if math.isinf(sandwich.df):
        method = f"Wald chi-square test ({sandwich.name} covariance)"
        return TestResult(statistic, float(chi2_pvalue(statistic, q)), q, method)
    factor, df = (1.0, sandwich.df) if math.isnan(statistic) else sandwich.joint_reference(loadings)
    statistic *= factor / max(q, 1)
    method = f"Wald F test ({sandwich.name} covariance)"
    return TestResult(statistic, float(f_pvalue(statistic, q, df)), (q, df), method)


def _chi_square(loadings: Floats, distance: Floats, sandwich: Sandwich) -> float:
    matrix = sandwich.matrix(loadings)
    if not len(loadings) or not np.isfinite(matrix).all():
        return math.nan
    variances, directions = np.linalg.eigh(matrix)
    if variances[0] <= max(_SINGULAR * variances[-1], sandwich.noise**2):
        return math.nan
    return float((((distance @ directions) / np.sqrt(variances)) ** 2).sum())


def slope_loadings(solution: Solution, constant: Floats | None) -> Floats:
    """Give orthonormal loadings that are all zero just when the fit is a constant."""
    loadings = np.eye(solution.k)[~np.isnan(solution.coef)]
    if constant is None:
        return loadings
    others: Floats = np.linalg.qr((loadings @ constant)[:, None], mode="complete")[0][:, 1:]
    return others.T @ loadings
