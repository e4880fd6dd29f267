"""Regressors for scikit-learn. Each keeps the whole hetreg fit, without its rows, as `fit_`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from hetreg._base.errors import ConvergenceError, DataError, TooFewRows, warn
from hetreg._base.extras import require
from hetreg._base.options import probability
from hetreg._base.types import Data, Floats
from hetreg._data.predictors import MatrixPredictors
from hetreg._engine.problem import Problem, Reading, open_problem
from hetreg._fit.weighting import Weighting
from hetreg._inference.errors import Errors
from hetreg._models.linear.result import LinearFit
from hetreg._models.location_scale.options import ScaleOptions
from hetreg._models.location_scale.result import LocationScaleFit
from hetreg._models.quantile.estimate import QuantileOptions, fit_quantiles
from hetreg._solve.least_squares import least_squares

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["LinearRegressor", "LocationScaleRegressor", "QuantileRegressor"]


def _linear_fit(problem: Problem, kind: str | None, cov: str) -> LinearFit:
    """scikit-learn expects a fit even with more features than rows."""
    solved = least_squares(problem.source, problem.predictors.intercept, underdetermined=True)
    return LinearFit(problem, *solved, Weighting(kind), Errors.of(cov, kind))


class _Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool

    weight_kind: str
    threads: int | None

    def _fit(self, problem: Problem, kind: str | None) -> Any:
        raise NotImplementedError

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array_like of shape (n, p)
        y, sample_weight : array_like of shape (n,)

        Returns
        -------
        self
        """
        X, y = validate_data(self, X, y, y_numeric=True)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if weights is not None and weights.ndim == 0:
            weights = np.full(len(X), weights)
        if weights is not None and not weights.any():
            raise ValueError("sample_weight must hold at least one non-zero weight")
        reading = Reading(self.fit_intercept, "raise", self.threads, weights, self.weight_kind)
        kind = None if weights is None else self.weight_kind
        problem = open_problem(X, y, reading)
        if (names := getattr(self, "feature_names_in_", None)) is not None:
            problem.predictors = MatrixPredictors(tuple(names), problem.predictors.intercept, True)
        self.fit_ = self._fit(problem, kind).without_rows()
        coef, first = np.nan_to_num(self.fit_.coef), int(self.fit_intercept)
        self.coef_, self.intercept_ = coef[first:], float(coef[0]) if first else 0.0
        return self

    def _checked(self, X: Data) -> Data:
        check_is_fitted(self)
        return validate_data(self, X, reset=False)

    def predict(self, X: Data) -> Floats:
        """Predict the response.

        Parameters
        ----------
        X : array_like of shape (n, p)

        Returns
        -------
        ndarray of shape (n,)
        """
        predictions: Floats = self._checked(X) @ self.coef_ + self.intercept_
        return predictions


class LinearRegressor(_Regressor):
    """Weighted least squares with robust standard errors.

    Parameters
    ----------
    fit_intercept : bool
    cov, weight_kind, threads
        As for `hetreg.wls`. `weight_kind` says what `sample_weight` means.

    Attributes
    ----------
    coef_ : ndarray of shape (p,)
        Zero for a collinear column.
    intercept_ : float
    fit_ : LinearFit
        Errors, tests and intervals.
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        cov: str = "auto",
        weight_kind: str = "precision",
        threads: int | None = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.cov = cov
        self.weight_kind = weight_kind
        self.threads = threads

    def _fit(self, problem: Problem, kind: str | None) -> LinearFit:
        return _linear_fit(problem, kind, self.cov)


class QuantileRegressor(_Regressor):
    """Exact quantile regression.

    Parameters
    ----------
    q : float
    fit_intercept : bool
    cov, weight_kind, threads
        As for `hetreg.quantile`; but by default there are no standard errors.

    Attributes
    ----------
    coef_, intercept_
        As for `LinearRegressor`.
    fit_ : QuantileFit
    """

    def __init__(
        self,
        q: float = 0.5,
        *,
        fit_intercept: bool = True,
        cov: str = "none",
        weight_kind: str = "precision",
        threads: int | None = None,
    ) -> None:
        self.q = q
        self.fit_intercept = fit_intercept
        self.cov = cov
        self.weight_kind = weight_kind
        self.threads = threads

    def _fit(self, problem: Problem, kind: str | None) -> Any:
        options = QuantileOptions(probability("q", self.q), Weighting(kind), self.cov)
        return fit_quantiles(problem, options, underdetermined=True)


class LocationScaleRegressor(_Regressor):
    """Normal regression whose spread depends on the features.

    Parameters
    ----------
    scale_features : sequence of int or str, optional
        The columns of X that the spread depends on. By default all or, with a warning, none if
        the rows are too few for that.
    link, method, cov, threads
        As for `hetreg.location_scale`.
    fit_intercept : bool
    weight_kind : {"probability", "frequency", "precision"}
        What `sample_weight` means.

    Attributes
    ----------
    coef_, intercept_
        As for `LinearRegressor`.
    fit_ : LocationScaleFit
    """

    def __init__(
        self,
        scale_features: Sequence[int | str] | None = None,
        *,
        link: str = "log",
        method: str = "ml",
        fit_intercept: bool = True,
        cov: str = "auto",
        weight_kind: str = "probability",
        threads: int | None = None,
    ) -> None:
        self.scale_features = scale_features
        self.link = link
        self.method = method
        self.fit_intercept = fit_intercept
        self.cov = cov
        self.weight_kind = weight_kind
        self.threads = threads

    def _z(self, X: Data) -> Data:
        if self.scale_features is None:
            return None
        names = list(getattr(self, "feature_names_in_", ()))
        picked = [names.index(j) if j in names else j for j in self.scale_features]
        if not all(j in range(X.shape[1]) for j in picked):
            raise DataError(
                f"scale_features must name or number columns of X: {self.scale_features}"
            )
        return X[:, picked]

    def _fit(self, problem: Problem, kind: str | None) -> Any:
        z = self._z(problem.source.sample().table._data)
        options = ScaleOptions(z, self.link, self.method, Weighting(kind), self.cov)
        try:
            return LocationScaleFit(problem, options.learn(problem), options)
        except (ConvergenceError, TooFewRows) as error:
            if z is not None:
                raise
            warn(f"the spread cannot depend on every feature here, so it is constant: {error}")
        return _linear_fit(problem, kind, "auto")

    def _scale_arguments(self, X: Data) -> dict[str, Any]:
        return {"z": self._z(X)} | (
            {"weights": np.ones(len(X))} if self.fit_.weight_kind == "precision" else {}
        )

    def predict_scale(self, X: Data) -> Floats:
        """Predict the error standard deviation.

        Parameters
        ----------
        X : array_like of shape (n, p)

        Returns
        -------
        ndarray of shape (n,)
        """
        X = self._checked(X)
        if isinstance(self.fit_, LinearFit):
            return np.full(len(X), self.fit_.sigma)
        sigma: Floats = self.fit_.predict_scale(X, z=self._z(X))
        return sigma

    def predict_interval(self, X: Data, level: float = 0.95) -> Floats:
        """Give prediction intervals.

        Parameters
        ----------
        X : array_like of shape (n, p)
        level : float

        Returns
        -------
        ndarray of shape (n, 2)
        """
        X = self._checked(X)
        ends: Floats = self.fit_.predict_interval(X, level=level, **self._scale_arguments(X))
        return ends
