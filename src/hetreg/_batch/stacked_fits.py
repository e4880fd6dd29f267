"""What every kind of batch has: keys, statuses, and predictions by group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import DataError, listed, quietly, warn
from hetreg._base.options import lists_keywords
from hetreg._base.results import frozen
from hetreg._base.types import Codes, Data, Floats, PerRow, Positions
from hetreg._batch.layouts import Batch, unstack
from hetreg._data.design import Design
from hetreg._data.keys import Keys
from hetreg._data.labels import object_array, plain
from hetreg._data.numbers import stored_values
from hetreg._data.predictors import Predictors
from hetreg._data.table import Table, TableRows, as_table
from hetreg._engine.per_row import evaluate
from hetreg._fit.estimates import TIDY_NUMBERS, CoefficientTable, lazy
from hetreg._fit.regression import coefficient_names
from hetreg._kernels.batch import sort_rows
from hetreg._kernels.column import Column, constant, from_codes, linear


class StackedFits(CoefficientTable):
    """What every kind of batch has: keys, a status for each fit, and predictions by group."""

    formula: str | None
    n_unkeyed: int  # rows left out because a key is missing
    cov: str
    _batch: Batch | None
    _form: str
    _keys: Keys
    _predictors: Predictors

    def __init__(self, batch: Batch, **fields: Any) -> None:
        vars(self).update(
            names=coefficient_names(batch.problem.predictors),
            formula=batch.problem.formula,
            _batch=batch,
            n_unkeyed=batch.problem.source.sample().table.n_rows
            - batch.members.design.table.n_rows,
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
        taken = ("q", "term", "status", *TIDY_NUMBERS)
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
        form, predictors = self._form, self._predictors
        if form == "stacked" and by is None:
            new, by, sizes = self._unstacked(new)
            return self.predict(new, by=by).reshape(*sizes, *self.coef.shape[1:-1])
        table = as_table(new)
        x = predictors.columns(table, strict=True)
        design = Design(
            table, x, constant(0), intercept=predictors.intercept, threads=self._threads
        )
        if form == "responses" and by is None:
            values = self._predict_all(design)
            for i in np.flatnonzero(self._is_collinear).tolist():
                values[self._not_estimable(i, design), i] = np.nan
            return values
        codes = self._codes_of(table, by)
        lines = self.coef.reshape(len(self), -1, len(self.names)).swapaxes(0, 1)
        values = evaluate(design, [self._line(design, codes, coef) for coef in lines])[0]
        self._blank_unknown(values, design, codes)
        return values.T.reshape(table.n_rows, *self.coef.shape[1:-1])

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

        def interval(fit: Any, rows: Any, w: PerRow) -> Any:
            return fit.predict_interval(rows, kind, level, weights=w)

        return self._by_member(new, by, weights, interval, (2,))

    def _by_member(
        self,
        new: Data,
        by: Any,
        weights: PerRow,
        compute: Callable[[Any, Any, PerRow], Any],
        shape: tuple[int, ...],
    ) -> Floats:
        """Run compute(fit, rows, weights) on each group's new rows, for a `shape` for each row."""
        if self._form == "stacked" and by is None:
            new, by, sizes = self._unstacked(new)
            weights = None if weights is None else np.broadcast_to(weights, sizes).ravel()
            return self._by_member(new, by, weights, compute, shape).reshape(*sizes, *shape)
        new, *levels = new if isinstance(new, tuple) else [new]
        table = as_table(new)
        for spec in levels:
            table.labels(spec, "absorb")  # so that each group's rows find their own
        w = None if weights is None else stored_values(table.numbers(weights, "weights"))

        def own(index: int, rows: Positions) -> Any:
            if np.isnan(self.coef[index]).all() or self.status[index] == "too_few_clusters":
                return np.full((len(rows), *shape), np.nan)
            part = TableRows(table, rows)
            with quietly():
                fit = self[self.keys[index]]
                return compute(
                    fit, (part, *levels) if levels else part, w if w is None else w[rows]
                )

        everyone = np.arange(table.n_rows)
        if self._form == "responses" and by is None:
            return np.stack([own(i, everyone) for i in range(len(self))], axis=1)
        offsets, order = sort_rows(self._codes_of(table, by), len(self))
        values = np.full((table.n_rows, *shape), np.nan)
        for i in np.flatnonzero(np.diff(offsets)).tolist():
            rows = (everyone if order is None else order)[offsets[i] : offsets[i + 1]]
            values[rows] = own(i, rows)
        return values

    def _unstacked(self, new: Data) -> tuple[Any, Positions, tuple[int, int]]:
        """Lay stacked matrices end to end. Also gives the rows' keys, and the first two sizes."""
        rows, sizes = unstack(new)
        if sizes[0] != len(self):
            raise DataError(f"X stacks {sizes[0]} matrices, but there are {len(self)} fits")
        return rows, np.arange(len(self)).repeat(sizes[1]), sizes

    @lazy
    def _is_collinear(self) -> NDArray[np.bool_]:
        unknown = np.isnan(self.coef).reshape(len(self), -1)
        return np.logical_and(unknown.any(axis=1), ~unknown.all(axis=1))

    def _not_estimable(self, index: int, design: Design) -> NDArray[np.bool_]:
        """Find the rows that depend on a coefficient that a fit could not estimate."""
        if self._batch is None:  # after pickling, nothing says which rows are safe
            return np.ones(design.table.n_rows, dtype=bool)
        with quietly():
            fit = self[self.keys[index]]
        unknown: NDArray[np.bool_] = getattr(fit, "_fits", [fit])[0]._not_estimable(design)
        return unknown

    def _blank_unknown(self, values: Floats, design: Design, codes: Codes) -> None:
        rows = np.flatnonzero(np.append(self._is_collinear, False)[codes])
        rows = rows[np.argsort(codes[rows], kind="stable")]
        for some in np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1) if len(rows) else ():
            values[:, some[self._not_estimable(codes[some[0]], design.take(some))]] = np.nan

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def _predict_all(self, design: Design) -> Floats:
        X = evaluate(design, [constant(1)] * design.intercept + [*design.x])[0].T
        failed = np.where(np.isnan(self.coef).all(axis=-1), np.nan, 0)
        predictions: Floats = np.tensordot(X, np.nan_to_num(self.coef), (1, -1)) + failed
        return predictions
