"""Predictions along one predictor, with the others at their means."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import DataError, listed
from hetreg._base.options import lists_keywords, probability
from hetreg._base.report import Grid, Report, number
from hetreg._base.results import Result, frozen
from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._data.libraries import make_frame
from hetreg._data.numbers import stored_values
from hetreg._data.predictors import MatrixPredictors
from hetreg._data.table import Table
from hetreg._engine.order_statistics import quantiles
from hetreg._engine.per_row import evaluate
from hetreg._engine.states import Factor
from hetreg._fit.regression import Regression
from hetreg._inference.distributions import critical_value
from hetreg._kernels.column import Column, constant, from_array

PERCENTILES = (10, 25, 50, 75, 90)


@dataclass(frozen=True, repr=False, eq=False)
class Margins(Result):
    """Predicted means of a `response` at some `values` of a `variable`.

    Attributes
    ----------
    values, estimate, se, conf_low, conf_high : ndarray
    percentiles : tuple or None
        None if the values were given, or are categories.
    """

    response: str
    variable: str
    percentiles: tuple[float, ...] | None
    values: NDArray[Any]
    estimate: Floats
    se: Floats
    conf_low: Floats
    conf_high: Floats
    level: float
    library: str | None

    def summary(self) -> Report:
        """List the predictions."""
        numbers = (self.estimate, self.se, self.conf_low, self.conf_high)
        values = [number(v) if isinstance(v, float) else str(v) for v in self.values]
        rows = [[value, *map(number, row)] for value, *row in zip(values, *numbers, strict=True)]
        header = [self.variable, "Estimate", "Std. error", "Lower", "Upper"]
        if self.percentiles:
            header = ["Percentile", *header]
            rows = [[f"{p:g}", *row] for p, row in zip(self.percentiles, rows, strict=True)]
        title = f"Predictions of {self.response} with {100 * self.level:g}% intervals"
        return Report([f"{title}, other predictors at their means"], Grid(header, rows))

    @lists_keywords
    def tidy(self, *, library: str | None = None) -> Any:
        """Give the predictions as a frame.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, optional

        Returns
        -------
        frame
        """
        columns: dict[str, Any] = {"percentile": self.percentiles} if self.percentiles else {}
        columns |= {"value": self.values, "estimate": self.estimate, "std_error": self.se}
        columns |= {"conf_low": self.conf_low, "conf_high": self.conf_high}
        return make_frame(
            {name: np.array(v) for name, v in columns.items()}, library or self.library
        )


def typical_rows(table: Table, variable: str, values: Floats) -> Table:
    """Move one column, and hold each other at a value that it has: its median, or commonest."""

    class Held(Table):
        def raw(self, name: str) -> Any:
            if name == variable:
                return values
            if column := table.numbers_if_any(name):
                typical = np.nanquantile(stored_values(column), [0.5], method="lower")
            else:
                typical = table.labels(name).levels[[table.labels(name).counts().argmax()]]
            return typical.repeat(len(values))

    held = Held({variable: values})
    held.names = table.names
    return held


class Typical:
    """A fit's rows, boiled down to their means, so that one variable can be moved."""

    def __init__(self, fit: Regression, variable: str) -> None:
        if not isinstance(fit, Regression) or fit.weight_kind == "omega":
            raise DataError("this needs a single fit to independent rows")
        predictors: Any = fit.model.predictors
        self._is_matrix = isinstance(fit.model.predictors, MatrixPredictors)
        self._predictors = predictors
        self._variables = predictors.names if self._is_matrix else predictors.variables
        if variable not in self._variables:
            raise DataError(f"{variable!r} is not a predictor; they are {listed(self._variables)}")
        design = fit.rows.whole("a predictor's percentiles").given()
        self._is_sample = fit.weight_kind == "probability"
        self._design = design if self._is_sample else design.unweighted()
        self.variable, self.table, self.counts = variable, design.table, self._design.kept_counts()
        fit.rows.verify_all()

    def _means(self, columns: Sequence[Column]) -> list[float]:
        factor = Factor.of(replace(self._design, x=columns, y=constant(0)))
        return list(factor.means[:-1])

    def is_categorical(self, name: str) -> bool:
        """Tell whether a variable is text, or enters the model only as itself in C(...)."""
        if not self.table.numbers_if_any(name):
            return True
        factors = (
            [] if self._is_matrix else [f for f in self._predictors.factors if name in f.variables]
        )
        return any(f.name == name and self._predictors.is_categorical(f) for f in factors)

    def observed(self) -> Floats:
        """Give the variable's values in the kept rows."""
        values = stored_values(self.table.numbers(self.variable))
        return values if self.counts.all() else values[self.counts > 0]

    def levels(self, name: str) -> tuple[NDArray[Any], Any]:
        """Give a variable's levels, and the commonest in an array of its own."""
        labels = self.table.labels(name)
        sizes = labels.counts(self.counts)
        return labels.levels[sizes > 0], labels.levels[[sizes.argmax()]]

    def rows(self, values: NDArray[Any]) -> Table:
        """Give rows with the other variables at their means, or commonest levels."""
        numeric = [name for name in self._variables if not self.is_categorical(name)]
        means = np.array(self._means(list(map(self.table.numbers, numeric))))
        typical = dict(zip(numeric, means[:, None], strict=True))
        typical |= {name: self.levels(name)[1] for name in self._variables if name not in typical}
        columns = {name: typical[name].repeat(len(values)) for name in self._variables}
        return Table(columns | {self.variable: values})

    def _set_to(self, values: NDArray[Any]) -> Iterator[Table]:
        """Give all rows, with the variable at each of the values in turn."""
        table, columns = self.table, {}
        for name in self._variables:
            numbers = table.numbers_if_any(name)
            columns[name] = stored_values(numbers) if numbers else table.labels(name).values()
        for i in range(len(values)):
            yield Table(columns | {self.variable: values[[i]].repeat(table.n_rows)})

    def percentiles(self, shares: Floats) -> Floats:
        """Give the variable's quantiles among the observations, or in the sampled population."""
        if self._design.weights and self._is_sample:
            weights = evaluate(self._design, [self._design.weights])[0][0][self.counts > 0]
            return np.asarray(
                np.quantile(self.observed(), shares, weights=weights, method="inverted_cdf")
            )
        repeats = self.counts[self.counts > 0] if self.counts.max() > 1 else None
        return quantiles(self.observed(), repeats, shares)

    def design(self, values: NDArray[Any]) -> Design:
        """Build X on `rows`, but with other categorical factors at their shares."""
        table, predictors = self.rows(values), self._predictors
        if self._is_matrix:
            x = [table.numbers(name) for name in self._variables]
        else:
            built = predictors.factor_columns(table, True)
            for key, columns in predictors.factor_columns(self.table, False).items():
                factor = key[0]
                averaged = (
                    factor.comparisons
                    or predictors.is_categorical(factor)
                    or any(map(self.is_categorical, factor.variables))
                )
                if averaged and self.variable not in factor.variables:
                    built[key] = list(map(constant, self._means(columns)))
                elif averaged and len(factor.variables) > 1:
                    moved = (predictors.factor_columns(t, False) for t in self._set_to(values))
                    means = np.array([self._means(each[key]) for each in moved])
                    built[key] = list(map(from_array, means.T))
            x = predictors.multiply_out(built)
        return Design(table, x, constant(0), intercept=predictors.intercept)


@lists_keywords
def margins(
    fit: Regression,
    variable: str,
    *,
    percentiles: Sequence[float] = PERCENTILES,
    at: Any = None,
    level: float = 0.95,
) -> Margins:
    """Predict the mean response along one predictor, with the rest at their means.

    Squares and interactions follow the predictor. Other categorical factors are held at their
    shares. Precision weights enter neither the percentiles nor the means.

    Parameters
    ----------
    fit : a single fit
    variable : str
        A variable of the formula, or a column's name such as "x1". A categorical one is set to
        each of its levels.
    percentiles : sequence of float
    at : array_like, optional
        Values to use instead.
    level : float
        The coverage of the confidence intervals.

    Returns
    -------
    Margins
    """
    typical, shown = Typical(fit, variable), None
    if at is not None:
        values = np.atleast_1d(np.array(at))
    elif typical.is_categorical(variable):
        values = typical.levels(variable)[0]
    else:
        shown = tuple(np.ravel(percentiles).tolist())
        if not all(0 <= p <= 100 for p in shown):
            raise DataError(f"percentiles must lie between 0 and 100, not {percentiles!r}")
        values = typical.percentiles(np.divide(shown, 100))
    predictor = fit.predictor
    design = predictor.at_average(typical.design(values), variable)
    variance = predictor.variances(design)
    estimate, se = predictor.means(design), np.sqrt(variance)
    half = critical_value(probability("level", level), predictor.degrees(design, variance)) * se
    values, estimate, se, low, high = map(
        frozen, (values, estimate, se, estimate - half, estimate + half)
    )
    return Margins(
        fit.response, variable, shown, values, estimate, se, low, high, level, fit.library
    )
