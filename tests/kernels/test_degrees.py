"""Bell-McCaffrey degrees of freedom against their definition, on every route."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from twins import close, simulate, with_constant

from hetreg._batch.responses import Responses
from hetreg._batch.routes import fit_each_group
from hetreg._data.design import Design
from hetreg._data.table import Table
from hetreg._engine.grouping import Grouping
from hetreg._engine.source import Memory
from hetreg._engine.states import Factor, Meat
from hetreg._kernels.batch import t_tails
from hetreg._kernels.column import constant, from_array
from hetreg._kernels.rows import Rows
from hetreg._kernels.solution import COVARIANCE_CODES
from hetreg._solve.least_squares import refined_with_meat, solve_factor

pytestmark = pytest.mark.usefixtures("instruction_set")
HC3 = COVARIANCE_CODES["HC3"]


def skewed(n, p, seed=0):
    X, y, w = simulate(n, p, seed)
    return np.exp(1.2 * X), y, np.ceil(w)


def design_of(X, y, w, frequency=False, **options):
    table = Table(X)
    return Design(table, table.matrix, from_array(y), from_array(w), frequency, **options)


def profiled(design):
    solution = solve_factor(Factor.of(design), design.intercept)
    solution, meat = refined_with_meat(Memory(design), solution, "HC3", profile=True)
    return solution, meat.profile


def literal_degrees(X, w, contrasts=None):
    """(trace B)² / trace(B²), where the HC2 variance is the quadratic form B in the errors."""
    q, r = np.linalg.qr(X * np.sqrt(w)[:, None], mode="complete")
    k = X.shape[1]
    influence, residual_maker = np.linalg.solve(r[:k], q[:, :k].T), q[:, k:] @ q[:, k:].T
    gap = residual_maker.diagonal()
    squares = (influence if contrasts is None else contrasts @ influence) ** 2
    t = squares / np.where(gap > 1e-10, gap, np.inf)
    return (t @ gap) ** 2 / ((t @ residual_maker**2) * t).sum(axis=1)


def quantile(df):
    return special.stdtrit(df, 0.975)


@pytest.mark.parametrize(("n", "p"), [(5, 1), (33, 4), (300, 9), (120, 40), (900, 4)])
def test_small_problems_are_exact(rng, n, p):
    X, y, w = skewed(n, p)
    solution, profile = profiled(design_of(X, y, w))
    assert profile.threshold == 0
    close(profile.coefficient_degrees(solution.bread), literal_degrees(with_constant(X), w))
    contrasts = rng.standard_normal((7, p + 1))
    loadings = contrasts @ solution.bread
    loadings /= np.linalg.norm(loadings, axis=1)[:, None]
    close(1 / profile.inverse_degrees(loadings), literal_degrees(with_constant(X), w, contrasts))


@pytest.mark.parametrize(("n", "p"), [(2100, 1), (1200, 7), (900, 30), (400, 150)])
def test_larger_problems_move_no_quantile(n, p):
    X, y, w = skewed(n, p)
    solution, profile = profiled(design_of(X, y, w))
    assert profile.threshold > 0
    exact = literal_degrees(with_constant(X), w)
    close(quantile(profile.coefficient_degrees(solution.bread)), quantile(exact), rtol=1e-3)


@pytest.mark.parametrize("weight", [1e3, 1e6, 1e9])
def test_rows_near_leverage_one_cost_no_digits(weight):
    X, y, w = simulate(250, 2)
    w[[3, 100]] = weight
    solution, profile = profiled(design_of(X, y, w))
    exact = literal_degrees(with_constant(X), w)
    close(profile.coefficient_degrees(solution.bread), exact, rtol=1e-6)


def test_missing_rows_collinear_columns_and_rows_of_leverage_one_are_left_out():
    X, y, w = skewed(80, 4)
    X[:, 2], X[:, 3] = np.arange(80) == 0, 2 * X[:, 0]
    y[1], w[2] = np.nan, 0
    solution, profile = profiled(design_of(X, y, w))
    df = profile.coefficient_degrees(solution.bread)
    close(df[:3], literal_degrees(with_constant(X[3:, :2]), w[3:]))
    assert np.isnan(df[4])
    assert len(profile.z) == 77


@pytest.mark.parametrize("n", [40, 3000])
def test_frequencies_are_repeated_rows(n):
    X, y, w = skewed(n, 3)
    solution, profile = profiled(design_of(X, y, w, frequency=True))
    rows = np.arange(n).repeat(w.astype(int))
    repeated, expected = profiled(design_of(X[rows], y[rows], np.ones(len(rows))))
    close(profile.light, expected.light)
    close(profile.leverage.repeat(profile.counts.astype(int)), expected.leverage)
    close(profile.coefficient_degrees(solution.bread), expected.coefficient_degrees(repeated.bread))


def test_absorbed_levels_complete_the_sum():
    X, y, w = skewed(90, 2)
    levels = np.arange(90) % 6
    dummies = np.eye(6)[levels]
    means = (dummies.T * w) @ X / (dummies.T @ w)[:, None]
    share = w / (dummies.T @ w)[levels]
    design = design_of(X - means[levels], y, w, intercept=False, leverage=from_array(share))
    solution, profile = profiled(design)
    close(profile.absorbed, share)
    loadings = solution.bread / np.linalg.norm(solution.bread, axis=1)[:, None]
    t = (loadings @ profile.z.T) ** 2 / (1 - profile.leverage)
    mixed = np.einsum("qi,il,ik->qlk", t * np.sqrt(share), dummies, profile.z)
    terms = 2 * (mixed**2).sum(axis=(1, 2)) + (((t * share) @ dummies) ** 2).sum(axis=1)
    exact = literal_degrees(np.column_stack([X, dummies]), w)[:2]
    close(1 / (profile.inverse_degrees(loadings) + terms), exact)

    rows = Rows(90, [*design.x, design.y], design.weights, groups=from_array(levels))
    close(rows.meat_and_more(0, 90, solution, HC3, 0, 0, True, False)[1][2][3], levels)
    assert (profile.levels == -1).all()


def test_parts_merge_and_the_copy_is_private_and_bounded():
    X, y, w = skewed(150_000, 3)
    design = design_of(X, y, w)
    solution, whole = profiled(design)
    parts = [design.take(slice(i, i + 7500)) for i in range(0, 150_000, 7500)]
    meat, *others = [Meat.of(part, solution, HC3, profile=True) for part in parts]
    for other in others:
        meat.merge(other)
    alone = profiled(replace(design, threads=1))[1]
    X[:] = 0
    merged = pickle.loads(pickle.dumps(meat.profile))
    assert 0 < len(whole.z) <= 4 / whole.threshold
    close(merged.z, whole.z)
    close(merged.coefficient_degrees(solution.bread), whole.coefficient_degrees(solution.bread))
    assert (alone.light.tolist(), alone.z.tolist()) == (whole.light.tolist(), whole.z.tolist())


@given(
    st.lists(st.sampled_from([2, 17, 50, 128, 129, 400, 2500]), min_size=1, max_size=10),
    st.sampled_from([1, 2, 4, 8, 11, 18]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_groups_follow_the_rule_of_a_single_fit(sizes, p, frequency, intercept, lone_row):
    offsets = np.r_[0, np.cumsum(sizes)]
    X, y, w = skewed(offsets[-1], p)
    y[::23] = np.nan
    if lone_row and p > 1:
        X[: sizes[0], -1] = np.arange(sizes[0]) == 1
    grouping = Grouping(design_of(X, y, w**3, frequency, intercept=intercept), offsets)
    stack = fit_each_group(grouping, "HC3", with_degrees=True)
    assert (np.isnan(stack.df) == np.isnan(stack.se)).all()
    for group in np.flatnonzero(np.isfinite(stack.se).any(axis=1)):
        solution, profile = profiled(grouping.part(group))
        known = np.isfinite(stack.se[group])
        expected = profile.coefficient_degrees(solution.bread)
        close(stack.df[group, known], expected[known], rtol=1e-7)


def test_a_response_with_missing_rows_has_its_own_degrees(rng):
    X, y, w = skewed(60, 3)
    Y = rng.standard_normal((60, 5))
    Y[:9, 2] = np.nan
    design = replace(design_of(X, y, w), y=constant(0))
    df = Responses(design, Y).fit("HC3", with_degrees=True).df
    close(df[[0, 4]], [literal_degrees(with_constant(X), w)] * 2)
    close(df[2], literal_degrees(with_constant(X[9:]), w[9:]))


def test_each_cell_may_have_its_own_degrees(rng):
    t, df = 4 * rng.standard_normal((101, 5)), np.exp(rng.uniform(-0.1, 9, (101, 5)))
    t_tails(t, df, tails := np.empty_like(t))
    close(tails, 2 * special.stdtr(df, -abs(t)), rtol=2e-12)
