"""The table of cells of several absorbed factors, and the reduced system that it defines.

With D the dummies of all factors but the largest, and M the projection that removes the largest,
the others' effects solve S a = D'WM x, where S = D'WMD. A row of MD is e - v: e is the row's
dummies less those of its level's heaviest cell, the anchor, and v is the level's mean of e. That
form does not cancel, however unequal the weights.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hetreg._base.results import lazy
from hetreg._base.types import Codes, Floats, Positions
from hetreg._engine.threads import run_in_order
from hetreg._kernels.within import Cells, peel_singletons

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BLOCK_CELLS = 2**18  # repay starting a thread
_CELLS_PER_TOTAL = 16  # a block has totals of its own, to be added to the others'


class CellTable:
    """Cells sorted by the largest factor. The other factors' levels are numbered end to end."""

    def __init__(
        self,
        starts: Positions,
        codes: Codes,
        weights: Floats,
        sizes: Sequence[int],
        threads: int | None,
    ) -> None:
        self.starts, self.codes, self.weights = starts, codes, weights
        self.sizes, self.size, self.threads = sizes, sum(sizes), threads
        ends = itertools.accumulate(sizes, initial=0)
        self.spans = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self.cells = Cells(starts, codes, weights, self.size)
        n_blocks = max(len(weights) // max(_BLOCK_CELLS, _CELLS_PER_TOTAL * self.size), 1)
        n_blocks += n_blocks % 2 if n_blocks > 1 else 0
        self._cuts = starts.searchsorted(np.linspace(0, len(weights), n_blocks + 1)).tolist()

    @property
    def n_largest(self) -> int:
        """The levels of the largest factor."""
        return len(self.starts) - 1

    @lazy
    def weight_ratio(self) -> float:
        """The largest weight over the smallest."""
        return float(self.weights.max()) / float(self.weights.min())

    def unweighted(self) -> CellTable:
        """Give the same cells with weights of one, which is all that a rank depends on."""
        if self.weight_ratio == 1:
            return self
        ones = np.ones(len(self.weights))
        return CellTable(self.starts, self.codes, ones, self.sizes, self.threads)

    def sweep(
        self, values: Floats | None, effects: Floats, means: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Give D'WM (values - D effects), and that remainder's sums of squares within levels.

        `means` gets its means in the largest factor's levels.
        """
        parts: list[Floats] = []
        run_in_order(
            len(self._cuts) - 1,
            lambda i: self.cells.sweep(self._cuts[i], self._cuts[i + 1], values, effects, means),
            lambda part: np.add(parts[0], part, out=parts[0]) if parts else parts.append(part),
            self.threads,
        )
        return parts[0][:-1], parts[0][-1]

    @lazy
    def anchor_codes(self) -> Codes:
        """The other levels of each anchor."""
        return self.codes[self.cells.anchors]

    @lazy
    def mean_offsets(self) -> tuple[Floats, Codes, Positions]:
        """Each level's v, as the arrays of a sparse matrix by rows."""
        data, indices, ends = self.cells.offsets_from_anchors()
        return data.copy(), indices.copy(), ends

    @lazy
    def matrix(self) -> csr_array:
        """S, which is Σ w ee' over the cells less Σ W vv' over the levels."""
        from scipy import sparse

        def squared(i: int) -> csr_array:
            rows = (self._weighted_offsets, self._weighted_means)[i]()
            return sparse.csr_array(rows.T @ rows)

        squares: list[csr_array] = []
        run_in_order(2, squared, squares.append, 1 if len(self._cuts) == 2 else self.threads)
        return sparse.csr_array(squares[0] - squares[1])

    def _weighted_offsets(self) -> csr_array:
        """Give each cell's √w e."""
        from scipy import sparse

        n, n_others = self.codes.shape
        anchors = self.anchor_codes.repeat(np.diff(self.starts), axis=0)
        differs = np.flatnonzero(self.codes != anchors)
        cells = differs // n_others
        indices, roots = np.empty((len(cells), 2), dtype=np.int32), np.empty((len(cells), 2))
        indices[:, 0], indices[:, 1] = self.codes.take(differs), anchors.take(differs)
        roots[:, 0] = np.sqrt(self.weights.take(cells))
        roots[:, 1] = -roots[:, 0]
        ends = np.append(0, 2 * np.bincount(cells, minlength=n).cumsum())
        return sparse.csr_array((roots.ravel(), indices.ravel(), ends), (n, self.size))

    def _weighted_means(self) -> csr_array:
        """Give each level's √W v."""
        from scipy import sparse

        data, indices, ends = self.mean_offsets
        roots = np.sqrt(np.add.reduceat(self.weights, self.starts[:-1])).repeat(np.diff(ends))
        return sparse.csr_array((data * roots, indices, ends), (self.n_largest, self.size))

    def components(self, first: int, second: int) -> tuple[Codes, Codes]:
        """Label two factors' levels by their connected component. The largest factor is 0."""
        if first > second:
            of_second, of_first = self.components(second, first)
            return of_first, of_second
        f, g = second - 1, (first or second) - 1
        roots = self.cells.components(f, g, sum(self.sizes[each] for each in {f, g}))
        of_first = roots[self.spans[g]] if first else roots[self.codes[self.starts[:-1], f]]
        return of_first, roots[self.spans[f]]

    def singletons(self, counts: Floats) -> tuple[int, list[int]]:
        """Count the observations that are alone in a level, or are once others like them are gone.

        Also gives the number of levels that each factor loses with them.
        """
        own = np.arange(self.n_largest, dtype=np.int32).repeat(np.diff(self.starts)) + self.size
        codes = np.column_stack([self.codes, own])
        removed, left = peel_singletons(codes, counts, self.size + self.n_largest)
        spans = [slice(self.size, None), *self.spans]
        return removed, [int((left[span] == 0).sum()) for span in spans]

    def fitted(self, of_largest: Floats, of_others: Floats) -> Floats:
        """Add up one column's effects in each cell."""
        total: Floats = of_largest.repeat(np.diff(self.starts)) + of_others[self.codes].sum(axis=1)
        return total


def heaviest_of_each(labels: Codes, weights: Floats) -> NDArray[np.intp]:
    """Find the position of each label's largest weight."""
    order = np.argsort(-weights, kind="stable")
    return order[np.unique(labels[order], return_index=True)[1]]
