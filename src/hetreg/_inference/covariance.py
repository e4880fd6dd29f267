"""A covariance as a value: the inputs that it reads, what it needs, and how it is estimated."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from hetreg._base.types import PerRow
from hetreg._data.keys import Key
from hetreg._inference.sandwich import Sandwich
from hetreg._inference.scores import Scores
from hetreg._solve.absorption import Absorption


class Inputs(NamedTuple):
    """Per-row arguments, each with its name. A row that lacks one of them is left out."""

    labels: Sequence[tuple[str, PerRow]] = ()
    numbers: Sequence[tuple[str, PerRow]] = ()


_NO_INPUTS = Inputs()


class Covariance(ABC):
    """A way to estimate the coefficients' covariance. Any estimator takes one as `cov`.

    Attributes
    ----------
    name : str
        What summaries call it.
    needs_working_regression : bool
        Whether it uses leverages, which only least squares has.
    needs_residuals : bool
        Whether a perfect fit leaves it unknown.
    row_meat : tuple or None
        The HC meat that it will ask for, and whether with degrees of freedom. Least squares
        computes that while it refines.
    """

    name: str
    needs_working_regression = False
    needs_residuals = True
    row_meat: tuple[str, bool] | None = None

    def inputs(self) -> Inputs:
        """List the per-row arguments that `estimate` reads."""
        return _NO_INPUTS

    def given(self, absorption: Absorption | None) -> Covariance:
        """Give the covariance to use once any absorbed effects are known."""
        return self

    @abstractmethod
    def estimate(self, scores: Scores) -> Sandwich:
        """Estimate the covariance of the sum of the scores."""


def key_inputs(**keys: Key) -> Inputs:
    """List the columns of keys, by argument."""
    return Inputs([(argument, part) for argument, key in keys.items() for part in key])


def estimate_sandwich(covariance: Covariance, scores: Scores) -> Sandwich:
    """Estimate a covariance, which is NaN if it needs residuals and the fit leaves none."""
    covariance = covariance.given(scores.absorption)
    if not scores.size or (covariance.needs_residuals and scores.is_perfect):
        return scores.unknown(covariance.name)
    return covariance.estimate(scores)
