"""The covariances of rows that are gone."""

from __future__ import annotations

from dataclasses import dataclass, replace

from hetreg._base.errors import DataError
from hetreg._inference.covariance import Covariance
from hetreg._inference.least_squares_scores import LeastSquaresScores
from hetreg._inference.request import CovarianceRequest, choose_covariance
from hetreg._inference.sandwich import Sandwich
from hetreg._solve.fourth_moments import FourthMoments


def one_pass_covariance(request: CovarianceRequest, robust: bool) -> Covariance:
    """Choose among those that need no second pass."""
    covariance = choose_covariance(
        replace(request, cov="HC1") if robust and request.name() == "auto" else request
    )
    if covariance.name not in ("classical", "none") and not (
        robust and covariance.name in ("HC0", "HC1")
    ):
        raise DataError(
            f"{covariance.name} needs a second pass over the rows, which hetreg.stream.ols and "
            ".wls take. One pass gives cov='classical' or 'none' and, from an "
            "Accumulator(robust=True), 'HC0' or 'HC1'"
        )
    return covariance


@dataclass(eq=False)
class OnePassScores(LeastSquaresScores):
    """Scores of which only the fourth moments are left."""

    moments: FourthMoments | None = None

    def by_row(self, name: str, with_degrees: bool = False) -> Sandwich:
        """Give HC0 or HC1."""
        assert self.moments is not None
        meat = self.moments.meat(self.solution) * self.row_inflation(name)
        return self.sandwich(name, meat, self.moments.blind(self.solution))
