"""Tail probabilities and quantiles. Infinite degrees of freedom mean a known scale."""

import functools
from typing import Any

import numpy as np

from hetreg._base.types import Floats
from hetreg._engine.threads import run_in_order


@functools.cache
def special() -> Any:
    """Import scipy.special on first use."""
    import scipy.special

    return scipy.special


def _row_pvalues(t: Floats, df: Floats, threads: int | None) -> Floats:
    """Use the vector kernel, which agrees with SciPy to 12 digits in a tenth of its time."""
    from hetreg._kernels.batch import t_tails

    out, step = np.empty(t.shape), max(1, 2**14 // t.shape[1])

    def work(i: int) -> None:
        rows = slice(i * step, (i + 1) * step)
        t_tails(t[rows], df[rows], out[rows])

    run_in_order(-(-len(t) // step), work, lambda _: None, threads)
    return out


def two_sided_pvalue(t: Any, df: Any, threads: int | None = 1) -> Any:
    """Give P(|T| > |t|)."""
    if getattr(t, "ndim", 0) == 2 and t.size > 100 and np.shape(df) == (len(t), 1):
        return _row_pvalues(np.ascontiguousarray(t), np.ravel(df).astype(np.float64), threads)
    return 2 * special().stdtr(df, -np.abs(t))


def t_quantiles(shares: Floats, df: Any) -> Floats:
    """Give quantiles of t, along a new last axis.

    Many distinct df above 30 go through a polynomial in 1 / df, which matches to 12 digits.
    """
    distinct, positions = np.unique(df, return_inverse=True)
    values: Floats = np.empty((len(distinct), len(shares)))
    smooth = (distinct >= 30) & (len(distinct) > 100) & (min(shares.min(), 1 - shares.max()) > 1e-6)
    values[~smooth] = special().stdtrit(distinct[~smooth, None], shares)
    for j, share in enumerate(shares if smooth.any() else ()):
        exact = functools.partial(lambda inverse, p: special().stdtrit(1 / inverse, p), p=share)
        curve = np.polynomial.Chebyshev.interpolate(exact, 12, [0, 1 / 30])
        values[smooth, j] = curve(1 / distinct[smooth])
    return values.take(positions.reshape(np.shape(df)), axis=0)


def critical_value(level: float, df: Any) -> Any:
    """Give the t that a central interval of this level reaches."""
    if np.ndim(df):
        return -t_quantiles(np.array([(1 - level) / 2]), df)[..., 0]
    return -special().stdtrit(df, (1 - level) / 2)


def chi2_pvalue(statistic: Any, df: Any) -> Any:
    """Give the upper tail of chi-square."""
    return special().chdtrc(df, statistic)


def f_pvalue(statistic: Any, df_numerator: Any, df_denominator: Any) -> Any:
    """Give the upper tail of F."""
    return special().fdtrc(df_numerator, df_denominator, statistic)
