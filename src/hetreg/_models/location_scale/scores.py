"""The joint covariance of a location-scale fit's mean and scale."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from hetreg._base.types import Floats
from hetreg._data.design import Design, requiring
from hetreg._engine.group_sums import GroupSums
from hetreg._engine.states import Factor
from hetreg._inference.clusters import enough, lone_directions
from hetreg._inference.sandwich import Covariance
from hetreg._kernels.column import constant, linear
from hetreg._models.location_scale.likelihood import Likelihood, Point
from hetreg._models.location_scale.options import ScaleOptions
from hetreg._solve.checksum import check_unchanged, witnessed
from hetreg._solve.least_squares import least_squares


@dataclass(frozen=True)
class ScaleErrors:
    """The passes at the optimum that the errors need."""

    likelihood: Likelihood
    point: Point
    options: ScaleOptions

    def covariances(self, observed: Floats, cross: Floats, n: int) -> tuple[Covariance, Covariance]:
        """Give that of the mean, in its solution's basis, and that of θ, for n observations."""
        k, name = len(cross), self.options.cov
        df = n - self.point.solution.rank - len(observed)
        meat = np.linalg.inv(np.block([[np.eye(k), cross], [cross.T, observed]])).astype(float)
        blind: tuple[Floats | None, Floats | None] = (None, None)
        if name == "none":
            meat *= np.nan
        elif name != "classical":
            influence, name, factor = self._scores() @ meat, "sandwich", n / df
            if self.options.cluster is not None:
                g = enough(len(influence))
                name, df, factor = "sandwich by cluster", g - 1, g / (g - 1)
            meat, blind = factor * influence.T @ influence, self._blind()
        mean = Covariance(name, meat[:k, :k] * self.likelihood.model.unit**2, df, blind=blind[0])
        return mean, Covariance(name, meat[k:, k:].copy(), df, blind=blind[1])

    def _blind(self) -> tuple[Floats | None, Floats | None]:
        """Give the directions of the mean, and of θ, that only one row or cluster informs."""
        likelihood, options = self.likelihood, self.options
        weighted = likelihood.weighted(self.point.theta)
        mean = lone_directions(weighted, self.point.solution, options.cluster)
        if options.cluster is None:
            return mean if mean.any() else None, None

        def on_terms(design: Design) -> Design:
            terms = likelihood.model.terms(design, options.scale)
            return replace(design, x=terms, y=requiring(design.y, design.x), intercept=True)

        source = likelihood.source.map(on_terms)
        solution = least_squares(source, True)[1]
        bread = solution.bread / np.abs(solution.bread).max()
        spread = bread @ lone_directions(source, solution, options.cluster) @ bread.T
        return mean if mean.any() else None, spread

    def _scores(self) -> Floats:
        """Give each cluster's score, or a few rows with the cross products of the rows' scores."""
        likelihood, point, cluster = self.likelihood, self.point, self.options.cluster
        solution, k = point.solution, point.solution.k
        is_sample = self.options.weighting.kind == "probability"
        basis, first = solution.basis[:k, :k], int(solution.intercept)
        sizes = np.where(basis.diagonal(), np.abs(basis.diagonal()), 1)

        def scores(design: Design) -> Design:
            rows = likelihood.rows(design, point.theta)
            checked, e = witnessed(rows.design, solution)
            u = e / rows.noise * (1 / likelihood.model.unit)
            pull, excess = u / rows.noise, u * u - 1
            x = [
                linear([x], [s], 0, [c])
                for x, s, c in zip(design.x, sizes[first:], solution.shift[first:], strict=False)
            ]
            columns = (
                [pull * sizes[0]] * first
                + [pull * c for c in x]
                + [excess * g for g in rows.gradients]
            )
            counts = rows.counts or design.counts()
            weights = counts * counts if counts and is_sample and cluster is None else counts
            return replace(checked, x=columns, y=constant(1), weights=weights)

        source = likelihood.source.map(scores)
        if cluster is None:
            factor = source.reduce(Factor.of)
            check_unchanged(factor, solution)
            rows = factor.unshifted_rows()[:, 1:-1]
        else:
            sums = source.reduce(lambda d: GroupSums.of(d, d.table.labels(cluster, "cluster")))
            check_unchanged(sums.overall, solution)
            rows = sums.occupied("cluster").sums[:, 1:-2]
        return np.hstack([rows[:, :k] @ (basis / sizes[:, None]), rows[:, k:]])
