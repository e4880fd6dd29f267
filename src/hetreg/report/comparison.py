"""Several fits side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from hetreg._errors import DataError
from hetreg._options import lists_keywords, positive_integer
from hetreg.models.estimates import Estimates, named_fits
from hetreg.report.document import Grid, Report, number


def single_fits(fits: Any) -> dict[str, Estimates]:
    """Name the fits, and require one vector of coefficients of each."""
    named = named_fits(fits)
    for name, fit in named.items():
        if not isinstance(fit, Estimates):
            raise DataError(f"{name!r} is a {type(fit).__name__}, not a single fit")
    return named


@lists_keywords
def compare_fits(fits: Mapping[str, Estimates] | Sequence[Estimates], *, digits: int = 4) -> Report:
    """Set fits' estimates and standard errors side by side.

    Parameters
    ----------
    fits : dict or list of fits
        The keys head the columns.
    digits : int
        Significant digits.

    Returns
    -------
    Report
        A string, which also has ``html()``, ``markdown()`` and ``latex()``.
    """
    named, digits = single_fits(fits), positive_integer("digits", digits)
    rows = []
    for term in dict.fromkeys(term for fit in named.values() for term in fit.names):
        found = [(f, f.names.index(term)) if term in f.names else None for f in named.values()]
        rows.append([term, *(number(at[0].coef[at[1]], digits) if at else "" for at in found)])
        rows.append(["", *(f"({number(at[0].se[at[1]], digits)})" if at else "" for at in found)])
    for title, attribute in (
        ("Covariance", "cov"),
        ("Weights", "weight_kind"),
        ("Rows", "nobs"),
        ("R²", "r2"),
    ):
        values = [getattr(fit, attribute, None) for fit in named.values()]
        cells = [
            number(v, 3) if isinstance(v, float) else f"{v:,}" if isinstance(v, int) else v or ""
            for v in values
        ]
        rows += [[title, *cells]] * any(cells)
    return Report(Grid(["", *named], rows), ["Standard errors in parentheses."])
