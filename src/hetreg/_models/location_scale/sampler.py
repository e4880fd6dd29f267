"""The Bayesian location-scale fit.

With a flat prior, the mean's coefficients integrate out. The scale's are drawn from what is left
by independence Metropolis-Hastings, from a t at the mode; then the mean's, which are normal.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from hetreg._base.errors import ConvergenceError
from hetreg._base.memory import check_memory
from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._engine.per_row import evaluate, projected
from hetreg._kernels.column import constant
from hetreg._kernels.solution import Solution
from hetreg._models.location_scale.likelihood import Likelihood, Point
from hetreg._models.location_scale.scores import ScaleScores
from hetreg._solve.predictor import LinearPredictor

PRIOR_SD, PROPOSAL_DF, WARM_UP = 10.0, 7.0, 100
_BLOCK = 2**16  # rows times draws, which stay in the cache


class Chain(NamedTuple):
    """Draws of the mean's effects, about a point's solution, and of θ."""

    solution: Solution
    effects: Floats
    thetas: Floats
    acceptance: float


@dataclass
class _Sums:
    """For each proposal: the weighted cross products of [z, e], and the sum of log σ."""

    products: Floats
    log_sigma: Floats

    @classmethod
    def of(cls, likelihood: Likelihood, point: Point, thetas: Floats, design: Design) -> Self:
        model, solution, kept = likelihood.model, point.solution, design.kept_counts() > 0
        z, w = projected(replace(design, frequency=False), solution), design.weights or constant(1)
        residual = LinearPredictor.of(solution).residual(design) * (1 / model.unit) * w.sqrt()
        wanted = [residual, w if model.weights_count else constant(1), constant(1)]
        e, counts, *a = evaluate(design, wanted + model.terms(design, likelihood.given))[0][:, kept]
        columns, terms = np.vstack([z[~np.isnan(solution.coef)][:, kept], e]), np.array(a)
        i, j = np.triu_indices(len(columns))
        total = cls(np.zeros((len(thetas), len(i))), np.zeros(len(thetas)))
        for start in range(0, len(counts), 512):
            rows = slice(start, start + 512)
            pairs = (columns[i, rows] * columns[j, rows]).T
            for first in range(0, len(thetas), _BLOCK // 512):
                some = slice(first, first + _BLOCK // 512)
                index = thetas[some] @ terms[:, rows]
                logs = index if model.link == "log" else np.log(index)  # NaN outside σ > 0
                total.log_sigma[some] += logs @ counts[rows]
                total.products[some] += np.exp(-2 * logs) @ pairs
        return total

    def merge(self, other: Self) -> Self:
        self.products += other.products
        self.log_sigma += other.log_sigma
        return self


def _cholesky_or_nan(packed: Floats, size: int) -> Floats:
    """Factor many packed matrices at once. One that is not positive definite gives NaN."""
    upper = np.zeros((size, size, len(packed)))
    upper[np.triu_indices(size)] = packed.T
    for j in range(size):
        upper[j, j:] -= np.einsum("id,ijd->jd", upper[:j, j], upper[:j, j:])
        upper[j, j:] /= np.sqrt(upper[j, j])
    return upper


def sample_posterior(scores: ScaleScores, draws: int, rng: np.random.Generator) -> Chain:
    """Run the chain. All proposals are evaluated in one pass."""
    point, likelihood = scores.point, replace(scores.likelihood, reml=True)
    count, rank = draws + WARM_UP, point.solution.rank
    check_memory(2 * count * (rank + 1) ** 2, "the posterior")
    with contextlib.suppress(ConvergenceError):  # the mode is then on the boundary
        point = likelihood.maximise(likelihood.at(point.theta))[0]
    _, observed, _, cross = likelihood.derivatives(point)
    q = len(observed)
    widening = 1.05 + (rank + q) / scores.n
    root = widening * np.linalg.cholesky(np.linalg.inv(observed - cross.T @ cross))
    steps = rng.standard_normal((count, q))
    steps /= np.sqrt(rng.chisquare(PROPOSAL_DF, (count, 1)) / PROPOSAL_DF)
    steps[0] = 0
    thetas = point.theta + steps @ root.T

    def task(design: Design) -> _Sums:
        with np.errstate(all="ignore"):
            return _Sums.of(likelihood, point, thetas, design)

    sums = likelihood.source.reduce(task)
    with np.errstate(all="ignore"):
        upper = _cholesky_or_nan(sums.products, rank + 1)
        diagonal = upper.diagonal()
        target = -sums.log_sigma - np.log(diagonal[:, :-1]).sum(axis=1) - diagonal[:, -1] ** 2 / 2
    target -= (thetas**2).sum(axis=1) / (2 * PRIOR_SD**2)
    ratios = (
        target + (PROPOSAL_DF + q) / 2 * np.log1p((steps**2).sum(axis=1) / PROPOSAL_DF)
    ).tolist()
    chain, current = [], 0
    for proposal, allowance in enumerate(rng.standard_exponential(count).tolist()):
        current = proposal if ratios[proposal] + allowance > ratios[current] else current
        chain.append(current)
    chain = chain[WARM_UP:]

    upper, shifts = upper[..., chain], rng.standard_normal((rank, draws))
    for j in reversed(range(rank)):
        shifts[j] = (
            shifts[j] + upper[j, -1] - (upper[j, j + 1 : -1] * shifts[j + 1 :]).sum(axis=0)
        ) / upper[j, j]
    solution = point.solution
    effects = np.zeros((draws, solution.k))
    effects[:, ~np.isnan(solution.coef)] = shifts.T * likelihood.model.unit
    return Chain(solution, effects, thetas[chain], len(set(chain)) / draws)
