"""Clusters and absorbed factors against explicit n by n algebra, on every instruction set."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twins import close, simulate, with_constant

import hetreg as hr

pytestmark = pytest.mark.usefixtures("instruction_set")


@given(
    st.sampled_from([61, 257, 700]),
    st.integers(1, 18),
    st.sampled_from([4, 30, 600]),
    st.booleans(),
)
def test_cr2_equals_its_definition(n, p, clusters, intercept):
    X, y, w = simulate(n, p)
    labels = np.random.default_rng(n).integers(clusters, size=n)
    fit = hr.wls(X, y, weights=w, cluster=labels, cov="CR2", intercept=intercept)
    design = (with_constant(X) if intercept else X) * np.sqrt(w)[:, None]
    scores = np.linalg.pinv(design)
    room, parts = np.eye(n) - design @ scores, []
    for label in set(labels):
        rows = labels == label
        values, vectors = np.linalg.eigh(room[np.ix_(rows, rows)])
        parts.append(scores[-1, rows] @ (vectors / np.sqrt(values)) @ vectors.T @ room[rows])
    inner = np.array(parts) @ np.transpose(parts)
    close(fit.se[-1], np.linalg.norm(parts @ (y * np.sqrt(w))))
    close(fit.df[-1], np.trace(inner) ** 2 / (inner**2).sum())
