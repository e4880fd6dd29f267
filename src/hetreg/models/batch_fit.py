"""The results of a batch, as stacked arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetreg._data.design import Design
from hetreg._data.keys import Keys
from hetreg._data.labels import object_array, plain
from hetreg._data.table import Table
from hetreg._errors import DataError, listed, quietly, warn
from hetreg._extras import progress_bar
from hetreg._kernels.column import Column, constant, from_codes, linear
from hetreg._kernels.solution import STATUS_NAMES
from hetreg._options import lists_keywords
from hetreg._passes.per_row import evaluate
from hetreg._passes.source import Memory
from hetreg._passes.states import Factor
from hetreg._results import frozen
from hetreg._types import Codes, Data, Floats
from hetreg.covariance.errors import Errors
from hetreg.models.batch_layouts import Batch, unstack
from hetreg.models.batch_passes import Advance, Stack, fit_each_group
from hetreg.models.estimates import CoefficientTable, lazy
from hetreg.models.linear_fit import LinearFit
from hetreg.models.regression import coefficient_names
from hetreg.models.responses import Responses
from hetreg.models.weighting import Weighting
from hetreg.models.wls import fit_problem


class StackedFits(CoefficientTable):
    """What every kind of batch has: keys, a status for each fit, and predictions by group."""

    formula: str | None
    n_unkeyed: int  # rows left out because a key is missing
    cov: str
    _batch: Batch | None
    _keys: Keys

    def __init__(self, batch: Batch, **fields: Any) -> None:
        vars(self).update(
            names=coefficient_names(batch.problem.predictors),
            formula=batch.problem.formula,
            _batch=batch,
            n_unkeyed=batch.problem.source.first().table.n_rows - batch.members.design.table.n_rows,
            _form=batch.form,
            _keys=batch.keys,
            _library=batch.problem.library,
            _predictors=batch.problem.predictors,
            _threads=batch.members.design.threads,
            **fields,
        )

    def __getstate__(self) -> dict[str, Any]:
        kept = {
            name: v
            for name, v in vars(self).items()
            if name not in ("_fitted_and_resid", "_errors")
        }
        return kept | {"_batch": None}

    def _warn_of_failures(self) -> None:
        failed = np.flatnonzero(self.status != "ok")
        kinds = ", ".join(f"{n:,} {s}" for s, n in Counter(self.status[failed].tolist()).items())
        if kinds:
            warn(
                f"{len(failed):,} of {len(self):,} fits have NaN results ({kinds}), such as "
                f"{listed(self.keys[failed], 3)}; see .status"
            )

    @lazy
    def status(self) -> NDArray[np.str_]:
        """Each fit's outcome: "ok", or why some of its results are NaN."""
        raise NotImplementedError

    @lazy
    def keys(self) -> NDArray[Any]:
        """The sorted keys; tuples if there are several key columns."""
        return frozen(self._keys.values().copy())

    @lazy
    def _positions(self) -> dict[tuple[Any, ...], int]:
        return {key: i for i, key in enumerate(self._keys.comparable())}

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys)

    def _find(self, key: Any) -> int | None:
        parts = key if len(self._keys.columns) > 1 and isinstance(key, tuple) else (key,)
        arrays = (np.array([p]) if isinstance(p, np.generic) else object_array([p]) for p in parts)
        return self._positions.get(tuple(plain(array)[0] for array in arrays))

    def __contains__(self, key: Any) -> bool:
        return self._find(key) is not None

    def _members(self) -> Batch:
        if self._batch is None:
            raise DataError("these fits hold no rows (pickling leaves them out); fit them again")
        return self._batch

    def _index(self, key: Any) -> int:
        if (index := self._find(key)) is None:
            raise KeyError(f"no fit has the key {key!r}; the keys are {listed(self.keys)}")
        return index

    def _tidy_keys(self) -> dict[str, Any]:
        each = self.coef[0].size if len(self) else 0
        taken = (
            "term",
            "status",
            "estimate",
            "std_error",
            "statistic",
            "p_value",
            "conf_low",
            "conf_high",
            "q",
        )
        keys = {
            f"{n}_key" if n in taken else n: v.repeat(each) for n, v in self._keys.columns.items()
        }
        terms = object_array(self.names * (self.coef.size // len(self.names)))
        return keys | {"term": terms, "status": self.status.astype(object).repeat(each)}

    def _line(self, design: Design, codes: Codes, coef: Floats) -> Column:
        """Build x'b with each row's own coefficients; missing where its fit failed."""
        failed = np.append(np.isnan(coef).all(axis=1), True)
        group = from_codes(np.where(failed[codes], -1, codes))
        slopes = [group.lookup(values) for values in np.nan_to_num(coef).T]
        x = slopes[design.intercept :]
        terms = slopes[: design.intercept] + [b * c for b, c in zip(x, design.x, strict=True)]
        return linear(terms, np.ones(len(terms)))

    def _codes_of(self, table: Table, by: Any) -> Codes:
        if by is None and not self._keys.named:
            raise DataError("pass by=, the key of each new row")
        keys, codes = Keys.of(table, list(self._keys.columns) if by is None else by)
        found = np.array([*(self._positions.get(key, -1) for key in keys.comparable()), -1])
        if (found[:-1] < 0).any():
            raise DataError(f"no fit has the key {listed(keys.values()[found[:-1] < 0])}")
        return found.astype(np.int32).take(codes)

    @lists_keywords
    def predict(self, new: Data, *, by: Any = None) -> Floats:
        """Predict each row by its own group's fit.

        Parameters
        ----------
        new : frame, dict or array
            Rows in the form that the batch was given.
        by : str, array_like or list of them, optional
            The new rows' keys. By default, the columns that the batch was grouped by.

        Returns
        -------
        ndarray
            Shape (n,); (fits, n) for stacked arrays; (n, responses) for many responses.
            NaN where a predictor or key is missing, or the fit failed.
        """
        form, predictors = vars(self)["_form"], vars(self)["_predictors"]
        if form == "stacked" and by is None:
            new, shape = unstack(new)
            if shape[0] != len(self):
                raise DataError(f"X stacks {shape[0]} matrices, but there are {len(self)} fits")
            return self.predict(new, by=np.arange(len(self)).repeat(shape[1])).reshape(
                *shape, *self.coef.shape[1:-1]
            )
        table = Table(new)
        x = predictors.columns(table, strict=True)
        design = Design(
            table, x, constant(0), intercept=predictors.intercept, threads=self._threads
        )
        if form == "responses" and by is None:
            return self._predict_all(design)
        codes = self._codes_of(table, by)
        lines = self.coef.reshape(len(self), -1, len(self.names)).swapaxes(0, 1)
        values = evaluate(design, [self._line(design, codes, coef) for coef in lines])[0]
        self._blank_unknown(values, design, codes)
        return values.T.reshape(table.n_rows, *self.coef.shape[1:-1])

    def _blank_unknown(self, values: Floats, design: Design, codes: Codes) -> None:
        """Set NaN where a row depends on a coefficient that its group could not estimate."""
        collinear = np.isnan(self.coef).reshape(len(self), -1)
        rows = np.flatnonzero(
            np.append(collinear.any(axis=1) & ~collinear.all(axis=1), False)[codes]
        )
        rows = rows[np.argsort(codes[rows], kind="stable")]
        for some in np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1) if len(rows) else ():
            if self._batch is not None:  # after pickling, nothing says which rows are safe
                with quietly():
                    fit = self[self.keys[codes[some[0]]]]
                some = some[getattr(fit, "_fits", [fit])[0]._not_estimable(design.take(some))]
            values[:, some] = np.nan

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def _predict_all(self, design: Design) -> Floats:
        X = evaluate(design, [constant(1)] * design.intercept + [*design.x])[0].T
        failed = np.where(np.isnan(self.coef).all(axis=-1), np.nan, 0)
        predictions: Floats = np.tensordot(X, np.nan_to_num(self.coef), (1, -1)) + failed
        return predictions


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

    _stack: Stack
    _weighting: Weighting

    def __init__(self, batch: Batch, weighting: Weighting, errors: Errors, progress: bool) -> None:
        members, cov = batch.members, "none" if errors.is_grouped else errors.name
        with progress_bar(progress, len(members), "fits") as advance:
            stack = _fit_members(batch, cov, advance, False)
        if members.design.refuse_missing and stack["n_missing"].any():
            culprit = int(stack["n_missing"].argmax())
            Factor.of(
                members.part(culprit) if batch.form == "responses" else batch.problem.source.first()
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
        fit = fit_problem(problem, self._weighting, vars(self)["_errors"])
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
            grouped, values = (
                values,
                np.full((2, batch.problem.source.first().table.n_rows), np.nan),
            )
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
