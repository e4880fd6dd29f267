"""The direct solver of the reduced system, where its factor is known to stay small."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import ConvergenceError
from hetreg._base.types import Floats

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_CROWDED = 10  # a level with more neighbours than this times √levels is eliminated last
_SHIFTS = (1e-13, 1.6e-12)  # on a unit diagonal; only a redundant level's pivot grows with them
_SUSPECT_PIVOT = 1e-3
_REDUNDANT_GROWTH = 4
_ROUNDING_SHIFT = 1e-15
TOO_UNEQUAL = "the weights are too unequal to solve for the absorbed effects"


def elimination_order(matrix: csr_array, max_work: float) -> NDArray[np.intp] | None:
    """Order the levels for a narrow factor; None if it would still take too many operations."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    size = matrix.shape[0]
    is_crowded = np.diff(matrix.indptr) > _CROWDED * np.sqrt(size)
    order = np.flatnonzero(~is_crowded)
    if len(order):
        order = order[reverse_cuthill_mckee(matrix[order][:, order], symmetric_mode=True)]
    order = np.concatenate([order, np.flatnonzero(is_crowded)])
    # The factor fills each row from its first entry to the diagonal, at most.
    position, first = np.argsort(order), np.arange(size)
    np.minimum.at(first, position.repeat(np.diff(matrix.indptr)), position[matrix.indices])
    heights = np.bincount(first, minlength=size).cumsum() - np.arange(size, dtype=np.float64)
    return order if heights @ heights <= max_work else None


def _factored(matrix: csr_array, levels: NDArray[np.intp], shift: float) -> tuple[Any, Floats]:
    """Factor some levels' part, in their order, with its diagonal scaled to one and shifted."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    part = matrix[levels][:, levels]
    if not (part.diagonal() > 0).all():
        raise ConvergenceError(TOO_UNEQUAL)
    scales = 1 / np.sqrt(part.diagonal())
    scaling = sparse.diags_array(scales)
    unit = scaling @ part @ scaling + shift * sparse.eye_array(len(levels))
    try:
        return splu(unit.tocsc(), "NATURAL", 0, options={"SymmetricMode": True}), scales
    except RuntimeError as error:
        raise ConvergenceError(TOO_UNEQUAL) from error


def independent_levels(matrix: csr_array, levels: NDArray[np.intp]) -> NDArray[np.intp]:
    """Leave out the levels whose dummies the earlier ones span. The weights must be equal."""

    def pivots(shift: float) -> Floats:
        factor = _factored(matrix, levels, shift)[0]
        return np.asarray(factor.U.diagonal()[factor.perm_c], dtype=np.float64)

    levels = levels[matrix.diagonal()[levels] > 0]  # the largest factor spans the others
    if not len(levels):
        return levels
    slightly = pivots(_SHIFTS[0])
    if slightly.min() > _SUSPECT_PIVOT:
        return levels
    return levels[pivots(_SHIFTS[1]) < _REDUNDANT_GROWTH * slightly]


class SparseFactor:
    """Solves for independent levels' effects, and gives all others zero."""

    def __init__(self, matrix: csr_array, levels: NDArray[np.intp]) -> None:
        self._factor, scales = _factored(matrix, levels, _ROUNDING_SHIFT)
        self._levels, self._scales = levels, scales[:, None]
        if not (self._factor.U.diagonal() > 0).all():
            raise ConvergenceError(TOO_UNEQUAL)

    def __call__(self, totals: Floats) -> Floats:
        effects = np.zeros_like(totals)
        scaled = self._factor.solve(totals[self._levels] * self._scales)
        effects[self._levels] = scaled * self._scales
        return effects
