"""Preconditioned conjugate gradients, on several columns at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from hetreg._base.types import Floats

Operator: TypeAlias = Callable[[Floats], Floats]


class Run(NamedTuple):
    """A solution, with the least eigenvalue of the preconditioned matrix that the run met.

    The squared error, in the matrix's norm, is about r'Pr over that eigenvalue.
    """

    solution: Floats
    least_eigenvalue: float


def column_products(a: Floats, b: Floats) -> Floats:
    """Multiply each column by its counterpart."""
    products: Floats = np.einsum("ij,ij->j", a, b)
    return products


def conjugate_gradients(
    multiply: Operator,
    precondition: Operator,
    right: Floats,
    floors: Floats,
    gives_up: Callable[[int, float], bool],
    least_curvature: float,
) -> Run | None:
    """Iterate until each column's r'Pr is at its floor.

    `gives_up` is told the steps taken, and the largest share of r'Pr that is left. The run
    also ends, with None, at a direction whose curvature is not above `least_curvature` times r'Pr.
    """
    solution, residual, direction = np.zeros_like(right), right.copy(), precondition(right)
    initial = size = column_products(residual, direction)
    lengths: list[Floats] = []
    turns: list[Floats] = []
    while (is_active := size > floors).any():
        if gives_up(len(lengths), float((size[is_active] / initial[is_active]).max())):
            return None
        image = multiply(direction)
        curvature = column_products(direction, image)
        if not (curvature > least_curvature * size)[is_active].all():
            return None
        lengths.append(np.divide(size, curvature, out=np.zeros_like(size), where=is_active))
        solution += lengths[-1] * direction
        residual -= lengths[-1] * image
        preconditioned = precondition(residual)
        earlier, size = size, column_products(residual, preconditioned)
        turns.append(np.divide(size, earlier, out=np.zeros_like(size), where=is_active))
        direction = preconditioned + turns[-1] * direction
    return Run(solution, _least_ritz_value(np.array(lengths), np.array(turns)) if lengths else 1.0)


def _least_ritz_value(lengths: Floats, turns: Floats) -> float:
    """Rebuild the Lanczos matrix of the column that took the most steps."""
    from scipy.linalg import eigvalsh_tridiagonal

    column = lengths[-1].argmax()
    alpha, beta = lengths[:, column], turns[:-1, column]
    diagonal = 1 / alpha + np.append(0, beta / alpha[:-1])
    if not len(beta):
        return float(diagonal[0])
    return float(eigvalsh_tridiagonal(diagonal, np.sqrt(beta) / alpha[:-1], "i", (0, 0))[0])
