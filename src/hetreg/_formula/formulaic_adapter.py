"""All use of formulaic: spline bases and the rarer contrasts.

It is imported on demand, since it brings pandas. A contract test holds what is assumed here.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hetreg._base.types import Floats

# Holds "knots", "lower_bound" and "upper_bound". A centred cubic spline adds "constraints": one
# row with the mean of each column of its plain basis.
SplineState = dict[str, Any]


def spline_basis(
    name: str, x: Floats, state: SplineState, options: dict[str, Any]
) -> dict[int, Floats]:
    """Give the columns of bs, cr or cc by their numbers. An empty state is filled in from x."""
    from formulaic.transforms import TRANSFORMS

    return dict(TRANSFORMS[name](x, _state=state, **options))


def contrast_coding(
    name: str, options: dict[str, Any], levels: list[Any], reduced: bool
) -> tuple[list[str], Floats]:
    """Give the suffixes of the columns' names, and a row of values over the levels for each."""
    from formulaic.transforms import ContrastsRegistry

    contrasts = getattr(ContrastsRegistry, name)(**options)
    fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
    pattern = contrasts.get_factor_format(levels, reduced_rank=reduced)
    matrix = np.asarray(contrasts.get_coding_matrix(levels, reduced_rank=reduced), dtype=float)
    suffixes = [pattern.format(name="", field=field) for field in fields]
    return suffixes, np.ascontiguousarray(matrix.T)
