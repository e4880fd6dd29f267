"""Plots of what a fit estimates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hetreg._base.errors import DataError, listed
from hetreg._base.options import lists_keywords
from hetreg._diagnostics import margins as predicted
from hetreg._diagnostics.typical import Typical
from hetreg._engine.per_row import evaluate
from hetreg._fit.comparison import columns_of
from hetreg._fit.regression import Regression
from hetreg._formula.mentions import response_text
from hetreg.plot._canvas import COLOURS, cloud, colour, label, legend, literal, one_panel


def response_name(fit: Any) -> str:
    """Name the response on its original scale."""
    return response_text(fit.formula) or "y"


@lists_keywords
def margins(fit: Regression, variable: str, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """Plot `hetreg.margins` over the data, with a confidence band through the percentiles.

    Parameters
    ----------
    fit, variable, level
        As for `hetreg.margins`.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    marks, typical = predicted.margins(fit, variable, level=level), Typical(fit, variable)
    design, kept, ax = fit.rows.open().whole("a plot"), typical.counts > 0, one_panel(ax)
    y, at = evaluate(design, [design.given().y])[0][0][kept], marks.values
    if marks.percentiles:
        x = typical.observed()
        curve = predicted.margins(fit, variable, at=np.linspace(x.min(), x.max(), 100), level=level)
        cloud(ax, x, y, typical.counts[kept])
        ax.fill_between(
            curve.values, curve.conf_low, curve.conf_high, color=COLOURS[0], alpha=0.25, lw=0
        )
        ax.plot(curve.values, curve.estimate, color=COLOURS[0])
    else:
        labels, at = typical.table.labels(variable), np.arange(len(at))
        position = np.cumsum(labels.counts(typical.counts) > 0)[labels.codes[kept]] - 1
        cloud(
            ax,
            position + np.random.default_rng(0).uniform(-0.25, 0.25, len(y)),
            y,
            typical.counts[kept],
        )
        ax.set_xticks(at, list(map(literal, marks.values)), rotation=90 * (len(at) > 6))
    errors = [marks.estimate - marks.conf_low, marks.conf_high - marks.estimate]
    ax.errorbar(at, marks.estimate, errors, fmt="o", color=COLOURS[0], mec="white", capsize=3)
    label(ax, "Predicted mean, other predictors at their means", variable, fit.response)
    return ax


@lists_keywords
def coefficients(
    fits: Any, terms: Sequence[str] | None = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Plot the coefficients and confidence intervals of one or several fits.

    Parameters
    ----------
    fits : fit, or dict or list of fits
    terms : list of str, optional
        By default all but the intercept.
    level : float
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    named = columns_of(fits)
    known = list(dict.fromkeys(term for fit in named.values() for term in fit.names))
    shown = (
        [terms]
        if isinstance(terms, str)
        else list(terms or [t for t in known if t != "Intercept"] or known)
    )
    if unknown := [term for term in shown if term not in known]:
        raise DataError(f"no fit has {listed(unknown)}; they have {listed(known)}")
    ax, handles = one_panel(ax, min(30, 1 + 0.2 * len(shown) * len(named))), []
    ax.axvline(0, color="0.3", lw=0.8, ls=":")
    for i, fit in enumerate(named.values()):
        rows = np.array([row for row, term in enumerate(shown) if term in fit.names], dtype=int)
        own = [fit.names.index(shown[row]) for row in rows]
        height = rows + 0.7 * ((i + 0.5) / len(named) - 0.5)
        ax.hlines(height, *fit.conf_int(level)[own].T, color=colour(i), lw=2)
        handles += ax.plot(fit.coef[own], height, "o", color=colour(i), ms=5)
    ax.set_yticks(range(len(shown)), list(map(literal, shown)))
    ax.set_ylim(len(shown) - 0.5, -0.5)
    label(ax, "", f"Coefficient, with its {100 * level:g}% interval", "")
    if len(named) > 1:
        legend(ax, handles, named)
    return ax
