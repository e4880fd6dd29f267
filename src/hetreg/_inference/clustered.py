"""CR0 and CR1: the squared totals of the clusters' scores, in one or several ways."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from hetreg._data.keys import Key, key_name
from hetreg._inference.covariance import Covariance, Inputs, key_inputs
from hetreg._inference.sandwich import Sandwich
from hetreg._inference.scores import Scores


def intersections(ways: Key) -> Iterator[tuple[int, Key]]:
    """Give the keys of two or more ways, each with its sign in inclusion-exclusion."""
    for size in range(2, len(ways) + 1):
        for key in itertools.combinations(ways, size):
            yield (1 if size % 2 else -1), key


def cluster_names(ways: Key) -> tuple[str, ...]:
    """Name each way of clustering, for a summary."""
    return tuple(key_name((way,)) or "labels" for way in ways)


class Clustered(Covariance):
    """Errors that are correlated among the rows that share a label of any way."""

    def __init__(self, name: str, ways: Key) -> None:
        self.name, self.ways = name, ways

    def inputs(self) -> Inputs:
        """List the ways."""
        return key_inputs(cluster=self.ways)

    def estimate(self, scores: Scores) -> Sandwich:
        """Take one pass for all ways and their intersections."""
        crossed = list(intersections(self.ways))
        totals = scores.totals(
            *((way,) for way in self.ways), unchecked=[key for _, key in crossed]
        )
        ways, signs = totals[: len(self.ways)], [1] * len(self.ways) + [sign for sign, _ in crossed]
        meat = np.zeros((scores.size, scores.size))
        for sign, clusters in zip(signs, totals, strict=True):
            count, sums = scores.count_clusters(clusters), clusters.sums["scores"]
            factor = count / (count - 1) if self.name == "CR1" else 1
            meat += sign * factor * np.einsum("gi,gj->ij", sums, sums)
        if self.name == "CR1":
            meat *= scores.cluster_inflation(ways)
        blind, fewest = scores.lone_directions(ways), min(map(scores.count_clusters, ways))
        sandwich = scores.cluster_sandwich(self.name, meat, blind, fewest - 1)
        sandwich.clusters = cluster_names(self.ways)
        return sandwich
