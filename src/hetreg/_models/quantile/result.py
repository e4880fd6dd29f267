"""The results of quantile regression."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hetreg._base.errors import DataError, listed, quietly, warn
from hetreg._base.options import lists_keywords, one_of, probability
from hetreg._base.results import TestResult, frozen
from hetreg._base.types import Data, Floats, PerRow
from hetreg._data.design import Design
from hetreg._engine.per_row import evaluate
from hetreg._engine.problem import Problem
from hetreg._engine.states import Factor
from hetreg._fit.estimates import CoefficientTable, lazy
from hetreg._fit.regression import Regression, warn_of_collinearity
from hetreg._fit.weighting import Weighting
from hetreg._inference.sandwich import Covariance
from hetreg._inference.wald import slope_loadings, wald_test
from hetreg._kernels.solution import Solution
from hetreg._models.quantile.densities import JointErrors
from hetreg._models.quantile.tails import Spread, quantile_lines
from hetreg._solve.predictor import LinearPredictor


@dataclass(frozen=True)
class Solved:
    """Quantiles in the basis of a least-squares solution, without its collinear columns."""

    problem: Problem
    factor: Factor
    solution: Solution
    q: Floats
    effects: Floats
    origin: float
    loss: Floats
    errors: JointErrors | None
    cov: str
    df: int
    weighting: Weighting


def _embedding(solution: Solution) -> Floats:
    """Give the matrix that puts the collinear columns back, as zeros."""
    identity = np.eye(solution.k)
    return identity if solution.rank == solution.k else identity[:, ~np.isnan(solution.coef)]


class QuantileFit(Regression):
    """The fit of one quantile.

    Attributes
    ----------
    q, loss, pseudo_r2 : float
    names, coef, se, vcov, tvalue, pvalue, cov, nobs, n_dropped, rank, df_resid, fitted, resid
        As for `LinearFit`.
    """

    q: float
    loss: float
    weight_kind: str | None
    _position: tuple[Floats, float]  # the effects in the solution's basis, and their origin
    _weighting: Weighting
    _tails: dict[float, LinearPredictor]

    def __init__(self, solved: Solved, index: int) -> None:
        solution, errors, embed = solved.solution, solved.errors, _embedding(solved.solution)
        effects = embed @ solved.effects[index]
        coef = solution.bread @ effects + 0 * solution.coef
        coef[0] += solved.origin / (solution.level or 1)
        covariance = Covariance(solved.cov, np.full((solution.k,) * 2, np.nan), solved.df)
        if errors and solved.loss[index] > 0:
            blind = embed @ errors.blind[index] @ embed.T if errors.blind[index].any() else None
            noise = solution.noise / math.sqrt(solution.n)
            covariance = Covariance(
                solved.cov, embed @ errors.meat(index) @ embed.T, solved.df, noise, blind
            )
        super().__init__(
            solved.problem,
            solved.factor,
            solution,
            coef=frozen(coef),
            q=float(solved.q[index]),
            loss=float(solved.loss[index]),
            weight_kind=solved.weighting.kind,
            _weighting=solved.weighting,
            _covariance=covariance,
            _position=(effects, solved.origin),
            _tails={},
        )
        if errors:
            _warn_of_unknown_errors(self)

    def __getstate__(self) -> dict[str, Any]:
        with contextlib.suppress(DataError):
            _ = self.pseudo_r2
        return super().__getstate__()

    @lazy
    def _line(self) -> LinearPredictor:
        return LinearPredictor.in_basis(self._solution, *self._position)

    @lazy
    def pseudo_r2(self) -> float:
        """One less the loss over that of a constant alone (Koenker and Machado)."""
        design = self._whole("pseudo_r2")
        y, w = self._per_row(design, design.y, design.weights or design.y * 0 + 1)
        y, w = y[w > 0], w[w > 0]
        level = 0.0
        if self._solution.has_constant:
            level = np.quantile(
                y, self.q, weights=w if design.weights else None, method="inverted_cdf"
            )
        null = float((w * (y - level) * (self.q - (y < level))).sum())
        return 1 - self.loss / null if null else math.nan

    def _sorted_predictions(
        self, design: Design, lines: dict[float, LinearPredictor]
    ) -> dict[float, Floats]:
        """Rearrange each row's predictions into the order of their quantiles."""
        values = evaluate(design, [line.fitted(design.x) for line in lines.values()])[0]
        return dict(zip(sorted(lines), np.sort(self._blanked(design, values), axis=0), strict=True))

    def _checked_rows(self) -> Design:
        if self._source is None:
            raise DataError("this fit holds no rows, and lacks the quantiles of this interval")
        design = self._whole("quantile regression")
        self._verify(evaluate(design, [])[1])
        return replace(design, witness=None)

    @lazy
    def _spread(self) -> Spread:
        return Spread.of(self._checked_rows())

    def _between_quantiles(
        self, new: Data, level: float, weights: PerRow, lines: dict[float, LinearPredictor]
    ) -> Floats:
        design, tail = self._new_design(new), (1 - probability("level", level)) / 2
        if by_weight := self.weight_kind == "precision":
            precision, lines = self._weighting.precision_of(design, weights, None, None), {}
        elif weights is not None:
            raise DataError("only a fit with precision weights takes weights for new rows")
        ends = [next((q for q in lines if abs(q - end) < 1e-9), end) for end in (tail, 1 - tail)]
        if absent := [end for end in ends if end not in lines | self._tails]:
            rows = self._checked_rows()
            found = quantile_lines(self._spread.standardised(rows) if by_weight else rows, absent)
            self._tails.update(zip(absent, found, strict=True))
        lines = {end: self._tails[end] for end in ends if end not in lines} | lines
        values = self._sorted_predictions(design, lines)
        bounds = np.column_stack([values[end] for end in ends])
        return self._spread.restored(bounds, design, precision) if by_weight else bounds

    @lists_keywords
    def predict_interval(
        self, new: Data, kind: str = "prediction", level: float = 0.95, *, weights: PerRow = None
    ) -> Floats:
        """Give intervals for new responses, or for this quantile.

        Parameters
        ----------
        new : frame, dict or array
        kind : {"prediction", "confidence"}
            A prediction interval runs between the quantiles (1 ± level) / 2, which are fitted
            when they are first needed.
        level : float
        weights : str or array_like, optional
            The new rows' weights, if the fit has precision weights. The interval then scales with
            the power of the weights that the residuals' sizes follow.

        Returns
        -------
        ndarray of shape (n, 2)
        """
        if one_of("kind", kind, ("prediction", "confidence")) == "prediction":
            return self._between_quantiles(new, level, weights, {self.q: self._line})
        return self._confidence_interval(self._new_design(new), level)


def _warn_of_unknown_errors(fit: QuantileFit | QuantileFits) -> None:
    unknown = np.atleast_2d(np.isnan(fit.se) & ~np.isnan(fit.coef)).any(axis=0)
    if unknown.any():
        warn(
            f"{fit.cov} standard errors are NaN where ties, or a level within one row or "
            f"cluster, leave them unknown: {listed(np.array(fit.names)[unknown])}"
        )


class QuantileFits(CoefficientTable):
    """The fits of several quantiles. ``fits[q]`` gives one as a `QuantileFit`.

    Attributes
    ----------
    q, loss, pseudo_r2 : ndarray of shape (m,)
    coef, se, tvalue, pvalue : ndarray of shape (m, k)
    vcov : ndarray of shape (m, k, k)
    fitted, resid : ndarray of shape (n, m)
        Of each quantile's own line, which `predict` rearranges where lines cross.
    """

    q: Floats
    loss: Floats
    cov: str
    formula: str | None
    nobs: int
    n_dropped: int
    _fits: list[QuantileFit]
    _effects: Floats
    _errors: JointErrors | None

    def __init__(self, solved: Solved) -> None:
        with quietly():
            fits = [QuantileFit(solved, i) for i in range(len(solved.q))]
        shared = ["names", "formula", "cov", "nobs", "n_dropped", "rank", "df_resid", "df"]
        shared += ["weight_kind", "_library", "_predictors", "_weighting"]
        vars(self).update(
            {name: getattr(fits[0], name) for name in shared},
            _fits=fits,
            _errors=solved.errors,
            _effects=solved.effects,
        )
        vars(self).update({name: self._stacked(name) for name in ("q", "loss", "coef", "se")})
        warn_of_collinearity(self.names, solved.solution)
        if solved.errors:
            _warn_of_unknown_errors(self)

    def _stacked(self, name: str) -> Floats:
        return frozen(np.array([getattr(fit, name) for fit in self._fits]))

    def without_rows(self) -> QuantileFits:
        """Give the fits as pickling leaves them: small, and with no hold on the data."""
        fits = object.__new__(QuantileFits)
        vars(fits).update(vars(self), _fits=[fit.without_rows() for fit in self._fits])
        return fits

    def __getitem__(self, q: float) -> QuantileFit:
        for fit in self._fits:
            if abs(fit.q - q) < 1e-9:
                return fit
        raise KeyError(f"there is no fit for q = {q}; there are {self.q.tolist()}")

    @property
    def vcov(self) -> Floats:
        """Each quantile's covariance matrix."""
        return self._stacked("vcov")

    @property
    def pseudo_r2(self) -> Floats:
        """One less each loss over that of a constant alone."""
        return self._stacked("pseudo_r2")

    @property
    def fitted(self) -> Floats:
        """Fitted values, a column for each quantile."""
        return self._stacked("fitted").T

    @property
    def resid(self) -> Floats:
        """Residuals, a column for each quantile."""
        return self._stacked("resid").T

    def _tidy_keys(self) -> dict[str, Any]:
        return {"q": self.q.repeat(len(self.names)), "term": list(self.names) * len(self.q)}

    def predict(self, new: Data) -> Floats:
        """Predict every quantile. Where lines cross, a row's values are sorted.

        Parameters
        ----------
        new : frame, dict or array

        Returns
        -------
        ndarray of shape (n, m)
        """
        design, lines = self._fits[0]._new_design(new), {fit.q: fit._line for fit in self._fits}
        values = self._fits[0]._sorted_predictions(design, lines)
        return np.column_stack([values[q] for q in self.q])

    @lists_keywords
    def predict_interval(
        self, new: Data, kind: str = "prediction", level: float = 0.95, *, weights: PerRow = None
    ) -> Floats:
        """Give intervals between the quantiles (1 ± level) / 2.

        Parameters
        ----------
        new : frame, dict or array
        kind : {"prediction"}
            ``fits[q].predict_interval`` gives a confidence interval.
        level : float
            Quantiles that are not among `q` are fitted when they are first needed.
        weights : str or array_like, optional
            As for `QuantileFit.predict_interval`.

        Returns
        -------
        ndarray of shape (n, 2)
        """
        one_of("kind", kind, ("prediction",))
        lines = {fit.q: fit._line for fit in self._fits}
        return self._fits[0]._between_quantiles(new, level, weights, lines)

    def equal_slopes(self) -> TestResult:
        """Test that the slopes are the same at every quantile (Koenker and Bassett).

        They are if the errors' distribution does not depend on the predictors.

        Returns
        -------
        TestResult
        """
        first, count = self._fits[0], len(self.q)
        solution = first._solution
        slopes = slope_loadings(
            solution, solution.constant if solution.has_constant else None
        ) @ _embedding(solution)
        if self._errors is None or count < 2 or not len(slopes):
            raise DataError("this test needs slopes, two quantiles or more, and a covariance")
        loadings = np.kron(np.diff(np.eye(count), axis=0), slopes).astype(np.float64)
        df = self.df if "cluster" in self.cov else count * self.nobs - len(loadings)
        meat, blind = self._errors.joint()
        covariance = Covariance(self.cov, meat, df, first._covariance.noise, blind)
        test = wald_test(loadings, loadings @ self._effects.ravel(), covariance)
        return replace(
            test, method=f"Test of equal slopes across quantiles ({self.cov} covariance)"
        )
