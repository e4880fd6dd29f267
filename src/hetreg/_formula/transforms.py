"""The functions that learn from the data: means, scales, polynomials and splines.

Each takes its options and gives a `Transform`, which summarises the kept rows of any chunk. The
summaries merge, and the merged one is applied to the fit's rows and to new ones.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.memory import check_memory
from hetreg._base.types import Floats
from hetreg._data.distribution import Distribution
from hetreg._formula.formulaic_adapter import SplineState, spline_basis
from hetreg._formula.functions import fixed_numbers

MAX_REPEATED_ROWS = 200_000_000
MAX_SPLINE_COLUMNS = 500
MAX_SPLINE_DEGREE = 20
MAX_POLYNOMIAL_DEGREE = 100
_SPLINE_WORKSPACE = 4  # copies of a basis that formulaic holds while it builds one


@dataclass(frozen=True)
class Moments:
    """A function of a variable and its distribution; in a batch, of each row's own."""

    function: Callable[..., Any] = field(repr=False)
    options: tuple[Any, ...] = field(default=(), repr=False)
    width: int = 1  # columns, and also the degree of the polynomials to learn
    distribution: Distribution | None = None

    def learn(self, x: Floats, counts: Floats) -> Moments:
        """Summarise some rows."""
        learnt = Distribution.of(x, counts, self.width)
        return Moments(self.function, self.options, self.width, learnt)

    def merge(self, other: Self) -> Self:
        """Pool two summaries."""
        assert self.distribution and other.distribution
        return replace(self, distribution=self.distribution.merge(other.distribution))

    def apply(self, x: Floats) -> Any:
        """Give one column, or several by their numbers."""
        if not self.distribution or not self.distribution.n:
            raise DataError("no rows are left: each has a missing value or zero weight")
        return self.function(self.distribution, x, *self.options)


@dataclass(frozen=True)
class Spline:
    """One of formulaic's splines, and what it has learnt from n rows."""

    name: str
    options: dict[str, Any]
    width: int  # about as many columns
    state: SplineState = field(default_factory=dict)
    n: float = 0

    def learn(self, x: Floats, counts: Floats) -> Self:
        """Place the knots."""
        n, state = float(counts.sum()), SplineState()
        if n > max(MAX_REPEATED_ROWS, len(x)):
            raise DataError(f"its frequency weights add up to more than {MAX_REPEATED_ROWS:,}")
        if n:
            self._basis(x.repeat(counts.astype(np.intp)), state)
        return replace(self, state=state, n=n)

    def merge(self, other: Self) -> Self:
        """Accept knots that do not depend on the chunk, and pool the means that centre a basis."""
        if not self.n or not other.n:
            return self if self.n else other
        if self.state["knots"] != other.state["knots"]:
            raise DataError(
                "a spline's knots are quantiles of all the data, which a stream cannot sort; "
                "give it knots=, lower_bound= and upper_bound="
            )
        n, state = self.n + other.n, dict(self.state)
        if self.options.get("constraints") == "center":
            means = [self.state["constraints"], other.state["constraints"]]
            state["constraints"] = np.average(means, axis=0, weights=[self.n, other.n])
        return replace(self, state=state, n=n)

    def apply(self, x: Floats) -> dict[int, Floats]:
        """Give the columns by their numbers."""
        if self.n < (self.options["df"] or 1):
            raise DataError(f"the {self.n:,.0f} rows that are left are too few for it")
        finite = np.isfinite(x)
        columns = self._basis(np.where(finite, x, self.state["lower_bound"]), dict(self.state))
        return {key: np.where(finite, values, np.nan) for key, values in columns.items()}

    def _basis(self, x: Floats, state: SplineState) -> dict[int, Floats]:
        check_memory(_SPLINE_WORKSPACE * len(x) * self.width, "its basis")
        return spline_basis(self.name, x, state, self.options)


Transform = Moments | Spline


def _scaled(
    learnt: Distribution, x: Floats, center: bool | float, scale: bool | float, ddof: float
) -> Floats:
    origin = learnt.centres[0] if center is True else float(center)
    if scale is False:
        return x - origin
    if scale is not True:
        return (x - origin) / (float(scale) or 1)
    learnt.require(1)
    spread = np.hypot(learnt.scales[0], learnt.centres[0] - origin)
    return (x - origin) / np.asarray(spread * np.sqrt(learnt.n / (learnt.n - ddof)), np.float64)


def _rescaled(learnt: Distribution, x: Floats) -> Floats:
    learnt.require(1)
    return (x - learnt.centres[0]) / (learnt.high - learnt.low)


def _polynomials(learnt: Distribution, x: Floats, raw: bool) -> dict[int, Floats]:
    powers = range(1, learnt.degree + 1)
    if raw:
        return {power: x**power for power in powers}
    learnt.require(learnt.degree)
    columns = {-1: np.zeros(1), 0: np.atleast_1d(learnt.n**-0.5)}
    for j, back in zip(range(learnt.degree), [0.0, *learnt.scales], strict=False):
        unscaled = (x - learnt.centres[j]) * columns[j] - back * columns[j - 1]
        columns[j + 1] = unscaled / learnt.scales[j]
    return {power: columns[power] for power in powers}


def _whole_number(name: str, value: object, least: int, limit: int) -> int:
    if isinstance(value, int) and least <= value <= limit:
        return value
    raise DataError(f"{name} must be an integer from {least} to the limit, {limit}; not {value!r}")


def _scale(center: bool | float = True, scale: bool | float = True, ddof: float = 1) -> Moments:
    return Moments(_scaled, (center, scale, ddof))


def _standardize(center: bool = True, rescale: bool = True, ddof: float = 0) -> Moments:
    return _scale(center, rescale, ddof)


def _poly(degree: int = 1, raw: bool = False) -> Moments:
    return Moments(_polynomials, (raw,), _whole_number("degree", degree, 1, MAX_POLYNOMIAL_DEGREE))


def _spline(name: str, df: Any, knots: Any, lower: Any, upper: Any, **options: Any) -> Spline:
    if knots is not None:
        knots = sorted(fixed_numbers("knots", knots))
        _whole_number("the number of knots", len(knots), 0, MAX_SPLINE_COLUMNS)
    if df is not None:
        _whole_number("df", df, 1, MAX_SPLINE_COLUMNS)
    if not all(isinstance(bound, int | float | None) for bound in (lower, upper)):
        raise DataError("lower_bound and upper_bound must be numbers")
    width = df or len(knots or ()) + options.get("degree", 1)
    options |= {"df": df, "knots": knots, "lower_bound": lower, "upper_bound": upper}
    return Spline(name, options, width)


def _b_spline(
    df: int | None = None,
    knots: list[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
) -> Spline:
    _whole_number("degree", degree, 0, MAX_SPLINE_DEGREE)
    shape = {"degree": degree, "include_intercept": include_intercept}
    return _spline("bs", df, knots, lower_bound, upper_bound, extrapolation=extrapolation, **shape)


def _cubic_spline(
    name: str,
    df: int | None = None,
    knots: list[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: str | None = "center",  # the plain basis spans the intercept
    *,
    extrapolation: str = "extend",
) -> Spline:
    if constraints not in ("center", None):
        raise DataError("constraints must be 'center' or None")
    options = {"constraints": constraints, "extrapolation": extrapolation}
    return _spline(name, df, knots, lower_bound, upper_bound, **options)


# By name: what makes the transform from the arguments after the column.
STATEFUL: dict[str, Callable[..., Transform]] = {
    "center": lambda: _scale(scale=False),
    "scale": _scale,
    "standardize": _standardize,
    "rescale01": lambda: Moments(_rescaled),
    "poly": _poly,
    "bs": _b_spline,
    **{name: functools.partial(_cubic_spline, name) for name in ("cr", "cs", "cc")},
}
BASES = ("poly", "bs", "cr", "cs", "cc")  # these give several columns
