"""Fills stacked arrays with many least-squares fits: by group, or by response."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hetreg._data.design import Design
from hetreg._kernels.batch import STATISTICS, fit_groups, response_sums
from hetreg._kernels.column import Column, constant
from hetreg._kernels.rows import TALLY_SIZE, Rows
from hetreg._kernels.solution import (
    COVARIANCE_CODES,
    STATUS_NAMES,
    Solution,
    merge_tallies,
    solve,
)
from hetreg._passes.blocks import run_blocks
from hetreg._passes.grouping import Grouping
from hetreg._passes.least_squares import refined, solve_factor
from hetreg._passes.source import Memory
from hetreg._passes.states import Factor, Meat
from hetreg._passes.threads import run_in_order
from hetreg._types import Floats
from hetreg.covariance.estimators import estimate
from hetreg.covariance.sandwich import Covariance

STATUS_CODES = {name: code for code, name in STATUS_NAMES.items()}
Advance = Callable[[int], object]
_RESPONSES_AT_ONCE = 1024  # a tile of them fits the L2 cache


class Stack:
    """The results of `count` fits of k coefficients."""

    def __init__(self, count: int, k: int, with_vcov: bool = False) -> None:
        self.coef, self.se = np.empty((count, k)), np.empty((count, k))
        self.vcov = np.empty((count, k, k)) if with_vcov else None
        self.statistics = np.empty((len(STATISTICS), count))
        self.status = np.empty(count, dtype=np.uint8)

    def __getitem__(self, name: str) -> Floats:
        values: Floats = self.statistics[STATISTICS.index(name)]
        return values

    def fit_alone(self, index: int, design: Design, cov: str) -> None:
        """Fit one design on all threads, with a status in place of an exception."""
        factor = Factor.unchecked(design)
        solution = solve(factor.values, factor.n_columns, design.intercept)
        status, failed = solution.status, np.nan
        covariance = estimate("none", solution, lambda: Memory(design))
        if status < STATUS_CODES["too_few_rows"]:
            solution, failed = refined(Memory(design), solution), 0.0
            covariance = estimate(cov, solution, lambda: Memory(design))
        self.coef[index], self.se[index] = solution.coef + failed, covariance.errors(solution.bread)
        if self.vcov is not None:
            self.vcov[index] = covariance.matrix(solution.bread)
        if not status and cov != "none" and np.isnan(self.se[index]).any():
            status = STATUS_CODES["leverage_one"]
        self.record(index, factor, solution, solution.rss + failed, solution.tss + failed, status)

    def record(
        self,
        index: int | slice,
        factor: Factor,
        solution: Solution,
        rss: float | Floats,
        tss: float | Floats,
        status: int,
    ) -> None:
        """Set the statistics and the status."""
        counts = (factor.n, factor.n_missing, solution.rank)
        for row, value in enumerate((*counts, rss, tss, solution.has_constant, factor.sum_weights)):
            self.statistics[row, index] = value
        self.status[index] = status


def fit_each_group(
    grouping: Grouping, cov: str, advance: Advance = lambda _: None, with_vcov: bool = False
) -> Stack:
    """Fit small groups in compiled loops, a range to a thread, and large ones on all threads."""
    design = replace(grouping.design, refuse_missing=False)
    rows = design.rows
    out = Stack(len(grouping), len(design.x) + design.intercept, with_vcov)
    shares, large = grouping.plan(rows.cost)

    def work(i: int) -> int:
        model = (design.intercept, COVARIANCE_CODES[cov])
        results = (out.coef, out.se, out.vcov, out.statistics, out.status)
        fit_groups(rows, grouping.offsets, *shares[i], *model, *results)
        return shares[i][1] - shares[i][0]

    run_in_order(len(shares), work, advance, 1 if rows.uses_blas else design.threads)
    for group in large:
        out.fit_alone(group, replace(grouping.part(group), refuse_missing=False), cov)
        advance(1)
    return out


def fit_each_response(
    design: Design, responses: Sequence[Column], cov: str, advance: Advance
) -> Stack:
    """Factor X once. A response with its own missing rows, or short of digits, is fitted alone."""
    design = replace(design, y=constant(0), refuse_missing=False)
    shared = _SharedDesign.of(design, cov)
    out = Stack(len(responses), shared.solution.k)
    for first in range(0, len(responses), _RESPONSES_AT_ONCE):
        block = slice(first, first + _RESPONSES_AT_ONCE)
        with np.errstate(all="ignore"):
            declined = shared.fit(responses[block], out, block)
        for index in (first + np.flatnonzero(declined)).tolist():
            out.fit_alone(index, replace(design, y=responses[index]), cov)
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

    def _sums(self, responses: Rows, origin: Floats, effects: Floats | None, cov: str) -> Floats:
        given = (self.solution, origin, effects, COVARIANCE_CODES[cov], self.top_leverage)
        cost = (32 + 4 * self.solution.k) * responses.n_columns + self.design.rows.cost
        arguments = (self.design.rows, responses, *given)
        state = run_blocks(
            responses, self.design.threads, response_sums, arguments, _add_sums, cost=cost
        )
        return state[TALLY_SIZE:].reshape(responses.n_columns, -1)

    def fit(self, responses: Sequence[Column], out: Stack, block: slice) -> NDArray[np.bool_]:
        """Solve by corrected seminormal equations. Returns which responses to fit alone."""
        solution, k, row = self.solution, self.solution.k, self.first_row
        rows, origin = (
            Rows(self.design.table.n_rows, responses, constant(0), blas=False),
            np.zeros(len(responses)),
        )
        if solution.level:
            origin = np.nan_to_num(rows.values_in(row))
        first = self._sums(rows, origin, None, "none")
        second = self._sums(rows, origin, -first[:, :k], self.cov)
        effects, rss, squares = -first[:, :k] - second[:, :k], second[:, -2], first[:, -2]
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
