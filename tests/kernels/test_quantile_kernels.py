"""The quantile solver against linear programming, on every instruction set."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from twins import close, with_constant

import hetreg as hr

pytestmark = [
    pytest.mark.usefixtures("instruction_set"),
    pytest.mark.filterwarnings("ignore:collinear"),
]

PREDICTORS = {
    "normal": lambda rng, n, k: rng.normal(size=(n, k)),
    "heavy": lambda rng, n, k: rng.standard_t(1.5, (n, k)),
    "ties": lambda rng, n, k: rng.integers(3, size=(n, k)) * 1.0,
    "rare dummies": lambda rng, n, k: 1.0 * (rng.permutation(n)[:, None] // 2 == np.arange(k)),
    "sorted": lambda rng, n, k: np.sort(rng.random((n, k)), axis=0),
}
RESPONSES = {
    "normal": lambda rng, mean: mean + rng.normal(size=len(mean)),
    "Cauchy": lambda rng, mean: mean + rng.standard_cauchy(len(mean)),
    "discrete": lambda rng, mean: rng.poisson(2, len(mean)) * 1.0,
    "mostly zero": lambda rng, mean: (rng.random(len(mean)) < 0.05) * rng.lognormal(size=len(mean)),
    "rounded": lambda rng, mean: np.round(mean + rng.normal(size=len(mean))),
}


def least_loss(X, y, w, q):
    """The value of the dual programme."""
    bounds = np.column_stack([(q - 1) * w, q * w])
    return -optimize.linprog(-y, A_eq=X.T, b_eq=np.zeros(X.shape[1]), bounds=bounds).fun


@settings(max_examples=80)
@given(
    st.sampled_from([15, 32, 33, 200, 1000, 3500, 9000]),
    st.integers(1, 6),
    st.sampled_from(list(PREDICTORS)),
    st.sampled_from(list(RESPONSES)),
    st.sampled_from([0.0005, 0.01, 0.25, 0.5, 0.9, 0.999]),
    st.booleans(),
    st.integers(0, 99),
)
def test_reaches_the_optimum(n, k, predictors, response, q, weighted, seed):
    rng = np.random.default_rng(seed)
    X = PREDICTORS[predictors](rng, n, k)
    y, w = RESPONSES[response](rng, X.sum(axis=1)), rng.lognormal(size=n) ** weighted
    w[0], X[1, 0], y[2] = 0, np.nan, np.nan
    fit = hr.quantile(X, y, q=q, weights=w, cov="none")
    close(fit.loss, np.nansum(w * fit.resid * (q - (fit.resid < 0))), atol=1e-9)
    close(fit.loss, least_loss(with_constant(X)[3:], y[3:], w[3:], q), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("noise", [0, 1e-13, 1e-12, 1e-9, 1e-6])
def test_nearly_perfect_fits(seed, noise):
    rng = np.random.default_rng(seed)
    X, e = rng.normal(size=(20_000, 3)), rng.normal(size=20_000)
    fit = hr.quantile(X, X.sum(axis=1) + noise * e, cov="none")
    close(fit.loss, noise * hr.quantile(X, e, cov="none").loss, rtol=1e-3)
