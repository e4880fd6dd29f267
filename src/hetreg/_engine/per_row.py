"""Passes that give a value for every row of one table."""

from collections.abc import Sequence

import numpy as np

from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._engine.blocks import run_blocks
from hetreg._engine.states import Tally
from hetreg._kernels.column import Column
from hetreg._kernels.solution import Solution, merge_tallies


def evaluate(design: Design, columns: Sequence[Column]) -> tuple[Floats, Tally]:
    """Compute columns, one to a row of the result. Missing rows are NaN."""
    rows = design.rows_of(columns)
    out = np.empty((len(columns), rows.n_rows))
    tally = run_blocks(rows, design.threads, rows.evaluate, (out,), merge_tallies)
    design.check(rows, tally)
    return out, Tally(tally)


def values_of(design: Design, column: Column) -> Floats:
    """Compute one column."""
    values: Floats = evaluate(design, [column])[0][0]
    return values


def projection(solution: Solution) -> tuple[Floats, Floats]:
    """Give the shift and the upper triangle that take a row to its z."""
    return solution.shift[:-1], solution.basis[:-1, :-1]


def projected(design: Design, solution: Solution) -> Floats:
    """Give the rows' z, a row of the result for each coefficient."""
    out = np.empty((solution.k + 1, design.table.n_rows))
    return squared_norms(design, *projection(solution), out)[0][1:]


def leverages(design: Design, solution: Solution) -> tuple[Floats, Tally]:
    """Give each row's leverage; under frequency weights, that of one of the repeated rows."""
    values, tally = squared_norms(design, *projection(solution))
    if of_effects := design.with_leverage().leverage:
        values += values_of(design, of_effects)
    if design.frequency and design.weights:
        values /= np.maximum(values_of(design, design.weights), 1)
    return np.minimum(values, 1, out=values), tally


def squared_norms(
    design: Design, shift: Floats, upper: Floats, out: Floats | None = None
) -> tuple[Floats, Tally]:
    """Compute w |(x - shift) upper|^2 for each row, given an upper triangle.

    A matrix `out` gets them in its first row, and the products themselves in the next ones.
    """
    rows = design.rows_of(design.x)
    out = np.empty(rows.n_rows) if out is None else out
    arguments = (design.intercept, np.ascontiguousarray(shift), np.ascontiguousarray(upper.T), out)
    tally = run_blocks(rows, design.threads, rows.squared_norms, arguments, merge_tallies)
    design.check(rows, tally)
    return out, Tally(tally)
