"""What every fit of a linear predictor can do: predict, and revisit its rows."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import DataError, listed, warn
from hetreg._base.options import probability
from hetreg._base.results import frozen
from hetreg._base.types import Data, Floats
from hetreg._data.design import Design
from hetreg._data.predictors import Predictors
from hetreg._data.table import as_table
from hetreg._engine.per_row import evaluate, projection, squared_norms
from hetreg._engine.problem import Problem
from hetreg._engine.source import Source
from hetreg._engine.states import Factor, Tally
from hetreg._fit.estimates import Estimates, lazy
from hetreg._formula.mentions import response_text
from hetreg._inference.distributions import critical_value
from hetreg._kernels.column import Column, constant, from_array
from hetreg._kernels.solution import Solution
from hetreg._solve.checksum import check_unchanged, witnessed
from hetreg._solve.predictor import LinearPredictor


def coefficient_names(predictors: Predictors) -> tuple[str, ...]:
    """Put the intercept's name before the predictors'."""
    return ("Intercept", *predictors.names) if predictors.intercept else predictors.names


def warn_of_collinearity(names: Sequence[str], solution: Solution) -> None:
    """Name the columns that were left out."""
    if solution.status:
        left_out = listed(names[j] for j in np.flatnonzero(np.isnan(solution.coef)).tolist())
        if left_out:
            warn(f"collinear with earlier columns, and so given NaN coefficients: {left_out}")


def upper_root(matrix: Floats) -> Floats:
    """Factor a positive semidefinite matrix as U U', with U upper triangular."""
    with contextlib.suppress(np.linalg.LinAlgError):
        return np.asarray(np.linalg.cholesky(matrix[::-1, ::-1])[::-1, ::-1], dtype=np.float64)
    variances, directions = np.linalg.eigh(matrix)
    root = directions * np.sqrt(np.maximum(variances, 0))
    upper: Floats = np.linalg.qr(root[::-1].T)[1].T[::-1, ::-1]
    return upper


def whitening(solution: Solution) -> tuple[Floats, Floats]:
    """Give the shift and the upper triangle that take a new row to its loadings."""
    if solution.intercept:
        return projection(solution)
    return np.zeros(solution.k), solution.bread


def not_estimable(
    factor: Factor, solution: Solution, design: Design, leeway: Floats | None = None
) -> NDArray[np.bool_]:
    """Find new rows that break a collinearity of a fit, such as those of an empty cell."""
    rows, first = factor.rows_in_basis(solution), int(solution.intercept)
    unknown = np.zeros(design.table.n_rows, dtype=bool)
    for j in np.flatnonzero(np.isnan(solution.coef)).tolist():
        own, origin = j + 1 - first, float(solution.shift[j])
        effects = rows.T @ (factor.r[:, own] + factor.r[:, 0] * (factor.shift[own] - origin))
        implied = LinearPredictor.in_basis(solution, effects, origin).fitted(design.x)
        expected, actual = evaluate(design, [implied, design.x[j - first]])[0]
        size = 1e-6 * (factor.deviations[own - 1] + np.abs(actual - origin)) + 1e-12 * abs(origin)
        unknown |= np.abs(actual - expected) > size + (0 if leeway is None else leeway[j])
    return unknown


class Regression(Estimates):
    """A fitted linear predictor. It refers to the caller's rows, and never copies them."""

    formula: str | None
    n_dropped: int
    _factor: Factor
    _predictors: Predictors
    _solution: Solution  # gives the basis of the covariance, and vouches for the rows
    _source: Source[Design] | None

    _PER_ROW: tuple[str, ...] = ("fitted", "resid", "leverage")

    def __init__(self, problem: Problem, factor: Factor, solution: Solution, **fields: Any) -> None:
        vars(self).update(
            names=coefficient_names(problem.predictors),
            coef=solution.coef,
            formula=problem.formula,
            n_dropped=factor.n_missing,
            _bread=solution.bread,
            _factor=factor,
            _library=problem.library,
            _predictors=problem.predictors,
            _solution=solution,
            _source=problem.source,
        )
        vars(self).update(fields)
        warn_of_collinearity(self.names, solution)

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name not in self._PER_ROW}
        return kept | {"_source": None}

    def without_rows(self) -> Self:
        """Give the fit as pickling leaves it: small, and with no hold on the data."""
        fit = object.__new__(type(self))
        vars(fit).update(Regression.__getstate__(self))
        return fit

    @property
    def nobs(self) -> int:
        """The number of observations used."""
        return self._solution.n

    @property
    def response(self) -> str:
        """The name of what the coefficients predict."""
        return response_text(self.formula) or "y"

    @property
    def rank(self) -> int:
        """The number of coefficients estimated."""
        return self._solution.rank

    @property
    def df_resid(self) -> int:
        """Observations less coefficients."""
        return self.nobs - self.rank

    @lazy
    def _line(self) -> LinearPredictor:
        return LinearPredictor.of(self._solution)

    def _term_positions(self) -> Mapping[str, Sequence[int]]:
        first = int(self._predictors.intercept)
        positions = {t: [j + first for j in js] for t, js in self._predictors.groups.items()}
        return {":".join(t.split(":")[::-1]): js for t, js in positions.items()} | positions

    def _rows(self) -> Source[Design]:
        if self._source is None:
            raise DataError("this fit holds no rows (it was pickled, or came from an Accumulator)")
        return self._source

    def _witnessed(self, design: Design) -> Design:
        """Make passes over a design keep the fit's rows, and add up what `_verify` expects."""
        return witnessed(design, self._solution)[0]

    def _verify(self, tally: Tally) -> None:
        check_unchanged(tally, self._solution)

    def _whole(self, purpose: str) -> Design:
        return self._witnessed(self._rows().whole(purpose))

    def _per_row(self, design: Design, *columns: Column) -> Floats:
        values, tally = evaluate(design, columns)
        self._verify(tally)
        return frozen(values)

    @lazy
    def fitted(self) -> Floats:
        """Fitted values, one for each input row; NaN in dropped rows."""
        design = self._whole("fitted")
        return np.ravel(self._per_row(design, self._fitted_column(design)))

    @lazy
    def resid(self) -> Floats:
        """Unweighted residuals, one for each input row; NaN in dropped rows."""
        design = self._whole("resid")
        return np.ravel(self._per_row(design, self._line.residual(design)))

    def _new_design(self, new: Data) -> Design:
        table = as_table(new)
        x = self._predictors.columns(table, strict=True)
        return Design(table, x, constant(0), intercept=self._predictors.intercept)

    def predict(self, new: Data) -> Floats:
        """Predict the response.

        Parameters
        ----------
        new : frame, dict or array
            Rows in the form that the fit was given.

        Returns
        -------
        ndarray of shape (n,)
            NaN where a predictor is missing.
        """
        return self._predict(self._new_design(new))

    def _counted(self, design: Design) -> Design:
        """Weight a design of the fit's rows by how many observations each stands for."""
        sampled = getattr(self, "weight_kind", None) == "probability"
        return design if sampled else design.unweighted()

    def _at_average(self, design: Design, moved: str) -> Design:
        """Complete new rows, in which one variable moves, with any absorbed factor."""
        return design

    def _fitted_column(self, design: Design) -> Column:
        return self._line.fitted(design.x)

    def _predict(self, design: Design) -> Floats:
        return np.ravel(self._blanked(design, evaluate(design, [self._fitted_column(design)])[0]))

    def _blanked(self, design: Design, values: Floats) -> Floats:
        """Set NaN, along the last axis, in the new rows that the fit cannot predict."""
        if self._solution.status and (unknown := self._not_estimable(design)).any():
            warn(f"{unknown.sum():,} new rows get NaN: they depend on a coefficient that is NaN")
            values[..., unknown] = np.nan
        return values

    def _not_estimable(self, design: Design) -> NDArray[np.bool_]:
        return not_estimable(self._factor, self._solution, design)

    def _prediction_degrees(self) -> Any:
        if self._covariance.correction and np.isfinite(self.df).any():
            return np.nanmin(self.df)
        return self._covariance.df

    def _interval(self, design: Design, level: float, variance: Floats, df: Any) -> Floats:
        critical = critical_value(probability("level", level), df)
        half = from_array(variance).sqrt() * (
            from_array(critical) if np.ndim(critical) else critical
        )
        centre = self._fitted_column(design)
        unscreened = replace(design, weights=constant(0))  # the variance's pass found any bad row
        return self._blanked(design, evaluate(unscreened, [centre - half, centre + half])[0]).T

    def _confidence_interval(self, design: Design, level: float) -> Floats:
        variance = self._checked_variance(design)
        return self._interval(design, level, variance, self._prediction_degrees())

    def _checked_variance(self, design: Design) -> Floats:
        """Give `_prediction_variance`, with a warning if it is unknown in complete rows."""
        variance = self._prediction_variance(design)
        if np.isnan(variance).any():
            if self.cov == "none":
                raise DataError("intervals need a covariance, and this fit has cov='none'")
            if count := np.count_nonzero(design.kept_counts()[np.isnan(variance)]):
                warn(f"{count:,} new rows get NaN intervals: their mean's error is unknown")
        return variance

    def _prediction_variance(self, design: Design) -> Floats:
        """Give the variance of x'b for each new row; NaN where the data say nothing."""
        covariance = self._covariance.for_predictions or self._covariance
        shift, basis = whitening(self._solution)
        k = len(shift)
        meat = covariance.meat[:k, :k]
        if not np.isfinite(meat).all():
            return np.full(design.table.n_rows, np.nan)
        variance = squared_norms(design, shift, basis @ upper_root(meat))[0]
        if covariance.blind is not None:
            blind = squared_norms(design, shift, basis @ upper_root(covariance.blind))[0]
            variance[blind > 1e-13 * squared_norms(design, shift, basis)[0]] = np.nan
        return variance
