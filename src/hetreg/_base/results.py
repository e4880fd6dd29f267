"""What all results share: they are frozen, and they describe themselves through `report`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

from numpy.typing import NDArray

if TYPE_CHECKING:
    from hetreg._base.report import Report

Array = TypeVar("Array", bound=NDArray[Any])


def frozen(array: Array) -> Array:
    """Make an array read-only, and return it."""
    array.setflags(write=False)
    return array


class Result:
    """Base of every result."""

    def summary(self) -> Report:
        """Describe the result.

        Returns
        -------
        Report
            A string, which also has ``html()``, ``markdown()`` and ``latex()``.
        """
        from hetreg._report import describe

        return describe(self)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


@dataclass(frozen=True, repr=False, eq=False)
class TestResult(Result):
    """The outcome of a hypothesis test.

    Attributes
    ----------
    statistic, pvalue : float or ndarray
        Arrays if several hypotheses or fits were tested.
    df : float, tuple or ndarray
        Degrees of freedom; a pair for an F statistic.
    method : str
        Which test, and which variant of it.
    mc_error : float or None
        The standard error of a simulated p-value.
    """

    __test__ = False

    statistic: Any
    pvalue: Any
    df: Any
    method: str
    mc_error: float | None = None
