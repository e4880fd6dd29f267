"""The weighted solve under every estimator and test."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hetreg._base.errors import DataError, TooFewRows
from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._engine.source import Source
from hetreg._engine.states import Factor, Gradient, Tally
from hetreg._kernels.column import Column, linear
from hetreg._kernels.solution import STATUS_NAMES, Solution, solve


def solve_factor(
    factor: Factor,
    intercept: bool,
    underdetermined: bool = False,
    removed: Floats | None = None,
    absorbed: int = 0,
) -> Solution:
    """Solve, or say why there is no solution."""
    solution = solve(factor.values, factor.n_columns, intercept, removed, absorbed)
    status = STATUS_NAMES[solution.status]
    if status == "too_few_rows" and not (underdetermined and factor.n):
        dropped = f" ({factor.n_missing:,} more have missing values)" * bool(factor.n_missing)
        if not factor.n:
            raise TooFewRows(f"there are no rows with a positive weight to fit{dropped}")
        raise TooFewRows(f"{factor.n} rows are too few for {solution.k} coefficients{dropped}")
    if status == "out_of_range":
        raise DataError(
            "a weighted column is too large or too small to square (its norm is outside "
            "1e-125 to 1e150); rescale the data or the weights"
        )
    return solution


def least_squares(
    source: Source[Design], intercept: bool, underdetermined: bool = False
) -> tuple[Factor, Solution]:
    """Take one pass, and more only while the error estimate asks for refinement."""
    factor = source.reduce(Factor.of)
    return factor, refined(source, solve_factor(factor, intercept, underdetermined))


def refined(source: Source[Design], solution: Solution) -> Solution:
    """Refine until the error estimate is content."""
    while solution.inexact:
        solution = _refine(source, solution)
    return solution


def _refine(source: Source[Design], solution: Solution) -> Solution:
    gradient = source.reduce(lambda design: Gradient.of(design, solution))
    check_unchanged(gradient, solution)
    return solution.refined(gradient.values)


def check_unchanged(tally: Tally, solution: Solution) -> None:
    """Raise unless a later pass saw the same count and residual sum of squares."""
    rss, noise = solution.rss, solution.noise
    allowed = 1e-12 * rss + 4 * noise * (math.sqrt(rss) + noise)
    if tally.n != solution.n or not abs(tally.witness - rss) <= allowed:
        raise DataError(
            f"the data changed after they were first read: they had {solution.n:,} rows with a "
            f"residual sum of squares of {rss:.12g}, and now {tally.n:,} with {tally.witness:.12g}"
        )


@dataclass(frozen=True)
class LinearPredictor:
    """x'b as offset + slopes'(x - centres), which keeps its digits under large offsets."""

    slopes: Floats
    centres: Floats
    offset: float
    origin: float  # the shift of y, kept apart from the offset for the same reason

    @classmethod
    def of(cls, solution: Solution) -> LinearPredictor:
        """Take the solution's own coefficients."""
        k = solution.k
        slopes, centres = -solution.basis[:k, k], solution.shift[:k].copy()
        offset, origin = float(slopes[0] * solution.level), float(solution.shift[k])
        if solution.level:  # new rows may vary a column that was constant in the fit
            slopes[0], centres[0] = solution.coef[0], solution.level
        first = int(solution.intercept)
        return cls(slopes[first:], centres[first:], offset, origin)

    @classmethod
    def in_basis(cls, solution: Solution, effects: Floats, origin: float) -> LinearPredictor:
        """Take origin + z'effects, in a solution's basis."""
        k, first = solution.k, int(solution.intercept)
        slopes, centres = solution.basis[:k, :k] @ effects, solution.shift[:k].copy()
        offset = float(slopes[0] * solution.level)
        if solution.level:
            slopes[0] = solution.bread[0] @ effects + origin / solution.level
            centres[0] = solution.level
        return cls(slopes[first:], centres[first:], offset, origin)

    def fitted(self, x: Sequence[Column]) -> Column:
        """Build x'b."""
        return linear(x, self.slopes, self.offset + self.origin, self.centres)

    def residual(self, design: Design) -> Column:
        """Build y - x'b."""
        slopes, centres = [*(-self.slopes).tolist(), 1], [*self.centres.tolist(), self.origin]
        return linear([*design.x, design.y], slopes, -self.offset, centres)


def witnessed(design: Design, solution: Solution) -> tuple[Design, Column]:
    """Make passes keep a solution's rows, and sum what `check_unchanged` expects.

    Also returns the residual.
    """
    residual = LinearPredictor.of(solution).residual(design)
    squares = residual * residual
    return replace(
        design, witness=squares * design.weights if design.weights else squares
    ), residual
