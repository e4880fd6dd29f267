"""What a fit's weights mean, and what they imply for new rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hetreg._data.levels import code_column
from hetreg._data.table import Table, describe
from hetreg._errors import DataError
from hetreg._kernels.column import Column
from hetreg._passes.problem import precisions
from hetreg._types import PerRow


class VarianceModel(Protocol):
    """Gives rows their weights, up to the fit's scale."""

    def weights(self, table: Table, given: PerRow, strict: bool) -> Column:
        """Build the weights. `given` stands in for the model's own columns, if it is not None."""


@dataclass(frozen=True)
class GroupVariances:
    """A variance for each label."""

    variances: Mapping[Any, float]
    column: str | None  # where new rows keep their labels

    def weights(self, table: Table, given: PerRow, strict: bool) -> Column:
        """Look up each row's group."""
        spec = self.column if given is None else given
        if spec is None:
            raise DataError("the variances are by group: pass groups= for the new rows")
        labels, levels = table.labels(spec, "groups"), list(self.variances)
        codes = code_column(labels, levels, describe(spec, "groups"), strict)
        return codes.lookup(1 / np.array(list(self.variances.values())))


@dataclass(slots=True)
class Weighting:
    """The kind of weights, where they came from, and the model of them if there is one."""

    kind: str | None = None  # a weight_kind, "known", "omega" or "estimated"
    origin: str | None = None
    model: VarianceModel | None = None

    def for_new_rows(
        self, table: Table, weights: PerRow, variances: PerRow, by_model: PerRow
    ) -> Column | None:
        """Give the weights of new rows; None if all rows have the same variance."""
        given = [spec for spec in (weights, variances, by_model) if spec is not None]
        if len(given) > 1:
            raise DataError("give the new rows' variance in one way only")
        if given and self.kind in ("frequency", "probability"):
            raise DataError(f"{self.kind} weights say nothing of a new row's variance; omit them")
        if weights is not None:
            return table.numbers(weights, "weights")
        if variances is not None:
            return precisions(table.numbers(variances, "variances"))
        if self.model is not None:
            return self.model.weights(table, by_model, strict=True)
        if given:
            raise DataError("this fit has no model of the variance; pass weights= instead")
        if self.kind in ("precision", "known", "omega"):
            argument = "weights" if self.kind == "precision" else "variances"
            raise DataError(
                f"a prediction interval depends on each new row's variance: pass {argument}=, "
                "or ask for kind='confidence'"
            )
        return None


def column_name(spec: PerRow) -> str | None:
    """Keep a column's name, but never an array of rows."""
    return spec if isinstance(spec, str) else None
