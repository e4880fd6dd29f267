"""Degrees of freedom for CR2 and HC2, with no matrix that has a side as long as the clusters.

For q functions with loadings C, the estimate of their covariance has total variance
sum over clusters g, h of tr(B_gh²) + tr(B_gh)², under an identity working model. There
B_gg = O_g, and otherwise B_gh = -U_g'U_h, with U_g = P_g (I - P_g)^-1/2 C and O_g = C'P_g C. The
sums over pairs follow from the sum of vec(U) vec(U)'. Matching a Wishart gives the degrees of
freedom: Satterthwaite's for one function, and Hotelling's (HTZ) for several.
"""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.types import Floats
from hetreg._data.design import Design
from hetreg._engine.per_row import evaluate, leverages, projected
from hetreg._kernels.column import constant
from hetreg._solve.checksum import FitRows

_MAX_SIDE = 5000  # of the sum of vec(U) vec(U)'
_BLOCK = 2**19


def _both_traces(b: Floats) -> Floats:
    traces: Floats = np.einsum("...st,...ts->...", b, b) + np.einsum("...ss->...", b) ** 2
    return traces


@dataclass
class _PairSums:
    """The sums for one set of functions. Clusters with a large U stay apart, lest they cancel."""

    outer: Floats
    own: float  # the terms with g = h, less what `outer` counts for them
    expected: float
    heavy: Floats

    @classmethod
    def of(cls, u: Floats, o: Floats, counts: Floats) -> Self:
        flat = u.reshape(len(u), u.shape[1] * u.shape[2])
        heavy = np.einsum("gi,gi->g", flat, flat) > 10 * u.shape[2]
        light = np.where(heavy, 0, counts)
        own = counts @ _both_traces(o) - light @ _both_traces(
            np.einsum("gas,gat->gst", u, u, optimize=u.shape[2] > 8)
        )
        return cls(
            (flat.T * light) @ flat, float(own), float(np.einsum("g,gss", counts, o)), u[heavy]
        )

    def merge(self, other: Self) -> Self:
        self.outer += other.outer
        self.own, self.expected = self.own + other.own, self.expected + other.expected
        self.heavy = np.concatenate([self.heavy, other.heavy])
        return self

    def degrees(self) -> float:
        _, k, q = self.heavy.shape
        swapped = self.outer.reshape(k, q, k, q).swapaxes(1, 3).reshape(k * q, k * q)
        both, flat = self.outer + swapped, self.heavy.reshape(-1, k * q)
        among = _both_traces(np.einsum("gas,hat->ghst", self.heavy, self.heavy, optimize=True))
        np.fill_diagonal(among, 0)
        variance = (
            self.own + (self.outer * both).sum() + 2 * ((flat @ both) * flat).sum() + among.sum()
        )
        return (
            float((q + 1) / q * self.expected**2 / variance) if self.expected > 1e-12 else math.nan
        )


@dataclass
class _Each:
    sums: list[_PairSums]

    def merge(self, other: Self) -> Self:
        self.sums = [ours.merge(theirs) for ours, theirs in zip(self.sums, other.sums, strict=True)]
        return self


class _Correction(ABC):
    @abstractmethod
    def _sums(self, sets: Floats) -> _Each:
        """Give the sums for sets of loadings, of shape (sets, q, k)."""

    def degrees(self, loadings: Floats) -> Floats:
        """Give Satterthwaite's for each function."""
        sizes = np.abs(loadings).max(axis=1, keepdims=True)
        units = loadings / np.where(sizes, sizes, 1)
        units /= np.maximum(np.linalg.norm(units, axis=1, keepdims=True), 1)
        return np.array([sums.degrees() for sums in self._sums(units[:, None]).sums])

    def hotelling(self, loadings: Floats) -> float:
        """Give Hotelling's, for orthonormal loadings; NaN if there are too many of them."""
        return (
            self._sums(loadings[None]).sums[0].degrees() if loadings.size <= _MAX_SIDE else math.nan
        )


@dataclass
class ClusterCorrection(_Correction):
    """Keeps two k by k matrices for each cluster."""

    moved: Floats  # P (I - P)^-1/2
    seen: Floats  # P, without its eigenvalues of one
    embed: Floats  # takes loadings to the basis of these matrices

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) if self.moved.size <= 2**14 else {"embed": self.embed}

    def _sums(self, sets: Floats) -> _Each:
        if "moved" not in vars(self):
            raise DataError("this test needs the clusters, which pickling leaves out; fit again")
        found, (g, k, _) = [], self.moved.shape
        total = self.seen.sum(axis=0)
        for c in sets @ self.embed:
            if len(c) > 1:  # so that the estimate's expectation is the identity
                values, vectors = np.linalg.eigh(c @ total @ c.T)
                c = (vectors * (values > 1e-12) / np.sqrt(np.maximum(values, 1e-12))).T @ c
            u, o = ((m.reshape(-1, k) @ c.T).reshape(g, k, -1) for m in (self.moved, self.seen))
            found.append(
                _PairSums.of(u, np.einsum("sa,gat->gst", c, o, optimize=len(c) > 8), np.ones(g))
            )
        return _Each(found)


@dataclass
class RowCorrection(_Correction):
    """Bell and McCaffrey's: each row is a cluster, and each request is a pass."""

    rows: FitRows

    def _sums(self, sets: Floats) -> _Each:
        solution = self.rows.solution

        def block(design: Design) -> _Each:
            design = design.also_requiring(design.y)
            z, h = projected(design, solution), leverages(design, solution)[0]
            counts = np.fmax(evaluate(design, [design.counts() or constant(1)])[0][0], 0)
            z = z / np.sqrt(np.maximum(counts, 1))
            counts[~(h < 1 - 1e-10)] = 0
            moved = z / np.sqrt(np.where(counts, 1 - h, np.inf))
            along = (c @ z for c in sets)
            return _Each(
                [_PairSums.of((a[:, None] * moved).T, (a[:, None] * a).T, counts) for a in along]
            )

        def task(design: Design) -> _Each:
            n, size = design.table.n_rows, max(_BLOCK // (8 * sets[0].size), 256)
            blocks = (
                block(design.take(slice(i, min(i + size, n)))) for i in range(0, max(n, 1), size)
            )
            return functools.reduce(_Each.merge, blocks)

        self.rows.verify_all()
        return self.rows.open().reduce(task)
