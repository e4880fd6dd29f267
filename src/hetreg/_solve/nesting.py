"""Whether each level of an absorbed factor lies within one cluster."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hetreg._base.types import PerRow
from hetreg._data.design import Design
from hetreg._data.labels import plain
from hetreg._engine.source import Source
from hetreg._solve.absorb import Absorbed


@dataclass
class _Homes:
    """The cluster of each absorbed level, as long as each lies in only one."""

    homes: dict[Any, Any] | None

    @classmethod
    def of(cls, design: Design, absorb: PerRow, cluster: PerRow) -> Self:
        kept = design.given().kept_counts() > 0
        levels = design.table.labels(absorb, "absorb")
        clusters = design.table.labels(cluster, "cluster")
        home = np.full(len(levels.levels), -1)
        home[levels.codes[kept]] = clusters.codes[kept]
        if (home[levels.codes[kept]] != clusters.codes[kept]).any():
            return cls(None)
        used = home >= 0
        pairs = zip(plain(levels.levels[used]), plain(clusters.levels[home[used]]), strict=True)
        return cls(dict(pairs))

    def merge(self, other: Self) -> Self:
        ours, theirs = self.homes, other.homes
        if (
            ours is None
            or theirs is None
            or any(ours.setdefault(k, v) != v for k, v in theirs.items())
        ):
            self.homes = None
        return self


def is_nested(source: Source[Design], absorbed: Absorbed, cluster: PerRow) -> bool:
    """Tell whether each absorbed level lies within one cluster, where its dummy changes nothing."""
    spec = absorbed.spec
    if spec is cluster or (isinstance(cluster, str) and absorbed.column == cluster):
        return True
    return source.reduce(lambda d: _Homes.of(d, spec, cluster)).homes is not None
