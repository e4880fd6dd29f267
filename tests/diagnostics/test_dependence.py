"""The tests of correlation in time and space: R's values, their level, and `diagnose`."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from twins import close

import hetreg as hr

R = json.loads((Path(__file__).parents[1] / "reference" / "dependence.json").read_text())
FORMULA = "y ~ x"
TESTS = {
    "durbin_watson": lambda fit, **by: hr.durbin_watson(fit, "t", **by),
    "breusch_godfrey": lambda fit, **by: hr.breusch_godfrey(fit, "t", lags=2, **by),
    "arch": lambda fit, **by: hr.arch_test(fit, "t", **by),
    "moran": lambda fit, by=None: hr.moran(fit, "lat", "lon", time="t" if by else None),
}


@pytest.fixture
def rows():
    return pd.DataFrame(R["data"]).sample(frac=1, random_state=0)


def numbers(test):
    return [test.statistic, test.pvalue, test.robust_pvalue]


def test_values_from_r(rows, as_frame):
    plain, weighted = hr.ols(FORMULA, as_frame(rows)), hr.wls(FORMULA, rows, weights="w")
    short = hr.ols(FORMULA, rows, subset="t <= 40")
    ours = {
        "durbin_watson": hr.durbin_watson(plain, "t"),
        "durbin_watson_exact": hr.durbin_watson(short, "t", alternative="two-sided"),
        "durbin_watson_weighted": hr.durbin_watson(weighted, "t"),
        "breusch_godfrey": hr.breusch_godfrey(plain, "t", lags=3),
        "breusch_godfrey_weighted": hr.breusch_godfrey(weighted, "t"),
        "moran": hr.moran(plain, "lat", "lon", 150),
        "moran_weighted": hr.moran(weighted, "lat", "lon", 150),
    }
    for name, test in ours.items():
        close([test.statistic, test.pvalue], R[name], rtol=1e-6 if "exact" in name else 1e-9)
    close(hr.arch_test(plain, "t", lags=2).statistic, R["arch"])
    close(weighted.with_cov(hr.cov.NeweyWest("t", 4)).vcov, R["newey_west"])


@pytest.mark.parametrize("name", TESTS)
def test_invariances(rows, name):
    test, expected = TESTS[name], numbers(TESTS[name](hr.wls(FORMULA, rows, weights="w")))
    left_out = pd.concat([rows, rows[:5].assign(w=0), rows[:5].assign(y=np.nan)])
    rescaled = rows.assign(y=rows.y * 1e-8, x=rows.x + 1e6, w=rows.w * 1e4, t=rows.t * 4)
    for same in (rows.sort_index(), left_out, rescaled):
        close(numbers(test(hr.wls(FORMULA, same, weights="w"))), expected, rtol=1e-6)
    with pytest.warns(hr.HetregWarning, match="collinear"):
        close(numbers(test(hr.wls("y ~ x + I(2 * x)", rows, weights="w"))), expected)


def simulated_panel(rng, units, periods, over_time=0.0):
    """Variances follow a persistent predictor, and differ between the units."""
    x, errors = rng.normal(size=(2, units, periods))
    for t in range(1, periods):
        x[:, t] = 0.9 * x[:, t - 1] + 0.44 * x[:, t]
        errors[:, t] += over_time * errors[:, t - 1]
    y = errors * np.exp(0.5 * x + 0.3 * rng.normal(size=(units, 1)))
    unit, t = np.indices(x.shape).reshape(2, -1)
    lat, lon = rng.uniform(0, 5, (2, units))[:, unit]
    return pd.DataFrame({"unit": unit, "t": t, "x": x.flat, "y": y.flat, "lat": lat, "lon": lon})


@pytest.mark.parametrize("name", ["durbin_watson", "breusch_godfrey", "arch"])
def test_robust_pvalues_hold_their_level_where_the_textbook_fails(rng, name):
    tests = [TESTS[name](hr.ols(FORMULA, simulated_panel(rng, 1, 200))) for _ in range(400)]
    _, textbook, robust = (np.array([numbers(test) for test in tests]) < 0.05).mean(axis=0)
    assert 0.01 < robust < 0.08 < textbook


def test_gaps_and_units_break_the_pairs(rng):
    rows = simulated_panel(rng, 5, 30).sample(frac=0.8, random_state=0)
    fit = hr.ols(FORMULA, rows)
    grid = rows.assign(e=fit.resid).pivot(index="t", columns="unit", values="e").reindex(range(30))
    expected = (grid.diff() ** 2).sum().sum() / (fit.resid**2).sum()
    close(hr.durbin_watson(fit, "t", by="unit").statistic, expected)


def test_in_a_panel_neighbours_share_a_period(rng):
    rows = simulated_panel(rng, 50, 3).assign(lat=0, lon=lambda rows: rows.unit)
    fit, unit, t = hr.ols(FORMULA, rows), rows.unit.to_numpy(), rows.t.to_numpy()
    for km, steps in ((250, 2), (30_000, 50)):
        near = (np.abs(unit - unit[:, None]) <= steps) & (unit != unit[:, None])
        for time, w in ((None, near), ("t", near & (t == t[:, None]))):
            expected = fit.resid @ w @ fit.resid / (fit.resid**2).mean() / w.sum()
            close(hr.moran(fit, "lat", "lon", km, time=time).statistic, expected)


@pytest.mark.parametrize("options", [{"absorb": "unit"}, {"formula": "y ~ x + C(unit)"}], ids=str)
def test_effects_are_not_mistaken_for_correlation(rng, options):
    """They give the residuals of T periods a correlation of -1 / (T - 1)."""
    formula, absorb = options.get("formula", FORMULA), options.get("absorb")
    independent, correlated = (
        hr.ols(formula, simulated_panel(rng, 200, 5, over_time), absorb=absorb, cov="none")
        for over_time in (0, 0.5)
    )
    for test in TESTS.values():
        assert test(independent, by="unit").robust_pvalue > 0.001
    assert hr.durbin_watson(correlated, "t", by="unit").robust_pvalue < 1e-4


def test_arch_is_found(rng):
    y = rng.normal(size=600)
    for t in range(1, len(y)):
        y[t] *= np.sqrt(0.3 + 0.7 * y[t - 1] ** 2)
    fit = hr.ols(rng.normal(size=600), y)
    assert hr.arch_test(fit).robust_pvalue < 1e-4
    assert "come in runs" in hr.diagnose(fit, time=np.arange(600)).summary()


def test_diagnose_names_the_covariance(rng):
    rows = simulated_panel(rng, 100, 6, over_time=0.7)
    fit = hr.ols(FORMULA, rows)
    diagnosis = hr.diagnose(fit, time="t", by="unit")
    assert diagnosis.correlated
    assert "cov=hr.cov.NeweyWest('t', by='unit')" in diagnosis.summary()
    assert "keep robust errors" not in diagnosis.summary()
    close(diagnosis.remedy.se, fit.with_cov(hr.cov.NeweyWest("t", by="unit")).se)
    assert "Durbin-Watson (two-sided)" in set(diagnosis.tidy().test)
    assert pickle.loads(pickle.dumps(diagnosis)).summary() == diagnosis.summary()

    rows = simulated_panel(rng, 400, 1)
    assert not hr.diagnose(hr.ols(FORMULA, rows), lat="lat", lon="lon").correlated
    fit = hr.ols(FORMULA, rows.assign(y=rows.y + np.sin(3 * rows.lat)))
    diagnosis = hr.diagnose(fit, time="unit", lat="lat", lon="lon")
    assert list(diagnosis.dependence) == ["moran"]
    assert "cov=hr.cov.Conley('lat', 'lon', km=" in diagnosis.summary()


def test_refusals(rng):
    rows = simulated_panel(rng, 20, 4).assign(w=2)
    fit, within = hr.ols(FORMULA, rows), hr.ols(FORMULA, rows, absorb="unit")
    repeated = hr.wls(FORMULA, rows, weights="w", weight_kind="frequency")
    for call, message in [
        (lambda: hr.durbin_watson(fit, "t"), "name its units with by="),
        (lambda: hr.durbin_watson(fit, alternative="up"), "two-sided"),
        (lambda: hr.breusch_godfrey(fit, "t", by="unit", lags=4), "4 lags apart"),
        (lambda: hr.breusch_godfrey(fit, lags=10**12), "needs more rows"),
        (lambda: hr.arch_test(fit, lags=0), "lags"),
        (lambda: hr.arch_test(hr.ols(FORMULA, [rows])), "in memory"),
        (lambda: hr.durbin_watson(hr.quantile(FORMULA, rows)), "least-squares"),
        (lambda: hr.durbin_watson(repeated), "frequency weights"),
        (lambda: hr.moran(repeated, "lat", "lon"), "frequency weights"),
        (lambda: hr.moran(fit, "lat", "lon", 0.001), "no two places"),
        (lambda: hr.moran(within, "lat", "lon"), "give the periods as time="),
        (lambda: hr.diagnose(fit, lat="lat"), "both lat and lon"),
    ]:
        with pytest.raises(hr.DataError, match=message):
            call()
