"""A dense, orthonormal copy of the design, for the solver that has to revisit single rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hetreg._base.errors import ConvergenceError
from hetreg._base.types import Codes, Floats
from hetreg._data.design import Design
from hetreg._data.keys import Key, key_labels
from hetreg._data.table import Table
from hetreg._engine.per_row import evaluate, projection, squared_norms
from hetreg._engine.states import Factor
from hetreg._engine.threads import run_in_order
from hetreg._kernels.column import constant, from_array
from hetreg._kernels.quantile import ROW_STEP, solve_quantile
from hetreg._kernels.solution import Solution
from hetreg._solve.predictor import root_of_x

_ON_THE_LINE = 1e-12  # a residual this small beside its terms is zero
_HELD_OUT = 1e-6  # the share of its weight that a row keeps, so that no level is lost
_ORIGIN_SAMPLE = 64  # rows, whose median response is the origin
_WORTH_THREADS = 100_000  # entries of z, over all solves


def padded(values: Floats) -> Floats:
    """Pad the last axis with zeros, as the solver needs."""
    out = np.zeros((*values.shape[:-1], -(-values.shape[-1] // ROW_STEP) * ROW_STEP))
    out[..., : values.shape[-1]] = values
    return out


@dataclass(frozen=True)
class Dense:
    """Rows of z with entries of about 1. Those that are left out, and the padding, are zeros."""

    z: Floats  # a row for each independent column
    y: Floats  # less the origin, over the unit
    w: Floats
    norms: Floats
    origin: float = 0.0
    unit: float = 1.0
    threads: int | None = 1

    @classmethod
    def of(cls, design: Design, solution: Solution, sum_weights: float) -> Dense:
        """Project the design on a solution's basis, scaled by the root of the total weight."""
        n, k = design.table.n_rows, solution.k
        size = -(-n // ROW_STEP) * ROW_STEP
        store = np.empty((k + 1, size + 8))  # the extra line keeps rows out of one cache set
        store[:, n:] = 0
        weights = design.weights
        kept = design.changed(weights=weights and weights.positive()).also_requiring(design.y)
        shift, basis = projection(solution)
        squared_norms(kept, shift, basis * math.sqrt(sum_weights), store)
        y, w = padded(evaluate(design, [design.y, weights or constant(1)])[0])
        norms, step = store[0, :size], n // _ORIGIN_SAMPLE + 1
        left_out = np.isnan(norms) | ~(w > 0)
        w[left_out] = norms[left_out] = 0
        np.sqrt(norms, out=norms)
        sample = sorted(y[::step][w[::step] > 0].tolist())
        origin = sample[len(sample) // 2] if solution.level and sample else 0.0
        unit = 2.0 ** math.frexp(math.sqrt(solution.tss / sum_weights))[1]
        y -= origin
        y /= unit
        y[left_out] = 0
        z = store[1:] if solution.rank == k else store[1:][~np.isnan(solution.coef)]
        return cls(z, y, w, norms, origin, unit, design.threads)

    def solve(
        self, q: float, start: Floats | None = None, worth: float = 0
    ) -> tuple[Floats, float]:
        """Give the certified optimum and its loss. `start` is as good as a fit to `worth` rows."""
        coef = np.zeros(len(self.z)) if start is None else start.copy()
        loss = solve_quantile(self.z, self.y, self.w, self.norms, q, worth, coef)
        if loss is None:
            raise ConvergenceError(f"no optimum could be certified for the quantile {q:g}")
        return coef, loss * self.unit

    def solve_all(
        self, quantiles: Sequence[float], advance: Callable[[int], object] = lambda _: None
    ) -> tuple[Floats, Floats]:
        """Solve for each quantile, on threads if there is enough work."""
        optima: list[tuple[Floats, float]] = []

        def take(optimum: tuple[Floats, float]) -> None:
            optima.append(optimum)
            advance(1)

        run_in_order(
            len(quantiles),
            lambda i: self.solve(quantiles[i]),
            take,
            self.threads_for(len(quantiles)),
        )
        return np.array([coef for coef, _ in optima]), np.array([loss for _, loss in optima])

    def threads_for(self, solves: int) -> int | None:
        """Use threads only where they repay their start."""
        return self.threads if solves * self.z.size > _WORTH_THREADS else 1

    def fit(self, coef: Floats) -> Floats:
        """Give z'coef for every row."""
        values: Floats = np.einsum("j,ji->i", coef, self.z[:, : len(self.y)])
        return values

    def residuals(self, coef: Floats) -> Floats:
        """Give y - z'coef, with exact zeros in the rows that it fits."""
        values = self.fit(coef)
        np.subtract(self.y, values, out=values)
        values[np.abs(values) <= _ON_THE_LINE * np.linalg.norm(coef) * self.norms] = 0
        return values

    def rank_scores(self, q: float, coef: Floats) -> Floats:
        """Give the dual solution: 1 above the line, 0 below, and on it what balances the rest.

        That is, the sum of w z (score - (1 - q)) is zero (Gutenbrunner and Jurečková).
        """
        residuals = self.residuals(coef)
        scores = (residuals > 0).astype(np.float64)
        on_line = np.flatnonzero((residuals == 0) & (self.w > 0))
        scores[on_line] = 1 - q
        signs = np.subtract(scores, 1 - q, out=residuals)
        signs *= self.w
        pull = np.einsum("ji,i->j", self.z[:, : len(self.y)], signs)
        root = np.sqrt(self.w[on_line])
        scores[on_line] -= np.linalg.lstsq(self.z[:, on_line] * root, pull)[0] / root
        return scores

    def holding_out(self, weights: Floats) -> Dense:
        """Take these weights off the rows, which then count only where no other row does."""
        return replace(self, w=self.w - weights * (1 - _HELD_OUT))

    def effective_rows(self, frequency: bool) -> float:
        """Count the rows of equal weight that these are worth (Kish)."""
        total = float(self.w.sum())
        return total if frequency else 1 / float(np.square(self.w / total).sum())

    def cluster_codes(self, design: Design, key: Key) -> Codes:
        """Number the clusters that have rows. Rows without weight get 0."""
        labels = key_labels(design.table, key, "cluster")
        kept = self.w[: len(labels.codes)] > 0
        used, codes = labels.counts(kept) > 0, np.zeros(len(self.w), dtype=np.int32)
        codes[: len(kept)][kept] = labels.recode(used.cumsum() - 1)[kept]
        return codes

    def gram_root(self, weights: Floats) -> Floats:
        """Give a few rows whose cross products are the sum of weight z z'."""
        table = Table(self.z[:, : len(self.y)].T)
        design = Design(
            table, table.matrix or (), constant(0), from_array(weights), threads=self.threads
        )
        return root_of_x(Factor.of(design))
