"""Several fits side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from hetreg._base.errors import DataError
from hetreg._base.options import lists_keywords, positive_integer
from hetreg._base.report import Grid, Report, number
from hetreg._fit.estimates import Estimates, named_fits


def single_fits(fits: Any) -> dict[str, Estimates]:
    """Name the fits, and require one vector of coefficients of each."""
    named = named_fits(fits)
    for name, fit in named.items():
        if not isinstance(fit, Estimates):
            raise DataError(f"{name!r} is a {type(fit).__name__}, not a single fit")
    return named


def _facts(fit: Any) -> dict[str, str]:
    absorbed = getattr(fit, "_absorbed", None)
    return {
        "Response": getattr(fit, "response", ""),
        "Covariance": fit.cov,
        "Clusters": " and ".join(getattr(fit, "_cluster_names", ())),
        "Absorbed": (absorbed.column or "a factor") if absorbed else "",
        "Weights": getattr(fit, "weight_kind", None) or "",
        "Rows": f"{fit.nobs:,}" if hasattr(fit, "nobs") else "",
        "R²": number(fit.r2, 3) if hasattr(fit, "r2") else "",
    }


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
    facts = [_facts(fit) for fit in named.values()]
    for title in facts[0]:
        cells = [fact[title] for fact in facts]
        if any(cells) and (title != "Response" or len(set(cells)) > 1):
            rows.append([title, *cells])
    return Report(Grid(["", *named], rows), ["Standard errors in parentheses."])
