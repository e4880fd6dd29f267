"""HC0 to HC5: each row's squared score, times a factor that depends on its leverage."""

from __future__ import annotations

from hetreg._inference.covariance import Covariance
from hetreg._inference.least_squares_scores import working_regression
from hetreg._inference.leave_out import LeaveOutLevels
from hetreg._inference.sandwich import Sandwich
from hetreg._inference.scores import Scores
from hetreg._solve.absorption import Absorption

NAMES = ("HC0", "HC1", "HC2", "HC3", "HC4", "HC4m", "HC5")
_SHORT_LEVEL = 10  # rows, on average; HC3 is √(T / (T - 1)) too large in levels of T rows
_LEVELS_PER_ROW = 3  # so many levels for each row of a level make it safe to leave them out whole


class Robust(Covariance):
    """Independent rows with any variances. csrc/kernels/meat.h has the factors."""

    def __init__(self, name: str, satterthwaite: bool = False) -> None:
        self.name, self.row_meat, self.satterthwaite = name, (name, satterthwaite), satterthwaite
        self.needs_working_regression = satterthwaite or name not in ("HC0", "HC1")

    def estimate(self, scores: Scores) -> Sandwich:
        """Take one pass, unless the fit has taken it already."""
        if self.satterthwaite:
            return working_regression(scores).by_row(self.name, with_degrees=True)
        return scores.by_row(self.name)


class RowJackknife(Robust):
    """The default: HC3, which leaves out each row, or else each of many short absorbed levels."""

    def __init__(self, satterthwaite: bool) -> None:
        super().__init__("HC3", satterthwaite)

    def given(self, absorption: Absorption | None) -> Covariance:
        """Leave out whole levels if they are many and short. Single rows count for nothing."""
        if not absorption or not len(sizes := absorption.counts[absorption.counts > 1]):
            return self
        are_short = sizes.mean() <= _SHORT_LEVEL and len(sizes) >= _LEVELS_PER_ROW * sizes.mean()
        return LeaveOutLevels(absorption.key, self.satterthwaite) if are_short else self
