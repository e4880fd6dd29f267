"""Checks of the mean model, whose faults can pass for unequal variances."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.options import lists_keywords
from hetreg._base.report import Grid, Report, number, pvalue
from hetreg._base.results import TestResult, frozen
from hetreg._base.types import Floats
from hetreg._data.design import Design, check_width
from hetreg._diagnostics.residuals import checked_fit, predictor_positions, scaled_fit
from hetreg._engine.states import Factor
from hetreg._inference.classical import Classical
from hetreg._inference.covariance import estimate_sandwich
from hetreg._inference.distributions import two_sided_pvalue
from hetreg._inference.least_squares_scores import LeastSquaresScores
from hetreg._inference.robust import Robust
from hetreg._kernels.column import Column, linear
from hetreg._models.linear.result import LinearFit
from hetreg._solve.absorption import Absorption
from hetreg._solve.checksum import FitRows, checksummed
from hetreg._solve.least_squares import solve_factor


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class NamedTests(TestResult):
    """A `TestResult` of arrays, with the `names` of their entries."""

    names: tuple[str, ...]

    def summary(self) -> Report:
        """List the tests."""
        rows = zip(self.names, self.statistic, self.pvalue, strict=True)
        cells = [[name, number(t, 4), pvalue(p)] for name, t, p in rows]
        return Report([self.method], Grid(["", "Statistic", "p"], cells))


@lists_keywords
def curvature(fit: LinearFit) -> NamedTests:
    """Test each predictor's square, and then the squared fitted values (Tukey).

    Parameters
    ----------
    fit : LinearFit

    Returns
    -------
    NamedTests
        The classical t of each added square (HC3 under probability weights), then Tukey's z.
        NaN where the square adds nothing, as for a dummy.
    """
    estimate = checked_fit(fit, "the curvature test", about_variance=False).estimate
    solution, positions, p = (
        fit.estimate.solution,
        predictor_positions(fit),
        len(fit.model.predictors.names),
    )
    check_width(2 * p + 1)
    # Centring a square changes nothing if the model has a constant.
    given, absorption = fit.given_factor, estimate.absorption
    means = given.means * (solution.has_constant or absorption is not None)
    sizes = np.hypot(given.deviations, given.means - means)
    units = 1 / np.where(sizes, sizes, 1)

    def with_squares(design: Design) -> Design:
        design, residual = checksummed(design, solution)
        x = design.given().x
        roots: list[Column] = [linear([x[j]], [units[j]], 0, [means[j]]) for j in positions]
        roots.append(scaled_fit(estimate, design, means, 1 / units[-1]))
        return replace(design.given(), x=[*x, *(root * root for root in roots)], y=residual)

    source, removed, levels = fit.rows.open().map(with_squares), None, 0
    if absorption:
        fit.rows.verify_all()
        source, factor, absorption = Absorption.remove(source, absorption.key)
        removed, levels = absorption.removed_norms(), absorption.rank
    else:
        fit.rows.verify(factor := source.reduce(Factor.of))
    covariance = Robust("HC3") if fit.weight_kind == "probability" else Classical()

    def added_t(square: int) -> float:
        columns = [*range(p), p + square]
        picks = [*columns, factor.n_columns - 1]
        norms = None if removed is None else removed[picks]
        added = solve_factor(factor.select(picks), solution.intercept, True, norms, levels)

        def picked(design: Design) -> Design:
            return replace(design, x=[design.x[j] for j in columns], summed=None)

        if added.rank == fit.rank:
            return math.nan
        scores = LeastSquaresScores(FitRows(source.map(picked), added))
        return float(
            added.coef[-1] / estimate_sandwich(covariance, scores).errors(added.bread[-1:])[0]
        )

    statistic = np.array([added_t(i) for i in range(len(positions) + 1)])
    df = np.append(np.full(len(positions), fit.df_resid - 1.0), math.inf)
    names = (*(fit.model.predictors.names[j] for j in positions), "Tukey")
    pvalues, method = two_sided_pvalue(statistic, df), "Curvature tests (t of each added square)"
    return NamedTests(frozen(statistic), frozen(pvalues), frozen(df), method, names=names)


@lists_keywords
def vif(fit: LinearFit) -> Floats:
    """Give each predictor's variance inflation factor, 1 / (1 - R²) on the other predictors.

    Parameters
    ----------
    fit : LinearFit
        Its weights apply, and the regression on the others always has a constant.

    Returns
    -------
    ndarray
        One for each column of X but a constant; NaN for a collinear column.
    """
    if not isinstance(fit, LinearFit) or fit.weight_kind == "omega":
        raise DataError("vif needs a least-squares fit to independent rows")
    factor = fit.estimate.factor
    bread = solve_factor(factor, True, underdetermined=True).bread[1:]
    spread = fit.given_factor.deviations[:-1] * math.sqrt(factor.sum_weights)
    values: Floats = ((bread * spread[:, None]) ** 2).sum(axis=1)[predictor_positions(fit)]
    return np.where(values > 0, values, np.nan)
