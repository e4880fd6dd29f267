"""A fit's rows as the diagnostics see them: whitened residuals beside unwhitened predictors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._engine.per_row import evaluate
from hetreg._engine.states import Factor, Tally
from hetreg._kernels.column import Column, constant, linear
from hetreg._models.linear.result import LinearFit
from hetreg._solve.checksum import witnessed


def checked_fit(fit: Any, purpose: str, about_variance: bool = True) -> LinearFit:
    """Refuse a fit whose residuals cannot serve the purpose."""
    if not isinstance(fit, LinearFit):
        raise DataError(f"{purpose} needs a least-squares fit, not a {type(fit).__name__}")
    if fit._solution.rss == 0:
        raise DataError(f"{purpose} needs residuals, and this model fits every row exactly")
    if fit.weight_kind == "omega":
        raise DataError(f"{purpose} needs independent rows, and whitening by omega mixes them")
    if about_variance and fit.weight_kind == "probability":
        raise DataError(
            f"{purpose} does not apply to probability weights, which are not variances; "
            "use robust errors, or test the unweighted fit"
        )
    _ = fit._given_factor  # before tasks take a copy of the fit
    return fit


def predictor_positions(fit: LinearFit) -> list[int]:
    """List the columns of X that are predictors: all but a constant given as a column."""
    varies = fit._factor.deviations[:-1] > 0
    return np.flatnonzero(varies | fit._predictors.intercept).tolist()


def whitened(design: Design, residual: Column) -> Column:
    """Scale a residual by the root of its precision weight."""
    return residual * design.weights.sqrt() if design.weights and not design.frequency else residual


def scaled_fit(fit: LinearFit, design: Design, centres: Floats, unit: float) -> Column:
    """Build the fitted values, about those at the centres of [X, y], in a unit."""
    if design.original:
        return (fit._fitted_column(design) - float(centres[-1])) * (1 / unit)
    return linear(design.x, fit._line.slopes / unit, 0, centres[:-1])


@dataclass(frozen=True)
class ResidualView:
    """The columns from which an auxiliary regression is built."""

    design: Design  # y is the whitened squared residual over its mean; weights are counts
    standardised: Callable[[], Sequence[Column]]  # the predictors that vary, for products
    fitted: Column  # near zero and of unit size, so that it can be squared
    precisions: Column | None = None

    @staticmethod
    def used_columns(fit: LinearFit) -> list[int]:
        """List the columns of X that vary and have a coefficient."""
        estimated = ~np.isnan(fit.coef[int(fit._predictors.intercept) :])
        return np.flatnonzero((fit._factor.deviations[:-1] > 0) & estimated).tolist()

    @classmethod
    def of(cls, fit: LinearFit, design: Design) -> ResidualView:
        """View one part of a fit's rows."""
        solution, factor = fit._solution, fit._given_factor
        design, residual = witnessed(design, solution)
        squares = residual * residual if design.frequency else design.witness
        assert squares is not None
        means, deviations = factor.means, factor.deviations
        used = cls.used_columns(fit)
        given = design.given()
        x = [given.x[j] for j in used]

        def standardised() -> list[Column]:
            return [linear([given.x[j]], [1 / deviations[j]], 0, [means[j]]) for j in used]

        y = squares * (solution.n / solution.rss)
        auxiliary = replace(given.unweighted(), x=x, y=y, intercept=True, refuse_missing=False)
        fitted = scaled_fit(fit, design, means, deviations[-1] or 1)
        return cls(auxiliary, standardised, fitted, None if design.frequency else design.weights)


def verify_rows(fit: LinearFit, tally: Tally, argument: str) -> None:
    """Check a pass that also read an argument, telling its missing values from changed data."""
    if tally.n < fit.nobs:
        plain = fit._rows().reduce(lambda d: Factor.of(replace(fit._witnessed(d), x=[])))
        fit._verify(plain)
        raise DataError(
            f"{argument} is missing in {fit.nobs - tally.n:,} of the rows that the fit uses"
        )
    fit._verify(tally)


def residuals_and_counts(fit: LinearFit, design: Design) -> tuple[Floats, Floats, Tally]:
    """Give each row's whitened residual, and its count, which is zero if it is left out."""
    design, residual = witnessed(design, fit._solution)
    (values, counts), tally = evaluate(
        design, [whitened(design, residual), design.counts() or constant(1)]
    )
    return values, np.fmax(counts, 0, out=counts), tally


def studentized(fit: LinearFit, residuals: Floats, leverage: Floats) -> Floats:
    """Divide whitened residuals by their standard errors, estimated without their own rows."""
    with np.errstate(all="ignore"):
        room = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
        others = (fit._solution.rss - residuals**2 / room) / (fit.df_resid - 1)
        values: Floats = residuals / np.sqrt(others) / np.sqrt(room)
    return values
