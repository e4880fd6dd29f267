"""Tail probabilities and quantiles. Infinite degrees of freedom mean a known scale."""

import functools
from typing import Any

import numpy as np


@functools.cache
def special() -> Any:
    """Import scipy.special on first use."""
    import scipy.special

    return scipy.special


def two_sided_pvalue(t: Any, df: Any) -> Any:
    """Give P(|T| > |t|)."""
    return 2 * special().stdtr(df, -np.abs(t))


def critical_value(level: float, df: Any) -> Any:
    """Give the t that a central interval of this level reaches."""
    return -special().stdtrit(df, (1 - level) / 2)


def chi2_pvalue(statistic: Any, df: Any) -> Any:
    """Give the upper tail of chi-square."""
    return special().chdtrc(df, statistic)


def f_pvalue(statistic: Any, df_numerator: Any, df_denominator: Any) -> Any:
    """Give the upper tail of F."""
    return special().fdtrc(df_numerator, df_denominator, statistic)
