"""The default's densities: the rows' mass between two neighbouring quantiles, over their distance.

This is Powell's estimator with a bandwidth for each row, so it holds however the spread varies.
Hendricks and Koenker's ("nid") gives every row the same mass, which needs the neighbouring
quantiles to be linear too.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hetreg._base.types import Floats
from hetreg._solve.dense import Dense

_ROUNDING = 1e-12  # of a fitted value, beside its terms
_OUTSIDE, _INSIDE = 0.5, 3  # the fewest rows beyond the window and within it, per coefficient
_NOISE_SHARE = 0.5  # of a width's sampling variance, that is added to its square


def _logit(p: float) -> float:
    return math.log(p / (1 - p))


def _logistic(x: float) -> float:
    return (1 + math.tanh(x / 2)) / 2


@dataclass(frozen=True)
class Window:
    """Two quantiles on either side of q or, if q is beyond what the rows resolve, next to it."""

    q: float
    lower: float
    upper: float
    n: float  # the rows of equal weight that the sample is worth

    @classmethod
    def about(cls, q: float, bandwidth: float, n: float, k: int) -> Self:
        """Lay the bandwidth out on the logit scale, which keeps it within (0, 1)."""
        centre, reach = _logit(min(q, 1 - q)), bandwidth / (q * (1 - q))
        outer = max(_logistic(centre - reach), min(_OUTSIDE * k / n, 0.25))
        inner = min(max(_logistic(centre + reach), outer + _INSIDE * k / n), 1 - outer)
        return cls(q, outer, inner, n) if q < 0.5 else cls(q, 1 - inner, 1 - outer, n)

    @property
    def share(self) -> float:
        """The share of the rows that lie within."""
        return self.upper - self.lower

    def densities(self, dense: Dense, lower: Floats, upper: Floats) -> Floats:
        """Give each row's density, from the coefficients at the two ends; zeros at an atom."""
        widths = np.abs(dense.fit(upper - lower))
        typical = float(np.einsum("i,i", widths, dense.w) / dense.w.sum())
        if typical <= _ROUNDING * np.linalg.norm(upper) * dense.norms.max():
            return np.zeros(len(widths))
        # A width is known only as well as a count of rows, and where it is zero it is by chance.
        noise = typical**2 * (1 - self.share) / (self.share * self.n)
        widths *= widths
        widths += np.square(dense.norms) * (_NOISE_SHARE * noise)
        np.sqrt(widths, out=widths)
        mass = dense.rank_scores(self.lower, lower)
        mass -= dense.rank_scores(self.upper, upper)
        np.maximum(mass, 0, out=mass)
        # Spreading k rows' worth evenly leaves no direction without a density.
        even = min(len(dense.z) / (self.share * self.n), 0.5)
        mass *= (1 - even) * self._shape_factor()
        mass += even * self.share * self._shape_factor()
        return np.divide(mass, widths, out=widths, where=widths > 0)

    def _shape_factor(self) -> float:
        """Give the density at q over its mean in the window, as for logistic errors."""
        logits = _logit(self.upper) - _logit(self.lower)
        return self.q * (1 - self.q) * logits / self.share
