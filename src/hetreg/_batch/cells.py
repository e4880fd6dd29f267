"""Responses with a weight for each cell, fitted in the basis of the design that they share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hetreg._base.types import Floats, Positions
from hetreg._batch.responses import Responses
from hetreg._batch.routes import STATUS_CODES, Advance, Stack, fit_each_group
from hetreg._data.design import Design
from hetreg._engine.grouping import Grouping
from hetreg._engine.per_row import projected
from hetreg._engine.states import Factor
from hetreg._engine.threads import run_in_order
from hetreg._kernels.cell_weights import fit_cells
from hetreg._kernels.column import from_array
from hetreg._kernels.solution import COVARIANCE_CODES, Solution, solve

_STACKED_CELLS = 2**19  # of responses that are laid end to end, as groups
_CELLS_PER_SHARE = 2**18
_LANES = 8  # the most that a vector has
_MOST_PRODUCTS = 2**22  # rows times pairs of columns
_TOLERANCE = 1e-11  # on a coefficient, relative to the larger of itself and its error


def as_groups(responses: Responses, which: Positions) -> Iterator[Grouping]:
    """Lay responses end to end, a share at a time, over repeats of the design's rows."""
    n, repeated = len(responses.Y), None
    size = max(_STACKED_CELLS // max(n, 1), 1)
    for share in np.split(which, range(size, len(which), size)):
        if repeated is None or len(share) < size:
            repeated = responses.design.take(np.tile(np.arange(n), len(share)))
        design = repeated.changed(y=from_array(responses.Y.T[share].ravel()))
        if isinstance(responses, WeightedCells):
            design.weights = from_array(responses.W.T[share].ravel())
        yield Grouping(design, n * np.arange(len(share) + 1))


@dataclass(frozen=True)
class WeightedCells(Responses):
    """A design without weights, and a column of Y and of W for each fit."""

    W: Floats

    def part(self, index: int) -> Design:
        """Give one response's design."""
        weights = from_array(self.W[:, index], f"weights, column {index},")
        return super().part(index).changed(weights=weights)

    def fit(
        self,
        cov: str,
        advance: Advance = lambda _: None,
        with_vcov: bool = False,
        with_degrees: bool = False,
    ) -> Stack:
        """Fit them all. Those that the shared basis declines are fitted as groups of rows."""
        design = self.design.changed(refuse_missing=False)
        out = Stack(len(self), len(design.x) + design.intercept, with_vcov, with_degrees)
        declined, done = self._fit_in_basis(design, cov, out, advance), 0
        for grouping in as_groups(self, declined) if len(declined) else ():
            fitted = fit_each_group(grouping, cov, lambda _: None, with_vcov, with_degrees)
            share, done = declined[done : done + len(grouping)], done + len(grouping)
            out.put(share, fitted)
            advance(len(share))
        return out

    def _fit_in_basis(self, design: Design, cov: str, out: Stack, advance: Advance) -> Positions:
        """Fill the stack, and give the responses whose results do not stand."""
        factor = Factor.unchecked(design)
        solution = solve(factor.values, factor.n_columns, design.intercept)
        is_usable = solution.status <= STATUS_CODES["perfect_fit"] and solution.rank == solution.k
        i, j = np.triu_indices(solution.k)
        if not (is_usable and solution.level and solution.n * len(i) <= _MOST_PRODUCTS):
            return np.arange(len(self))
        rows = np.flatnonzero(design.kept_counts())
        z = np.ascontiguousarray(projected(design, solution).T[rows])
        shared = (solution, rows, z, np.ascontiguousarray(z[:, i] * z[:, j]), self.Y, self.W)
        declined = np.empty(len(self), dtype=np.uint8)
        size = _LANES * -(-_CELLS_PER_SHARE // (_LANES * len(rows)))

        def work(share: int) -> int:
            first, last = share * size, min((share + 1) * size, len(self))
            fit_cells(*shared, COVARIANCE_CODES[cov], out, declined, first, last)
            return int(np.count_nonzero(declined[first:last] == 0))

        run_in_order(-(-len(self) // size), work, advance, design.threads)
        out["n_missing"][:] += factor.n_missing
        with np.errstate(all="ignore"):
            return np.flatnonzero(declined | _needs_refinement(factor, solution, out))


def _needs_refinement(factor: Factor, solution: Solution, out: Stack) -> Any:
    """Bound the rounding error by the sizes of the terms of y - Xb, as a single fit does."""
    n, lengths = solution.n, np.linalg.norm(solution.bread, axis=1)
    per_weight = n / out["sum_weights"]  # to the scale of the unweighted design
    norms = factor.deviations[int(not solution.intercept) : -1] * np.sqrt(n)
    terms = np.sqrt(out.coef[:, 1:] ** 2 @ norms**2 + out["tss"] * per_weight)
    errors = np.outer(terms * np.finfo(float).eps, lengths)
    typical = np.outer(np.sqrt(out["rss"] * per_weight / n), lengths)
    return (errors > _TOLERANCE * np.maximum(typical, np.abs(out.coef))).any(axis=1)
