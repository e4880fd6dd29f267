"""Several fits side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from hetreg._base.errors import DataError
from hetreg._base.options import lists_keywords, positive_integer
from hetreg._base.report import Grid, Report, number
from hetreg._fit.coefficients import Estimates, named_fits
from hetreg._fit.regression import Regression


def single_fits(fits: Any) -> dict[str, Estimates]:
    """Name the fits, and require one vector of coefficients of each."""
    named = named_fits(fits)
    for name, fit in named.items():
        if not isinstance(fit, Estimates):
            raise DataError(f"{name!r} is a {type(fit).__name__}, not a single fit")
    return named


def _facts(fit: Estimates) -> dict[str, str]:
    facts = dict.fromkeys(
        ("Response", "Covariance", "Clusters", "Absorbed", "Weights", "Rows", "R²"), ""
    )
    facts |= {"Covariance": fit.cov, "Clusters": " and ".join(fit.sandwich.clusters)}
    if isinstance(fit, Regression):
        facts |= {
            "Response": fit.response,
            "Weights": fit.weight_kind or "",
            "Rows": f"{fit.nobs:,}",
        }
        if absorption := fit.estimate.absorption:
            facts["Absorbed"] = " + ".join(f.name or "a factor" for f in absorption.as_given)
    if hasattr(fit, "r2"):
        facts["R²"] = number(fit.r2, 3)
    return facts


def _cells(fit: Estimates, term: str, digits: int) -> tuple[str, str]:
    if term not in fit.names:
        return "", ""
    j = fit.names.index(term)
    return number(fit.coef[j], digits), f"({number(fit.se[j], digits)})"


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
        estimates, errors = zip(*(_cells(fit, term, digits) for fit in named.values()), strict=True)
        rows += [[term, *estimates], ["", *errors]]
    facts = [_facts(fit) for fit in named.values()]
    for title in facts[0]:
        cells = [fact[title] for fact in facts]
        if any(cells) and (title != "Response" or len(set(cells)) > 1):
            rows.append([title, *cells])
    return Report(Grid(["", *named], rows), ["Standard errors in parentheses."])
