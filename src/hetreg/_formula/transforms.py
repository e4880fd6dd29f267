"""The functions that a formula may call, and what the stateful ones learn from the data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from formulaic.transforms import TRANSFORMS

from hetreg._base.errors import DataError
from hetreg._base.options import positive_integer
from hetreg._base.types import Floats
from hetreg._data.distribution import Distribution

MAX_REPEATED_ROWS = 200_000_000


def _center(learnt: Distribution, x: Floats) -> Floats:
    return x - learnt.centres[0]


def _scale(
    learnt: Distribution,
    x: Floats,
    center: bool | float = True,
    scale: bool | float = True,
    ddof: float = 1,
) -> Floats:
    origin = learnt.centres[0] if center is True else float(center)
    if scale is not True:
        return (x - origin) / (scale or 1)
    learnt.require(1)
    spread = np.hypot(learnt.scales[0], learnt.centres[0] - origin)
    return (x - origin) / float(spread * np.sqrt(learnt.n / (learnt.n - ddof)))


def _standardize(
    learnt: Distribution, x: Floats, center: bool = True, rescale: bool = True, ddof: float = 0
) -> Floats:
    return _scale(learnt, x, center, rescale, ddof)


def _rescale01(learnt: Distribution, x: Floats) -> Floats:
    learnt.require(1)
    return (x - learnt.centres[0]) / (learnt.high - learnt.low)


def _poly(learnt: Distribution, x: Floats, degree: int = 1, raw: bool = False) -> dict[int, Floats]:
    if raw:
        return {power: x**power for power in range(1, degree + 1)}
    learnt.require(degree)
    columns = {-1: np.zeros(1), 0: np.full(1, learnt.n**-0.5)}
    for j, back in zip(range(degree), [0.0, *learnt.scales], strict=False):
        columns[j + 1] = ((x - learnt.centres[j]) * columns[j] - back * columns[j - 1]) / (
            learnt.scales[j]
        )
    return {power: columns[power] for power in range(1, degree + 1)}


def _learn_moments(x: Floats, counts: Floats, *_: Any, **__: Any) -> Distribution:
    return Distribution.of(x, counts)


def _learn_poly(x: Floats, counts: Floats, degree: int = 1, raw: bool = False) -> Distribution:
    return Distribution.of(x, counts, positive_integer("degree", degree))


@dataclass
class Knots:
    """What one of formulaic's splines has learnt."""

    state: dict[str, Any]

    def merge(self, other: Self) -> Self:
        """Accept knots that do not depend on the chunk."""
        if self.state and other.state and repr(self.state) != repr(other.state):
            raise DataError(
                "a spline's knots are quantiles of all the data, which a stream cannot sort; "
                "give it knots=, lower_bound= and upper_bound="
            )
        return self if self.state else other


@dataclass(frozen=True)
class Stateful:
    """A transform in two steps: learn a mergeable summary of the kept rows, then apply it."""

    learn: Callable[..., Any]
    apply: Callable[..., Any]


def _spline(name: str) -> Stateful:
    def basis(state: dict[str, Any], x: Floats, *args: Any, **options: Any) -> dict[Any, Floats]:
        options.setdefault("extrapolation", "extend")
        if name != "bs":  # their plain bases span the intercept
            options.setdefault("constraints", "center")
        return dict(TRANSFORMS[name](x, *args, _state=state, **options))

    def learn(x: Floats, counts: Floats, *args: Any, **options: Any) -> Knots:
        if counts.sum() > max(MAX_REPEATED_ROWS, len(x)):
            raise DataError(f"its frequency weights add up to more than {MAX_REPEATED_ROWS:,}")
        state: dict[str, Any] = {}
        if len(x):
            basis(state, x.repeat(counts.astype(np.intp)), *args, **options)
        return Knots(state)

    def apply(learnt: Knots, x: Floats, *args: Any, **options: Any) -> dict[Any, Floats]:
        finite = np.isfinite(x)
        filled = np.where(finite, x, learnt.state["lower_bound"])
        columns = basis(dict(learnt.state), filled, *args, **options)
        return {key: np.where(finite, values, np.nan) for key, values in columns.items()}

    return Stateful(learn, apply)


STATEFUL = {
    "center": Stateful(_learn_moments, _center),
    "scale": Stateful(_learn_moments, _scale),
    "standardize": Stateful(_learn_moments, _standardize),
    "rescale01": Stateful(_learn_moments, _rescale01),
    "poly": Stateful(_learn_poly, _poly),
    **{name: _spline(name) for name in ("bs", "cr", "cs", "cc")},
}

_BARE_NUMPY = "log log2 log10 log1p exp exp2 expm1 sqrt abs sin cos floor ceil"
ROWWISE: dict[str, Callable[..., Any]] = {
    "I": lambda x: x,
    "exp10": lambda x: 10.0**x,
    **{name: getattr(np, name) for name in _BARE_NUMPY.split()},
}

CONTRASTS = {
    name: TRANSFORMS[name] for name in ("contr", "Treatment", "Sum", "Helmert", "Diff", "Poly")
}


_ROWWISE_NUMPY = ("where", "clip", "round", "isin", "digitize", "interp", "select")
_FROM_R = {
    "factor": "C(g)",
    "as.factor": "C(g)",
    "relevel": "C(g, Treatment(level))",
    "ifelse": "np.where(condition, a, b)",
    "ns": "cr(x, df=4)",
    "offset": "I(y - offset) as the response",
}


def check_call(name: str, n_arguments: int, keywords: Sequence[str | None]) -> None:
    """Refuse a call unless each row's value depends on that row alone."""
    function = getattr(np, name[3:], None) if name.startswith("np.") else ROWWISE.get(name)
    if isinstance(function, np.ufunc) and function.signature is None:
        if n_arguments != function.nin or keywords:  # NumPy would take one more as the output
            hint = "; for another base, divide by its log" * name.endswith("log")
            raise DataError(
                f"{name}() takes {function.nin} argument{'s' * (function.nin > 1)}{hint}"
            )
    elif name in _FROM_R:
        raise DataError(f"{name}() is not available in formulas; write {_FROM_R[name]}")
    elif name not in [*ROWWISE, *STATEFUL, *(f"np.{each}" for each in _ROWWISE_NUMPY)]:
        raise DataError(
            f"{name}() is not available in formulas, where each row must stand alone. Use "
            f"C, {', '.join(ROWWISE | STATEFUL)} or an elementwise np. function, "
            "or compute a column first"
        )
