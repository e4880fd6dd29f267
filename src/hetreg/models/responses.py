"""Many responses on one design, which is factored once."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hetreg._data.design import Design
from hetreg._kernels.batch import RESPONSE_BLOCK, response_sums
from hetreg._kernels.column import from_array
from hetreg._kernels.rows import TALLY_SIZE
from hetreg._kernels.solution import COVARIANCE_CODES, Solution, merge_tallies
from hetreg._passes.blocks import run_blocks
from hetreg._passes.least_squares import solve_factor
from hetreg._passes.states import Factor, Meat
from hetreg._types import Floats
from hetreg.covariance.sandwich import Covariance
from hetreg.models.batch_passes import STATUS_CODES, Advance, Stack

_AT_ONCE = 16 * RESPONSE_BLOCK  # their sums stay in the L2 cache


@dataclass(frozen=True)
class Responses:
    """A design whose own response is zero, and a column of Y for each fit."""

    design: Design
    Y: Floats

    def __len__(self) -> int:
        return int(self.Y.shape[1])

    def part(self, index: int) -> Design:
        """Give one response's design."""
        return replace(self.design, y=from_array(self.Y[:, index], f"y, column {index},"))

    def fit(self, cov: str, advance: Advance = lambda _: None, with_vcov: bool = False) -> Stack:
        """Fit them all. One with its own missing rows, or short of digits, is fitted alone."""
        shared = _SharedDesign.of(self.design, cov)
        out = Stack(len(self), shared.solution.k, with_vcov)
        for first in range(0, len(self), _AT_ONCE):
            block = slice(first, first + _AT_ONCE)
            with np.errstate(all="ignore"):
                declined = shared.fit(self.Y[:, block], out, block) | with_vcov
            for index in (first + np.flatnonzero(declined)).tolist():
                out.fit_alone(index, self.part(index), cov)
            advance(len(declined))
        return out


def _add_sums(into: Floats, other: Floats) -> None:
    merge_tallies(into, other)
    into[TALLY_SIZE:] += other[TALLY_SIZE:]


@dataclass(frozen=True)
class _SharedDesign:
    design: Design
    cov: str
    factor: Factor
    solution: Solution
    first_row: int
    top_leverage: float
    plain_se: Floats  # for errors of unit variance; NaN where the covariance has no answer

    @classmethod
    def of(cls, design: Design, cov: str) -> _SharedDesign:
        factor = Factor.of(design)
        solution, top_leverage, blind = solve_factor(factor, design.intercept), 0.0, None
        if COVARIANCE_CODES[cov] >= COVARIANCE_CODES["HC2"]:
            meat = Meat.of(design, solution, COVARIANCE_CODES["HC2"], 0)
            top_leverage, blind = meat.top_leverage, meat.matrices(solution.k)[1]
        plain_se = Covariance(cov, np.eye(solution.k), 0, blind=blind).errors(solution.bread)
        first_row = int(np.argmax(design.kept_counts() > 0))
        return cls(design, cov, factor, solution, first_row, top_leverage, plain_se)

    def _sums(self, Y: Floats, origin: Floats, effects: Floats | None, cov: str) -> Floats:
        rows, k = self.design.rows, self.solution.k
        given = (self.solution, origin, effects, COVARIANCE_CODES[cov], self.top_leverage)
        cost, size = (16 + 3 * k) * len(origin) + rows.cost, 8 * k * len(origin)
        threads = self.design.threads
        state = run_blocks(rows, threads, response_sums, (rows, Y, *given), _add_sums, size, cost)
        return state[TALLY_SIZE:].reshape(-1, 2 * k + 2, RESPONSE_BLOCK)

    def fit(self, Y: Floats, out: Stack, block: slice) -> NDArray[np.bool_]:
        """Solve by corrected seminormal equations. Returns which responses to fit alone."""
        solution, k, count = self.solution, self.solution.k, Y.shape[1]
        origin = np.zeros(-(-count // RESPONSE_BLOCK) * RESPONSE_BLOCK)
        if solution.level:
            origin[:count] = Y[self.first_row]
        first = self._sums(Y, origin, None, "none")
        second = self._sums(Y, origin, -first[:, :k], self.cov)
        first, second = (s.swapaxes(1, 2).reshape(len(origin), -1)[:count] for s in (first, second))
        effects, origin = -first[:, :k] - second[:, :k], origin[:count]
        rss, squares = second[:, -2], first[:, -2]
        coef = np.einsum("ij,mj->mi", solution.bread, effects)
        coef[:, 0] += origin / (solution.level or 1)
        tss = squares - first[:, -1] ** 2 / self.factor.sum_weights * solution.has_constant

        classical = self.plain_se * np.sqrt(rss / (solution.n - solution.rank))[:, None]
        se = classical if self.cov in ("classical", "none") else np.sqrt(second[:, k:-2])
        out.coef[block] = coef + 0 * solution.coef
        out.se[block] = se + (np.nan if self.cov == "none" else 0 * self.plain_se)
        status = "collinear" if solution.rank < k else "leverage_one"
        code = STATUS_CODES[status] if np.isnan(self.plain_se).any() else 0
        out.record(block, self.factor, solution, rss, tss, code)

        # The rule for refinement of csrc/kernels/solve.h, then margins from its other decisions.
        error = solution.condition * (np.sqrt(squares) + np.sqrt(rss))
        bound = np.outer(error * np.finfo(float).eps, np.linalg.norm(solution.bread, axis=1))
        exact = (error <= 64 * np.sqrt(rss)) | (bound <= 5e-14 * np.abs(coef)).all(axis=1)
        raw = squares + origin**2 * self.factor.sum_weights
        clear = (rss > 1e-20 * raw) & (tss > 1e-4 * squares) & (rss > 1e-200) & (raw < 1e200)
        plausible = (se > 1e-3 * classical) & (se < np.inf) | np.isnan(self.plain_se)
        fine: NDArray[np.bool_] = exact & clear & plausible.all(axis=1)
        return ~fine
