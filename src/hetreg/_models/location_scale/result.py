"""The result of location-scale regression."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hetreg._base.errors import DataError, TooFewRows, listed, warn
from hetreg._base.options import generator, lists_keywords, one_of, positive_integer, probability
from hetreg._base.results import TestResult, frozen
from hetreg._base.types import Data, Floats, PerRow, Seed
from hetreg._data.design import Design
from hetreg._data.predictors import Predictors
from hetreg._engine.per_row import evaluate, squared_norms
from hetreg._engine.problem import Problem
from hetreg._fit.estimates import Estimates
from hetreg._fit.regression import Regression, not_estimable, upper_root
from hetreg._fit.weighting import Weighting
from hetreg._inference.distributions import chi2_pvalue, t_quantiles
from hetreg._kernels.column import from_array
from hetreg._models.location_scale.likelihood import Likelihood, Point, ScaleModel
from hetreg._models.location_scale.options import ScaleOptions, scale_model
from hetreg._models.location_scale.posterior import Posterior, sample_posterior
from hetreg._models.location_scale.scores import ScaleErrors
from hetreg._solve.least_squares import least_squares


class ScaleEstimates(Estimates):
    """The coefficients of the scale, with their tests, intervals and `wald`."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)


class LocationScaleFit(Regression):
    """A fit of the mean and the spread.

    Attributes
    ----------
    names, coef, se, vcov, tvalue, pvalue, cov, nobs, n_dropped, rank, df_resid, fitted, resid
        Of the mean, as for `LinearFit`.
    scale : ScaleEstimates
        Of σ, or of log σ. `scale_names`, `scale_coef` and `scale_se` are short for its parts.
    loglik : float
        The log likelihood, or the restricted one.
    lr_test : TestResult
        The likelihood-ratio test against constant variance, which assumes normal errors.
    link, method : str
    iterations : int
    """

    scale: ScaleEstimates
    link: str
    method: str
    loglik: float
    lr_test: TestResult
    iterations: int
    _model: ScaleModel
    _point: Point
    _n: int
    _weighting: Weighting
    _likelihood: Likelihood
    _PER_ROW = (*Regression._PER_ROW, "_likelihood")

    def __init__(
        self, problem: Problem, predictors: Predictors | None, options: ScaleOptions
    ) -> None:
        first, ols = least_squares(problem.source, problem.predictors.intercept)
        is_sample, reml = options.weighting.kind == "probability", options.method == "reml"
        total = (first.sum_weights if is_sample else ols.n) - reml * ols.rank
        model, names = scale_model(problem, predictors, options, math.sqrt(ols.rss / (total or 1)))
        q = len(model.used) + 1
        if ols.rss == 0 or ols.n <= ols.rank + q:
            raise TooFewRows(
                f"{ols.n} rows leave too few residuals that are not zero for {q} scale terms"
            )
        likelihood = Likelihood(problem.source, model, options.scale, ols.intercept, reml)
        null = likelihood.at(np.eye(q)[0] * (options.link == "identity"))
        point, observed, cross, steps = likelihood.maximise(null)

        constant_part = (
            first.sum_log_weight * (not model.weights_count)
            - total * math.log(2 * math.pi * model.unit**2)
        ) / 2
        ratio = math.nan if is_sample or q == 1 else max(2 * (point.objective - null.objective), 0)
        method = "Likelihood-ratio test against constant variance"
        super().__init__(
            replace(problem, source=likelihood.weighted(point.theta)),
            point.factor,
            point.solution,
            n_dropped=first.n_missing,
            link=options.link,
            method=options.method,
            iterations=steps,
            loglik=math.nan if is_sample else point.objective + constant_part,
            lr_test=TestResult(ratio, float(chi2_pvalue(ratio, q - 1)), q - 1, method),
            _likelihood=likelihood,
            _model=model,
            _n=ols.n,
            _point=point,
            _weighting=options.weighting,
        )
        mean, own = ScaleErrors(likelihood, point, options).covariances(observed, cross, ols.n)
        bread, offset = model.to_coefficients()
        coef = frozen(bread @ point.theta + offset)
        fields = {"_bread": bread, "_covariance": own, "_library": problem.library}
        vars(self).update(_covariance=mean, scale=ScaleEstimates(names=names, coef=coef, **fields))
        errors, coef = np.append(self.se, self.scale_se), np.append(self.coef, coef)
        if options.cov != "none" and (unknown := np.isnan(errors) & ~np.isnan(coef)).any():
            which = listed(np.array([*self.names, *(f"scale {name}" for name in names)])[unknown])
            warn(f"standard errors are NaN where they rest on a single row or cluster: {which}")

    @property
    def nobs(self) -> int:
        """The number of observations used."""
        return self._n

    @property
    def weight_kind(self) -> str | None:
        """What the weights mean; None if there are none."""
        return self._weighting.kind

    @property
    def scale_names(self) -> tuple[str, ...]:
        """The names of the scale's coefficients."""
        return self.scale.names

    @property
    def scale_coef(self) -> Floats:
        """The coefficients of σ, or of log σ."""
        return self.scale.coef

    @property
    def scale_se(self) -> Floats:
        """Their standard errors."""
        return self.scale.se

    def _counted(self, design: Design) -> Design:
        given = self._likelihood.source.whole("counting rows")
        return super()._counted(replace(design, weights=given.weights, frequency=given.frequency))

    def _scale_design(self, design: Design, z: Any) -> Design:
        """Build the scale's terms; missing in rows that break a collinearity of z."""
        model = self._model
        terms = replace(design, x=model.terms(design, z, strict=True), intercept=True)
        if len(model.used) < len(model.means):
            unknown = not_estimable(
                model.factor, model.solution, replace(terms, x=model.columns(design, z))
            )
            terms.witness = from_array(np.where(unknown, np.nan, 0))
        return terms

    def _sigma(self, terms: Design) -> Floats:
        model = self._model
        sigma: Floats = (
            model.unit * evaluate(terms, [model.relative(terms.x, self._point.theta)])[0][0]
        )
        if negative := int((sigma <= 0).sum()):
            warn(f"σ is not positive in {negative:,} new rows, which get NaN; see link='log'")
        return np.where(sigma > 0, sigma, np.nan)

    @lists_keywords
    def predict_scale(self, new: Data, *, z: Any = None) -> Floats:
        """Predict σ, the error standard deviation of a row of weight 1.

        Parameters
        ----------
        new : frame, dict or array
        z : array_like, optional
            The new rows' predictors of the scale, if the fit was given them as an array.

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._sigma(self._scale_design(self._new_design(new), z))

    def _precision(self, design: Design, weights: PerRow) -> Floats:
        return self._weighting.precision_of(design, weights, None, None)

    @lists_keywords
    def predict_quantile(
        self, new: Data, q: Any, *, weights: PerRow = None, z: Any = None
    ) -> Floats:
        """Predict quantiles of new responses, allowing for the uncertainty of both models.

        Parameters
        ----------
        new, z
            As for `predict_scale`.
        q : float or sequence of float
        weights : str or array_like, optional
            The new rows' weights, if the fit has precision weights.

        Returns
        -------
        ndarray of shape (n,) or (n, len(q))
        """
        shares = np.array([probability("q", share) for share in np.ravel(q).tolist()])
        design = self._new_design(new)
        terms, meat = self._scale_design(design, z), self.scale._covariance.meat
        sigma = self._sigma(terms)
        if not np.isfinite(meat).all():
            raise DataError("predictive quantiles need a covariance; this fit has cov='none'")
        # A t with 1 / (2 var log σ) degrees of freedom, which is exact for a constant variance.
        log_variance = squared_norms(terms, np.zeros(len(meat)), upper_root(meat))[0]
        if self.link == "identity":
            log_variance /= (sigma / self._model.unit) ** 2
        df = np.clip(0.5 / np.maximum(log_variance, 1e-300), 1, self.df_resid)
        unbiased = self.nobs / self.df_resid if self.method == "ml" else 1
        spread = np.sqrt(
            sigma**2 * unbiased / self._precision(design, weights) + self._checked_variance(design)
        )
        values = self._predict(design)[:, None] + t_quantiles(shares, df) * spread[:, None]
        return values.reshape(len(values), *np.shape(q))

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
        """Give intervals for new responses, or for their means.

        Parameters
        ----------
        new, weights, z
            As for `predict_quantile`.
        kind : {"prediction", "confidence"}
        level : float

        Returns
        -------
        ndarray of shape (n, 2)
        """
        if one_of("kind", kind, ("prediction", "confidence")) == "confidence":
            return self._confidence_interval(self._new_design(new), level)
        tail = (1 - probability("level", level)) / 2
        return self.predict_quantile(new, [tail, 1 - tail], weights=weights, z=z)

    @lists_keywords
    def posterior(self, draws: int = 4000, *, seed: Seed = None) -> Posterior:
        """Draw from the exact posterior, under a flat prior on the mean's coefficients.

        The scale's coefficients have independent N(0, 10²) priors, with z standardised and σ in
        units of the least-squares residual deviation; under the identity link, cut to σ > 0.

        Parameters
        ----------
        draws : int
        seed : int or numpy.random.Generator, optional

        Returns
        -------
        Posterior
        """
        self._rows()
        if self.weight_kind == "probability" or "cluster" in self.cov:
            raise DataError(
                "the posterior needs a likelihood, which clusters and probability weights lack"
            )
        count, likelihood = positive_integer("draws", draws), replace(self._likelihood, reml=True)
        return sample_posterior(self, likelihood, count, generator(seed))
