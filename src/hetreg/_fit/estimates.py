"""Coefficients with a covariance: the inference that every estimator shares."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NoReturn, Self, TypeVar, overload

import numpy as np

from hetreg._base.errors import DataError, listed, warn
from hetreg._base.options import lists_keywords, probability
from hetreg._base.results import Result, TestResult, frozen
from hetreg._base.types import Floats
from hetreg._data.libraries import make_frame
from hetreg._inference.distributions import critical_value, two_sided_pvalue
from hetreg._inference.hypothesis import read_hypothesis
from hetreg._inference.sandwich import Covariance
from hetreg._inference.wald import independent_restrictions, wald_test

Value = TypeVar("Value")
TIDY_NUMBERS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")


class lazy(Generic[Value]):
    """A cached property without the class-wide lock that Python 3.11's takes."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Value: ...
    def __get__(self, instance: object, owner: type) -> Self | Value:
        if instance is None:
            return self
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


class CoefficientTable(Result):
    """Estimates and errors of any shape, with the tests and intervals that follow from them."""

    names: tuple[str, ...]
    coef: Floats
    _library: str | None
    _threads: int | None = 1

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a fit is immutable, so {name} cannot be set")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a fit is immutable, so {name} cannot be deleted")

    @lazy
    def se(self) -> Floats:
        """Standard errors."""
        raise NotImplementedError

    @lazy
    def df(self) -> Any:
        """Degrees of freedom of the t statistics; infinite for z statistics."""
        raise NotImplementedError

    @lazy
    def tvalue(self) -> Floats:
        """Coefficients over their standard errors."""
        return frozen(self.coef / self.se)

    @lazy
    def pvalue(self) -> Floats:
        """Two-sided p-values for coefficients of zero."""
        pvalue: Floats = two_sided_pvalue(self.tvalue, self.df, self._threads)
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
        return make_frame(columns, library or self._library)


class Estimates(CoefficientTable):
    """One vector of coefficients, with the bread and meat of its covariance."""

    _bread: Floats
    _covariance: Covariance

    @property
    def cov(self) -> str:
        """The name of the covariance."""
        return self._covariance.name

    @lazy
    def se(self) -> Floats:
        """Standard errors."""
        return self._covariance.errors(self._bread)

    @lazy
    def vcov(self) -> Floats:
        """The covariance matrix of the coefficients."""
        return self._covariance.matrix(self._bread)

    @lazy
    def df(self) -> Any:
        """Degrees of freedom of the t statistics; infinite for z statistics."""
        return self._covariance.degrees(self._bread)

    def _term_positions(self) -> Mapping[str, Sequence[int]]:
        return {}

    def _restrictions(self, hypothesis: Any, value: Any) -> tuple[Floats, Floats, Floats]:
        """Give independent restrictions' loadings, their misses, and their left sides."""
        unknown = np.isnan(self.coef)
        terms = {t: [j for j in js if not unknown[j]] for t, js in self._term_positions().items()}
        matrix, values = read_hypothesis(hypothesis, value, self.names, terms)
        if len(touched := np.flatnonzero(unknown & matrix.any(axis=0))):
            names = listed(self.names[j] for j in touched)
            raise DataError(
                f"the hypothesis involves {names}, which is collinear and not estimated"
            )
        kept = independent_restrictions(matrix, values)
        estimates = matrix[kept] @ np.nan_to_num(self.coef)
        return matrix[kept] @ self._bread, estimates - values[kept], estimates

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
        loadings, distance, _ = self._restrictions(hypothesis, value)
        result = wald_test(loadings, distance, self._covariance)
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
