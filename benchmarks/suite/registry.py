"""The list of cases, and the simulated data that they share."""

import functools

import numpy as np

CASES = {}


def case(title, *variants):
    """Register a function once for each tuple of arguments, which also fill in the title."""

    def register(function):
        for arguments in variants or [()]:
            CASES[title.format(*arguments)] = functools.partial(function, *arguments)
        return function

    return register


def regression(*shape):
    """X with its constant first, y and weights."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape)
    X[..., 0] = 1
    w = rng.uniform(0.5, 2, shape[:-1])
    return X, X @ rng.standard_normal(shape[-1]) + rng.standard_normal(w.shape) / np.sqrt(w), w


def columns(n, k):
    """The same as a dict of columns, with its formula."""
    X, y, w = regression(n, k)
    data = {f"x{j}": X[:, j].copy() for j in range(1, k)}
    return data | {"y": y, "w": w}, "y ~ " + " + ".join(data)
