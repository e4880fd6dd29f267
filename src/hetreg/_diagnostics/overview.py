"""Everything worth knowing about a fit's error variance, at once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hetreg._base.options import lists_keywords, positive_integer
from hetreg._base.report import Report
from hetreg._base.results import Result, TestResult, frozen
from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._data.libraries import make_frame
from hetreg._diagnostics.overview_summary import LOG_WEIGHT, diagnosis_summary
from hetreg._diagnostics.residuals import (
    ResidualView,
    checked_fit,
    residuals_and_counts,
    studentized,
    used_columns,
)
from hetreg._diagnostics.score_tests import (
    auxiliary_factor,
    fitted_and_square,
    score_test,
    white_size,
    white_terms,
)
from hetreg._engine.per_row import leverages
from hetreg._engine.states import Tally
from hetreg._inference.classical import Classical
from hetreg._inference.cluster_degrees import FULL_LEVERAGE
from hetreg._inference.request import CLUSTERED
from hetreg._kernels.column import Column
from hetreg._kernels.solution import Solution
from hetreg._models.linear.result import LinearFit
from hetreg._solve.least_squares import solve_factor

_QUICK_WHITE_TERMS = 300
_ROW = np.dtype(
    [("row", "i8"), ("leverage", "f8"), ("studentized", "f8"), ("cooks_distance", "f8")]
)


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Result):
    """What `diagnose` found.

    Attributes
    ----------
    tests : dict of TestResult
        Empty under probability weights. Under precision weights or variances, `weights` is the
        studentized Breusch-Pagan test on their log.
    drivers : dict
        For each predictor, strongest first: its correlation with the squared residuals, and the
        studentized Breusch-Pagan test on it alone.
    names, classical_se, robust_se : tuple and ndarrays
        The robust errors are the fit's own if it is clustered, and otherwise HC3: see `robust_cov`.
    high_leverage, influential : structured ndarray
        Fields row (its position from 0), leverage, studentized and cooks_distance.
    """

    tests: dict[str, TestResult]
    drivers: dict[str, tuple[float, TestResult]]
    names: tuple[str, ...]
    classical_se: Floats
    robust_se: Floats
    robust_cov: str
    high_leverage: NDArray[Any]
    influential: NDArray[Any]
    weight_kind: str | None
    library: str | None

    def summary(self) -> Report:
        """Give the verdict, and the tables behind it."""
        return diagnosis_summary(self)

    @property
    def se_ratio(self) -> Floats:
        """Robust over classical standard errors."""
        return self.robust_se / self.classical_se

    def telling_errors(self, count: int) -> list[int]:
        """Pick the coefficients whose two errors differ most, with factors' levels last.

        Parameters
        ----------
        count : int

        Returns
        -------
        list of int
            Positions in `names`, in order.
        """
        is_level = np.array(["[" in name for name in self.names])
        return sorted(np.lexsort((-np.abs(np.log(self.se_ratio)), is_level))[:count].tolist())

    @lists_keywords
    def tidy(self, *, library: str | None = None) -> Any:
        """Give the tests, and then the drivers, as a frame.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, optional

        Returns
        -------
        frame
            Columns test, statistic, df and p_value.
        """
        drivers = (test for name, (_, test) in self.drivers.items() if name != LOG_WEIGHT)
        tests = [*self.tests.values(), *drivers]
        columns = {
            "test": [test.method for test in tests],
            "statistic": [test.statistic for test in tests],
            "df": [test.df for test in tests],
            "p_value": [test.pvalue for test in tests],
        }
        return make_frame(columns, library or self.library)


@dataclass
class _Extremes:
    """The rows of highest leverage and of highest Cook's distance."""

    tables: list[NDArray[Any]]
    count: int
    n_rows: int
    tally: Tally

    @classmethod
    def of(cls, solution: Solution, design: Design, count: int) -> Self:
        residuals, counts, tally = residuals_and_counts(solution, design)
        h = leverages(design.also_requiring(design.y), solution)[0]
        with np.errstate(all="ignore"):
            cooks = (
                (residuals / (1 - h)) ** 2
                * h
                * ((solution.n - solution.rank) / solution.rss / solution.rank)
            )
        cooks[h > FULL_LEVERAGE] = np.nan
        tables = []
        for values in (h, cooks):
            values = np.where(counts > 0, values, np.nan)
            rows = (
                np.argpartition(-values, count)[:count]
                if len(values) > count
                else np.arange(len(values))
            )
            rows = rows[~np.isnan(values[rows])]
            fields = (rows, h[rows], studentized(solution, residuals[rows], h[rows]), cooks[rows])
            tables.append(np.array(list(zip(*fields, strict=True)), dtype=_ROW))
        return cls(tables, count, len(h), tally).ranked()

    def ranked(self) -> Self:
        pairs = zip(self.tables, ("leverage", "cooks_distance"), strict=True)
        self.tables = [t[np.lexsort((t["row"], -t[key]))[: self.count]] for t, key in pairs]
        return self

    def merge(self, other: Self) -> Self:
        for table in other.tables:
            table["row"] += self.n_rows
        self.tables = list(map(np.concatenate, zip(self.tables, other.tables, strict=True)))
        self.n_rows, self.tally = self.n_rows + other.n_rows, self.tally.merge(other.tally)
        return self.ranked()


def _variance_tests(
    fit: LinearFit,
) -> tuple[dict[str, TestResult], dict[str, tuple[float, TestResult]]]:
    """Take one pass for all of them, and select columns of its factor."""
    names = [fit.model.predictors.names[j] for j in used_columns(fit.estimate)]
    p, weighted = len(names), fit.weight_kind not in (None, "frequency")
    full = white_size(p) <= min(_QUICK_WHITE_TERMS, fit.nobs / 2)
    fitted = white_size(p) if full else p  # the position of the fitted values

    def regressors(view: ResidualView) -> list[Column]:
        columns = [*(white_terms(view) if full else view.design.x), *fitted_and_square(view)]
        return [*columns, view.precisions.log()] if view.precisions else columns

    factor = auxiliary_factor(fit, regressors)
    last = factor.n_columns - 1

    def test(columns: Iterable[int], studentize: bool, method: str) -> TestResult:
        return score_test(factor.select([*columns, last]), studentize, method)

    def driver(j: int, name: str) -> tuple[float, TestResult]:
        alone = test([j], True, f"Breusch-Pagan (studentized) on {name}")
        slope = solve_factor(factor.select([j, last]), True, underdetermined=True).coef[1]
        return float(np.copysign(np.sqrt(alone.statistic / fit.nobs), slope)), alone

    tests, drivers = {}, {name: driver(j, name) for j, name in enumerate(names)}
    if p:
        white = range(fitted) if full else range(fitted, fitted + 2)
        variant = "squares and products" if full else "fitted, squared"
        tests = {
            "breusch_pagan": test(range(p), True, "Breusch-Pagan (studentized)"),
            "breusch_pagan_original": test(range(p), False, "Breusch-Pagan (original)"),
            "cook_weisberg": test([fitted], False, "Cook-Weisberg (fitted values)"),
            "white": test(white, True, f"White ({variant})"),
        }
    if weighted and (on_weights := driver(fitted + 2, LOG_WEIGHT))[1].df:
        drivers[LOG_WEIGHT], tests["weights"] = on_weights, on_weights[1]
    return tests, dict(sorted(drivers.items(), key=lambda item: -abs(item[1][0])))


@lists_keywords
def diagnose(fit: LinearFit, *, rows: int = 5) -> Diagnosis:
    """Test for unequal variances, find what drives them, and see how much they matter.

    Parameters
    ----------
    fit : LinearFit
    rows : int
        How many rows of highest leverage, and of highest influence, to list.

    Returns
    -------
    Diagnosis
    """
    checked_fit(fit, "diagnose", about_variance=False)
    count, solution = positive_integer("rows", rows), fit.estimate.solution
    tests, drivers = _variance_tests(fit) if fit.weight_kind != "probability" else ({}, {})
    cov = fit.cov if fit.cov in CLUSTERED else "HC3"
    robust = fit.se if fit.cov == cov else fit.scores.by_row(cov).errors(solution.bread)
    classical = Classical().estimate(fit.scores).errors(solution.bread)
    extremes = fit.rows.open().reduce(lambda design: _Extremes.of(solution, design, count))
    fit.rows.verify(extremes.tally)
    leverage, influence = map(frozen, extremes.tables)
    return Diagnosis(
        tests,
        drivers,
        fit.names,
        classical,
        robust,
        cov,
        leverage,
        influence,
        fit.weight_kind,
        fit.library,
    )
