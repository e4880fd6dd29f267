"""Wald tests and contrasts for all members at once, by the rules of _inference/wald.py."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hetreg._base.errors import DataError, quietly
from hetreg._base.results import TestResult, frozen
from hetreg._base.types import Floats
from hetreg._batch.hypotheses import member_functions, member_restrictions
from hetreg._batch.quartics import Quartics, degrees_from
from hetreg._batch.solutions import Solutions
from hetreg._batch.table import BatchContrasts
from hetreg._inference.degrees import MAX_QUARTIC
from hetreg._inference.distributions import f_pvalue

if TYPE_CHECKING:
    from hetreg._batch.result import BatchFit

_SINGULAR = 1e-13  # an eigenvalue this small beside the largest is rounding error


def is_stacked(fits: BatchFit) -> bool:
    """Tell whether the members' sandwiches can be had without their single fits."""
    if fits.coef.ndim == 3:
        raise DataError("this needs one quantile in each fit; fit a batch for each")
    if fits.outcomes or not len(fits):
        return False
    task = fits.members.whole_task()
    k = len(task.problem.predictors.names) + task.problem.predictors.intercept
    return k == len(fits.names) and (k <= MAX_QUARTIC or fits.stack.df is None or fits.is_streamed)


def _with_quartics(fits: BatchFit, plan: Callable[[Solutions], Quartics]) -> tuple[Any, Any]:
    """Give the sandwiches and, if the degrees of freedom depend on what is tested, the totals."""
    solutions = fits.sandwiches.solutions
    if fits.stack.df is None:
        return fits.sandwiches, None
    quartics = plan(solutions)
    return fits.sandwiches, quartics.totals(*fits.members.rows().run([quartics.as_pass()]))


def _for_whole_model(fit: Any, matrix: Floats) -> Floats:
    """Add columns for the coefficients that a scan leaves out, which come first."""
    return np.hstack([np.zeros((len(matrix), len(fit.names) - matrix.shape[1])), matrix])


def contrasts(fits: BatchFit, functions: Any) -> BatchContrasts:
    """Estimate functions of each member's coefficients."""
    is_fast = is_stacked(fits)
    labels, values, gradient = member_functions(fits, functions)
    if is_fast:
        loadings = gradient @ fits.sandwiches.solutions["bread"]
        sandwiches, inverse = _with_quartics(fits, lambda each: Quartics.of_each(each, loadings))
        se = sandwiches.errors(loadings)
        df = np.broadcast_to(fits.df, se.shape) if inverse is None else degrees_from(inverse, se)
    else:
        se, df = np.full((2, *values.shape), np.nan)
        for i in np.flatnonzero(~np.isnan(values).all(axis=1)).tolist():
            known = ~np.isnan(values[i])
            with quietly():
                fit = fits.member(i)
                own = fit.contrast(_for_whole_model(fit, gradient[i, known]))
            se[i, known], df[i, known] = own.se, own.df
    arrays = frozen(values), frozen(se), frozen(np.where(df > 0, df, 1.0))
    return BatchContrasts(fits.members, fits.status, tuple(labels), *arrays, fits.cov, fits.library)


def wald(fits: BatchFit, hypothesis: Any, value: Any) -> TestResult:
    """Test the same restrictions in each member."""
    is_fast = is_stacked(fits)
    matrices, values = member_restrictions(fits, hypothesis, value)
    is_used = np.asarray(matrices.any(axis=2))
    if not is_fast:
        return _one_by_one(
            fits,
            is_used.any(axis=1),
            lambda fit, i: fit.wald(
                _for_whole_model(fit, matrices[i, is_used[i]]), values[i, is_used[i]]
            ),
        )
    distance = np.einsum("gqk,gk->gq", matrices, np.nan_to_num(fits.lines)) - values
    loadings = matrices @ fits.sandwiches.solutions["bread"]
    return _test(fits, *_orthonormal(loadings, np.where(is_used, distance, 0)))


def _orthonormal(loadings: Floats, distance: Floats) -> tuple[Floats, Floats]:
    """Run Gram-Schmidt twice on each member's rows. Rows of zeros stay."""
    sizes = np.abs(loadings).max(axis=2, keepdims=True)
    rows = np.concatenate([loadings, distance[..., None]], axis=2) / np.where(sizes, sizes, 1)
    for i in range(rows.shape[1]):
        earlier, row = rows[:, :i], rows[:, i]
        for _ in range(2 if i else 0):
            overlaps = np.einsum("gqk,gk->gq", earlier[..., :-1], row[:, :-1])
            row -= np.einsum("gq,gqk->gk", overlaps, earlier)
        lengths = np.linalg.norm(row[:, :-1], axis=1, keepdims=True)
        row /= np.where(lengths, lengths, np.inf)
    return rows[..., :-1], rows[..., -1]


def f_test(fits: BatchFit) -> TestResult:
    """Test in each member that nothing but a constant matters."""
    if not is_stacked(fits):
        return _one_by_one(fits, ~np.isnan(fits.lines).all(axis=1), lambda fit, _: fit.f_test)
    solutions = fits.sandwiches.solutions
    is_known, members = ~np.isnan(fits.lines), np.arange(len(fits))
    # A reflection takes the constant to the first estimated direction, which is then left out.
    first, mirror = (
        is_known.argmax(axis=1),
        solutions["constant"] * solutions["has_constant"][:, None],
    )
    length = np.linalg.norm(mirror, axis=1)
    mirror[members, first] += np.copysign(length, mirror[members, first])
    mirror /= np.where(length, np.linalg.norm(mirror, axis=1), 1)[:, None]
    loadings = (np.eye(solutions.k) - 2 * mirror[:, :, None] * mirror[:, None]) * is_known[
        ..., None
    ]
    loadings[members[length > 0], first[length > 0]] = 0
    loadings = loadings[:, 1:] if solutions.k > 1 and not loadings[:, 0].any() else loadings
    return _test(fits, loadings, np.einsum("gqk,gk->gq", loadings, solutions["effects"]))


def _test(fits: BatchFit, loadings: Floats, distance: Floats) -> TestResult:
    """Test orthonormal loadings, among which rows of zeros count for nothing."""
    sandwiches, totals = _with_quartics(fits, lambda each: Quartics.joint(each, loadings))
    solutions, is_used = sandwiches.solutions, np.asarray(loadings.any(axis=2))
    q, diagonal = is_used.sum(axis=1), np.arange(is_used.shape[1])
    matrices = np.where(is_used[:, None] & is_used[..., None], sandwiches.matrices(loadings), 0)
    is_tested = (q > 0) & np.isfinite(matrices).all(axis=(1, 2))
    matrices[~is_tested] = np.eye(len(diagonal))
    variances = matrices[:, diagonal, diagonal]
    matrices[:, diagonal, diagonal] = np.where(is_used, variances, variances.max(1, keepdims=True))
    with np.errstate(all="ignore"):
        least = solutions["noise"] ** 2 / solutions["n"]
        chi_square = np.where(is_tested, _chi_squares(matrices, distance, least), np.nan)
        factor, df = np.ones(len(q)), fits.df_resid.astype(float)
        if totals is not None:  # Hotelling's reference
            eta = q * (q + 1) / (2 * totals.sum(axis=1))
            eta = np.where(eta > q - 1, eta, np.nan)
            factor, df = (eta - q + 1) / eta, np.where(np.isnan(chi_square), df, eta - q + 1)
        statistic = chi_square * factor / q
    pvalue, method = f_pvalue(statistic, q, df), f"Wald F test ({fits.cov} covariance)"
    return TestResult(frozen(statistic), frozen(pvalue), (frozen(q), frozen(df)), method)


def _chi_squares(matrices: Floats, distance: Floats, least: Floats) -> Floats:
    """Give d'V⁻¹d by elimination. Eigenvalues decide only for those that may be singular."""
    left, rest = matrices.transpose(1, 2, 0).copy(), distance.T.copy()
    trace = np.einsum("iig->g", left)
    total, shares = np.zeros(len(trace)), np.ones(len(trace))
    for j in range(len(rest)):
        gains = left[j + 1 :, j] / left[j, j]
        total += rest[j] ** 2 / left[j, j]
        shares *= np.maximum(left[j, j], 0) / trace
        rest[j + 1 :] -= gains * rest[j]
        left[j + 1 :, j + 1 :] -= gains[:, None] * left[j, j + 1 :]
    # The smallest eigenvalue is at least the determinant over trace^(q - 1).
    doubtful = np.flatnonzero(~(shares * trace > np.maximum(_SINGULAR * trace, least)))
    variances = np.linalg.eigvalsh(matrices[doubtful])
    is_singular = ~(variances[:, 0] > np.maximum(_SINGULAR * variances[:, -1], least[doubtful]))
    total[doubtful[is_singular]] = np.nan
    return total


def _one_by_one(fits: BatchFit, wanted: Any, test: Callable[[Any, int], TestResult]) -> TestResult:
    statistic, pvalue, q, df = np.full((4, len(fits)), np.nan)
    method, is_f_test = f"Wald F test ({fits.cov} covariance)", True
    for i in np.flatnonzero(wanted).tolist():
        with quietly():
            fit = fits.member(i)
            own = test(fit, i)
        statistic[i], pvalue[i] = own.statistic, own.pvalue
        q[i], df[i] = own.df if isinstance(own.df, tuple) else (own.df, np.inf)
        if fit.cov == fits.cov:
            method, is_f_test = own.method, isinstance(own.df, tuple)
    counts = frozen(np.nan_to_num(q).astype(np.int64))
    degrees = (counts, frozen(df)) if is_f_test else counts
    return TestResult(frozen(statistic), frozen(pvalue), degrees, method)
