"""Each member's Bell-McCaffrey degrees of freedom, from sums over its rows that merge.

With t = a² / (1 - h) for a function's influences a, 1 / df = |Σ t zz'|² + Σ t² (1 - 2h).
csrc/jobs/keyed_states.h lays out the sums. They are exact, where a large single fit takes a bound.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from hetreg._base.types import Codes, Floats, Positions
from hetreg._batch.passes import Fill, Pass
from hetreg._batch.solutions import Solutions
from hetreg._engine.grouping import Grouping
from hetreg._inference.degrees import pair_indices, unit_rows
from hetreg._kernels import keyed_states


@dataclass(frozen=True)
class Quartics:
    """Which products of two functions' influences are summed, for each member."""

    solutions: Solutions
    loadings: Floats | None  # (members, q, k); None for the basis itself
    terms: Codes  # (2, terms): the two functions of each

    @classmethod
    def of_each(cls, solutions: Solutions, loadings: Floats) -> Quartics:
        """Prepare for each function's own degrees of freedom."""
        units = unit_rows(loadings.reshape(-1, solutions.k)).reshape(loadings.shape)
        return cls(solutions, units, np.tile(np.arange(loadings.shape[1], dtype=np.int32), (2, 1)))

    @classmethod
    def joint(cls, solutions: Solutions, loadings: Floats | None) -> Quartics:
        """Prepare for a joint test of orthonormal loadings or, with none, for any function."""
        q = solutions.k if loadings is None else loadings.shape[1]
        loadings = None if loadings is None else np.ascontiguousarray(loadings)
        return cls(solutions, loadings, np.array(pair_indices(q)[:2], dtype=np.int32))

    @property
    def _sizes(self) -> tuple[int, int, int]:
        k, n_terms = self.solutions.k, self.terms.shape[1]
        own = n_terms**2 if self.loadings is None else n_terms
        return n_terms * k * (k + 1) // 2, own, k * (k + 1)

    def as_pass(self) -> Pass:
        """Describe the pass for the sums."""
        values, plan = self.solutions.values, (self.loadings, self.terms, self.loadings is None)

        def start(grouping: Grouping, members: Positions) -> Fill:
            design = grouping.design.also_requiring(grouping.design.y)
            counts = None
            if design.frequency and design.weights:
                counts = design.also_requiring(*design.x).rows_of([design.weights])
            groups = (design.rows_of(design.x), grouping.offsets, members)
            return functools.partial(keyed_states.quartic_groups, *groups, values, counts, *plan)

        return Pass(sum(self._sizes), start, functools.partial(_merge, self.solutions.k))

    def _split(self, sums: Floats) -> tuple[Floats, Floats, Floats]:
        pairs, own, steep = np.split(sums, np.cumsum(self._sizes[:2]), axis=1)
        k = self.solutions.k
        return pairs.reshape(len(sums), self.terms.shape[1], -1), own, steep.reshape(-1, k, k + 1)

    def totals(self, sums: Floats) -> Floats:
        """Give each term's t'Kt: 1 / df after `of_each`, and parts of a sum after `joint`."""
        pairs, own, steep = self._split(sums)
        totals: Floats = np.einsum("gtp,gtp->gt", pairs, pairs) + own
        if len(members := np.flatnonzero(steep[:, 0, 0])):
            assert self.loadings is not None
            added = self._steep_forms(pairs[members], steep[members], self.loadings[members])
            totals[members] += np.einsum("gtt->gt", added)
        return totals

    def forms(self, sums: Floats) -> Floats:
        """Give the forms of `QuarticDegrees`, from any members' sums without loadings."""
        pairs, own, steep = self._split(sums)
        forms: Floats = pairs @ pairs.swapaxes(1, 2)
        forms += own.reshape(forms.shape)
        if len(members := np.flatnonzero(steep[:, 0, 0])):
            basis = np.eye(self.solutions.k)
            forms[members] += self._steep_forms(pairs[members], steep[members], basis)
        return forms

    def _steep_forms(self, pairs: Floats, steep: Floats, loadings: Floats) -> Floats:
        """Give what the rows of leverage near one add, with K's own entries."""
        gaps, z, (left, right) = steep[..., 0], steep[..., 1:], self.terms
        a = z @ loadings.swapaxes(-1, -2)
        t = a[..., left] * a[..., right] * np.where(left == right, 1, np.sqrt(2))
        t /= np.where(gaps, gaps, 1)[..., None]
        among, diagonal = (z @ z.swapaxes(1, 2)) ** 2, np.arange(z.shape[1])
        among[:, diagonal, diagonal] = gaps**2
        i, j, factors = pair_indices(z.shape[2])
        across = pairs @ (z[..., i] * z[..., j] * factors).swapaxes(1, 2) @ t
        forms: Floats = across + across.swapaxes(1, 2) + t.swapaxes(1, 2) @ among @ t
        return forms


def degrees_from(inverse: Floats, se: Floats) -> Floats:
    """Invert, with NaN where there is no error."""
    return 1 / np.where((inverse > 0) & ~np.isnan(se), inverse, np.nan)


def _merge(k: int, into: Floats, members: Positions, parts: Floats) -> None:
    """Add the sums, and put the steep rows after those that a member has already."""
    steep = slice(-k * (k + 1), None)
    for part in np.flatnonzero(parts[:, steep.start] * into[members, steep.start]):
        n_taken = np.count_nonzero(into[members[part], steep][:: k + 1])
        parts[part, steep] = np.roll(parts[part, steep], n_taken * (k + 1))
    keyed_states.add_sums(into, members, parts)
