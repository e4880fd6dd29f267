"""The summary of a batch."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from hetreg._base.report import Grid, Report, with_error

if TYPE_CHECKING:
    from hetreg._batch.table import MemberTable

_SHOWN_FITS, _SHOWN_TERMS = 10, 6


def members_summary(fits: MemberTable, title: str, n_unkeyed: int = 0) -> Report:
    """Count the statuses, and show the first fits."""
    outcomes = ", ".join(f"{n:,} {status}" for status, n in Counter(fits.status.tolist()).items())
    top = [title, f"Status: {outcomes or 'no fits'}", f"Covariance: {fits.cov}"]
    if n_unkeyed:
        top.append(f"Rows without a key: {n_unkeyed:,}")
    rows = []
    for i, key in enumerate(fits.keys[:_SHOWN_FITS]):
        for coef, se in zip(np.atleast_2d(fits.coef[i]), np.atleast_2d(fits.se[i]), strict=True):
            rows.append([str(key), str(fits.status[i]), *map(with_error, coef[:_SHOWN_TERMS], se)])
    header = [", ".join(fits.members.keys.columns), "status", *fits.names[:_SHOWN_TERMS]]
    note = "Standard errors in parentheses."
    if len(fits) > _SHOWN_FITS or len(fits.names) > _SHOWN_TERMS:
        note += " tidy() has the rest."
    return Report(top, Grid(header, rows, 2), [note])
