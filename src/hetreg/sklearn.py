"""Regressors for scikit-learn. Each keeps the whole hetreg fit, without its rows, as `fit_`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from hetreg._extras import require
from hetreg._passes.least_squares import least_squares
from hetreg._passes.problem import Reading, open_problem
from hetreg._types import Data, Floats
from hetreg.covariance.estimators import resolve
from hetreg.models.linear_fit import LinearFit
from hetreg.models.weighting import Weighting

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["LinearRegressor"]


class _Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool

    def _fit(self, X: Data, y: Data, weights: Data) -> Any:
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
        self.fit_ = self._fit(X, y, weights).without_rows()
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
        X = self._checked(X)
        predictions: Floats = self.fit_.predict(X)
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

    def _fit(self, X: Data, y: Data, weights: Data) -> LinearFit:
        reading = Reading(self.fit_intercept, "raise", self.threads, weights, self.weight_kind)
        problem, kind = open_problem(X, y, reading), None if weights is None else self.weight_kind
        solved = least_squares(problem.source, bool(self.fit_intercept), underdetermined=True)
        return LinearFit(problem, *solved, Weighting(kind), resolve(self.cov, kind))
