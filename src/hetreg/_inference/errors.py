"""Which covariance was asked for: its name, checked against the weights and the labels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from hetreg._base.errors import DataError
from hetreg._base.options import one_of
from hetreg._base.types import PerRow
from hetreg._data.design import Design
from hetreg._engine.problem import Reading, is_two_way
from hetreg._engine.source import Source
from hetreg._inference import clusters, survey
from hetreg._inference.estimators import CLUSTERED, estimate, resolve
from hetreg._inference.sandwich import Covariance
from hetreg._inference.satterthwaite import RowCorrection
from hetreg._kernels.solution import Solution
from hetreg._solve.absorb import Absorbed
from hetreg._solve.nesting import is_nested


@dataclass(slots=True)
class Errors:
    """The arguments `cov`, `cluster`, `strata` and `df`."""

    name: str
    cluster: PerRow = None
    strata: PerRow = None
    satterthwaite: bool = False

    @classmethod
    def of(
        cls,
        cov: str,
        weight_kind: str | None,
        cluster: PerRow = None,
        strata: PerRow = None,
        df: str | None = None,
    ) -> Errors:
        """Settle "auto", and refuse what does not go together."""
        name = resolve(cov, weight_kind)
        if cluster is None and strata is None and df is None and name not in CLUSTERED:
            return cls(name)
        if cov == "auto" and (strata is not None or cluster is not None):
            name = "design" if strata is not None else "CR1" if is_two_way(cluster) else "CR2"
        elif cov == "auto" and df == "satterthwaite":
            name = "HC2"
        if df is not None:
            one_of("df", df, ("satterthwaite", "residual"))
        conflicts = {
            f"cov={name!r} needs cluster=": name[:2] == "CR" and cluster is None,
            f"cov={name!r} ignores clusters; use CR0 to CR3, or design": cluster is not None
            and name not in (*CLUSTERED, "none"),
            "strata= needs cov='design'": strata is not None and name not in ("design", "none"),
            "two-way clustering needs cov='CR1' or 'CR0'": is_two_way(cluster)
            and name in CLUSTERED[2:],
            "df='satterthwaite' needs cov='HC2' or 'CR2'": df == "satterthwaite"
            and name[1:] not in ("C2", "R2"),
            "cov='design' is for probability weights, not frequencies": (name, weight_kind)
            == ("design", "frequency"),
            "whitening by omega mixes the rows, so they have no clusters": weight_kind == "omega"
            and name in CLUSTERED,
        }
        for message, found in conflicts.items():
            if found:
                raise DataError(message)
        return cls(name, cluster, strata, df == "satterthwaite" or (df is None and name == "CR2"))

    def reading(self, reading: Reading, absorb: PerRow) -> Reading:
        """Add the labels, and an absorbed factor, to the row mask."""
        return reading.with_labels(cluster=self.cluster, strata=self.strata, absorb=absorb)

    @property
    def is_grouped(self) -> bool:
        """Tell whether the covariance needs more than the row-by-row meat."""
        return self.name in CLUSTERED or self.satterthwaite

    @property
    def keys(self) -> list[PerRow]:
        """List the cluster arguments."""
        return (
            list(self.cluster)
            if is_two_way(self.cluster)
            else [self.cluster] * (self.cluster is not None)
        )

    def estimate(
        self, solution: Solution, rows: Callable[[], Source[Design]], absorbed: Absorbed | None
    ) -> Covariance:
        """Run the passes."""
        if not self.is_grouped or solution.rss == 0:
            return estimate(self.name, solution, rows)
        covariance = self._grouped(solution, rows, absorbed)
        if self.name in CLUSTERED and covariance.blind is not None:
            # Predictions take a cluster's own effect as given, with its rows' HC3 variance.
            by_row, lone = estimate("HC3", solution, rows), covariance.blind
            covariance.for_predictions = replace(
                by_row, meat=covariance.meat + lone @ by_row.meat @ lone
            )
        return covariance

    def _grouped(
        self, solution: Solution, rows: Callable[[], Source[Design]], absorbed: Absorbed | None
    ) -> Covariance:
        source = rows().including(*self.keys, *[self.strata] * (self.strata is not None))
        if self.name in ("CR0", "CR1", "design"):
            if self.name == "design":
                covariance = survey.linearised(source, solution, self.cluster, self.strata)
            else:
                covariance = clusters.plain(self.name, source, solution, self.keys)
            for key in self.keys:
                if absorbed and not is_nested(source, absorbed, key):
                    covariance.add_blind(clusters.lone_across_levels(source, solution, key))
            return covariance
        if self.name == "HC2":
            if absorbed:
                raise DataError(
                    "df='satterthwaite' with HC2 needs the dummies: use C(...), not absorb="
                )
            return replace(
                estimate("HC2", solution, rows), correction=RowCorrection(source, solution)
            )
        covariance = clusters.adjusted(self.name, source, solution, self.cluster, absorbed)
        return covariance if self.satterthwaite else replace(covariance, correction=None)
