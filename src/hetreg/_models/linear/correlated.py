"""Least squares under a full covariance matrix, on rows whitened by its Cholesky factor."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.results import frozen
from hetreg._base.types import Data, Floats
from hetreg._data.design import Design
from hetreg._data.numbers import real_array
from hetreg._data.table import Table
from hetreg._engine.per_row import evaluate
from hetreg._engine.problem import Problem
from hetreg._engine.source import Memory
from hetreg._engine.states import Factor
from hetreg._fit.weighting import Weighting
from hetreg._inference.errors import Errors
from hetreg._kernels.column import constant
from hetreg._models.linear.result import LinearFit
from hetreg._solve.least_squares import least_squares, solve_factor


def _cholesky(omega: Any, kept: Any) -> Floats:
    """Factor the rows and columns of omega that the fit keeps."""
    matrix, n = real_array(omega, "omega"), len(kept)
    if matrix is None or matrix.shape != (n, n):
        raise DataError(f"omega must be a real {n} by {n} matrix, with a row for each row of data")
    rows = np.flatnonzero(kept)
    matrix = matrix[np.ix_(rows, rows)].astype(np.float64, copy=False)
    if len(bad := rows[~(np.isfinite(matrix).all(axis=1) & (matrix.diagonal() > 0))]):
        raise DataError(f"omega needs finite entries and a positive diagonal; see row {bad[0]}")
    scale = np.sqrt(matrix.diagonal())
    if np.abs((matrix - matrix.T) / scale / scale[:, None]).max() > 1e-8:
        raise DataError("omega is not symmetric")
    try:
        lower = np.linalg.cholesky(matrix).astype(np.float64, copy=False)
        if (lower.diagonal() > 1e-7 * scale).all():
            return lower
    except np.linalg.LinAlgError:
        pass
    raise DataError("omega is not positive definite")


class CorrelatedFit(LinearFit):
    """Its passes see the whitened rows, in which the intercept is an ordinary column."""

    _mean_model: tuple[Floats | None, float]
    _log_determinant: float

    def __init__(self, problem: Problem, omega: Any, errors: Errors) -> None:
        from scipy.linalg import solve_triangular

        given = problem.source.whole("omega")
        has_constant = solve_factor(Factor.of(given), given.intercept).has_constant
        columns = evaluate(given, [constant(1), *given.x, given.y])[0].T
        kept = ~np.isnan(columns[:, 0])
        lower, whitened = _cholesky(omega, kept), columns.copy()
        whitened[kept] = solve_triangular(lower, columns[kept], lower=True)
        ones, *x, y = Table(whitened).matrix or ()
        design = replace(given, x=[ones] * given.intercept + x, y=y, intercept=False)
        factor, solution = least_squares(Memory(design), False)

        constant_fit = least_squares(Memory(replace(design, y=ones)), False)[1]
        mean_fit = least_squares(Memory(replace(design, x=[ones])), False)[1]
        total = mean_fit.rss if has_constant else float(np.nansum(whitened[:, -1] ** 2))
        fitted = columns[:, 1 - given.intercept : -1] @ np.nan_to_num(solution.coef)
        vars(self).update(
            fitted=frozen(fitted),
            resid=frozen(columns[:, -1] - fitted),
            _mean_model=(constant_fit.effects if has_constant else None, total),
            _log_determinant=2 * float(np.log(lower.diagonal()).sum()),
        )
        source = Memory(design)
        super().__init__(
            replace(problem, source=source), factor, solution, Weighting("omega"), errors
        )

    def _new_design(self, new: Data) -> Design:
        design = super()._new_design(new)
        return replace(design, x=[constant(1)] * design.intercept + [*design.x], intercept=False)

    def _null_model(self) -> tuple[Floats | None, float]:
        return self._mean_model

    @property
    def loglik(self) -> float:
        """The normal log likelihood."""
        return super().loglik - self._log_determinant / 2
