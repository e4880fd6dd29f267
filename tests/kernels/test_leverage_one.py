"""A robust error that rests on a row of leverage one, or near it, is exact or NaN."""

from fractions import Fraction

import numpy as np
import pytest
from twins import HC, close, simulate

import hetreg as hr
from hetreg._data.design import Design
from hetreg._data.table import Table
from hetreg._engine.states import Factor, Meat
from hetreg._kernels.column import from_array
from hetreg._kernels.solution import COVARIANCE_CODES
from hetreg._solve.fourth_moments import FourthMoments
from hetreg._solve.least_squares import solve_factor

pytestmark = [
    pytest.mark.usefixtures("instruction_set"),
    pytest.mark.filterwarnings("ignore::hetreg.HetregWarning"),
]

ROUTES = {
    "single": lambda X, y, **options: hr.wls(X, y, **options).se,
    "groups": lambda X, y, **options: hr.batch.wls(X[None], y[None], **options).se[0],
    "responses": lambda X, y, **options: hr.batch.wls(X, y[:, None], **options).se[0],
}


def exact_hc0_of_slope(x, y, w):
    x, y, w = (np.array([Fraction(value) for value in column]) for column in (x, y, w))
    x, y = x - (w * x).sum() / w.sum(), y - (w * y).sum() / w.sum()
    loading = w * x / (w * x * x).sum()
    return float(((loading * (y - x * (loading * y).sum())) ** 2).sum()) ** 0.5


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("n", [40, 400])
@pytest.mark.parametrize("slope", [1, 1e7])
def test_rows_of_huge_weight(route, n, slope):
    X, noise, w = simulate(n, 1)
    y = slope * X[:, 0] + noise
    for weight in 10.0 ** np.arange(2, 17):
        w[:2] = weight
        se = ROUTES[route](X, y, weights=w, cov="HC0")[1]
        if weight <= 1e5 or not np.isnan(se):
            close(se, exact_hc0_of_slope(X[:, 0], y, w), rtol=2e-3)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("cov", HC)
def test_only_the_dummy_of_one_row_has_no_error(route, cov):
    X, y, w = simulate(60, 2)
    X[:, 1] = np.arange(60) == 7
    se = ROUTES[route](X, y, weights=w, cov=cov)
    assert np.isnan(se).tolist() == [False, False, True]


@pytest.mark.parametrize("lone_rows", [0, 1, 3])
@pytest.mark.parametrize("frequency", [False, True])
def test_every_pass_finds_the_same_directions(lone_rows, frequency):
    X, y, w = simulate(30, 5)
    w = np.r_[1, 1, 1, np.ceil(w[3:])]
    X[:, :lone_rows] = np.eye(30, lone_rows)
    table = Table(X)
    design = Design(table, table.matrix, from_array(y), from_array(w), frequency)
    factor = Factor.of(design)
    solution = solve_factor(factor, True)
    moments = FourthMoments.empty(7).about(factor)
    found = [moments.plus(moments.root_of(design)).blind(solution)]
    found += [Meat.of(design, solution, code).blind(6) for code in COVARIANCE_CODES.values()]
    z = (np.column_stack([np.ones(30), X]) - solution.shift[:6]) @ solution.basis[:6, :6]
    for blind in found:
        if lone_rows:
            close(blind, z[:lone_rows].T @ z[:lone_rows], atol=1e-12)
        else:
            assert blind is None
