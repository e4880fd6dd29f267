"""Additive variances: finds the highest peak of the restricted likelihood, with γ ≥ 0."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hetreg._base.errors import ConvergenceError, DataError, listed
from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._engine.reading import precisions
from hetreg._engine.states import Factor
from hetreg._fit.task import Task
from hetreg._kernels.solution import Solution
from hetreg._models.feasible.restricted_likelihood import Extents, Point, RestrictedLikelihood
from hetreg._models.feasible.variance_models import Additive, Given, VarianceErrors, VarianceTerms

_GRID_RATIO = 2.5  # between a scan's points; the likelihood is smooth on that scale
_GRID_MARGIN = 30  # a term this many times below another, in every row, acts linearly
_MAX_GRID = 100
_SCANNED_TERMS = 3  # up to so many, each term gets a scan of its own
_MAX_STEPS, _MAX_HALVINGS = 200, 40
_CONVERGED = 1e-8  # the length of a scoring step, in standard errors
_CONVERGED_IN_NOISE = 1e-4  # the same, where rounding leaves no step that gains
_SHORT_STEP = 0.01  # under this length, gradients measure a gain better than deviances do
_LEAST_CURVATURE = 0.2  # Powell's damping: the share of its curvature that a step may leave
_CONFOUNDED = 1e-11  # an eigenvalue of the curvature's correlations
_CONFOUNDED_IN_QUOTIENTS = 1e-5  # the same, of a Hessian from difference quotients


def fit_additive(
    task: Task, first: Solution, terms: VarianceTerms, given: Given
) -> tuple[RestrictedLikelihood, Point]:
    """Climb from every peak of a scan, and keep the highest. `first` has the caller's weights."""
    extents = checked_extents(task, terms, given)
    typical = first.rss / (first.n - first.rank) or extents.low[-1]
    units = typical / (extents.total[:-1] / first.n)
    likelihood = RestrictedLikelihood(task, first, terms, given, units)
    scale = np.append(units / typical, 1 / typical)
    starts = list(_starts(likelihood, extents.low * scale, extents.high * scale))
    peaks = [_climb(likelihood, x) for x in starts or [np.full(len(units), 1 / len(units))]]
    return likelihood, min(peaks, key=lambda point: point.deviance)


def with_errors(likelihood: RestrictedLikelihood, peak: Point) -> tuple[Additive, VarianceErrors]:
    """Invert the expected information. Robust errors add the gradient's excess variance."""
    hessian = likelihood.expected_hessian(peak)
    _refuse_confounded(likelihood, hessian, _CONFOUNDED_IN_QUOTIENTS)
    inverse_root = np.linalg.inv(np.linalg.cholesky(hessian)).T
    inverse, units = inverse_root @ inverse_root.T, likelihood.units
    normal = 2 * inverse.diagonal()
    excess = (inverse @ (peak.meat - 2 * peak.curvature) @ inverse).diagonal()
    errors = VarianceErrors(units * normal**0.5, units * (normal + np.maximum(excess, 0)) ** 0.5)
    root = units[:, None] * inverse_root * math.sqrt(2)
    return replace(likelihood.model(peak.parameters), root=root), errors


def checked_extents(task: Task, terms: VarianceTerms, given: Given) -> Extents:
    """Check and measure the terms and, last, the known part at unit weight."""
    model = Additive(terms, np.ones(len(terms.names)))

    def measure(design: Design) -> Extents:
        known = given.known_variances(design.table)
        if given.known is not None:  # refused as the variances of gls are
            kept = design.kept_counts() > 0
            weights = precisions(known)
            Factor.of(design.changed(x=[], weights=weights).take(np.flatnonzero(kept)))
        columns = [
            *model.components(design.table, given, False),
            given.weighted(design.table, known),
        ]
        return Extents.of(design, list(zip([*terms.names, "known"], columns, strict=True)))

    extents = task.problem.source.reduce(measure)
    if len(empty := np.flatnonzero(extents.high[:-1] == 0)):
        raise DataError(f"the variance term {terms.names[empty[0]]!r} is zero in every row")
    return extents


def _starts(likelihood: RestrictedLikelihood, low: Floats, high: Floats) -> Iterator[Floats]:
    """Scan lines of parameters for peaks. With one free ratio, the line holds every model.

    `low` and `high` bound each term at a parameter of 1, and then the known part, as shares of
    the first step's residual variance.
    """
    n_terms, has_known = len(likelihood.units), likelihood.given.known is not None
    if len(likelihood.task.absorb) > 1:
        return
    each_term = list(np.eye(n_terms, dtype=bool)) if 1 < n_terms <= _SCANNED_TERMS else []
    if has_known:
        for moving in [np.ones(n_terms, dtype=bool), *each_term]:
            least, most = low[:-1][moving].min(), high[:-1][moving].sum()
            beyond_peaks = (1 + math.sqrt(high[-1])) / least  # from there on, the deviance rises
            grid = _grid(min(low[-1] / most, beyond_peaks) / _GRID_MARGIN, beyond_peaks)
            yield from _peaks(likelihood, np.outer(grid, moving))
        return
    for moving in each_term[1:] if n_terms == 2 else each_term:
        least = low[:-1][~moving].min() / high[:-1][moving].sum()
        most = high[:-1][~moving].sum() / low[:-1][moving].min()
        grid = _grid(least / _GRID_MARGIN, most * _GRID_MARGIN)
        yield from _peaks(likelihood, np.outer(grid, moving) + ~moving)


def _grid(start: float, stop: float) -> Floats:
    steps = math.ceil((math.log(stop) - math.log(start)) / math.log(_GRID_RATIO))
    return np.geomspace(start, stop, min(steps + 1, _MAX_GRID))


def _peaks(likelihood: RestrictedLikelihood, line: Floats) -> Floats:
    """Give the points that are better than their neighbours."""
    deviances, rss = np.array(likelihood.deviances(list(line))).T
    if likelihood.given.known is None:  # the best common factor has a closed form
        df = likelihood.first.n - likelihood.first.rank
        with np.errstate(divide="ignore"):
            deviances = np.where(rss > 0, deviances - rss + df * np.log(rss / df), math.inf)
        line = line * (rss / df)[:, None]
    padded = np.concatenate([[math.inf], deviances, [math.inf]])
    peaks: Floats = line[(deviances < padded[:-2]) & (deviances <= padded[2:])]
    return peaks


def _climb(likelihood: RestrictedLikelihood, start: Floats) -> Point:
    """Take BFGS steps within the bounds, until a scoring step would be negligible."""
    if (point := likelihood.at(start)) is None:
        raise _vanishing()
    _refuse_confounded(likelihood, point.curvature, _CONFOUNDED)
    hessian, remaining = point.curvature, math.inf
    for _ in range(_MAX_STEPS):
        target = _bounded_newton(point, point.curvature)
        remaining = _length(point, target - point.parameters)
        if remaining < _CONVERGED:
            break
        better = _line_search(likelihood, point, _bounded_newton(point, hessian))
        if better is None and hessian is point.curvature:
            break
        if better is None:
            hessian = point.curvature
        else:
            point, hessian = better, _updated(hessian, point, better)
    if ((target == 0) & (point.parameters > 0)).any():  # the peak is on a bound
        on_bound = likelihood.at(target)
        if on_bound is None:
            raise _vanishing()
        point = on_bound
    if not remaining < _CONVERGED_IN_NOISE:
        raise ConvergenceError(
            "the restricted likelihood of the additive variance did not converge; use fewer "
            "variance terms, or form='log'"
        )
    return point


def _bounded_newton(point: Point, hessian: Floats) -> Floats:
    """Minimize the quadratic model of the deviance over parameters that are not negative."""
    from scipy.optimize import nnls

    scale = np.sqrt(hessian.diagonal())
    try:
        lower = np.linalg.cholesky(hessian / np.outer(scale, scale))
    except np.linalg.LinAlgError:
        raise _vanishing() from None
    aim = lower.T @ (point.parameters * scale) - np.linalg.solve(lower, point.gradient / scale)
    return np.asarray(nnls(lower.T, aim)[0] / scale, dtype=np.float64)


def _length(point: Point, step: Floats) -> float:
    """Measure a step in standard errors."""
    return math.sqrt(abs(step @ point.curvature @ step) / 2)


def _line_search(likelihood: RestrictedLikelihood, point: Point, target: Floats) -> Point | None:
    """Halve the step until the deviance falls."""
    for _ in range(_MAX_HALVINGS):
        step = target - point.parameters
        if (length := _length(point, step)) < _CONVERGED / 100:
            break
        if trial := likelihood.at(target):
            change = trial.deviance - point.deviance
            if math.isnan(change) or length < _SHORT_STEP:
                change = float(step @ (point.gradient + trial.gradient)) / 2
            if change < 0:
                return trial
        target = point.parameters + step / 2
    return None


def _updated(hessian: Floats, before: Point, after: Point) -> Floats:
    """Apply the BFGS update, damped so that the matrix stays positive definite."""
    step, change = after.parameters - before.parameters, after.gradient - before.gradient
    predicted = hessian @ step
    expected, actual = float(step @ predicted), float(step @ change)
    if actual < _LEAST_CURVATURE * expected:
        share = (1 - _LEAST_CURVATURE) * expected / (expected - actual)
        change = share * change + (1 - share) * predicted
    gained = np.outer(change, change) / (step @ change)
    updated: Floats = hessian + gained - np.outer(predicted, predicted) / expected
    return updated


def _refuse_confounded(likelihood: RestrictedLikelihood, hessian: Floats, least: float) -> None:
    scale = np.sqrt(np.maximum(hessian.diagonal(), np.finfo(np.float64).tiny))
    values, vectors = np.linalg.eigh(hessian / np.outer(scale, scale))
    if values[0] < least:
        loadings = np.abs(vectors[:, 0])
        names = np.array(likelihood.terms.names)[loadings > 0.01 * loadings.max()]
        raise DataError(
            f"the residuals cannot tell the variance terms apart: {listed(names)}; leave one out"
        )


def _vanishing() -> ConvergenceError:
    return ConvergenceError(
        "the additive variance of some rows runs to zero, because the model can fit them almost "
        "exactly; use fewer variance terms, or form='log'"
    )
