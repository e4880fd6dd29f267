"""Bartlett's weights in time, and the fixed-b reference that goes with the default bandwidth.

With a long bandwidth, the meat is both too small and noisy, because the scores sum to zero. For
independent scores it is s'MKMs, with the weights K and the centring matrix M, and so it is near a
scaled Wishart with the same mean and variance. That gives the critical values of Kiefer and
Vogelsang (2005), and extends them to gaps and to panels.
"""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.types import Floats
from hetreg._data.series import Series
from hetreg._data.times import counted, typical_gap
from hetreg._engine.blocks import LEAST_WORK
from hetreg._engine.threads import run_in_order
from hetreg._inference.degrees import Degrees
from hetreg._inference.distributions import special
from hetreg._inference.sandwich import Sandwich
from hetreg._kernels.pair_meats import lagged_products, weight_totals

_BANDWIDTH_RULE = 1.3  # times √T: Lazarus, Lewis, Stock and Watson (2018)
_MATCHED_LEVEL = 0.95
_SHRINKAGES = np.geomspace(1, 0.02, 200)  # of the denominator's degrees of freedom
_ROW_COST, _PRODUCT_COST = 400, 8  # in the units of LEAST_WORK
_LEAST_BLOCK = 256  # rows
_CANCELLED = 1e-11  # a sum of products this small beside its squares is rounding error


def checked_lags(lags: Any) -> int | None:
    """Refuse anything but None or a count."""
    if lags is None:
        return None
    is_number = isinstance(lags, numbers.Real) and not isinstance(lags, bool)
    if not (is_number and 0 <= lags < 2**53 and lags == int(lags)):
        raise DataError(f"lags must be None or a whole number that is not negative, not {lags!r}")
    return int(lags)


def checked_adjust(adjust: Any) -> bool:
    """Refuse anything but a truth value."""
    if not isinstance(adjust, bool | np.bool_):
        raise DataError(f"adjust must be True or False, not {adjust!r}")
    return bool(adjust)


def paired_meat(half: Floats, squares: Floats) -> Floats:
    """Give S'KS from S'LS, where K = L + L', and from the squares of each column of S."""
    meat, sizes = half + half.T, np.sqrt(squares)
    return np.where(np.abs(meat) > _CANCELLED * np.outer(sizes, sizes), meat, 0)


@dataclass(eq=False)
class FixedB(Degrees):
    """The t and F references whose critical values at 5% are those of a scaled Wishart."""

    mean: float  # of the meat, over the true variance
    wishart: float  # its degrees of freedom

    def inverse(self, units: Floats) -> Floats:
        """Give 1 / df, which is the same for all functions."""
        return np.full(len(units), 1 / self._matching(1))

    def hotelling(self, loadings: Floats) -> float:
        """Give those of a Wishart that needs no scale."""
        return self._matching(len(loadings))

    def _matching(self, q: int) -> float:
        if self.wishart <= q - 1:
            return math.nan
        df = (self.wishart - q + 1) * _SHRINKAGES
        df = np.append(df, np.geomspace(df[-1], min(df[-1], 0.5), len(df)))
        critical = special().fdtri(q, df, _MATCHED_LEVEL) * (df + q - 1) / df
        return q - 1 + 1 / float(np.interp(critical[0] / self.mean, critical, 1 / df))


@dataclass(frozen=True)
class Bartlett:
    """The weights max(0, 1 - lag / bandwidth) between the rows of each series."""

    series: Series
    bandwidth: float
    times: Floats
    is_default: bool

    @classmethod
    def of(cls, series: Series, lags: int | None) -> Self:
        """Take the lags given, or else 1.3 √T typical gaps, where T counts all units' rows."""
        if lags is None:
            bandwidth = math.ceil(_BANDWIDTH_RULE * len(series) ** 0.5) * typical_gap(series.gaps)
        else:
            bandwidth = lags + 1
        return cls(series, bandwidth, series.clock(2 * bandwidth), lags is None)

    def meat(self, scores: Floats, threads: int | None) -> Floats:
        """Sum the weighted products of the input rows' scores."""
        n, k = len(self.series), scores.shape[1]
        size = max(2 * LEAST_WORK // (_ROW_COST + _PRODUCT_COST * k * k), _LEAST_BLOCK)
        arguments = self.times, self.bandwidth, self.series.order, np.ascontiguousarray(scores)
        sums = np.zeros((k + 1, k))
        run_in_order(
            -(-n // size),
            lambda i: lagged_products(*arguments, i * size, min((i + 1) * size, n)),
            lambda part: np.add(sums, part, out=sums),
            threads,
        )
        return paired_meat(sums[:k], squares=sums[k])

    def describe(self, sandwich: Sandwich) -> Sandwich:
        """Record the lags and, for the default ones, their reference distribution."""
        sandwich.detail = counted(max(self.bandwidth - 1, 0), "lag")
        if self.series.lag:
            sandwich.detail += f" of {self.series.lag}"
        if self.is_default:
            sandwich.detail += ", fixed-b"
            sandwich.correction = self._fixed_b()
        return sandwich

    def _fixed_b(self) -> FixedB:
        n, totals = len(self.series), np.empty(len(self.series))
        squares = weight_totals(self.times, self.bandwidth, totals)
        average = float(totals.mean())
        trace = n - average  # of KM, and next of its square
        square_trace = squares - 2 * float(np.einsum("i,i", totals, totals)) / n + average**2
        return FixedB(trace / (n - 1), trace**2 / square_trace)
