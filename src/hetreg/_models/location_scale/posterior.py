"""The Bayesian location-scale fit.

With a flat prior, the mean's coefficients integrate out. The scale's are drawn from what is left
by independence Metropolis-Hastings, from a t at the mode; then the mean's, which are normal.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hetreg._base.errors import ConvergenceError, warn
from hetreg._base.memory import check_memory
from hetreg._base.options import lists_keywords, one_of, probability
from hetreg._base.results import Result, frozen
from hetreg._base.types import Data, Floats, PerRow
from hetreg._data.design import Design
from hetreg._engine.per_row import evaluate, projected, squared_norms
from hetreg._engine.states import Factor
from hetreg._fit.regression import whitening
from hetreg._inference.distributions import special
from hetreg._kernels.column import constant
from hetreg._models.location_scale.likelihood import Likelihood, Point
from hetreg._solve.predictor import LinearPredictor

PRIOR_SD, PROPOSAL_DF, WARM_UP = 10.0, 7.0, 100
_BLOCK = 2**16  # rows times draws, which stay in the cache


def effective_size(draws: Floats) -> Floats:
    """Give each column's effective sample size, by Geyer's initial monotone sequence."""
    n = len(draws)
    standard = (draws - draws.mean(axis=0)) / (draws.std(axis=0) + 1e-300)
    spectrum = np.abs(np.fft.rfft(standard, 2 * n, axis=0)) ** 2
    correlation = np.fft.irfft(spectrum, axis=0)[: n - n % 2] / n
    pairs = np.minimum.accumulate(np.maximum(correlation[::2] + correlation[1::2], 0), axis=0)
    sizes: Floats = np.where(
        np.ptp(draws, axis=0) > 0, n / np.maximum(2 * pairs.sum(axis=0) - 1, 1), 1 + 0 * draws[0]
    )
    return sizes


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
        columns, terms = np.vstack([z[1:][~np.isnan(solution.coef)][:, kept], e]), np.array(a)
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


def sample_posterior(
    fit: Any, likelihood: Likelihood, draws: int, rng: np.random.Generator
) -> Posterior:
    """Run the chain. All proposals are evaluated in one pass."""
    point, count, rank = fit._point, draws + WARM_UP, fit.rank
    check_memory(2 * count * (rank + 1) ** 2, "the posterior")
    with contextlib.suppress(ConvergenceError):  # the mode is then on the boundary
        point = likelihood.maximise(likelihood.at(point.theta))[0]
    _, observed, _, cross = likelihood.derivatives(point)
    q = len(observed)
    widening = 1.05 + (rank + q) / fit.nobs
    root = widening * np.linalg.cholesky(np.linalg.inv(observed - cross.T @ cross))
    steps = rng.standard_normal((count, q))
    steps /= np.sqrt(rng.chisquare(PROPOSAL_DF, (count, 1)) / PROPOSAL_DF)
    steps[0] = 0
    thetas = point.theta + steps @ root.T

    def task(design: Design) -> _Sums:
        with np.errstate(all="ignore"):
            return _Sums.of(likelihood, point, thetas, design)

    fit._verify(fit._rows().reduce(lambda design: Factor.of(replace(fit._witnessed(design), x=[]))))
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

    upper, moved = upper[..., chain], rng.standard_normal((rank, draws))
    for j in reversed(range(rank)):
        moved[j] = (
            moved[j] + upper[j, -1] - (upper[j, j + 1 : -1] * moved[j + 1 :]).sum(axis=0)
        ) / upper[j, j]
    solution = point.solution
    effects = np.zeros((draws, solution.k))
    effects[:, ~np.isnan(solution.coef)] = moved.T * likelihood.model.unit
    accepted = len(set(chain)) / draws
    return Posterior(fit.without_rows(), point, effects, thetas[chain], accepted)


class Posterior(Result):
    """Draws from the posterior of a location-scale model.

    Attributes
    ----------
    draws, scale_draws : ndarray with a row for each draw
    coef, se, scale_coef, scale_se : ndarray
        Posterior means and standard deviations.
    ess, scale_ess : ndarray
        Effective sample sizes.
    acceptance : float
    """

    def __init__(
        self, fit: Any, point: Point, effects: Floats, thetas: Floats, acceptance: float
    ) -> None:
        matrix, offset = fit._model.to_coefficients()
        self._fit, self._point, self._effects, self._thetas = fit, point, effects, thetas
        self.names, self.scale_names, self.formula = fit.names, fit.scale_names, fit.formula
        self._predictors, self.acceptance = fit._predictors, acceptance
        self.draws = frozen(point.solution.coef + effects @ point.solution.bread.T)
        self.scale_draws = frozen(thetas @ matrix.T + offset)
        self.coef, self.se = self.draws.mean(axis=0), self.draws.std(axis=0)
        self.scale_coef, self.scale_se = self.scale_draws.mean(axis=0), self.scale_draws.std(axis=0)
        self.ess, self.scale_ess = effective_size(self.draws), effective_size(self.scale_draws)
        if np.nanmin(self.scale_ess) < 0.02 * len(thetas):
            warn(f"the chain mixes poorly: {np.nanmin(self.scale_ess):.0f} effective draws")

    @lists_keywords
    def conf_int(self, level: float = 0.95, *, scale: bool = False) -> Floats:
        """Give central credible intervals.

        Parameters
        ----------
        level : float
        scale : bool
            Whether for the scale's coefficients, rather than the mean's.

        Returns
        -------
        ndarray of shape (k, 2)
        """
        tail = (1 - probability("level", level)) / 2
        draws = self.scale_draws if scale else self.draws
        return np.column_stack([np.quantile(draws, share, axis=0) for share in (tail, 1 - tail)])

    def predict(self, new: Data) -> Floats:
        """Give the posterior mean of new responses.

        Parameters
        ----------
        new : frame, dict or array

        Returns
        -------
        ndarray of shape (n,)
        """
        centre, loadings = self._means(self._fit._new_design(new))
        means: Floats = centre + loadings @ self._effects.mean(axis=0)
        return means

    def _means(self, design: Design) -> tuple[Floats, Floats]:
        solution = self._point.solution
        z = np.empty((solution.k + 1, design.table.n_rows))
        squared_norms(design, *whitening(solution), z)
        centre = evaluate(design, [LinearPredictor.of(solution).fitted(design.x)])[0][0]
        return self._fit._blanked(design, centre), z[1:].T

    @lists_keywords
    def predict_interval(
        self,
        new: Data,
        kind: str = "prediction",
        level: float = 0.95,
        *,
        weights: PerRow = None,
        z: Any = None,
    ) -> Floats:
        """Give posterior predictive intervals, or credible intervals for the mean.

        Parameters
        ----------
        new, kind, level, weights, z
            As for `LocationScaleFit.predict_interval`. At most 2,000 of the draws are used.

        Returns
        -------
        ndarray of shape (n, 2)
        """
        one_of("kind", kind, ("prediction", "confidence"))
        fit, tail = self._fit, (1 - probability("level", level)) / 2
        design, thin = fit._new_design(new), slice(None, None, -(-len(self._thetas) // 2000))
        centre, loadings = self._means(design)
        if kind == "prediction":
            terms = fit._scale_design(design, z)
            a = evaluate(terms, [constant(1), *terms.x])[0].T
            unit = fit._model.unit / np.sqrt(fit._precision(design, weights))
            unit[np.isnan(fit._sigma(terms))] = np.nan
        out = np.empty((len(centre), 2))
        for start in range(0, len(out), 64):
            rows = slice(start, start + 64)
            means = loadings[rows] @ self._effects[thin].T
            if kind == "confidence":
                out[rows] = np.quantile(means, [tail, 1 - tail], axis=1).T
                continue
            index = a[rows] @ self._thetas[thin].T
            sigmas = unit[rows, None] * (
                np.exp(index) if fit.link == "log" else np.maximum(index, 1e-9)
            )
            out[rows] = np.column_stack(
                [s * _mixture_quantile(s * means, sigmas, tail) for s in (1, -1)]
            )
        return out + centre[:, None]


def _mixture_quantile(means: Floats, sigmas: Floats, tail: float) -> Floats:
    """Solve for a lower quantile of each row's mixture of normals, by bracketed Newton steps."""
    each = means + sigmas * special().ndtri(tail)
    low, high, x = each.min(axis=1), each.max(axis=1), each.mean(axis=1)
    for _ in range(100):
        u = (x[:, None] - means) / sigmas
        miss = special().ndtr(u).mean(axis=1) - tail
        if not (np.abs(miss) > 1e-5 * tail).any():
            break
        low, high = np.where(miss < 0, x, low), np.where(miss > 0, x, high)
        x = x - miss / ((np.exp(-u * u / 2) / sigmas).mean(axis=1) / np.sqrt(2 * np.pi) + 1e-300)
        x = np.where((low <= x) & (x <= high), x, (low + high) / 2)
    quantile: Floats = x
    return quantile
