"""The functions that a formula may call in which each row's value depends on that row alone."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from hetreg._base.errors import DataError
from hetreg._data.labels import Labels, factorize, object_array, plain
from hetreg._formula.comparisons import compare
from hetreg._formula.values import (
    Truth,
    Value,
    Variable,
    as_numbers,
    as_truth,
    is_constant,
    labels_if_any,
    missing_rows,
    numbers_if_any,
    title_of,
)

_MAX_DECIMALS = 300
BARE_NUMPY = "log log2 log10 log1p exp exp2 expm1 sqrt abs sin cos floor ceil".split()


def elementwise(function: np.ufunc, *values: Value) -> Value:
    """Apply one of NumPy's ufuncs, in floats, so that no power or product can run away."""
    numbers = list(map(as_numbers, values))
    result = function(*numbers)
    if all(map(is_constant, values)):
        return result.item()
    if result.dtype != bool:
        return result
    return Truth.where_known(result, ~functools.reduce(np.logical_or, map(np.isnan, numbers)))


def fixed_numbers(name: str, value: Value) -> list[float]:
    """Check an argument that must be a list of numbers."""
    if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
        return value
    raise DataError(f"{name} must be a list of numbers")


def _where(condition: Value, x: Value, y: Value, /) -> Value:
    truth = as_truth(condition)
    if_true, if_false = numbers_if_any(x), numbers_if_any(y)
    if if_true is not None and if_false is not None:
        chosen = truth.choose(if_true, if_false, np.nan)
        return as_truth(chosen) if isinstance(x, bool) and isinstance(y, bool) else chosen
    first, second = _as_labels(x), _as_labels(y)
    joint = factorize(object_array(plain(first.levels) + plain(second.levels)), "np.where")
    mappings = np.split(joint.codes, [len(first.levels)])
    codes = truth.choose(first.recode(mappings[0]), second.recode(mappings[1]), -1)
    return Labels(codes, joint.levels)


def _as_labels(value: Value) -> Labels:
    if isinstance(value, str):
        return Labels(np.zeros(1, np.int32), object_array([value]))
    labels = value.labels if isinstance(value, Variable) else labels_if_any(value)
    if labels is None:
        raise DataError(f"it chooses between text and {title_of(value)}; give both one type")
    return labels


def _select(condlist: Value, choicelist: Value, default: Value = 0) -> Value:
    are_lists = isinstance(condlist, list) and isinstance(choicelist, list)
    if not are_lists or len(condlist) != len(choicelist):
        raise DataError("it takes a list of conditions, and a list of as many choices")
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = _where(condition, choice, default)
    return default


def _isin(element: Value, test_elements: Value, *, invert: bool = False) -> Truth:
    return compare(element, "not in" if invert else "in", test_elements)


def _isnan(x: Value, /) -> Truth:
    missing = missing_rows(x)
    return Truth(missing, ~missing)


def _clip(
    a: Value, a_min: Value = None, a_max: Value = None, *, min: Value = None, max: Value = None
) -> Value:
    for low in (a_min, min):
        a = a if low is None else elementwise(np.maximum, a, low)
    for high in (a_max, max):
        a = a if high is None else elementwise(np.minimum, a, high)
    return a


def _round(a: Value, decimals: Value = 0) -> Value:
    if not isinstance(decimals, int) or abs(decimals) > _MAX_DECIMALS:
        raise DataError(f"decimals must be a whole number, of at most {_MAX_DECIMALS}")
    return np.round(as_numbers(a), decimals)


def _digitize(x: Value, bins: Value, right: bool = False) -> Value:
    numbers = as_numbers(x)
    bin_numbers = np.digitize(numbers, fixed_numbers("bins", bins), right)
    return np.where(np.isnan(numbers), np.nan, bin_numbers)[()]


def _interp(
    x: Value, xp: Value, fp: Value, left: Value = None, right: Value = None, period: Value = None
) -> Value:
    points = fixed_numbers("xp", xp), fixed_numbers("fp", fp)
    return np.interp(as_numbers(x), *points, left, right, period)


def _comparing(symbol: str) -> Callable[[Value, Value], Truth]:
    return lambda x1, x2, /: compare(x1, symbol, x2)


def _ufunc(function: np.ufunc) -> Callable[..., Value]:
    """Wrap a ufunc so that it takes its inputs alone; NumPy would write into one more."""
    if function.nin == 1:
        return lambda x, /: elementwise(function, x)
    return lambda x1, x2, /: elementwise(function, x1, x2)


ROWWISE: dict[str, Callable[..., Value]] = {
    **{
        f"np.{name}": _ufunc(each)
        for name, each in vars(np).items()
        if isinstance(each, np.ufunc) and each.signature is None and each.nout == 1
    },
    **{name: _ufunc(getattr(np, name)) for name in BARE_NUMPY},
    "I": lambda x, /: x,
    "exp10": lambda x, /: elementwise(np.power, 10, x),
    "np.where": _where,
    "np.select": _select,
    "np.isin": _isin,
    "np.isnan": _isnan,
    "np.clip": _clip,
    "np.round": _round,
    "np.digitize": _digitize,
    "np.interp": _interp,
    "np.equal": _comparing("=="),
    "np.not_equal": _comparing("!="),
    "np.less": _comparing("<"),
    "np.less_equal": _comparing("<="),
    "np.greater": _comparing(">"),
    "np.greater_equal": _comparing(">="),
    "np.logical_and": lambda x1, x2, /: as_truth(x1) & as_truth(x2),
    "np.logical_or": lambda x1, x2, /: as_truth(x1) | as_truth(x2),
}
