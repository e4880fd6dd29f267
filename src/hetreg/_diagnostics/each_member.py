"""Runs a test that sorts or groups one fit's residuals on each member of a batch, in turn."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from hetreg._base.errors import DataError, quietly
from hetreg._base.results import frozen
from hetreg._base.types import PerRow
from hetreg._batch.layouts import stacked_values
from hetreg._batch.members import Stacks
from hetreg._batch.result import BatchFit
from hetreg._data.keys import key_labels
from hetreg._diagnostics.variance_test import VarianceTest
from hetreg._models.linear.result import LinearFit


def in_each_member(
    fits: BatchFit, test: Callable[[LinearFit, PerRow], VarianceTest], spec: PerRow, argument: str
) -> VarianceTest:
    """Give NaN for a member that the test refuses. If it refuses them all, raise its reason."""
    if not fits.family.is_least_squares:
        raise DataError("this test needs least-squares fits")
    if isinstance(fits.members, Stacks) and not isinstance(spec, str):
        shape = (len(fits), int(fits.members.split.offsets[1]))
        spec = stacked_values(spec, shape, "groups")
    key = fits.members.read_key(spec, argument)
    fits = fits.including(labels=key)
    is_named = all(isinstance(part, str) for part in key)
    if not is_named:  # so that each member's rows find their own
        key_labels(fits.members.whole_design().table, key, argument)
    tests, refusal = {}, DataError("no fit has residuals to test")
    for index in np.flatnonzero(fits.sigma > 0).tolist():
        with quietly():
            fit, own = fits.member(index), spec
            if not is_named:
                codes = key_labels(fit.rows.open().sample().table, key, argument).codes
                own = np.where(codes < 0, np.nan, codes)
            try:
                tests[index] = test(fit, own)
            except DataError as error:
                refusal = error
    if not tests:
        raise refusal

    def stacked(value: Callable[[VarianceTest], Any]) -> Any:
        values = np.full(len(fits), np.nan)
        values[list(tests)] = [value(each) for each in tests.values()]
        return frozen(values)

    return VarianceTest(
        stacked(lambda each: each.statistic),
        stacked(lambda each: each.pvalue),
        (stacked(lambda each: each.df[0]), stacked(lambda each: each.df[1])),
        next(iter(tests.values())).method,
        _find_robust=lambda: stacked(lambda each: each.robust_pvalue),
    )
