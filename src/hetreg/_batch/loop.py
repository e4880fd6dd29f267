"""Batches in which each member is an ordinary fit, with a status."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hetreg._base.errors import ConvergenceError, DataError, TooFewClusters, quietly
from hetreg._base.extras import progress_bar
from hetreg._base.options import lists_keywords
from hetreg._base.results import frozen
from hetreg._base.types import Data, Floats, PerRow
from hetreg._batch.layouts import Batch
from hetreg._batch.result import BatchFit
from hetreg._batch.stacked_fits import StackedFits
from hetreg._engine.problem import Problem
from hetreg._engine.source import Memory
from hetreg._engine.threads import run_in_order
from hetreg._fit.weighting import Weighting
from hetreg._inference.errors import Errors
from hetreg._models.linear.absorbed import AbsorbedFit, without_intercept

_FAILURES = ("too_few_rows", "bad_value", "out_of_range")
_STATUS_OF = {ConvergenceError: "not_converged", TooFewClusters: "too_few_clusters"}


class LoopedFits(StackedFits):
    """Many quantile, location-scale or absorbed fits. ``fits[key]`` gives one of them.

    Attributes
    ----------
    keys, status, nobs, n_dropped : ndarray of shape (fits,)
    coef, se, tvalue, pvalue : ndarray of shape (fits, k), or (fits, len(q), k)
    loss : ndarray
        For quantiles.
    scale_coef, scale_se, loglik : ndarray
        For location-scale fits.
    sigma, r2, r2_within : ndarray
        For fits with an absorbed factor.
    """

    q: Floats
    _fits: list[Any]

    def __init__(
        self,
        batch: Batch,
        fit_one: Callable[[Problem], Any],
        shapes: dict[str, tuple[int, ...]],
        progress: bool,
        **fields: Any,
    ) -> None:
        with quietly():
            screen = BatchFit(batch, Weighting(), Errors("none"), False)
        members, status = batch.members, screen.status.astype(object)
        n_rows = members.design.table.n_rows * (len(members) if batch.form == "responses" else 1)
        shared = n_rows > 4000 * len(members)  # smaller fits hold the GIL for most of their time
        inner = 1 if shared and len(members) > 8 else members.design.threads

        def work(i: int) -> Any:
            if status[i] in _FAILURES:
                return None
            source = Memory(members.part(i).changed(threads=inner))
            try:
                with quietly():
                    fit = fit_one(replace(batch.problem, source=source))
            except (ConvergenceError, DataError) as error:
                status[i] = _STATUS_OF.get(type(error), "too_few_rows")
                return None
            if status[i] == "ok" and np.isnan(fit.coef).any():
                status[i] = "collinear"
            if status[i] == "ok" and fit.cov != "none" and np.isnan(fit.se).any():
                status[i] = "errors_unknown"
            return fit

        fits: list[Any] = []
        with progress_bar(progress, len(members), "fits") as advance:

            def take(fit: Any) -> None:
                fits.append(fit)
                advance(1)

            run_in_order(
                len(members), work, take, members.design.threads if shared and inner == 1 else 1
            )

        for name, shape in shapes.items():
            values = [np.full(shape, np.nan) if fit is None else getattr(fit, name) for fit in fits]
            fields[name] = frozen(np.array(values, dtype=float).reshape(len(fits), *shape))
        df = np.ones_like(fields["coef"])
        for own, fit in zip(df, fits, strict=True):
            own[:] = np.maximum(fit.df, 1e-9) if fit else 1
        super().__init__(
            batch,
            cov=next((fit.cov for fit in fits if fit), "none"),
            df=frozen(df),
            status=frozen(status.astype(str)),
            nobs=screen.nobs,
            n_dropped=screen.n_dropped,
            _fits=fits,
            _weighting=next((fit._weighting for fit in fits if fit), Weighting()),
            **fields,
        )
        self._warn_of_failures()

    def __getitem__(self, key: Any) -> Any:
        index = self._index(key)
        if self._fits[index] is None:
            raise DataError(f"there is no fit for {key!r}: its status is {self.status[index]}")
        return self._fits[index]

    def _tidy_keys(self) -> dict[str, Any]:
        keys = super()._tidy_keys()
        if self.coef.ndim == 3:
            keys["q"] = np.tile(self.q.repeat(len(self.names)), len(self))
        return keys

    @lists_keywords
    def predict(self, new: Data, *, by: Any = None) -> Floats:
        """Predict each row by its own group's fit. Crossing quantiles are sorted.

        Parameters
        ----------
        new, by
            As for `BatchFit.predict`.

        Returns
        -------
        ndarray
            With a last axis for several quantiles.
        """
        values = super().predict(new, by=by)
        if self.coef.ndim == 2:
            return values
        return np.sort(values, axis=-1)[..., np.argsort(np.argsort(self.q))]


class AbsorbedFits(LoopedFits):
    """Many least-squares fits, each with an absorbed factor."""

    def __init__(
        self, batch: Batch, weighting: Weighting, errors: Errors, absorb: PerRow, progress: bool
    ) -> None:
        batch = replace(batch, problem=without_intercept(batch.problem))
        k = (len(batch.problem.predictors.names),)
        shapes = {"coef": k, "se": k, "sigma": (), "r2": (), "r2_within": ()}
        super().__init__(
            batch, lambda part: AbsorbedFit(part, weighting, errors, absorb), shapes, progress
        )

    @lists_keywords
    def predict(self, new: Data, *, by: Any = None) -> Floats:
        """Predict each row by its own group's fit.

        Parameters
        ----------
        new, by
            As for `BatchFit.predict`. If the factor was an array, pass ``(X, levels)``.

        Returns
        -------
        ndarray
        """
        return self._by_member(new, by, None, lambda fit, rows, _: fit.predict(rows), ())
