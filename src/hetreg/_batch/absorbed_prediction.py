"""Predictions of a batch that absorbed a factor, from its stacked effects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from hetreg._base.errors import DataError, listed, quietly
from hetreg._base.types import Floats, PerRow
from hetreg._batch.members import NewRows
from hetreg._batch.prediction import predict_by_lines
from hetreg._data.keys import describe_key, key_labels
from hetreg._data.labels import plain
from hetreg._data.table import TableRows
from hetreg._kernels.batch import sort_rows

if TYPE_CHECKING:
    from hetreg._batch.result import BatchFit


def predict_absorbed(fits: BatchFit, rows: NewRows, levels: Any, weights: PerRow) -> Floats:
    """Predict for a batch whose outcomes have `effects`."""
    assert fits.outcomes is not None
    effects, table, members = fits.outcomes.effects, rows.table, rows.codes
    assert effects is not None and members is not None
    if levels is None and effects.name is None:
        raise DataError("the absorbed factor was an array: pass the new rows as (X, levels)")
    key = (effects.name,) if levels is None else tuple(levels)
    labels = key_labels(table, key, "absorb")
    own = effects.of(members, labels)

    is_single = effects.is_single & ~np.isnan(fits.lines).all(axis=1)
    is_stacked = np.append(~effects.is_single, False)[members]
    if len(unseen := np.flatnonzero(is_stacked & np.isnan(own) & (labels.codes >= 0))):
        level, member = labels.levels[labels.codes[unseen[:1]]], members[unseen[:1]]
        raise DataError(
            f"{describe_key(key, 'absorb')} has {listed(plain(level))}, which the fit for "
            f"{listed(fits.keys[member])} has not seen"
        )
    values = predict_by_lines(fits, rows, None).ravel() + own
    offsets, order = sort_rows(members, len(fits))
    for index in np.flatnonzero(is_single & (np.diff(offsets) > 0)).tolist():
        part = np.arange(offsets[index], offsets[index + 1])
        part = part if order is None else order[part]
        with quietly():
            values[part] = fits.member(index).predict((TableRows(table, part), list(key)))
    return values
