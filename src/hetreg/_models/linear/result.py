"""The result of least squares."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from hetreg._base.errors import DataError, listed, warn
from hetreg._base.options import lists_keywords, one_of
from hetreg._base.results import TestResult, frozen
from hetreg._base.types import Data, Floats, PerRow
from hetreg._data.design import Design
from hetreg._engine.order_statistics import quantiles
from hetreg._engine.per_row import evaluate, projection, squared_norms
from hetreg._engine.problem import Problem
from hetreg._engine.states import Factor, Tally
from hetreg._fit.estimates import lazy
from hetreg._fit.regression import Regression
from hetreg._fit.weighting import Weighting, column_name
from hetreg._inference.errors import Errors
from hetreg._inference.estimators import CLUSTERED
from hetreg._inference.sandwich import Covariance
from hetreg._inference.wald import orthonormal_test, slope_loadings
from hetreg._kernels.solution import Solution
from hetreg._solve.absorb import Absorbed


class LinearFit(Regression):
    """An immutable least-squares fit.

    Attributes
    ----------
    names : tuple of str
    coef, se, tvalue, pvalue : ndarray of shape (k,)
    vcov : ndarray of shape (k, k)
    cov : str
        The covariance used.
    nobs, n_dropped, rank, df_resid : int
    sigma, r2, r2_adj, loglik : float
    f_test : TestResult
    fitted, resid, leverage : ndarray
        One entry for each input row, computed on first use.
    """

    _weighting: Weighting

    _errors: Errors
    _absorbed: Absorbed | None = None
    _PER_ROW: tuple[str, ...] = (*Regression._PER_ROW, "_errors")

    def __init__(
        self,
        problem: Problem,
        factor: Factor,
        solution: Solution,
        weighting: Weighting,
        errors: Errors,
        **fields: Any,
    ) -> None:
        super().__init__(problem, factor, solution, _weighting=weighting, **fields)
        self._set_errors(errors)

    def _estimate(self, errors: Errors) -> Covariance:
        return errors.estimate(self._solution, self._rows, self._absorbed)

    def _set_errors(self, errors: Errors) -> None:
        vars(self)["_errors"] = errors
        vars(self)["_covariance"] = covariance = self._estimate(errors)
        if covariance.name == "none" or not math.isnan(sum(self.se.tolist())):
            return
        if self._solution.rss == 0 and covariance.name != "exact":
            warn("the model fits every row exactly, so standard errors and tests are NaN")
        elif len(unknown := np.flatnonzero(np.isnan(self.se) & ~np.isnan(self.coef))):
            cause = "residuals of zero" if covariance.blind is None else "a row of leverage 1"
            if covariance.name in CLUSTERED:
                cause = "too few clusters" if covariance.blind is None else "a single cluster"
            names = listed(self.names[j] for j in unknown)
            warn(f"{covariance.name} standard errors are NaN where they rest on {cause}: {names}")

    def __getstate__(self) -> dict[str, Any]:
        known = {
            name: getattr(self, name)
            for name in ("residual_quartiles", "df", "f_test", "_cluster_names")
        }
        return super().__getstate__() | known

    @lists_keywords
    def with_cov(
        self,
        cov: str = "auto",
        *,
        cluster: PerRow = None,
        strata: PerRow = None,
        df: str | None = None,
    ) -> Self:
        """Give the same fit with another covariance.

        Parameters
        ----------
        cov, cluster, strata, df
            As for `ols`. A covariance that uses clusters keeps the fit's own, unless given others.

        Returns
        -------
        LinearFit
        """
        fit, before = object.__new__(type(self)), vars(self).get("_errors")
        if before and cluster is None and strata is None and cov in ("auto", *CLUSTERED):
            cluster, strata = before.cluster, before.strata if cov in ("auto", "design") else None
        errors = Errors.of(cov, self._weighting.kind, cluster, strata, df)
        stale = ("se", "vcov", "df", "tvalue", "pvalue", "f_test", "_mean_errors", "_cluster_names")
        vars(fit).update({n: v for n, v in vars(self).items() if n not in stale})
        fit._set_errors(errors)
        return fit

    @lazy
    def _cluster_names(self) -> tuple[str, ...]:
        keys = self._errors.keys if "_errors" in vars(self) else []
        return tuple(column_name(key) or "labels" for key in keys)

    @lazy
    def _given_factor(self) -> Factor:
        """The factor of the caller's own columns."""
        return self._factor

    @property
    def weight_kind(self) -> str | None:
        """What the weights mean; None if there are none."""
        return self._weighting.kind

    @property
    def sigma(self) -> float:
        """The error standard deviation of a row of weight 1; exactly 1 for known variances."""
        if self.weight_kind == "known":
            return 1.0
        mean_weight = (
            self._factor.sum_weights / self.nobs if self.weight_kind == "probability" else 1
        )
        return (
            math.sqrt(self._solution.rss / mean_weight / self.df_resid)
            if self.df_resid
            else math.nan
        )

    def _null_model(self) -> tuple[Floats | None, float]:
        """Give the constant's loadings, if the model spans one, and the total sum of squares."""
        solution = self._solution
        return solution.constant if solution.has_constant else None, solution.tss

    @property
    def r2(self) -> float:
        """The weighted share of variation explained, about the mean if the model has one."""
        total = self._null_model()[1]
        return max(0.0, 1 - self._solution.rss / total) if total else math.nan

    @property
    def r2_adj(self) -> float:
        """R², adjusted for degrees of freedom."""
        df_total = self.nobs - (self._null_model()[0] is not None)
        return 1 - (1 - self.r2) * df_total / self.df_resid if self.df_resid else math.nan

    @property
    def loglik(self) -> float:
        """The normal log likelihood; NaN for probability weights, which have none."""
        n, rss = self.nobs, self._solution.rss
        if self.weight_kind == "probability" or not (rss or self.weight_kind == "known"):
            return math.nan
        misfit = rss if self.weight_kind == "known" else n * (1 + math.log(rss / n))
        return (self._factor.sum_log_weight - n * math.log(2 * math.pi) - misfit) / 2

    @lazy
    def f_test(self) -> TestResult:
        """The Wald test, with the fit's covariance, that nothing but a constant matters."""
        loadings = slope_loadings(self._solution, self._null_model()[0])
        return orthonormal_test(loadings, loadings @ self._solution.effects, self._covariance)

    @lazy
    def leverage(self) -> Floats:
        """The diagonal of the weighted hat matrix; NaN in dropped rows."""
        return frozen(self._leverage_of(self._whole("leverage"), self._verify))

    def _leverage_of(self, design: Design, verify: Callable[[Tally], None] | None = None) -> Floats:
        solution = self._solution
        values, tally = squared_norms(design, *projection(solution))
        if verify:
            verify(tally)
        if design.leverage:
            values += evaluate(design, [design.leverage])[0][0]
        if design.frequency and design.weights:  # that of one of the repeated rows
            values /= np.maximum(evaluate(design, [design.weights])[0][0], 1)
        np.minimum(values, 1, out=values)
        return values

    @lazy
    def residual_quartiles(self) -> Floats | None:
        """The range and quartiles of the weighted residuals; None without the rows in memory."""
        with contextlib.suppress(DataError):
            design = self._whole("quartiles")
            residual, shares = self._line.residual(design), np.linspace(0, 1, 5)
            if design.frequency and design.weights:
                e, counts = self._per_row(design, residual, design.weights)
                found = quantiles(e[counts > 0], counts[counts > 0], shares)
            else:
                w = design.weights  # w / sqrt(w) leaves NaN in the rows of weight zero
                (e,) = self._per_row(design, residual * w / w.sqrt() if w else residual)
                found = quantiles(e if len(e) == self.nobs else e[~np.isnan(e)], None, shares)
            return found * (self._solution.rss > 0)
        return None

    @lists_keywords
    def predict_interval(
        self,
        new: Data,
        kind: str = "prediction",
        level: float = 0.95,
        *,
        weights: PerRow = None,
        variances: PerRow = None,
        groups: PerRow = None,
        z: Any = None,
    ) -> Floats:
        """Give intervals for new responses, or for their means.

        Parameters
        ----------
        new : frame, dict or array
            Rows in the form that the fit was given.
        kind : {"prediction", "confidence"}
            For a new response, or for its mean.
        level : float
            The coverage.
        weights, variances, groups : str or array_like, optional
            The new rows' precision weights, variances or groups. A prediction interval from a
            weighted fit needs one of them, unless the fit can find the variances in `new`.
            After a fit with `omega`, variances are on its scale.
        z : array_like, optional
            The new rows' predictors of the variance, if the fit was given them as an array.

        Returns
        -------
        ndarray of shape (n, 2)
        """
        design = self._new_design(new)
        if one_of("kind", kind, ("prediction", "confidence")) == "confidence":
            return self._confidence_interval(design, level)
        by_model, model = groups if z is None else z, self._weighting.model
        scale = self.sigma**2 if variances is None or self.weight_kind == "omega" else 1
        noise = scale / self._weighting.precision_of(design, weights, variances, by_model)
        df = self._prediction_degrees()
        if model and weights is None and variances is None:
            df = np.maximum(np.minimum(df, model.degrees(design.table, by_model)), 1)
        variance = self._checked_variance(design)
        variance += noise
        return self._interval(design, level, variance, df)
