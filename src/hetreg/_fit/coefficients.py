"""Coefficients with a covariance: the inference that every estimator shares."""

from __future__ import annotations

import math
import pickle
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from hetreg._base.errors import DataError, listed, warn
from hetreg._base.options import lists_keywords, probability
from hetreg._base.results import Result, TestResult, frozen, lazy, pickled
from hetreg._base.types import Floats
from hetreg._data.libraries import make_frame
from hetreg._inference.distributions import critical_value, two_sided_pvalue
from hetreg._inference.hypothesis import read_hypothesis
from hetreg._inference.sandwich import Sandwich
from hetreg._inference.wald import independent_restrictions, wald_test

TIDY_NUMBERS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")


class CoefficientTable(Result):
    """Estimates and errors of any shape, with the tests and intervals that follow from them."""

    threads: int | None = 1

    if TYPE_CHECKING:  # a subclass has each as a field or as a property

        @property
        def names(self) -> tuple[str, ...]: ...
        @property
        def coef(self) -> Floats: ...
        @property
        def se(self) -> Floats: ...
        @property
        def df(self) -> Any: ...
        @property
        def cov(self) -> str: ...
        @property
        def library(self) -> str | None: ...

    @lazy
    def tvalue(self) -> Floats:
        """Coefficients over their standard errors."""
        return frozen(self.coef / self.se)

    @lazy
    def pvalue(self) -> Floats:
        """Two-sided p-values for coefficients of zero."""
        pvalue: Floats = two_sided_pvalue(self.tvalue, self.df, self.threads)
        return frozen(pvalue)

    @lists_keywords
    def conf_int(self, level: float = 0.95) -> Floats:
        """Give confidence intervals for the coefficients.

        Parameters
        ----------
        level : float
            The coverage.

        Returns
        -------
        ndarray
            The shape of `coef`, with a last axis for the lower and upper end.
        """
        half = critical_value(probability("level", level), self.df) * self.se
        return np.stack([self.coef - half, self.coef + half], axis=-1)

    def without_rows(self) -> Self:
        """Give the fit as pickling leaves it: small, and with no hold on the data."""
        return cast(Self, pickle.loads(pickle.dumps(self)))

    def _tidy_keys(self) -> dict[str, Any]:
        """Give the columns that identify a row of `tidy`."""
        return {"term": list(self.names)}

    @lists_keywords
    def tidy(self, level: float = 0.95, *, library: str | None = None) -> Any:
        """Give the coefficient table as a frame.

        Parameters
        ----------
        level : float
            The coverage of the intervals.
        library : {"pandas", "polars", "pyarrow"}, optional
            By default the library of the data; pandas for arrays and dicts.

        Returns
        -------
        frame
            Columns term, estimate, std_error, statistic, p_value, conf_low and conf_high.
        """
        bounds = np.moveaxis(self.conf_int(level), -1, 0)
        numbers = zip(
            TIDY_NUMBERS, (self.coef, self.se, self.tvalue, self.pvalue, *bounds), strict=True
        )
        columns = self._tidy_keys() | {name: values.flatten() for name, values in numbers}
        return make_frame(columns, library or self.library)


class Estimates(CoefficientTable):
    """One vector of coefficients, with the bread and meat of its covariance."""

    if TYPE_CHECKING:

        @property
        def bread(self) -> Floats: ...
        @property
        def sandwich(self) -> Sandwich: ...

    @property
    def cov(self) -> str:
        """The name of the covariance."""
        return self.sandwich.name

    @lazy
    def se(self) -> Floats:
        """Standard errors."""
        return self.sandwich.errors(self.bread)

    @lazy
    def vcov(self) -> Floats:
        """The covariance matrix of the coefficients."""
        return self.sandwich.matrix(self.bread)

    @pickled
    def df(self) -> Any:
        """Degrees of freedom of the t statistics; infinite for z statistics."""
        return self.sandwich.degrees(self.bread)

    def term_positions(self) -> Mapping[str, Sequence[int]]:
        """Give each term's coefficients."""
        return {}

    def restrictions(self, hypothesis: Any, value: Any) -> tuple[Floats, Floats, Floats]:
        """Give independent restrictions' loadings, their misses, and their left sides."""
        unknown = np.isnan(self.coef)
        terms = {t: [j for j in js if not unknown[j]] for t, js in self.term_positions().items()}
        terms = {":".join(t.split(":")[::-1]): js for t, js in terms.items()} | terms
        matrix, values = read_hypothesis(hypothesis, value, self.names, terms)
        if len(touched := np.flatnonzero(unknown & matrix.any(axis=0))):
            names = listed(self.names[j] for j in touched)
            raise DataError(
                f"the hypothesis involves {names}, which is collinear and not estimated"
            )
        kept = independent_restrictions(matrix, values)
        estimates = matrix[kept] @ np.nan_to_num(self.coef)
        return matrix[kept] @ self.bread, estimates - values[kept], estimates

    @lists_keywords
    def wald(self, hypothesis: Any, value: Any = 0.0) -> TestResult:
        """Test linear restrictions on the coefficients, with the fit's covariance.

        Parameters
        ----------
        hypothesis : str, list of str or array_like
            Text such as ``"a = b"`` or ``"a + 2*b = 1, c = 0"``; a term's name, to test that all
            its coefficients are zero; or a matrix L with a column per coefficient.
        value : float or array_like
            The right side of ``L @ coef = value``.

        Returns
        -------
        TestResult
            An F test, or chi-square if the variances are known.
        """
        loadings, distance, _ = self.restrictions(hypothesis, value)
        result = wald_test(loadings, distance, self.sandwich)
        if math.isnan(result.statistic):
            warn(f"the {self.cov} covariance of these restrictions is singular, so the test is NaN")
        return result


def named_fits(fits: Any) -> dict[str, Any]:
    """Accept a mapping of fits, a list of them, or one."""
    if isinstance(fits, Mapping):
        named = {str(name): fit for name, fit in fits.items()}
    elif isinstance(fits, list | tuple):
        named = {f"({i + 1})": fit for i, fit in enumerate(fits)}
    else:
        named = {"fit": fits}
    if not named:
        raise DataError("there are no fits")
    return named
