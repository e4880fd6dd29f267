"""Slopes, margins and inverse prediction, against derivatives and predictions made by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twins import close

import hetreg as hr


def simulate(x, seed=0):
    rng, n = np.random.default_rng(seed), len(x)
    columns = {"x": x, "z": rng.normal(size=n), "y": rng.normal(size=n), "w": rng.integers(1, 4, n)}
    return pd.DataFrame(
        columns | {"g": np.array(list("abc"))[np.arange(n) % 3], "t": np.arange(n) % 2}
    )


SHAPES = {
    "normal": lambda rng: rng.normal(size=60),
    "years": lambda rng: rng.integers(2016, 2021, 60),
    "three values": lambda rng: rng.integers(0, 3, 60),
    "mostly tiny": lambda rng: rng.beta(0.15, 3, 60),
    "small units": lambda rng: 1e-9 * rng.lognormal(size=60),
}


@given(st.sampled_from(list(SHAPES)), st.integers(0, 99))
def test_slopes_through_squares_and_interactions(shape, seed):
    rows = simulate(SHAPES[shape](np.random.default_rng(seed + 100)), seed)
    fit = hr.wls("y ~ x + z + I(x^2) + x:z", rows, weights="w")
    expected = fit.contrast([0, 1, 0, 2 * rows.x.mean(), rows.z.mean()])
    found = hr.slopes(fit, "x")
    close(found.coef, expected.coef, atol=1e-6 * expected.se[0])
    close([found.se, found.df], [expected.se, expected.df], rtol=1e-6)


def test_slopes_of_a_log_over_many_orders_of_magnitude():
    rows = simulate(np.geomspace(1e-12, 10, 90))
    fit = hr.ols("y ~ log(x)", rows)
    close(hr.slopes(fit, "x").coef, fit.coef[1] * (1 / rows.x).mean(), rtol=1e-6)


def test_slopes_of_a_basis_equal_those_of_raw_powers(rng):
    rows = simulate(rng.uniform(size=90))
    raw = hr.slopes(hr.ols("y ~ x + I(x^2) + I(x^3)", rows), "x")
    for basis in ("poly(x, 3)", "bs(x, df=3)"):
        close(hr.slopes(hr.ols(f"y ~ {basis}", rows), "x").se, raw.se, rtol=1e-5)


def test_by_at_and_differences(rng):
    rows = simulate(rng.normal(size=90)).assign(site=np.arange(90) // 45)
    fit = hr.ols("y ~ x * g + t * z", rows)
    by_group = hr.slopes(fit, "x", by="g")
    close(by_group.se, fit.contrast(["x", "x + x:g[T.b]", "x + x:g[T.c]"]).se, rtol=1e-7)
    assert by_group.names == ("x, g = a", "x, g = b", "x, g = c")
    treated = hr.slopes(fit, "t", at={"z": [0, 2]}, by="site")
    close(treated.coef, fit.contrast(["t", "t", "t + 2 * t:z", "t + 2 * t:z"]).coef)
    assert treated.tidy()[["z", "site"]].to_numpy().tolist() == [[0, 0], [0, 1], [2, 0], [2, 1]]
    levels = pickle.loads(pickle.dumps(hr.slopes(fit, "g")))
    means = [fit.predict(rows.assign(g=level)).mean() for level in "abc"]
    close(levels.coef, np.subtract(means[1:], means[0]))
    assert levels.names == ("g: b - a", "g: c - a")


def test_the_average_is_over_the_observations_that_were_fitted(rng):
    rows, formula = simulate(rng.normal(size=90)), "y ~ x + I(x^2)"
    repeated = hr.slopes(hr.ols(formula, rows.loc[rows.index.repeat(rows.w)]), "x")
    for kind in ("frequency", "probability"):
        close(
            hr.slopes(hr.wls(formula, rows, weights="w", weight_kind=kind), "x").coef, repeated.coef
        )
    gaps = rows.assign(y=rows.y.where(rows.g != "c"))
    kept = hr.slopes(hr.ols(formula, gaps.dropna()), "x", by="g")
    close(hr.slopes(hr.ols(formula, gaps), "x", by="g").se, kept.se, rtol=1e-7)
    absorbed = hr.slopes(hr.ols(f"{formula} | g", rows), "x")
    close(absorbed.se, hr.slopes(hr.ols(f"{formula} + g", rows), "x").se, rtol=1e-7)
    arrays = hr.ols(rows[["x", "z"]].to_numpy(), rows.y)
    close(hr.slopes(arrays, "x2").se, arrays.se[2:], rtol=1e-7)


@pytest.mark.parametrize("term", ["I(x > 1)", "sqrt(x)"])
def test_a_slope_that_does_not_exist_is_refused(term):
    with pytest.raises(hr.DataError, match="jump or an infinite slope"):
        hr.slopes(hr.ols(f"y ~ x + {term}", simulate(np.arange(60) % 5)), "x")


def test_margins_set_other_variables(rng):
    rows = simulate(rng.normal(size=90))
    fit = hr.ols("y ~ x * g + x * z + t", rows)
    table = hr.margins(fit, "x", at={"x": [0, 1], "z": 2}, by="g").tidy()
    assert table.g.tolist() == list("aabbcc")
    new = table.assign(x=table.value, t=rows.t.mean())
    close(table[["conf_low", "conf_high"]], fit.predict_interval(new, "confidence"))
    one = hr.margins(fit, "x", at={"g": "b"})
    close(
        one.estimate,
        fit.predict({"x": one.values, "g": ["b"] * 5, "z": [rows.z.mean()] * 5, "t": [0.5] * 5}),
    )
    close(np.unique(hr.margins(fit, "g", by="z").others["z"]), rows.z.quantile([0.25, 0.5, 0.75]))
    with pytest.raises(hr.DataError, match="'w' is not a predictor"):
        hr.margins(fit, "x", at={"w": 1})


def test_inverse_prediction_is_fiellers(rng):
    x = np.arange(12.0)
    fit = hr.wls(x, 3 - 2 * x + rng.normal(size=12), weights=1 + x, cov="classical")
    table = hr.inverse_predict(fit, [-4, -40], weights=5)
    close(fit.predict(table.estimate.to_numpy()), table.y)
    close(fit.predict_interval(table.lower.to_numpy(), weights=[5, 5])[:, 0], table.y)
    close(fit.predict_interval(table.upper.to_numpy(), weights=[5, 5])[:, 1], table.y)
    flat = hr.inverse_predict(hr.ols("y ~ x", {"x": x, "y": np.cos(3 * x)}), 0)
    assert (flat.lower[0], flat.upper[0]) == (-np.inf, np.inf)
    with pytest.raises(hr.DataError, match="straight line"):
        hr.inverse_predict(hr.ols("y ~ log(x + 1)", {"x": x, "y": np.cos(x)}), 0)
