"""Slow, plain versions of the kernels, and data to run them on."""

import subprocess
import sys
import textwrap
from fractions import Fraction

import numpy as np

HC = ["HC0", "HC1", "HC2", "HC3", "HC4", "HC4m", "HC5"]
COVS = ["classical", *HC]


def close(actual, desired, rtol=1e-9, atol=0, equal_nan=False):
    """NaN is how the library fails, so it matches NaN only where a test expects it."""
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, equal_nan=equal_nan)


def simulate(n, k, seed=0):
    """Predictors without the constant, a response and weights."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, k))
    w = rng.uniform(0.2, 5, n)
    return X, 1 + X.sum(axis=1) + rng.standard_normal(n) / np.sqrt(w), w


def with_constant(X):
    return np.column_stack([np.ones(len(X)), X])


def wls(X, y, w, cov="HC3"):
    """Coefficients, covariance and leverage, through an explicit Q."""
    n, k = X.shape
    q, r = np.linalg.qr(X * np.sqrt(w)[:, None])
    coef = np.linalg.solve(r, q.T @ (y * np.sqrt(w)))
    e2, h = w * (y - X @ coef) ** 2, (q * q).sum(axis=1)
    ratio = h * n / k
    power = {
        "HC2": 1,
        "HC3": 2,
        "HC4": np.minimum(4, ratio),
        "HC4m": np.minimum(1, ratio) + np.minimum(1.5, ratio),
        "HC5": np.minimum(ratio, max(4, 0.7 * ratio.max())) / 2,
    }.get(cov, 0)
    omega = np.full(n, e2.mean()) if cov == "classical" else e2 / (1 - h) ** power
    omega *= n / (n - k) if cov in ("classical", "HC1") else 1
    scores = np.linalg.solve(r, q.T)
    return coef, (scores * omega) @ scores.T, h


def errors(vcov):
    return np.sqrt(np.diag(vcov))


def exact_wls(X, y, w):
    """Coefficients in rational arithmetic."""
    rows = np.vectorize(Fraction, otypes=[object])(np.column_stack([X, y]))
    system = (rows[:, :-1].T * np.vectorize(Fraction, otypes=[object])(w)) @ rows
    for j in range(len(system)):
        system[j] = system[j] / system[j, j]
        for i in set(range(len(system))) - {j}:
            system[i] = system[i] - system[i, j] * system[j]
    return system[:, -1].astype(float)


def run_python(code, **options):
    """Run code in a new interpreter, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
