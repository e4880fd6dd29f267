"""Quantile regression."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.extras import progress_bar
from hetreg._base.memory import check_memory
from hetreg._base.options import generator, lists_keywords, one_of, positive_integer, probability
from hetreg._base.types import Codes, Data, PerRow, Seed
from hetreg._engine.problem import Problem, Reading, is_two_way, open_problem
from hetreg._engine.states import Factor
from hetreg._fit.weighting import Weighting, optional_weighting
from hetreg._inference.clusters import enough, lone_directions
from hetreg._models.quantile.densities import JointErrors, QuantileSample
from hetreg._models.quantile.result import QuantileFit, QuantileFits, Solved
from hetreg._solve.dense import Dense
from hetreg._solve.least_squares import solve_factor


@dataclass(frozen=True)
class QuantileOptions:
    """The checked arguments of `quantile`."""

    q: Any
    weighting: Weighting
    cov: str = "nid"
    cluster: PerRow = None
    draws: int = 200
    seed: Seed = None
    progress: bool = False

    def __post_init__(self) -> None:
        one_of("cov", self.cov, ("auto", "nid", "kernel", "iid", "bootstrap", "none"))
        levels = [probability("q", q) for q in np.ravel(self.q).tolist()]
        if not levels or len(set(levels)) < len(levels) or np.ndim(self.q) > 1:
            raise DataError("q must be a number, or a list of distinct numbers")
        if positive_integer("draws", self.draws) < 2:
            raise DataError("draws must be at least 2")
        if is_two_way(self.cluster):
            raise DataError("quantile regression allows one way of clustering")
        if self.cov == "iid" and (self.cluster is not None or self.weighting.kind == "probability"):
            raise DataError("cov='iid' allows neither clusters nor probability weights")


def _cluster_codes(problem: Problem, cluster: PerRow, dense: Dense) -> Codes:
    labels = problem.source.sample().table.labels(cluster, "cluster")
    kept = dense.w[: len(labels.codes)] > 0
    used = labels.counts(kept) > 0
    enough(int(used.sum()))
    codes = np.zeros(len(dense.w), dtype=np.int32)
    codes[: len(kept)][kept] = labels.recode(used.cumsum() - 1)[kept]
    return codes


def _errors(sample: QuantileSample, options: QuantileOptions) -> JointErrors | None:
    if options.cov == "none":
        return None
    if options.cov == "bootstrap":
        with progress_bar(options.progress, options.draws, "draws") as advance:
            return sample.bootstrap(options.draws, generator(options.seed), advance)
    densities = {"kernel": sample.kernel_density, "iid": sample.iid_density}
    return sample.sandwich(densities.get(options.cov) or sample.nid_densities())


def fit_quantiles(
    problem: Problem, options: QuantileOptions, underdetermined: bool = False
) -> QuantileFit | QuantileFits:
    """Solve for every quantile on one dense copy of the design."""
    design = problem.source.whole("quantile regression")
    check_memory((len(design.x) + 9) * design.table.n_rows, "quantile regression")
    factor = Factor.of(design)
    solution = solve_factor(factor, design.intercept, underdetermined)
    dense, q = Dense.of(design, solution, factor.sum_weights), np.ravel(options.q).astype(float)
    with progress_bar(options.progress, len(q), "quantiles") as advance:
        coef, loss = dense.solve_all(q.tolist(), advance)
    clusters = None if options.cluster is None else _cluster_codes(problem, options.cluster, dense)
    errors = _errors(
        QuantileSample(dense, q, coef, solution.n, options.weighting.kind, clusters), options
    )
    df = solution.n - solution.rank if clusters is None else int(clusters.max())
    name = "nid" if options.cov == "auto" else options.cov
    name += " by cluster" if errors and clusters is not None else ""
    scale = dense.unit * math.sqrt(factor.sum_weights)
    if errors and solution.rss and (clusters is not None or options.cov not in ("auto", "nid")):
        known = np.ix_(*[~np.isnan(solution.coef)] * 2)
        lone = lone_directions(problem.source, solution, options.cluster)[known]
        errors = replace(errors, blind=errors.blind + lone)
    errors = errors and replace(errors, roots=errors.roots * scale)
    solved = Solved(
        problem,
        factor,
        solution,
        q,
        coef * scale,
        dense.origin,
        loss,
        errors,
        name,
        df,
        options.weighting,
    )
    return QuantileFits(solved) if np.ndim(options.q) else QuantileFit(solved, 0)


@lists_keywords
def quantile(
    formula: str | Data,
    data: Data,
    *,
    q: Any = 0.5,
    weights: PerRow = None,
    weight_kind: str = "precision",
    cov: str = "nid",
    cluster: PerRow = None,
    draws: int = 200,
    seed: Seed = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
    progress: bool = False,
) -> Any:
    """Fit conditional quantiles exactly: minimise the sum of w max(q e, (q - 1) e).

    Parameters
    ----------
    formula, data
        ``(formula, data)`` or ``(X, y)``, as for `ols`.
    q : float or sequence of float
    weights : str or array_like, optional
        They multiply the loss. So the efficient precision weight is 1 / σ, not 1 / σ².
    weight_kind : {"precision", "frequency", "probability"}
        It affects only the standard errors and prediction intervals.
    cov : {"nid", "kernel", "iid", "bootstrap", "none"}
        The first two are sandwiches; "iid" assumes one error distribution for all rows.
    cluster : str or array_like, optional
        Labels of rows whose errors may be correlated.
    draws, seed
        For the bootstrap.
    intercept, missing, threads
        As for `ols`.
    progress : bool

    Returns
    -------
    QuantileFit, or QuantileFits for a sequence of `q`
    """
    options = QuantileOptions(
        q, optional_weighting(weights, weight_kind), cov, cluster, draws, seed, progress
    )
    reading = Reading(intercept, missing, threads, weights, weight_kind).with_labels(
        cluster=cluster
    )
    return fit_quantiles(open_problem(formula, data, reading), options)
