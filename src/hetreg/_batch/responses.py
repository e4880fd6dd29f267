"""Many responses on one design, which is factored once."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hetreg._base.types import Floats, Positions
from hetreg._batch.routes import STATUS_CODES, Advance, Stack, fit_each_group
from hetreg._data.design import Design
from hetreg._engine.blocks import run_blocks
from hetreg._engine.grouping import Grouping
from hetreg._engine.states import Factor, Meat, add_sums
from hetreg._engine.threads import run_in_order
from hetreg._kernels.batch import RESPONSE_BLOCK, inexact_responses, response_sums
from hetreg._kernels.column import from_array
from hetreg._kernels.rows import TALLY_SIZE
from hetreg._kernels.solution import (
    COVARIANCE_CODES,
    SMALL_LEVERAGE_GAP,
    Solution,
    sandwich,
)
from hetreg._solve.least_squares import solve_factor

_AT_ONCE = 6 * RESPONSE_BLOCK  # their sums stay in the L2 cache
_STACKED_ROWS = 2**17  # of declined responses, laid end to end
_REFINED_TOGETHER = 16  # one response fitted as a group costs about as much as refining this many

# Margins from the solver's decisions, within which a response is declined.
_LEAST_RESIDUAL_SHARE = 1e-20  # of its sum of squares: a perfect fit
_SQUARES_RANGE = (1e-200, 1e200)
_LEAST_ERROR_RATIO = 1e-3  # of a robust error to the classical one: cancellation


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
        """Fit them all. Those that the shared design declines are fitted as groups of rows."""
        shared = _SharedDesign.of(self.design, cov, with_degrees)
        out = Stack(len(self), shared.solution.k, with_vcov, with_degrees)
        declined = np.ones(len(self), dtype=bool)
        count = -(-len(self) // _AT_ONCE)
        size = -(-len(self) // max(count, 1))
        if count > 1:  # threads share the responses, rather than the rows
            shared = replace(shared, design=replace(self.design, threads=1))

        def work(i: int) -> int:
            block = slice(i * size, (i + 1) * size)
            with np.errstate(all="ignore"):
                declined[block] = shared.fit(self.Y[:, block], out, block)
            return int(np.count_nonzero(~declined[block]))

        if not with_vcov and not shared.has_steep_rows:
            run_in_order(count, work, advance, self.design.threads)
        if declined.any():
            self._fit_as_groups(np.flatnonzero(declined), cov, out, advance)
        return out

    def _fit_as_groups(self, indices: Positions, cov: str, out: Stack, advance: Advance) -> None:
        """Lay responses end to end, a share at a time, over repeats of the design's rows."""
        n = len(self.Y)
        count = min(len(indices), -(-len(indices) * n // _STACKED_ROWS))
        size = -(-len(indices) // count)
        design = self.design.take(np.tile(np.arange(n), size)) if size > 1 else self.design
        design = design.changed(threads=1 if count > 1 else design.threads)
        offsets, wanted = n * np.arange(size + 1), (out.vcov is not None, out.df is not None)

        def work(i: int) -> int:
            share = indices[i * size : (i + 1) * size]
            y = from_array(self.Y.T[np.resize(share, size)].ravel())  # the last may be short
            groups = Grouping(design.changed(y=y), offsets)
            out.put(share, fit_each_group(groups, cov, lambda _: None, *wanted))
            return len(share)

        run_in_order(-(-len(indices) // size), work, advance, self.design.threads)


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
    has_steep_rows: bool  # near leverage one, where each response's residuals decide

    @classmethod
    def of(cls, design: Design, cov: str, with_degrees: bool) -> _SharedDesign:
        factor = Factor.of(design)
        solution = solve_factor(factor, design.intercept)
        top_leverage, blind, profile = 0.0, None, None
        if COVARIANCE_CODES[cov] >= COVARIANCE_CODES["HC0"]:
            meat = Meat.of(design, solution, COVARIANCE_CODES["none"], profile=with_degrees)
            if meat.top_leverage > 1 - SMALL_LEVERAGE_GAP:  # a profile tells near one from one
                meat = Meat.of(design, solution, COVARIANCE_CODES["none"], profile=True)
            top_leverage, blind, profile = meat.top_leverage, meat.blind(solution.k), meat.profile
        plain_se = sandwich(solution.bread, np.eye(solution.k), blind, 0, False)
        steep = profile is not None and profile.leverage.max(initial=0) > 1 - SMALL_LEVERAGE_GAP
        df = None
        if profile and with_degrees:
            df = np.where(np.isnan(plain_se), np.nan, profile.coefficient_degrees(solution.bread))
        first_row = int(np.argmax(design.kept_counts() > 0))
        return cls(design, cov, factor, solution, first_row, top_leverage, plain_se, df, steep)

    def _sums(
        self,
        Y: Floats,
        origin: Floats,
        effects: Floats | None,
        cov: str,
        coef: Floats | None = None,
    ) -> Floats:
        rows, k = self.design.rows, self.solution.k
        given = (self.solution, origin, effects, COVARIANCE_CODES[cov], self.top_leverage, coef)
        cost, size = (16 + 3 * k) * len(origin) + rows.cost, 16 * k * len(origin)
        threads = self.design.threads
        state = run_blocks(rows, threads, response_sums, (rows, Y, *given), add_sums, size, cost)
        return state[TALLY_SIZE:].reshape(-1, 2 * k + 1, RESPONSE_BLOCK)

    def fit(self, Y: Floats, out: Stack, block: slice) -> NDArray[np.bool_]:
        """Solve by corrected seminormal equations. Returns which responses it declines."""
        solution, k, count = self.solution, self.solution.k, Y.shape[1]
        origin = np.zeros(-(-count // RESPONSE_BLOCK) * RESPONSE_BLOCK)
        if solution.level:
            origin[:count] = Y[self.first_row]
        first = -self._sums(Y, origin, None, "none")[:, :k]
        effects = _by_response(first, count)
        if np.isnan(effects[0]).all():  # each has its own missing rows
            return np.ones(count, dtype=bool)
        sums = _by_response(self._sums(Y, origin, first, self.cov), count)
        correction, variances, rss, origin = -sums[:k], sums[k:-1], sums[-1], origin[:count]
        effects = effects + correction
        squares = rss + _squared_norms(effects)
        coef = np.einsum("ij,jm->im", solution.bread, effects).T.copy()
        coef[:, 0] += origin / (solution.level or 1)
        mean = solution.constant * solution.has_constant / np.sqrt(self.factor.sum_weights)
        tss = rss + _squared_norms(effects - np.outer(mean, np.einsum("j,jm", mean, effects)))

        unknown = np.isnan(self.plain_se)
        sigma = np.sqrt(rss / (solution.n - solution.rank))
        classical = np.outer(sigma, np.linalg.norm(solution.bread, axis=1))
        se = classical if self.cov in ("classical", "none") else np.sqrt(variances.T, order="C")
        out.coef[block] = np.where(np.isnan(solution.coef), np.nan, coef)
        out.se[block] = np.where(unknown | (self.cov == "none"), np.nan, se)
        if out.df is not None:
            out.df[block] = self.df
        status = "collinear" if solution.rank < k else "leverage_one" if unknown.any() else "ok"
        out.record(block, self.factor, solution, rss, tss, STATUS_CODES[status])

        raw, (least, most) = squares + origin**2 * self.factor.sum_weights, _SQUARES_RANGE
        clear = (rss > _LEAST_RESIDUAL_SHARE * raw) & (rss > least) & (raw < most)
        plausible = (se > _LEAST_ERROR_RATIO * classical) & (se < np.inf) | unknown
        declined: NDArray[np.bool_] = ~clear | ~plausible.all(axis=1)

        norms = np.sqrt([squares, rss, _squared_norms(correction)])
        job_rows, least_se = len(Y) * len(out.coef), np.fmin(out.se[block], classical)
        inexact = inexact_responses(solution, job_rows, norms, coef, least_se) & ~declined
        if _REFINED_TOGETHER * np.count_nonzero(inexact) > count:
            step = self._exact_step(Y, coef, np.sqrt(raw))
            out.coef[block] += np.where(
                inexact[:, None], np.einsum("ij,jm->mi", solution.bread, step), 0
            )
            norms[0] = 0  # the size of a response no longer enters its error
            norms[2] = np.maximum(norms[2], np.sqrt(_squared_norms(step)))
            inexact &= inexact_responses(solution, job_rows, norms, coef, least_se)
        return declined | inexact

    def _exact_step(self, Y: Floats, coef: Floats, y_norms: Floats) -> Floats:
        """Give z'e, for residuals that have no rounding error."""
        count, k = coef.shape
        padded = np.zeros((-(-count // RESPONSE_BLOCK) * RESPONSE_BLOCK, k + 1))
        padded[:count, :k] = coef
        padded[:count, k] = (np.abs(coef) * self.solution.norms[:k]).sum(axis=1) + y_norms
        blocks = padded.reshape(-1, RESPONSE_BLOCK, k + 1).swapaxes(1, 2).copy()
        sums = self._sums(Y, np.zeros(len(padded)), None, "none", blocks)
        return -_by_response(sums[:, :k], count)


def _by_response(blocks: Floats, count: int) -> Floats:
    """Join blocks of sums, so that each response has a column."""
    return blocks.swapaxes(0, 1).reshape(blocks.shape[1], -1)[:, :count]


def _squared_norms(columns: Floats) -> Floats:
    norms: Floats = np.einsum("jm,jm->m", columns, columns)
    return norms
