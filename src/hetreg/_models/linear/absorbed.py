"""A fit with an absorbed factor, which equals the one with a dummy for each level."""

from __future__ import annotations

import contextlib
import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetreg._base.errors import DataError
from hetreg._base.types import Data, Floats, PerRow
from hetreg._data.design import Design
from hetreg._data.table import label_columns
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.per_row import evaluate
from hetreg._engine.problem import Problem
from hetreg._engine.states import Factor, Meat
from hetreg._fit.estimates import lazy
from hetreg._fit.regression import not_estimable
from hetreg._fit.weighting import Weighting
from hetreg._inference.errors import Errors
from hetreg._kernels.column import Column, constant, linear
from hetreg._kernels.rows import MEAN_ERRORS
from hetreg._kernels.solution import COVARIANCE_CODES
from hetreg._models.linear.result import LinearFit
from hetreg._solve.absorb import Absorbed, solve_within


def without_intercept(problem: Problem) -> Problem:
    """Leave the intercept to the levels."""
    if not problem.predictors.names:
        raise DataError("with absorb=, the model needs a predictor")
    predictors = copy.copy(problem.predictors)
    predictors.intercept = False
    return replace(problem, predictors=predictors)


class AbsorbedFit(LinearFit):
    """A `LinearFit` without an intercept of its own. Its `f_test` is of the slopes.

    Attributes
    ----------
    effects : dict
        Each level's intercept.
    r2_within : float
        The share explained of the variation within levels.
    """

    _absorbed: Absorbed

    def __init__(
        self, problem: Problem, weighting: Weighting, errors: Errors, absorb: PerRow, **fields: Any
    ) -> None:
        problem = without_intercept(problem)
        source, factor, solution, absorbed = solve_within(problem.source, False, absorb)
        problem = replace(problem, source=source)
        super().__init__(problem, factor, solution, weighting, errors, _absorbed=absorbed, **fields)

    def __getstate__(self) -> dict[str, Any]:
        with contextlib.suppress(DataError):
            _ = self._mean_errors
        return super().__getstate__()

    @property
    def effects(self) -> dict[Any, float]:
        """Each level's intercept."""
        means = self._absorbed.means + self._absorbed.centre[:, None]
        values = means[-1] - np.nan_to_num(self.coef) @ means[:-1]
        return dict(zip(self._absorbed.levels, values.tolist(), strict=True))

    @property
    def r2_within(self) -> float:
        """The share explained of the variation within levels."""
        return super().r2

    @property
    def r2(self) -> float:
        """The weighted share of variation explained, by the levels too."""
        means, weights = self._absorbed.means[-1], self._absorbed.weights
        total = self._solution.tss + weights @ (means - np.average(means, weights=weights)) ** 2
        return float(1 - self._solution.rss / total) if total else np.nan

    @property
    def r2_adj(self) -> float:
        """R², adjusted for degrees of freedom."""
        return 1 - (1 - self.r2) * (self.nobs - 1) / self.df_resid if self.df_resid else np.nan

    @lazy
    def _given_factor(self) -> Factor:
        return self._rows().reduce(lambda design: Factor.of(design.given()))

    def _new_design(self, new: Data) -> Design:
        """Keep each row's level where the response would be."""
        new, spec = new if isinstance(new, tuple) else (new, self._absorbed.column)
        if spec is None:
            raise DataError("the absorbed factor was an array: pass the new rows as (X, levels)")
        design = super()._new_design(new)
        codes = self._absorbed.codes(design.table, spec, True)
        return replace(design, x=self._absorbed.centred(design.x, codes), y=codes)

    def _not_estimable(self, design: Design) -> NDArray[np.bool_]:
        """Allow for the rounding error of a column that is constant within levels."""
        sizes = np.abs(self._absorbed.means + self._absorbed.centre[:, None]).max(axis=1)
        return not_estimable(self._factor, self._solution, design, 1e-10 * sizes)

    @property
    def _shares(self) -> Floats:
        """Each level's share of the observations."""
        sizes = (
            self._absorbed.weights if self.weight_kind == "probability" else self._absorbed.counts
        )
        shares: Floats = sizes / sizes.sum()
        return shares

    def _at_average(self, design: Design, moved: str) -> Design:
        """Use one more level, after the others, which mixes them in their shares."""
        column = self._absorbed.column
        if moved == column:
            return self._new_design(design.table)
        if column and moved in label_columns(column, design.table.names):
            raise DataError(f"{moved!r} cannot move alone: it is part of the absorbed {column!r}")
        means = self._absorbed.centre + self._absorbed.means @ self._shares
        x = [column - mean for column, mean in zip(design.x, means, strict=False)]
        return replace(design, x=x, y=constant(len(self._absorbed.levels)))

    def _fitted_column(self, design: Design) -> Column:
        if design.original:
            return design.original.y - self._line.residual(design)
        means = self._absorbed.means[-1]
        level = design.y.lookup(np.append(means, means @ self._shares))
        return linear([self._line.fitted(design.x), level], [1, 1], self._absorbed.centre[-1])

    @lazy
    def _mean_errors(self) -> Floats:
        """Each level's mean's covariance with z, and its variance; then those of their mixture.

        Clusters say nothing of a level that lies within one, so they get HC3's variance alone.
        """
        absorbed, solution, own = self._absorbed, self._solution, self.cov in COVARIANCE_CODES
        sums = np.zeros((len(absorbed.levels), solution.k + 1))
        if self.cov in ("classical", "exact", "none") or solution.rss == 0:
            sums[:, -1] = self._covariance.meat[0, 0] * absorbed.weights
        else:
            code = COVARIANCE_CODES[self.cov if own else "HC3"]
            spec = absorbed.spec
            rows = self._rows()
            top = (
                rows.reduce(lambda d: Meat.of(d, solution, code)).top_leverage
                if self.cov == "HC5"
                else 0
            )
            found = rows.reduce(
                lambda d: GroupSums.with_meat(
                    d, d.table.labels(spec, "absorb"), solution, code, 0, MEAN_ERRORS, top
                )
            )
            self._verify(found.overall)
            sums = found.occupied("absorb").sums[:, :-1] * np.append(np.full(solution.k, own), 1)
        sums /= absorbed.weights[:, None]
        sums[:, -1] /= absorbed.weights
        mixed = np.append(self._shares @ sums[:, :-1], self._shares**2 @ sums[:, -1])
        sums = np.vstack([sums, mixed])
        if self.cov not in ("classical", "exact", "HC0", "HC1"):
            sums[:-1][absorbed.counts == 1] = np.nan  # leverage one
        return sums

    def _prediction_variance(self, design: Design) -> Floats:
        errors = self._mean_errors
        codes, *x = evaluate(design, [design.y, *design.x])[0]
        own = errors[np.nan_to_num(codes).astype(np.intp)]
        crossed = ((np.transpose(x) @ self._solution.bread) * own[:, :-1]).sum(axis=1)
        variance: Floats = super()._prediction_variance(design) + 2 * crossed + own[:, -1]
        return variance
