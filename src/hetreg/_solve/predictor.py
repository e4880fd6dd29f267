"""A fitted linear predictor, as lazy columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._engine.states import Factor
from hetreg._kernels.column import Column, linear
from hetreg._kernels.solution import Solution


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
        offset, origin = float(slopes[:1].sum() * solution.level), float(solution.shift[k])
        if solution.level:  # new rows may vary a column that was constant in the fit
            slopes[0], centres[0] = solution.coef[0], solution.level
        first = int(solution.intercept)
        return cls(slopes[first:], centres[first:], offset, origin)

    @classmethod
    def in_basis(cls, solution: Solution, effects: Floats, origin: float) -> LinearPredictor:
        """Take origin + z'effects, in a solution's basis."""
        k, first = solution.k, int(solution.intercept)
        slopes, centres = solution.basis[:k, :k] @ effects, solution.shift[:k].copy()
        offset = float(slopes[:1].sum() * solution.level)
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


def root_of_x(factor: Factor) -> Floats:
    """Give a few rows with the weighted cross products of X, without the constant and y."""
    return factor.unshifted_rows()[:, 1:-1]
