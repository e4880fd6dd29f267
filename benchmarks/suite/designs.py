"""Simulated designs that are shaped like users' data. Standard normals are only the yardstick."""

import functools

import numpy as np


def _units(Z):
    """Shares, ages and incomes side by side."""
    return np.exp(0.6 * Z) * np.logspace(-2, 5, Z.shape[1])


def _correlated(Z):
    """Several measures of one thing."""
    return Z[:, :1] + np.r_[0, np.full(Z.shape[1] - 1, 0.05)] * Z


def _powers(Z, x, degree):
    X = Z.copy()
    X[:, 0] = x
    for j in range(1, min(degree, Z.shape[1])):
        X[:, j] = X[:, j - 1] * x
    return X


def _whole_numbers(z, low, count):
    """Spread normal draws evenly over a range."""
    return low + np.floor(abs(z) * 1e4) % count


def _prices(Z):
    """Levels far from zero that move with one market, in cents."""
    return np.round(np.linspace(40, 900, Z.shape[1]) * (1 + 0.02 * Z[:, :1] + 0.004 * Z), 2)


PREDICTORS = {  # from standard normals Z
    "units": _units,
    "dominant": _units,  # with a last predictor that explains nearly everything
    "correlated": _correlated,
    "years": lambda Z: _powers(Z, _whole_numbers(Z[:, 0], 2000, 25), 2),
    "cubic": lambda Z: _powers(Z, _whole_numbers(Z[:, 0], 18, 62), 3),  # in age
    "prices": _prices,
    "dummies": lambda Z: np.column_stack([Z[:, 0], Z[:, 1:] > 0.5]),
}
KINDS = ("normal", *PREDICTORS, "no effect", "high R²", "close fit")
QUICK_KINDS = ("normal", "years", "cubic", "close fit")


@functools.lru_cache(maxsize=1)
def _draws(n, p):
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, p)), rng.lognormal(size=n)


def predictors_and_weights(kind, n, p):
    """Give p predictors, with no constant, and weights."""
    Z, weights = _draws(n, p)
    return PREDICTORS.get(kind, np.asarray)(Z), weights


def responses(kind, X, weights, count):
    """Give a matrix of responses whose errors have variances 1 / weights."""
    rng = np.random.default_rng(1)
    sample = X[:1000]
    slopes = rng.standard_normal((X.shape[1], count)) / sample.std(axis=0)[:, None]
    intercepts = rng.standard_normal(count)
    noise = rng.standard_normal((len(X), count)) / np.sqrt(weights)[:, None]
    if kind == "no effect":
        return noise
    if kind == "dominant":
        slopes[-1] += 1
    elif kind == "high R²":  # 0.9996
        noise *= 0.02 * (sample @ slopes).std(axis=0) * np.sqrt(weights.mean())
    elif kind == "close fit":
        noise *= 1e-3
    return X @ slopes + intercepts + noise
