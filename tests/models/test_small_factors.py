"""Absorbed factors with few levels, or few rows in each, fit as their dummies do."""

import numpy as np
import pytest

import hetreg as hr


@pytest.mark.parametrize("seed", range(20, 40))
def test_rounding_in_the_null_space_is_no_failure_to_converge(seed):
    rng, n = np.random.default_rng(seed), 3000 if seed % 2 else 600
    rows = {"g": rng.integers(0, 3, n), "x": rng.normal(0.5, 0.1, n), "y": rng.normal(size=n)}
    rows["d"] = (rng.random(n) < 0.3 + 0.2 * rows["g"]).astype(int)
    absorbed, dummies = hr.ols("y ~ x:d | g + d", rows), hr.ols("y ~ x:d + C(g) + C(d)", rows)
    np.testing.assert_allclose(absorbed.resid, dummies.resid, atol=1e-11)


def test_a_third_factors_level_that_the_largest_factor_spans():
    rng, n = np.random.default_rng(458), 40
    rows = {name: rng.integers(0, size, n) for name, size in {"a": 5, "b": 6, "c": 40}.items()}
    rows["b"] = np.where(rng.random(n) < 0.9, rows["a"], rows["b"])
    rows |= {"x": rng.normal(size=n), "y": rng.normal(size=n)}
    dummies = [rows[name][:, None] == np.unique(rows[name]) for name in "abc"]
    x = np.column_stack([rows["x"], *dummies])
    coef, _, rank, _ = np.linalg.lstsq(x, rows["y"], rcond=1e-10)
    fit = hr.ols("y ~ x | a + b + c", rows, cov="classical")
    assert fit.coef[0] == pytest.approx(coef[0], rel=1e-10)
    assert fit.df_resid == n - rank
