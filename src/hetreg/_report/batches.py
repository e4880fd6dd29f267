"""Summaries of batches."""

from collections import Counter

from hetreg._base.report import Grid, Report, describe, number
from hetreg._batch.stacked_fits import StackedFits

_SHOWN_FITS, _SHOWN_TERMS = 10, 6


@describe.register
def _describe_batch(fits: StackedFits) -> Report:
    outcomes = ", ".join(f"{n:,} {status}" for status, n in Counter(fits.status.tolist()).items())
    top = [f"{len(fits):,} fits{f': {fits.formula}' * bool(fits.formula)}"]
    top += [f"Status: {outcomes}", f"Covariance: {fits.cov}"]
    top += [f"Rows without a key: {fits.n_unkeyed:,}"] * bool(fits.n_unkeyed)
    rows = []
    for i, key in enumerate(fits.keys[:_SHOWN_FITS]):
        lines = (values[i].reshape(-1, len(fits.names)) for values in (fits.coef, fits.se))
        for coef, se in zip(*lines, strict=True):
            cells = [f"{number(b, 4)} ({number(e, 3)})" for b, e in zip(coef, se, strict=True)]
            rows.append([str(key), str(fits.status[i]), *cells[:_SHOWN_TERMS]])
    grid = Grid([", ".join(fits._keys.columns), "status", *fits.names[:_SHOWN_TERMS]], rows, 2)
    cut = len(fits) > _SHOWN_FITS or len(fits.names) > _SHOWN_TERMS
    return Report(top, grid, ["Standard errors in parentheses." + " tidy() has the rest." * cut])
