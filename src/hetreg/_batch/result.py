"""The result of a batch, as stacked arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack, cast

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import DataError, listed, quietly
from hetreg._base.options import LabelOptions, lists_keywords
from hetreg._base.report import Report
from hetreg._base.results import frozen, lazy, pickled
from hetreg._base.types import Data, Floats, PerRow
from hetreg._batch.members import Members
from hetreg._batch.outcomes import Family, Outcomes, status_names
from hetreg._batch.prediction import predict_by_lines, predict_by_member
from hetreg._batch.routes import Stack
from hetreg._batch.summary import batch_summary
from hetreg._data.encoding import object_array
from hetreg._data.keys import split_key
from hetreg._data.labels import plain
from hetreg._fit import goodness
from hetreg._fit.coefficients import TIDY_NUMBERS, CoefficientTable
from hetreg._fit.parts import Estimate, Model, coefficient_names
from hetreg._fit.regression import next_request

_SAME_FIT = 1e-7  # how far a second run over the same rows may move a result, relative to its error
_SAME_RSS = 1e-9


@dataclass(frozen=True, repr=False, eq=False)
class BatchFit(CoefficientTable):
    """Many fits. ``fits[key]`` gives one of them as an ordinary fit.

    Attributes
    ----------
    keys, status, nobs, n_dropped, rank, df_resid : ndarray of shape (fits,)
    coef, se, tvalue, pvalue : ndarray of shape (fits, k), or (fits, len(q), k)
    vcov : ndarray
        With one more axis of length k.
    fitted, resid : ndarray
        In the shape and order of the response.
    n_unkeyed : int
        The rows left out because a key is missing.
    sigma, r2, r2_adj : ndarray of shape (fits,)
        For least squares; with `absorb`, also `r2_within`.
    q, loss : ndarray
        For quantiles.
    scale_names, scale_coef, scale_se, loglik
        For location-scale fits.
    """

    members: Members
    model: Model
    family: Family
    stack: Stack  # of least squares; if there are `outcomes`, it has only screened the members
    outcomes: Outcomes | None
    cov: str
    n_dropped: NDArray[np.int64]
    n_unkeyed: int
    refit: Callable[[Members, Family], BatchFit]
    threads: int | None

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys)

    def __contains__(self, key: Any) -> bool:
        return self._position(key) is not None

    def __getitem__(self, key: Any) -> Any:
        if (index := self._position(key)) is None:
            raise KeyError(f"no fit has the key {key!r}; the keys are {listed(self.keys)}")
        return self.member(index)

    def __getattr__(self, name: str) -> Any:
        """Give what only this family of models has."""
        if name != "family" and not name.startswith("_"):  # a pickle asks before it sets the fields
            if name in self.family.constants:
                return self.family.constants[name]
            if name in self.family.shapes:
                return self._stacked(name, self.family.shapes[name])
        raise AttributeError(f"this batch has no {name!r}")

    def _position(self, key: Any) -> int | None:
        parts = key if len(self.members.keys.columns) > 1 and isinstance(key, tuple) else (key,)
        arrays = (np.array([p]) if isinstance(p, np.generic) else object_array([p]) for p in parts)
        return self.members.positions.get(tuple(plain(array)[0] for array in arrays))

    def member(self, index: int) -> Any:
        """Give the fit at a position."""
        if self.outcomes and np.isnan(self.coef[index]).all():
            raise DataError(
                f"there is no fit for {self.keys[index]!r}: its status is {self.status[index]}"
            )
        if self.outcomes and self.outcomes.fits:
            return self.outcomes.fits[index]
        fit = self.family.fit(self.members.task_of(index))
        if not self.outcomes:
            solution = fit.estimate.solution
            self._verify(index, solution.n, solution.rss, fit.coef, solution.noise)
        else:
            self.run_again()
        return fit

    def _verify(self, index: Any, n: Any, rss: Any, coef: Floats, noise: float = 0) -> None:
        """Compare a second run with the first. Rescaled predictors change only the coefficients."""
        rss_before, coef_before = self.stack["rss"][index], self.stack.coef[index]
        largest = np.fmax.reduce(np.abs(coef_before), axis=-1) + np.sqrt(rss_before) * _SAME_FIT
        errors = np.where(np.isnan(self.stack.se[index]), largest[..., None], self.stack.se[index])
        if (
            np.any((n != self.stack["n"][index]) & (rss_before >= 0))
            or np.any(
                abs(rss - rss_before)
                > _SAME_RSS * rss_before + 4 * noise * (np.sqrt(rss_before) + noise)
            )
            or np.any(abs(coef - coef_before) > _SAME_FIT * (abs(coef_before) + errors))
        ):
            raise DataError("the data changed after the batch was fitted")

    def run_again(self, cov: str = "none", with_vcov: bool = False) -> Stack:
        """Run the compiled routes again, which also shows that the data are unchanged."""
        self.members.whole_task()
        stack = self.members.fit_compiled(cov, lambda _: None, with_vcov=with_vcov)
        self._verify(slice(None), stack["n"], stack["rss"], stack.coef)
        return stack

    def _stacked(self, name: str, shape: tuple[int, ...]) -> Floats:
        assert self.outcomes is not None
        if name in self.outcomes.values:
            return frozen(self.outcomes.values[name])
        out = np.full((len(self), *shape), np.nan)
        for i, fit in enumerate(self._single_fits()):
            if fit is not None:
                out[i] = getattr(fit, name)
        return frozen(out)

    def _single_fits(self) -> Sequence[Any]:
        if self.outcomes and self.outcomes.fits:
            return self.outcomes.fits
        with quietly():
            return [
                None if np.isnan(coef).all() else self.member(i) for i, coef in enumerate(self.coef)
            ]

    @property
    def _coef_shape(self) -> tuple[int, ...]:
        return (*np.shape(self.family.constants.get("q", 0)), len(self.names))

    @lazy
    def names(self) -> tuple[str, ...]:
        """The coefficients' names."""
        return coefficient_names(self.model.predictors)

    @property
    def formula(self) -> str | None:
        """The formula; None for a fit to arrays."""
        return self.model.formula

    @property
    def library(self) -> str | None:
        """The library of the data's frame."""
        return self.model.library

    @lazy
    def keys(self) -> NDArray[Any]:
        """The sorted keys; tuples if there are several key columns."""
        return frozen(self.members.keys.values().copy())

    @lazy
    def status(self) -> NDArray[np.str_]:
        """Each fit's outcome: "ok", or why some of its results are NaN."""
        return self.outcomes.status if self.outcomes else frozen(status_names(self.stack))

    @lazy
    def coef(self) -> Floats:
        """The coefficients."""
        return self._stacked("coef", self._coef_shape) if self.outcomes else frozen(self.stack.coef)

    @lazy
    def se(self) -> Floats:
        """Standard errors."""
        return self._stacked("se", self._coef_shape) if self.outcomes else frozen(self.stack.se)

    @lazy
    def df(self) -> Floats:
        """Degrees of freedom of the t statistics; one column if a fit's coefficients share them."""
        if self.outcomes:
            df = self._stacked("df", self._coef_shape)
        else:
            df = self.df_resid[:, None] * 1.0 if self.stack.df is None else self.stack.df
        return frozen(np.where(df > 0, df, 1.0))  # any will do where the errors are NaN

    @lazy
    def vcov(self) -> Floats:
        """Each fit's covariance matrix, which may take a second run over the rows."""
        if self.outcomes:
            return self._stacked("vcov", (*self._coef_shape, len(self.names)))
        return frozen(cast(Floats, self.run_again(self.cov, with_vcov=True).vcov))

    @lazy
    def nobs(self) -> NDArray[np.int64]:
        """The observations used by each fit."""
        return frozen(self.stack["n"].astype(np.int64))

    @lazy
    def rank(self) -> NDArray[np.int64]:
        """The coefficients that each fit estimated."""
        rank = np.nan_to_num(self._stacked("rank", ())) if self.outcomes else self.stack["rank"]
        return frozen(rank.astype(np.int64))

    @lazy
    def df_resid(self) -> NDArray[np.int64]:
        """Observations less coefficients."""
        return frozen(self.nobs - self.rank)

    @lazy
    def sigma(self) -> Floats:
        """Each fit's error standard deviation for a row of weight 1."""
        if self.outcomes:
            return cast(Floats, self.__getattr__("sigma"))
        rss, sum_weights, kind = (
            self.stack["rss"],
            self.stack["sum_weights"],
            self.model.weighting.kind,
        )
        return cast(Floats, frozen(goodness.sigma(rss, self.nobs, self.rank, sum_weights, kind)))

    @lazy
    def r2(self) -> Floats:
        """Each fit's share of variation explained."""
        if self.outcomes:
            return cast(Floats, self.__getattr__("r2"))
        return cast(Floats, frozen(goodness.r2(self.stack["rss"], self.stack["tss"])))

    @lazy
    def r2_adj(self) -> Floats:
        """R², adjusted for degrees of freedom."""
        if self.outcomes:
            return cast(Floats, self.__getattr__("r2_adj"))
        return cast(
            Floats,
            frozen(goodness.adjusted_r2(self.r2, self.nobs, self.rank, self.stack["has_constant"])),
        )

    @lazy
    def _fitted_and_resid(self) -> Floats:
        self.run_again()
        if not self.outcomes:
            return frozen(self.members.fitted_and_resid(self.coef))
        pairs = [fit and np.stack([fit.fitted, fit.resid], axis=-1) for fit in self._single_fits()]
        return frozen(self.members.in_input_order(pairs, (*self._coef_shape[:-1], 2)))

    @property
    def fitted(self) -> Floats:
        """Fitted values; NaN in dropped rows and failed fits."""
        return self._fitted_and_resid[..., 0]

    @property
    def resid(self) -> Floats:
        """Unweighted residuals; NaN in dropped rows and failed fits."""
        return self._fitted_and_resid[..., 1]

    @lists_keywords
    def with_cov(self, cov: Any = "auto", **options: Unpack[LabelOptions]) -> BatchFit:
        """Give the same fits with another covariance.

        Parameters
        ----------
        cov, cluster, strata, df, lonely
            As for `LinearFit.with_cov`, with labels for the rows of all members.

        Returns
        -------
        BatchFit
        """
        task, table = self.members.whole_task(), self.members.whole_design().table
        request = next_request(
            task.request, lambda spec, name: split_key(spec, table, name), cov, options
        )
        task = replace(task, request=request, covariance=task.choose(request))
        for argument, spec in task.covariance.inputs().labels:
            table.labels(spec, argument)  # so that each member's rows find their own
        self.run_again()
        return self.refit(replace(self.members, task=task), self.family)

    @pickled
    def _collinear(self) -> dict[int, Estimate]:
        """The estimates of members that lack a coefficient, which know what they can predict."""
        unknown = np.isnan(self.coef).reshape(len(self), -1)
        with quietly():
            fits = {
                i: self.member(i)
                for i in np.flatnonzero(unknown.any(axis=1) & ~unknown.all(axis=1)).tolist()
            }
        return {
            i: (fit.fits[0] if self.coef.ndim == 3 else fit).estimate for i, fit in fits.items()
        }

    @lists_keywords
    def predict(self, new: Data, *, by: Any = None) -> Floats:
        """Predict each row by its own group's fit.

        Parameters
        ----------
        new : frame, dict or array
            Rows in the form that the batch was given; ``(X, levels)`` if it absorbed an array.
        by : str, array_like or list of them, optional
            The new rows' keys. By default, the columns that the batch was grouped by.

        Returns
        -------
        ndarray
            Shape (n,); (fits, n) for stacked arrays; (n, responses) for many responses.
            NaN where a predictor or key is missing, or the fit failed. Several quantiles add
            a last axis, along which they are sorted where their lines cross.
        """
        if "r2_within" in self.family.shapes:  # each member has its own absorbed effects
            return predict_by_member(
                self, new, by, None, lambda fit, rows, _: fit.predict(rows), ()
            )
        values = predict_by_lines(self, self.members.new_rows(new, by), self._collinear)
        if self.coef.ndim == 2:
            return values
        return np.sort(values, axis=-1)[..., np.argsort(np.argsort(self.q))]

    @lists_keywords
    def predict_interval(
        self,
        new: Data,
        kind: str = "prediction",
        level: float = 0.95,
        *,
        weights: PerRow = None,
        by: Any = None,
    ) -> Floats:
        """Give each row an interval from its own group's fit.

        Parameters
        ----------
        new, by
            As for `predict`.
        kind, level, weights
            As for `LinearFit.predict_interval`.

        Returns
        -------
        ndarray
            The shape of `predict`, with a last axis for the lower and upper end.
        """

        def interval(fit: Any, rows: Any, own_weights: PerRow) -> Any:
            return fit.predict_interval(rows, kind, level, weights=own_weights)

        return predict_by_member(self, new, by, weights, interval, (2,))

    def _tidy_keys(self) -> dict[str, Any]:
        each, taken = math.prod(self._coef_shape), ("q", "term", "status", *TIDY_NUMBERS)
        keys = self.members.keys.columns.items()
        columns = {f"{name}_key" if name in taken else name: v.repeat(each) for name, v in keys}
        columns["term"] = object_array(self.names * (self.coef.size // len(self.names)))
        columns["status"] = self.status.astype(object).repeat(each)
        if self.coef.ndim == 3:
            columns["q"] = np.tile(self.q.repeat(len(self.names)), len(self))
        return columns

    def summary(self) -> Report:
        """Count the statuses, and show the first fits."""
        return batch_summary(self)
