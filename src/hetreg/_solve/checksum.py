"""Notices rows that changed between two passes."""

from __future__ import annotations

import math
from dataclasses import replace

from hetreg._base.errors import DataError
from hetreg._data.design import Design
from hetreg._engine.states import Tally
from hetreg._kernels.column import Column
from hetreg._kernels.solution import Solution
from hetreg._solve.predictor import LinearPredictor


def check_unchanged(tally: Tally, solution: Solution) -> None:
    """Raise unless a later pass saw the same count and residual sum of squares."""
    rss, noise = solution.rss, solution.noise
    allowed = 1e-12 * rss + 4 * noise * (math.sqrt(rss) + noise)
    if tally.n != solution.n or not abs(tally.witness - rss) <= allowed:
        raise DataError(
            f"the data changed after they were first read: they had {solution.n:,} rows with a "
            f"residual sum of squares of {rss:.12g}, and now {tally.n:,} with {tally.witness:.12g}"
        )


def witnessed(design: Design, solution: Solution) -> tuple[Design, Column]:
    """Make passes keep a solution's rows, and sum what `check_unchanged` expects.

    Also returns the residual.
    """
    residual = LinearPredictor.of(solution).residual(design)
    squares = residual * residual
    return replace(
        design, witness=squares * design.weights if design.weights else squares
    ), residual
