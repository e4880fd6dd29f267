"""HC0 to HC5: each row's squared score, times a factor that depends on its leverage."""

from __future__ import annotations

from hetreg._base.errors import DataError
from hetreg._inference.covariance import Covariance
from hetreg._inference.least_squares_scores import working_regression
from hetreg._inference.sandwich import Sandwich
from hetreg._inference.satterthwaite import RowCorrection
from hetreg._inference.scores import Scores

NAMES = ("HC0", "HC1", "HC2", "HC3", "HC4", "HC4m", "HC5")


class Robust(Covariance):
    """Independent rows with any variances. csrc/kernels/meat.h has the factors."""

    def __init__(self, name: str, satterthwaite: bool = False) -> None:
        self.name = self.row_meat = name
        self.needs_working_regression = satterthwaite or name not in ("HC0", "HC1")
        self.satterthwaite = satterthwaite

    def estimate(self, scores: Scores) -> Sandwich:
        """Take one pass, unless the fit has taken it already."""
        sandwich = scores.by_row(self.name)
        if self.satterthwaite:
            regression = working_regression(scores)
            if regression.absorption:
                raise DataError(
                    "df='satterthwaite' with HC2 needs the dummies: use C(...), not absorb="
                )
            sandwich.correction = RowCorrection(regression.rows)
        return sandwich
