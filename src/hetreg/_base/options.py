"""Checks on keywords and their values."""

import functools
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import ParamSpec, TypeVar

import numpy as np

from hetreg._base.errors import DataError, listed

P = ParamSpec("P")
R = TypeVar("R")


def lists_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Make a misspelt keyword's error list the right ones."""
    code = function.__code__
    names = code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
    known = frozenset(names)

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        if not known.issuperset(kwargs):
            choices = ", ".join(name for name in names if name not in ("self", "cls"))
            unknown = listed(sorted(kwargs.keys() - known))
            raise TypeError(f"{function.__name__}() has no keyword {unknown}; it takes {choices}")
        return function(*args, **kwargs)

    return checked


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """Return the value if it is among the choices."""
    if isinstance(value, str) and value in choices:
        return value
    raise DataError(f"{name}={value!r} is not one of {listed(choices, len(choices))}")


def probability(name: str, value: object) -> float:
    """Return the value if it lies strictly between 0 and 1."""
    if isinstance(value, Real) and 0 < float(value) < 1:
        return float(value)
    raise DataError(f"{name} must lie strictly between 0 and 1, not {value!r}")


def generator(seed: object) -> "np.random.Generator":
    """Turn a seed into a generator."""
    if (
        seed is None
        or isinstance(seed, np.random.Generator)
        or (isinstance(seed, Integral) and int(seed) >= 0)
    ):
        return np.random.default_rng(seed if not isinstance(seed, Integral) else int(seed))
    raise DataError(f"seed must be a non-negative integer or a numpy Generator, not {seed!r}")


def positive_integer(name: str, value: object) -> int:
    """Return the value if it is a whole number above zero."""
    if isinstance(value, Integral) and int(value) > 0:
        return int(value)
    raise DataError(f"{name} must be a positive integer, not {value!r}")
