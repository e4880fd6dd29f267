"""Degrees of freedom for independent rows, from a private copy of the heavy ones.

With a_i a function's influence on row i, t = a² / (1 - h) and K = (I - H)² entry by entry,
1 / df = t'Kt. For q functions, (a_i'a_j)² takes the place of a_i² a_j². A row of K adds up to
1 - h, which bounds whatever pairs are not worth computing.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hetreg._base.results import lazy
from hetreg._base.types import Floats, Positions
from hetreg._engine.leverage_profile import LeverageProfile
from hetreg._inference.degrees import (
    MAX_QUARTIC,
    Degrees,
    NearestDegrees,
    QuarticDegrees,
    pair_products,
    rebuilt,
    wishart_degrees,
)

_EXTREME = 0.99  # above this leverage, K's short form would cancel
_JOINT_TOLERANCE = 1e-4  # on q / df, the share by which Hotelling's factor shrinks F
_ALL_PAIRS = 300  # heavy rows
_MAX_PAIR_WORK = 1e10
_PAIRS_AT_ONCE = 2**20


@dataclass(eq=False)
class RowDegrees(Degrees):
    """A fit's `LeverageProfile`. A pickle holds one of the forms without rows instead."""

    profile: LeverageProfile
    bread: Floats
    has_levels: bool

    def __post_init__(self) -> None:
        self.top_leverage = float(self.profile.leverage.max(initial=self.profile.threshold))

    def __reduce__(self) -> tuple[Any, ...]:
        if len(self.bread) <= MAX_QUARTIC:
            return rebuilt, (self.for_many(),)
        return rebuilt, (
            NearestDegrees(self.bread, 1 / self.of_coefficients(self.bread), self.top_leverage),
        )

    @lazy
    def _light(self) -> NearestDegrees:
        return NearestDegrees(self.bread, self.profile.light, self.profile.threshold)

    @lazy
    def _per_gap(self) -> Floats:
        """Each heavy row's observations, over 1 - h."""
        return self.profile.counts / (1 - self.profile.leverage)

    def of_coefficients(self, bread: Floats) -> Floats:
        """Use the routine that batches use, where it applies."""
        if self.has_levels or bread.shape != self.bread.shape or not (bread == self.bread).all():
            return self.of(bread)
        return self.profile.coefficient_degrees(bread)

    def inverse(self, units: Floats) -> Floats:
        """Add the heavy rows' part, their levels' and the light rows'."""
        inverse = self.profile.inverse_degrees(units) + self._light.inverse(units)
        for i, unit in enumerate(units if self.has_levels and len(self.profile.z) else ()):
            inverse[i] += (
                self._level_sums(self._per_gap * (self.profile.z @ unit) ** 2) ** 2
            ).sum()
        return inverse

    @lazy
    def _by_level(self) -> tuple[Positions, Positions, Floats]:
        """The heavy rows' order by level, where each level starts, and their [√(2p) z, p]."""
        order, share = np.argsort(self.profile.levels, kind="stable"), self.profile.absorbed
        starts = np.flatnonzero(np.diff(self.profile.levels[order], prepend=-2))
        return (
            order,
            starts,
            np.column_stack([np.sqrt(2 * share)[:, None] * self.profile.z, share])[order],
        )

    def _level_sums(self, t: Floats) -> Floats:
        """Give the sums whose squares the absorbed levels add to t'Kt."""
        order, starts, terms = self._by_level
        return np.ravel(np.add.reduceat(terms * t[order, None], starts))

    def _squared_hat(self, rows: Positions) -> Floats:
        """Give some rows of H², entry by entry."""
        profile = self.profile
        hat = profile.z[rows] @ profile.z.T
        if self.has_levels:
            roots = np.sqrt(profile.absorbed)
            hat += (profile.levels[rows, None] == profile.levels) * np.outer(roots[rows], roots)
        return np.square(hat, out=hat)

    def _k_rows(self, rows: Positions, squared_hat: Floats) -> Floats:
        """Turn them into rows of K, averaged over the observations that each row stands for."""
        h, counts = self.profile.leverage[rows], self.profile.counts[rows]
        squared_hat[np.arange(len(rows)), rows] = ((1 - h) ** 2 + (counts - 1) * h**2) / counts
        return squared_hat

    def quartic(self, influences: Floats) -> Floats:
        """Give the form of `QuarticDegrees`, for functions with these influences on the rows."""
        profile = self.profile
        t = pair_products(influences) * self._per_gap[:, None]
        extreme = np.flatnonzero(profile.leverage > _EXTREME)
        t_extreme = t[extreme]
        t[extreme] = 0
        sums = pair_products(profile.z).T @ t
        if self.has_levels and len(t):
            sums = np.vstack([sums, np.column_stack([self._level_sums(column) for column in t.T])])
        form = sums.T @ sums + (t.T * ((1 - 2 * profile.leverage) / profile.counts)) @ t
        k_rows = self._k_rows(extreme, self._squared_hat(extreme))
        across = t_extreme.T @ (k_rows @ t)
        return np.asarray(
            form + across + across.T + t_extreme.T @ k_rows[:, extreme] @ t_extreme,
            dtype=np.float64,
        )

    @lazy
    def _for_many(self) -> Degrees:
        if len(self.bread) > MAX_QUARTIC:
            return self
        light = self._light if self.profile.threshold else None
        return QuarticDegrees(self.quartic(self.profile.z), None, light, self.top_leverage)

    def for_many(self) -> Degrees:
        """Give the quartic, unless it is too large."""
        return self._for_many

    def hotelling(self, loadings: Floats) -> float:
        """Compute the pairs of the rows for which the bound is furthest off, and bound the rest."""
        profile, q = self.profile, len(loadings)
        if q == 1:
            return float(self.of(loadings)[0])
        a, h, (m, k) = profile.z @ loadings.T, profile.leverage, profile.z.shape
        bounds = np.einsum("ij,ij->i", a, a) ** 2 * self._per_gap
        order, n_exact = np.argsort(bounds * h), m
        if m > _ALL_PAIRS:
            n_bounded = np.cumsum((bounds * h)[order]).searchsorted(_JOINT_TOLERANCE * (q + 1) / 2)
            n_exact = min(m - n_bounded, int(_MAX_PAIR_WORK / (m * (k + q))))
        exact, is_bounded = order[m - n_exact :], np.ones(m, dtype=bool)
        is_bounded[exact] = False
        total = self._light.joint_sum(loadings)
        remaining = (
            1 - h
        )  # of each row's sum of K, once its pairs with the exact rows are taken out
        for rows in np.array_split(exact, n_exact * m // _PAIRS_AT_ONCE + 1):
            squared_hat = self._squared_hat(rows)
            remaining = remaining - profile.counts[rows] @ squared_hat
            pairs = self._k_rows(rows, squared_hat) * (a[rows] @ a.T) ** 2
            total += self._per_gap[rows] @ pairs @ (self._per_gap * (1 + is_bounded))
        total += (bounds * remaining / (1 - h))[is_bounded].sum()
        return wishart_degrees(q, float(total))
