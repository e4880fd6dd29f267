"""The results of a batch, as stacked arrays."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import DataError, quietly
from hetreg._base.extras import progress_bar
from hetreg._base.results import frozen
from hetreg._base.types import Floats
from hetreg._batch.layouts import Batch
from hetreg._batch.responses import Responses
from hetreg._batch.routes import Advance, Stack, fit_each_group
from hetreg._batch.stacked_fits import StackedFits
from hetreg._engine.per_row import evaluate
from hetreg._engine.source import Memory
from hetreg._engine.states import Factor
from hetreg._fit.estimates import lazy
from hetreg._fit.weighting import Weighting
from hetreg._inference.errors import Errors
from hetreg._kernels.column import constant
from hetreg._kernels.solution import STATUS_NAMES
from hetreg._models.linear.estimate import fit_problem
from hetreg._models.linear.result import LinearFit


def _fit_members(batch: Batch, cov: str, advance: Advance, with_vcov: bool) -> Stack:
    if isinstance(batch.members, Responses):
        return batch.members.fit(cov, advance, with_vcov)
    return fit_each_group(batch.members, cov, advance, with_vcov)


class BatchFit(StackedFits):
    """Many least-squares fits. ``fits[key]`` gives one of them as a `LinearFit`.

    Attributes
    ----------
    keys, status : ndarray of shape (fits,)
    coef, se, tvalue, pvalue : ndarray of shape (fits, k)
    vcov : ndarray of shape (fits, k, k)
    nobs, n_dropped, rank, df_resid, sigma, r2, r2_adj : ndarray of shape (fits,)
    fitted, resid : ndarray
        In the shape and order of the response.
    """

    _errors: Errors
    _stack: Stack
    _weighting: Weighting

    def __init__(self, batch: Batch, weighting: Weighting, errors: Errors, progress: bool) -> None:
        members, cov = batch.members, "none" if errors.is_grouped else errors.name
        with progress_bar(progress, len(members), "fits") as advance:
            stack = _fit_members(batch, cov, advance, False)
        if members.design.refuse_missing and stack["n_missing"].any():
            culprit = int(stack["n_missing"].argmax())
            Factor.of(
                members.part(culprit)
                if batch.form == "responses"
                else batch.problem.source.sample()
            )
        coef, se = frozen(stack.coef), frozen(stack.se)
        fields = {"_errors": errors, "_stack": stack, "_weighting": weighting}
        super().__init__(batch, coef=coef, se=se, cov=errors.name, **fields)
        if errors.is_grouped:
            self._add_errors_one_by_one(progress)
        if stack.status.any() or errors.is_grouped:
            self._warn_of_failures()

    def _add_errors_one_by_one(self, progress: bool) -> None:
        """Run the covariances that take more than one compiled pass."""
        se, df = np.full((2, *self.coef.shape), np.nan)
        vcov, status = np.full((*se.shape, se.shape[1]), np.nan), self.status.astype(object)
        with quietly(), progress_bar(progress, len(self), "covariances") as advance:
            for i in range(len(self)):
                try:
                    if self._stack["rss"][i] > 0:
                        fit = self[self.keys[i]]
                        se[i], df[i], vcov[i] = fit.se, fit.df, fit.vcov
                except DataError:
                    status[i] = "too_few_clusters"
                if status[i] == "ok" and np.isnan(se[i]).any():
                    status[i] = "errors_unknown"
                advance(1)
        vars(self).update(
            se=frozen(se), df=frozen(df), vcov=frozen(vcov), status=frozen(status.astype(str))
        )

    def __getitem__(self, key: Any) -> LinearFit:
        index, batch = self._index(key), self._members()
        problem = replace(batch.problem, source=Memory(batch.members.part(index)))
        fit = fit_problem(problem, self._weighting, self._errors)
        self._verify(index, fit.nobs, fit._solution.rss, fit._solution.noise)
        return fit

    def _verify(self, index: Any, n: Any, rss: Any, noise: Any = 0.0) -> None:
        before = self._stack["rss"][index]
        allowed = 1e-9 * before + 4 * noise * (np.sqrt(before) + noise)
        if np.any((n != self._stack["n"][index]) & (before >= 0) | (abs(rss - before) > allowed)):
            raise DataError("the data changed after the batch was fitted")

    @lazy
    def status(self) -> NDArray[np.str_]:
        """Each fit's outcome: "ok", or why some of its results are NaN."""
        return frozen(np.array(list(STATUS_NAMES.values()))[self._stack.status])

    @lazy
    def nobs(self) -> NDArray[np.int64]:
        """The observations used by each fit."""
        return frozen(self._stack["n"].astype(np.int64))

    @lazy
    def n_dropped(self) -> NDArray[np.int64]:
        """The observations of each fit that had a missing value."""
        return frozen(self._stack["n_missing"].astype(np.int64))

    @lazy
    def rank(self) -> NDArray[np.int64]:
        """The coefficients that each fit estimated."""
        return frozen(self._stack["rank"].astype(np.int64))

    @lazy
    def df_resid(self) -> NDArray[np.int64]:
        """Observations less coefficients."""
        return frozen(self.nobs - self.rank)

    @lazy
    def df(self) -> Any:
        """Degrees of freedom of the t statistics, as a column."""
        return frozen(np.maximum(self._stack["n"] - self._stack["rank"], 1)[:, None])

    @lazy
    def sigma(self) -> Floats:
        """Each fit's error standard deviation for a row of weight 1."""
        stack, is_sample = self._stack, self._weighting.kind == "probability"
        with np.errstate(all="ignore"):
            mean_weight = stack["sum_weights"] / stack["n"] if is_sample else 1
            return frozen(np.sqrt(stack["rss"] / mean_weight / self.df_resid))

    @lazy
    def r2(self) -> Floats:
        """Each fit's share of variation explained."""
        with np.errstate(all="ignore"):
            return frozen(np.maximum(0, 1 - self._stack["rss"] / self._stack["tss"]))

    @lazy
    def r2_adj(self) -> Floats:
        """R², adjusted for degrees of freedom."""
        with np.errstate(all="ignore"):
            df_total = self.nobs - self._stack["has_constant"]
            return frozen(1 - (1 - self.r2) * df_total / self.df_resid)

    def _refit(self, cov: str, with_vcov: bool) -> Stack:
        """Fit again, which also shows that the data are unchanged."""
        stack = _fit_members(self._members(), cov, lambda _: None, with_vcov)
        self._verify(slice(None), stack["n"], stack["rss"])
        return stack

    @lazy
    def vcov(self) -> Floats:
        """Each fit's covariance matrix, from a second run over the rows."""
        vcov = self._refit(self.cov, True).vcov
        assert vcov is not None
        return frozen(vcov)

    @lazy
    def _fitted_and_resid(self) -> tuple[Floats, Floats]:
        self._refit("none", False)
        batch = self._members()
        members = batch.members
        # With zero weights no row is bad, so one spoils only its own fit.
        design = replace(members.design, weights=constant(0), witness=members.design.weights)
        if isinstance(members, Responses):
            fitted = np.where(np.isnan(members.Y), np.nan, self._predict_all(design))
            return fitted, members.Y - fitted
        line = self._line(design, members.codes(), self.coef)
        values = evaluate(design, [line, design.y - line])[0]
        if members.order is not None:
            grouped = values
            values = np.full((2, batch.problem.source.sample().table.n_rows), np.nan)
            values[:, members.order] = grouped
        fitted, resid = values.reshape(2, len(self), -1) if batch.form == "stacked" else values
        return fitted, resid

    @property
    def fitted(self) -> Floats:
        """Fitted values; NaN in dropped rows and failed fits."""
        return frozen(self._fitted_and_resid[0])

    @property
    def resid(self) -> Floats:
        """Unweighted residuals; NaN in dropped rows and failed fits."""
        return frozen(self._fitted_and_resid[1])
