"""The passes that find absorbed effects, and the solve on what they leave."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from hetreg._base.errors import DataError, TooFewRows
from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._data.keys import Key
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.reading import counted_factor
from hetreg._engine.source import Memory, Source
from hetreg._engine.states import Factor
from hetreg._kernels.column import constant, from_codes
from hetreg._kernels.solution import Solution
from hetreg._solve.absorbed_effects import Absorption as Absorption
from hetreg._solve.absorbed_factor import AbsorbedFactor
from hetreg._solve.crossing import solver_of_rows, solver_of_sums
from hetreg._solve.least_squares import solve_factor

_SLOW_TO_SOLVE = 500  # coefficients, from which too few rows are refused before solving
_EPSILON = np.finfo(np.float64).eps
_NEGLIGIBLE_MEANS = 1e-8  # errors in the means enter a factor by their squares


def remove_effects(source: Source[Design], key: Key) -> tuple[Source[Design], Factor, Absorption]:
    """Give the rows within levels, and their factor. Each column of the key is absorbed."""
    if len(key) == 1:
        return _remove_one(source, key)
    if isinstance(source, Memory):
        return _remove_from_table(source.sample(), key)
    return _remove_from_stream(source, key)


def _totals(design: Design, key: Key) -> GroupSums:
    return GroupSums.of(design.changed(x=[*design.x, design.y], y=constant(1)), key, "absorb")


def _check_same_levels(later: GroupSums, earlier: GroupSums) -> None:
    if not np.array_equal(later.occupied()["counts"], earlier["counts"]):
        raise DataError("the data changed after they were first read: the absorbed levels differ")


def _remove_one(source: Source[Design], key: Key) -> tuple[Source[Design], Factor, Absorption]:
    """Subtract the levels' means. The second pass also measures their rounding error."""
    sums = source.reduce(lambda design: _totals(design, key)).occupied()
    if not len(sums):
        raise TooFewRows("there are no rows with a positive weight to fit")
    weights, centre = sums["y"], sums["xy"].sum(axis=0) / sums["y"].sum()
    means = sums["xy"].T / weights - centre[:, None]
    rough = AbsorbedFactor(key, sums.levels(), weights, sums["counts"], means)
    remainders, factor = source.map(Absorption([rough], [0], centre).within).reduce_all(
        lambda design: _totals(design, key), counted_factor
    )
    _check_same_levels(remainders, sums)
    errors = remainders["xy"].T / weights
    absorption = Absorption([replace(rough, effects=means + errors)], [0], centre)
    source = source.map(absorption.within)
    if (np.sqrt(errors**2 @ weights) > _NEGLIGIBLE_MEANS * abs(factor.r.diagonal()[1:])).any():
        factor = source.reduce(counted_factor)
    return source, factor, absorption


def _centres_and_norms(given: Factor) -> tuple[Floats, Floats]:
    solve_factor(given, True, underdetermined=True)  # refuses no rows, and sizes out of range
    return given.means, given.deviations * math.sqrt(given.sum_weights)


def _remove_from_table(design: Design, key: Key) -> tuple[Source[Design], Factor, Absorption]:
    """Solve on the rows themselves."""
    centre, norms = _centres_and_norms(Factor.of(design))
    solver = solver_of_rows(design, key)
    solver.add_effects(design, centre, norms)
    absorption = Absorption(solver.factors, solver.by_size, centre, solver.crossing())
    is_whole = all(codes.min() >= 0 for codes in solver.codes)
    within = absorption.within(design, list(map(from_codes, solver.codes)) if is_whole else None)
    return Memory(within), counted_factor(within), absorption


def _remove_from_stream(
    source: Source[Design], key: Key
) -> tuple[Source[Design], Factor, Absorption]:
    """Solve on the cells' means. A second pass corrects for the rounding of their sums."""
    sums, given = source.reduce_all(lambda design: _totals(design, key), Factor.of)
    centre, norms = _centres_and_norms(given)
    solver = solver_of_sums(sums.occupied(), key, source.sample().threads)
    rounded = np.hypot(norms, centre * math.sqrt(given.sum_weights))
    solver.add_effects(sums, centre, rounded)
    rough = Absorption(solver.factors, solver.by_size, centre)
    remainders = source.map(rough.within).reduce(lambda design: _totals(design, key))
    _check_same_levels(remainders, sums)
    solver.add_effects(remainders, np.zeros_like(centre), np.maximum(norms, _EPSILON * rounded))
    absorption = replace(rough, factors=solver.factors, crossing=solver.crossing())
    source = source.map(absorption.within)
    return source, source.reduce(counted_factor), absorption


def _refuse_wide(design: Design, intercept: bool) -> None:
    n, k = design.table.n_rows, len(design.x) + intercept
    if k > _SLOW_TO_SOLVE and n < k:
        raise TooFewRows(f"{n} rows are too few for {k} coefficients")


def solve_within(
    source: Source[Design], intercept: bool, absorb: Key, underdetermined: bool = False
) -> tuple[Source[Design], Factor, Solution, Absorption | None]:
    """Solve without refining, after absorbing any effects. Later passes must see these designs."""
    if isinstance(source, Memory) and not underdetermined:
        _refuse_wide(source.sample(), intercept and not absorb)
    if not absorb:
        factor = source.reduce(counted_factor)
        return source, factor, solve_factor(factor, intercept, underdetermined), None
    source, factor, absorption = remove_effects(source, absorb)
    removed = absorption.removed_norms()
    solution = solve_factor(factor, False, underdetermined, removed, absorption.rank)
    return source, factor, solution, absorption
