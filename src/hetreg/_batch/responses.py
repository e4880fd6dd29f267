"""Many responses on one design, which is factored once."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hetreg._base.types import Floats
from hetreg._batch.routes import STATUS_CODES, Advance, Stack
from hetreg._data.design import Design
from hetreg._engine.blocks import run_blocks
from hetreg._engine.states import Factor, Meat, add_sums
from hetreg._engine.threads import run_in_order
from hetreg._kernels.batch import RESPONSE_BLOCK, response_sums
from hetreg._kernels.column import from_array
from hetreg._kernels.rows import TALLY_SIZE
from hetreg._kernels.solution import (
    BENIGN_AMPLIFICATION,
    COEFFICIENT_TOLERANCE,
    COVARIANCE_CODES,
    SMALL_LEVERAGE_GAP,
    Solution,
    sandwich,
)
from hetreg._solve.least_squares import solve_factor

_AT_ONCE = 6 * RESPONSE_BLOCK  # their sums stay in the L2 cache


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

    def fit(
        self,
        cov: str,
        advance: Advance = lambda _: None,
        with_vcov: bool = False,
        with_degrees: bool = False,
    ) -> Stack:
        """Fit them all. One with its own missing rows, or short of digits, is fitted alone."""
        shared = _SharedDesign.of(self.design, cov, with_degrees)
        out = Stack(len(self), shared.solution.k, with_vcov, with_degrees)
        count = -(-len(self) // _AT_ONCE)
        size = -(-len(self) // max(count, 1))
        if count > 1:  # threads share the responses, rather than the rows
            shared = replace(shared, design=replace(self.design, threads=1))

        def work(i: int) -> int:
            block = slice(i * size, (i + 1) * size)
            with np.errstate(all="ignore"):
                declined = shared.fit(self.Y[:, block], out, block) | with_vcov
            for index in (block.start + np.flatnonzero(declined)).tolist():
                out.fit_alone(index, replace(self.part(index), threads=shared.design.threads), cov)
            return len(declined)

        run_in_order(count, work, advance, self.design.threads)
        return out


@dataclass(frozen=True)
class _SharedDesign:
    design: Design
    cov: str
    factor: Factor
    solution: Solution
    first_row: int
    top_leverage: float
    plain_se: Floats  # for errors of unit variance; NaN where the covariance has no answer
    df: Floats | None

    @classmethod
    def of(cls, design: Design, cov: str, with_degrees: bool) -> _SharedDesign:
        factor = Factor.of(design)
        solution, top_leverage, blind = solve_factor(factor, design.intercept), 0.0, None
        profile = None
        if COVARIANCE_CODES[cov] >= COVARIANCE_CODES["HC0"]:
            meat = Meat.of(design, solution, COVARIANCE_CODES["none"], profile=with_degrees)
            top_leverage, blind = meat.top_leverage, meat.blind(solution.k)
            profile = meat.profile
        plain_se = sandwich(solution.bread, np.eye(solution.k), blind, 0, False)
        df = None
        if profile:
            df = np.where(np.isnan(plain_se), np.nan, profile.coefficient_degrees(solution.bread))
        first_row = int(np.argmax(design.kept_counts() > 0))
        return cls(design, cov, factor, solution, first_row, top_leverage, plain_se, df)

    def _sums(self, Y: Floats, origin: Floats, effects: Floats | None, cov: str) -> Floats:
        rows, k = self.design.rows, self.solution.k
        given = (self.solution, origin, effects, COVARIANCE_CODES[cov], self.top_leverage)
        cost, size = (16 + 3 * k) * len(origin) + rows.cost, 16 * k * len(origin)
        threads = self.design.threads
        state = run_blocks(rows, threads, response_sums, (rows, Y, *given), add_sums, size, cost)
        return state[TALLY_SIZE:].reshape(-1, 2 * k + 1, RESPONSE_BLOCK)

    def fit(self, Y: Floats, out: Stack, block: slice) -> NDArray[np.bool_]:
        """Solve by corrected seminormal equations. Returns which responses to fit alone."""
        solution, k, count = self.solution, self.solution.k, Y.shape[1]
        origin = np.zeros(-(-count // RESPONSE_BLOCK) * RESPONSE_BLOCK)
        if solution.level:
            origin[:count] = Y[self.first_row]
        first = self._sums(Y, origin, None, "none")
        second = self._sums(Y, origin, -first[:, :k], self.cov)
        second[:, :k] += first[:, :k]
        sums = second.swapaxes(0, 1).reshape(2 * k + 1, -1)[:, :count]
        effects, variances, rss, origin = -sums[:k], sums[k:-1], sums[-1], origin[:count]
        squares = rss + (effects**2).sum(axis=0)
        coef = np.einsum("ij,jm->im", solution.bread, effects).T
        coef[:, 0] += origin / (solution.level or 1)
        mean = solution.constant * solution.has_constant / np.sqrt(self.factor.sum_weights)
        tss = rss + ((effects - np.outer(mean, np.einsum("j,jm", mean, effects))) ** 2).sum(axis=0)

        classical = np.outer(self.plain_se, np.sqrt(rss / (solution.n - solution.rank))).T
        se = classical if self.cov in ("classical", "none") else np.sqrt(variances).T
        out.coef[block] = coef + 0 * solution.coef
        out.se[block] = se + (np.nan if self.cov == "none" else 0 * self.plain_se)
        if out.df is not None:
            out.df[block] = self.df
        status = "collinear" if solution.rank < k else "leverage_one"
        code = STATUS_CODES[status] if np.isnan(self.plain_se).any() else 0
        out.record(block, self.factor, solution, rss, tss, code)

        # The rule for refinement of csrc/kernels/solve.h, then margins from its other decisions.
        error = solution.condition * (np.sqrt(squares) + np.sqrt(rss))
        bound = np.outer(np.linalg.norm(solution.bread, axis=1), error * np.finfo(float).eps).T
        exact = error <= BENIGN_AMPLIFICATION * np.sqrt(rss)
        exact |= (bound <= COEFFICIENT_TOLERANCE * np.abs(coef)).all(axis=1)
        raw = squares + origin**2 * self.factor.sum_weights
        clear = (rss > 1e-20 * raw) & (rss > 1e-200) & (raw < 1e200)
        plausible = (se > 1e-3 * classical) & (se < np.inf) | np.isnan(self.plain_se)
        fine: NDArray[np.bool_] = exact & clear & plausible.all(axis=1)
        return ~fine | (self.top_leverage > 1 - SMALL_LEVERAGE_GAP)
