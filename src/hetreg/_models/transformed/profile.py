"""The profile likelihood of the Box-Cox power."""

from __future__ import annotations

import math
from dataclasses import replace

from hetreg._base.errors import ConvergenceError, DataError
from hetreg._data.design import Design
from hetreg._data.keys import Key
from hetreg._engine.source import Memory
from hetreg._engine.states import Factor
from hetreg._inference.distributions import special
from hetreg._kernels.column import Column
from hetreg._kernels.solution import Solution
from hetreg._models.transformed.power import MAX_POWER, box_cox_of
from hetreg._solve.absorption import solve_within

_POWER_TOLERANCE = 1e-7
_POWER_STEP = 1e-3  # a small move along the profile
_VANISHING = 1e-5  # y to a power this small would lose its digits beside 1


class Profile:
    """The profile log likelihood of the power, up to a constant. Each value takes one fit."""

    def __init__(self, design: Design, weight_kind: str | None, absorb: Key) -> None:
        counted = design if weight_kind == "probability" else design.unweighted()
        logs = Factor.of(replace(counted, y=design.y.log()))
        self._design, self._absorb = design, absorb
        self._centre, self.n = float(logs.means[-1]), logs.n
        solution = self._solve(design.y.log())
        self._has_constant = solution.has_constant or bool(absorb)
        if solution.n <= solution.rank + 1 or not solution.tss:
            raise DataError("estimating the power needs a response that varies, and spare rows")
        self._known: dict[float, float] = {}

    def _solve(self, y: Column) -> Solution:
        design = replace(self._design, y=y)
        return solve_within(Memory(design), design.intercept, self._absorb)[2]

    def __call__(self, power: float) -> float:
        if power not in self._known:
            self._known[power] = self._evaluate(power)
        return self._known[power]

    def _evaluate(self, power: float) -> float:
        # Dividing by the geometric mean takes up the Jacobian.
        y = box_cox_of(self._design.y.log() - self._centre, power)
        if not self._has_constant:
            y = y + (-math.expm1(-power * self._centre) / power if power else self._centre)
        try:
            rss = self._solve(y).rss
        except DataError:  # the power overflows
            return -1e300
        return -self.n / 2 * math.log(rss) if rss else 1e300

    def best(self) -> float:
        """Find the power of highest likelihood."""
        from scipy.optimize import fminbound

        best = float(
            fminbound(lambda p: -self(float(p)), -MAX_POWER, MAX_POWER, xtol=_POWER_TOLERANCE)
        )
        if abs(best) > MAX_POWER - _POWER_STEP:
            raise ConvergenceError(
                f"the likelihood still rises at a power of {best:.0f}: y varies too little"
            )
        if self(best) - self(best + _POWER_STEP) > 3 * self.n:
            raise DataError(
                f"the model fits y to the power {best:.4g} exactly, so nothing is uncertain"
            )
        return best

    def unit(self, power: float) -> float:
        """Give a power of ten to divide y by, if y^power would vanish beside the 1 taken off it."""
        vanishes = self._has_constant and power * self._centre < math.log(_VANISHING)
        return 10.0 ** round(self._centre / math.log(10)) if vanishes else 1.0

    def interval(self, best: float, level: float) -> tuple[float, float]:
        """Find the powers that a likelihood-ratio test does not reject."""
        from scipy.optimize import brentq

        drop = float(special().chdtri(1, 1 - level)) / 2

        def excess(power: float) -> float:
            return math.sqrt(abs(self(best) - self(power))) - math.sqrt(drop)

        def end(limit: float) -> float:
            beyond = [p for p in self._known if (p - best) * limit > 0 and excess(p) > 0]
            outer = min(beyond, key=lambda p: abs(p - best), default=limit)
            if excess(outer) < 0:
                return math.copysign(math.inf, limit)
            return float(brentq(excess, best, outer, xtol=_POWER_TOLERANCE))

        return end(-MAX_POWER), end(MAX_POWER)
