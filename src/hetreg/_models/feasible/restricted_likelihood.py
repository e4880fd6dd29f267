"""The restricted (REML) likelihood of additive variances, from passes whose states merge.

With w = 1 / (v + z'γ), the deviance is -Σ log w + log |X'WX| + Σ w e². Its gradient is
Σ a (1 - h - w e²), where a = w z and h is the leverage. The parameters are γ / `units`, which
are pure numbers whatever the scales of y and z.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._data.table import Table
from hetreg._engine.per_row import leverages, values_of
from hetreg._engine.states import Factor
from hetreg._fit.task import Task
from hetreg._fit.weighting import reweighted
from hetreg._kernels.column import Column, constant, from_array
from hetreg._kernels.solution import Solution
from hetreg._models.feasible.variance_models import Additive, Given, VarianceTerms
from hetreg._solve.absorption import Absorption, solve_within
from hetreg._solve.checksum import check_unchanged, checksummed
from hetreg._solve.least_squares import refined, solve_factor

_NUDGE = 1e-5  # standard errors, for a difference quotient


@dataclass
class Extents:
    """The least positive value, the largest and the sum of some columns, over the kept rows."""

    low: Floats
    high: Floats
    total: Floats

    @classmethod
    def of(cls, design: Design, columns: Sequence[tuple[str, Column]]) -> Self:
        """Run the pass, which refuses a negative value."""
        is_kept, rows = design.kept_counts() > 0, []
        for name, column in columns:
            values = np.where(is_kept, values_of(design, column), 0)
            if (values < 0).any():
                raise DataError(
                    f"{name!r} is negative in {design.table.locate(int(np.argmax(values < 0)))}, "
                    "and an additive variance has no negative part; shift it, or use form='log'"
                )
            low = values.min(where=values > 0, initial=math.inf)
            rows.append((low, values.max(initial=0), values.sum()))
        return cls(*np.array(rows).T)

    def merge(self, other: Self) -> Self:
        """Add later rows."""
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        self.total = self.total + other.total
        return self


class Deviance(NamedTuple):
    """Minus twice the restricted log likelihood, less a constant."""

    value: float  # NaN with several absorbed factors, whose determinant is not at hand
    rss: float


class Point(NamedTuple):
    """The likelihood at some parameters."""

    parameters: Floats
    deviance: float
    gradient: Floats
    traces: Floats  # Σ a (1 - h), the part of the gradient that is free of y
    curvature: Floats  # Σ aa' (1 - h)², which is near the expected Hessian
    meat: Floats  # the cross products of the rows' gradients


@dataclass
class RestrictedLikelihood:
    """A problem's, given the terms of its variance."""

    task: Task
    first: Solution  # under the caller's own weights
    terms: VarianceTerms
    given: Given
    units: Floats

    def model(self, parameters: Floats) -> Additive:
        """Give the variances."""
        return Additive(self.terms, parameters * self.units)

    def shares(self, parameters: Floats, table: Table) -> list[Column]:
        """Build a: the derivatives of a row's log variance."""
        model = self.model(parameters)
        variance = model.at_unit_weight(table, self.given, False)
        pairs = zip(model.components(table, self.given, False), self.units, strict=True)
        return [z * unit / variance for z, unit in pairs]

    def deviances(self, candidates: Sequence[Floats]) -> list[Deviance]:
        """Evaluate many parameters; without absorbed effects, in one reading of the rows."""
        problem, intercept = self.task.problem, self.task.problem.predictors.intercept
        models = list(map(self.model, candidates))
        if self.task.absorb:
            sources = (reweighted(problem, model, self.given).source for model in models)
            return [self._deviance(*solve_within(s, True, self.task.absorb)[1:]) for s in sources]

        def factor_under(model: Additive, design: Design) -> Factor:
            return Factor.of(design.changed(weights=model.weights(design.table, self.given, False)))

        factors = problem.source.reduce_all(*(functools.partial(factor_under, m) for m in models))
        return [self._deviance(each, solve_factor(each, intercept), None) for each in factors]

    def _deviance(
        self, factor: Factor, solution: Solution, absorption: Absorption | None
    ) -> Deviance:
        if solution.rank != self.first.rank:  # the weights are too unequal to solve with
            return Deviance(math.inf, solution.rss)
        inverse_pivots = solution.basis.diagonal()[:-1][~np.isnan(solution.coef)]
        log_determinant = -2 * np.log(np.abs(inverse_pivots)).sum()
        if absorption:
            of_levels = np.log(absorption.largest.weights).sum()
            log_determinant += math.nan if absorption.crossing else of_levels
        return Deviance(log_determinant - factor.sum_log_weight + solution.rss, solution.rss)

    def at(self, parameters: Floats) -> Point | None:
        """Evaluate the gradient too. There is none where a row has no variance."""
        problem = reweighted(self.task.problem, self.model(parameters), self.given)
        try:
            source, factor, solution, absorption = solve_within(
                problem.source, problem.predictors.intercept, self.task.absorb
            )
        except DataError:
            if parameters.all() or self.given.known is not None:
                raise
            return None
        deviance = self._deviance(factor, solution, absorption).value
        if deviance == math.inf:
            return None
        solution = refined(source, solution)

        def sums(design: Design) -> Factor:
            design, e = checksummed(design.with_leverage(), solution)
            assert design.weights is not None
            gap = constant(1) - from_array(leverages(design, solution)[0])
            misfit, shares = gap - design.weights * e * e, self.shares(parameters, design.table)
            *x, y = (a * part for part in (gap, misfit) for a in shares)
            return Factor.of(design.unweighted().changed(x=x, y=y, refuse_missing=False))

        state = source.reduce(sums)
        check_unchanged(state, solution)
        rows = state.unshifted_rows()
        ones, (gaps, misfits) = rows[:, 0], np.hsplit(rows[:, 1:], 2)
        return Point(
            parameters, deviance, ones @ misfits, ones @ gaps, gaps.T @ gaps, misfits.T @ misfits
        )

    def expected_hessian(self, point: Point) -> Floats:
        """Give tr(P Z_i P Z_j), which is minus the derivative of the traces tr(P Z_i)."""
        rows = []
        for step in np.diag(_NUDGE / np.sqrt(point.curvature.diagonal())):
            nearby = self.at(point.parameters + step)
            assert nearby is not None
            rows.append((point.traces - nearby.traces) / step.sum())
        hessian: Floats = np.array(rows)
        return (hessian + hessian.T) / 2
