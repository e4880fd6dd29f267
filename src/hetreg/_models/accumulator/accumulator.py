"""Weighted least squares on rows that are seen once."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.options import lists_keywords, positive_integer
from hetreg._base.types import Data, Floats, PerRow
from hetreg._data.design import Design, check_width
from hetreg._data.predictors import MatrixPredictors
from hetreg._data.table import Table, matrix_names
from hetreg._engine.problem import Problem, Reading
from hetreg._engine.source import Memory
from hetreg._engine.states import Factor
from hetreg._fit.weighting import Weighting
from hetreg._inference.errors import Errors
from hetreg._inference.sandwich import Covariance
from hetreg._models.accumulator import saved_file
from hetreg._models.accumulator.sums import Sums, gram_root, sums_of
from hetreg._models.linear.result import LinearFit
from hetreg._solve.fourth_moments import MAX_FEATURES, FourthMoments
from hetreg._solve.least_squares import solve_factor


class OnePassFit(LinearFit):
    """A fit whose rows are gone, and whose robust errors come from fourth moments."""

    _moments: FourthMoments | None

    def __init__(self, moments: FourthMoments | None, *arguments: Any) -> None:
        vars(self)["_moments"] = moments
        super().__init__(*arguments)
        vars(self)["_source"] = None

    def _estimate(self, errors: Errors) -> Covariance:
        solution, cov = self._solution, errors.name
        if cov in ("classical", "none"):
            return super()._estimate(errors)
        if self._moments is None or cov not in ("HC0", "HC1"):
            raise DataError(
                f"{cov} needs a second pass over the rows, which hetreg.stream.ols and .wls take. "
                "One pass gives cov='classical' or 'none' and, from an Accumulator(robust=True), "
                "'HC0' or 'HC1'"
            )
        if solution.rss == 0:
            return super()._estimate(errors)
        meat = self._moments.meat(solution) * (solution.n / self.df_resid if cov == "HC1" else 1)
        return Covariance(cov, meat, self.df_resid, solution.noise / math.sqrt(solution.n))


class Accumulator:
    """Sufficient statistics for weighted least squares, kept as an R factor.

    Parameters
    ----------
    n_features : int
        The columns of X, without the intercept.
    robust : bool
        Whether to keep fourth moments too, which give exact HC0 and HC1 errors. It allows 30
        features, and its cost grows as their fourth power.
    names : sequence of str, optional
        The features' names, by which a frame's columns are picked. By default those of the first
        frame given, or x1, x2 and so on.
    weight_kind, intercept, missing, threads
        As for `hetreg.wls`.
    """

    @lists_keywords
    def __init__(
        self,
        n_features: int,
        *,
        robust: bool = False,
        names: Sequence[str] | None = None,
        weight_kind: str = "precision",
        intercept: bool = True,
        missing: str = "drop",
        threads: int | None = None,
    ) -> None:
        self.n_features = p = positive_integer("n_features", n_features)
        check_width(p + 1)
        if robust and p > MAX_FEATURES:
            raise DataError(
                f"robust=True allows {MAX_FEATURES} features, not {p}; see hetreg.stream.wls"
            )
        if names is not None and len(names) != p:
            raise DataError(f"there are {len(names)} names for {p} features")
        self._reading = Reading(intercept, missing, threads, weight_kind=weight_kind)
        self._names = None if names is None else tuple(map(str, names))
        self._factor = Factor.from_triangle(np.zeros((p + 2, p + 2)), np.zeros(p + 2), 0)
        self._moments = FourthMoments.empty(p + 2) if robust else None
        self._weighted = False
        self._complete = True  # False if made from sums without n and y'Wy

    def __repr__(self) -> str:
        robust = self._moments is not None
        return f"Accumulator({self.n_features}, robust={robust}) with {self.nobs:,} rows"

    @property
    def nobs(self) -> int:
        """The observations so far."""
        return self._factor.n

    @property
    def coef(self) -> Floats:
        """The coefficients so far."""
        factor = self._factor
        if not self._complete:  # enough rows, whatever their number
            factor = Factor.from_triangle(factor.r, factor.shift, factor.n_columns + 2)
        return solve_factor(factor, self._reading.intercept).coef

    def _predictors(self) -> MatrixPredictors:
        names = self._names or matrix_names(self.n_features)[0]
        return MatrixPredictors(names, self._reading.intercept, self._names is not None)

    @lists_keywords
    def update(self, X: Data, y: PerRow, weights: PerRow = None) -> Self:
        """Add rows, in place. If they are refused, nothing changes.

        Parameters
        ----------
        X : array_like or frame, with n_features columns
        y, weights : array_like

        Returns
        -------
        self
        """
        table, reading = Table(X), self._reading
        x, response = self._predictors().columns(table), table.numbers(y, "y")
        w = None if weights is None else table.numbers(weights, "weights")
        frequency, refuse = reading.weight_kind == "frequency", reading.missing == "raise"
        design = Design(table, x, response, w, frequency, True, reading.threads, refuse)
        total = self._merged(Factor.of(design))
        if self._moments and total.n > self.nobs:
            moments = self._moments.about(total)
            self._moments = moments.plus(moments.root_of(design))
        self._factor, self._weighted = total, self._weighted or w is not None
        if self._names is None and table.matrix is None:
            self._names = table.names
        return self

    def _merged(self, other: Factor) -> Factor:
        total = Factor(self._factor.values.copy(), other.n_columns).merge(other)
        if not math.isfinite(total.values[-1]):
            raise DataError("a weighted value is too large to square; rescale the data")
        return total

    def merge(self, other: Accumulator) -> Self:
        """Add another accumulator's rows, in place.

        Parameters
        ----------
        other : Accumulator
            With the same features and settings. It is not changed.

        Returns
        -------
        self
        """
        if not isinstance(other, Accumulator):
            raise DataError(f"cannot merge a {type(other).__name__} into an Accumulator")
        ours, theirs = self._settings(), other._settings()
        for key, value in ours.items():
            if key != "missing" and value != theirs[key] and None not in (value, theirs[key]):
                raise DataError(f"the accumulators differ in {key}: {value!r} and {theirs[key]!r}")
        total = self._merged(other._factor)
        if self._moments and other._moments and total.n:
            self._moments = self._moments.about(total).plus(other._moments.about(total).root)
        self._factor, self._names = total, self._names or other._names
        self._weighted |= other._weighted
        self._complete &= other._complete
        return self

    @lists_keywords
    def fit(self, cov: str = "auto") -> LinearFit:
        """Solve for the rows so far.

        Parameters
        ----------
        cov : {"auto", "HC0", "HC1", "classical", "none"}
            "auto" is HC1 if the accumulator is robust. Otherwise it is an error: classical
            errors have to be asked for.

        Returns
        -------
        LinearFit
            It holds no rows.
        """
        if not self._complete:
            raise DataError("these sums lack n and ytwy, so they give only the coefficients: .coef")
        kind = self._reading.weight_kind if self._weighted else None
        errors = Errors.of("HC1" if cov == "auto" and self._moments else cov, kind)
        solution = solve_factor(self._factor, self._reading.intercept)
        problem = Problem(Memory[Any](None), self._predictors(), None, None)
        return OnePassFit(self._moments, problem, self._factor, solution, Weighting(kind), errors)

    def sums(self) -> Sums:
        """Give the weighted sums.

        Returns
        -------
        Sums
            n, sum_weights, x_means, y_mean, xtwx, xtwy and ytwy.
        """
        if not self._factor.sum_weights:
            raise DataError("the accumulator has no rows")
        return sums_of(self._factor, self._complete)

    @classmethod
    @lists_keywords
    def from_sums(
        cls,
        xtwx: Any,
        xtwy: Any = None,
        ytwy: float | None = None,
        n: int | None = None,
        *,
        names: Sequence[str] | None = None,
        weight_kind: str = "precision",
        intercept: bool = True,
    ) -> Self:
        """Start from weighted sums. They hold half the digits that an R factor does.

        Parameters
        ----------
        xtwx : array_like of shape (k, k), or Sums
            X'WX, for an X whose first column is ones; or all that `sums` gave.
        xtwy : array_like of shape (k,)
        ytwy, n : optional
            y'Wy and the number of rows. Without them there is `coef`, but no `fit`.
        names, weight_kind, intercept
            As for `Accumulator`.

        Returns
        -------
        Accumulator

        Examples
        --------
        >>> import hetreg as hr
        >>> hr.stream.Accumulator.from_sums([[2.5, 2.25], [2.25, 4.25]], [7, 11]).coef.round(5)
        array([0.89888, 2.11236])
        """
        if isinstance(xtwx, Sums):
            xtwx, xtwy, ytwy, n = xtwx.xtwx, xtwx.xtwy, xtwx.ytwy, xtwx.n
        matrix, vector = np.asarray(xtwx, dtype=float), np.asarray(xtwy, dtype=float)
        if vector.ndim != 1 or matrix.shape != 2 * vector.shape:
            raise DataError("xtwx must be k by k, and xtwy of length k, both counting the constant")
        self = cls(len(vector) - 1, names=names, weight_kind=weight_kind, intercept=intercept)
        self._complete = n is not None and ytwy is not None and not math.isnan(ytwy)
        gram = np.block(
            [[matrix, vector[:, None]], [vector, np.array(ytwy if self._complete else 0.0)]]
        )
        count = positive_integer("n", n) if self._complete else 0
        self._factor = Factor.from_triangle(
            gram_root(gram, self._complete), np.zeros(len(gram)), count
        )
        self._weighted = (
            not math.isclose(matrix[0, 0], count, rel_tol=1e-12) or weight_kind != "precision"
        )
        if self._weighted and weight_kind != "frequency":
            self._factor.values[4] = math.nan  # the sum of log weights, for the likelihood
        return self

    def _settings(self) -> dict[str, Any]:
        reading = self._reading
        return {
            "n_features": self.n_features,
            "robust": self._moments is not None,
            "names": self._names,
            "weight_kind": reading.weight_kind,
            "intercept": bool(reading.intercept),
            "missing": reading.missing,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to a versioned .npz file, atomically and without pickle.

        Parameters
        ----------
        path : str or PathLike
        """
        factor = self._factor
        arrays = {
            "r": factor.r,
            "shift": factor.shift,
            **(vars(self._moments) if self._moments else {}),
        }
        arrays["counts"] = np.array([factor.n, factor.n_missing, factor.sum_log_weight])
        flags = {"weighted": self._weighted, "complete": self._complete}
        saved_file.write(path, {"settings": self._settings(), **flags}, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote.

        Parameters
        ----------
        path : str or PathLike

        Returns
        -------
        Accumulator
        """
        with saved_file.reading(path) as (header, array):
            self = cls(**header["settings"])
            self._weighted, self._complete = bool(header["weighted"]), bool(header["complete"])
            empty = self._factor
            self._factor = Factor.from_triangle(
                array("r", empty.r.shape), array("shift", empty.shift.shape), *array("counts", (3,))
            )
            if self._moments:
                self._moments = FourthMoments(
                    *(array(n, a.shape) for n, a in vars(self._moments).items())
                )
        return self
