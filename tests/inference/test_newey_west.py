"""Newey-West and Driscoll-Kraay, against their sums over all pairs of rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from twins import close, errors, with_constant

import hetreg as hr
from hetreg._base.errors import quietly
from hetreg.cov import DriscollKraay, NeweyWest

FORMULA = "y ~ x"


def panel(units=6, periods=30, share=0.8, seed=0):
    """Shuffled rows, with gaps."""
    rng = np.random.default_rng(seed)
    n = units * periods
    rows = pd.DataFrame({"unit": np.arange(n) // periods, "t": np.arange(n) % periods})
    rows["x"], rows["w"] = rng.normal(size=n).cumsum(), rng.uniform(0.5, 2, n)
    rows["y"] = rows.x + rng.normal(size=n).cumsum()
    return rows.sample(frac=share, random_state=seed).reset_index(drop=True)


def bartlett(times, lags, units=None):
    times = np.asarray(times, dtype=float)
    weights = np.maximum(1 - np.abs(times - times[:, None]) / (lags + 1), 0)
    return weights if units is None else weights * np.equal.outer(*[np.asarray(units)] * 2)


def dense(rows, weights, w=1.0):
    X, w = with_constant(rows.x), np.broadcast_to(w, len(rows))
    projection = np.linalg.solve(X.T * w @ X, X.T * w)
    scores = projection * (rows.y.to_numpy() - X @ (projection @ rows.y))
    return scores @ weights @ scores.T


@given(st.integers(1, 6), st.integers(0, 40), st.sampled_from([0.6, 1]), st.integers(0, 99))
def test_all_pairs(units, lags, share, seed):
    rows = panel(units, share=share, seed=seed)
    fit, n, periods = hr.wls(FORMULA, rows, weights="w"), len(rows), rows.t.nunique()
    within = dense(rows, bartlett(rows.t, lags, rows.unit), rows.w)
    close(fit.with_cov(NeweyWest("t", lags, "unit", adjust=False)).vcov, within)
    close(fit.with_cov(NeweyWest(rows.t, lags, ["unit"])).vcov, within * n / (n - 2))
    across = dense(rows, bartlett(rows.t, lags), rows.w)
    close(fit.with_cov(DriscollKraay("t", lags, adjust=False)).vcov, across)
    adjusted = fit.with_cov(DriscollKraay("t", lags))
    close(adjusted.vcov, across * periods / (periods - 1) * (n - 1) / (n - 2))
    assert adjusted.df == periods - 1


def test_a_long_series_with_an_outlier(instruction_set):
    rows = panel(1, 1500, 0.9)
    rows.loc[5, "y"] = 1e6
    fit = hr.ols(FORMULA, rows, cov=NeweyWest("t", 3, adjust=False))
    close(fit.vcov, dense(rows, bartlett(rows.t, 3)), rtol=1e-11)


@pytest.mark.parametrize("k", [1, 2, 3, 4, 5, 6, 7, 40])
def test_every_width_and_several_blocks(instruction_set, rng, k):
    X, y = rng.normal(size=(6000, k)), rng.normal(size=6000)
    fit = hr.ols(X, y, intercept=False, cov=NeweyWest(lags=2, adjust=False))
    scores = np.linalg.pinv(X) * fit.resid
    lagged = sum((1 - lag / 3) * scores[:, lag:] @ scores[:, :-lag].T for lag in (1, 2))
    close(fit.vcov, scores @ scores.T + lagged + lagged.T, atol=1e-16)


def test_bits_do_not_depend_on_threads():
    rows, cov = panel(4000, 50), NeweyWest("t", by="unit")
    one, three = (hr.ols(FORMULA, rows, cov=cov, threads=count) for count in (1, 3))
    assert np.array_equal(one.vcov, three.vcov)


def test_without_times_the_rows_are_in_order():
    rows = panel()
    rows["position"] = rows.groupby("unit").cumcount()
    fit = hr.ols(FORMULA, rows)
    close(fit.with_cov(NeweyWest(lags=3)).se, fit.with_cov(NeweyWest(rows.index, 3)).se)
    close(*(fit.with_cov(NeweyWest(time, 3, "unit")).se for time in (None, "position")))


def dates(frequency, start="2019-01-01", **options):
    return pd.date_range(start, periods=60, freq=frequency, **options)


SPACINGS = [
    (dates("D"), "1 day"),
    (dates("D", "2019-03-01", tz="Europe/London"), "1 day"),
    (dates("B"), "1 business day"),
    (dates("B", "2019-03-01", tz="Europe/Berlin"), "1 business day"),
    (dates("W"), "1 week"),
    (dates("W-FRI") - pd.to_timedelta(np.arange(60) % 7 // 6, "D"), "1 week"),
    (dates("10D"), "10 days"),
    (dates("15min"), "15 minutes"),
    (dates("MS", tz="Europe/London"), "1 month"),
    (dates("ME"), "1 month"),
    (dates("BME"), "1 month"),
    (dates("QE"), "3 months"),
    (dates("YS"), "1 year"),
    (dates("2YE"), "2 years"),
    (dates("ME").date, "1 month"),
    (dates("ME").strftime("%Y-%m-%d"), "1 month"),
    (dates("ME").strftime("%Y-%m"), "1 month"),
    (dates("ME").strftime("%Y%m").astype(int), "1 month"),
    (dates("B").strftime("%Y%m%d").astype(int), "1 business day"),
    (dates("QE").to_period().astype(str), "3 months"),
    (dates("h") - dates("h")[0], "1 hour"),
    (1788 + 4 * np.arange(60), "4"),
    (np.round(2000 + np.arange(60) / 12, 2), "0.08"),
]


@pytest.mark.parametrize(("times", "lag"), SPACINGS, ids=lambda v: v if isinstance(v, str) else "")
def test_one_lag_is_the_spacing(as_frame, times, lag):
    rows = panel(1, 60)
    expected = errors(dense(rows, bartlett(rows.t, 3)))
    frame = as_frame(rows.assign(when=times[rows.t.to_numpy()]))
    for cov in (NeweyWest, DriscollKraay):
        fit = hr.ols(FORMULA, frame, cov=cov("when", 3, adjust=False))
        close(fit.se, expected)
        assert f"3 lags of {lag}" in fit.summary()


def test_periods_categories_and_an_index():
    rows = panel(1, 60)
    expected, months = hr.ols(FORMULA, rows, cov=NeweyWest("t", 2)).se, dates("MS")[rows.t]
    backwards = pd.Categorical(months, months.sort_values()[::-1])
    for when in (months.to_period("M"), backwards, months.to_numpy().astype("M8[M]")):
        close(hr.ols(FORMULA, rows, cov=NeweyWest(when, 2)).se, expected)
    indexed = rows.set_index(months.rename("date"))
    close(hr.ols(FORMULA, indexed, cov=NeweyWest("date", 2)).se, expected)


def test_units_whose_years_end_in_different_months():
    rows = panel()
    rows["end"] = pd.to_datetime({"year": 1990 + rows.t, "month": 1 + rows.unit, "day": 28})
    close(*(hr.ols(FORMULA, rows, cov=NeweyWest(time, 2, "unit")).se for time in ("end", "t")))


def test_irregular_numbers_are_their_own_unit(rng):
    rows = panel(1, 60).assign(t=lambda rows: rng.uniform(0, 50, len(rows)))
    fit = hr.ols(FORMULA, rows, cov=NeweyWest("t", 2, adjust=False))
    close(fit.vcov, dense(rows, bartlett(rows.t, 2)))


@pytest.mark.parametrize("cov", [NeweyWest("t", by="unit"), NeweyWest(lags=2), DriscollKraay("t")])
@pytest.mark.parametrize("spoilt", [{"w": 0}, {"y": np.nan}, {"t": np.nan, "w": 0}])
def test_rows_that_are_left_out_are_as_if_deleted(cov, spoilt):
    rows = panel()
    both = pd.concat([rows, rows[:9].assign(**spoilt)]).sort_index()
    fit, expected = (hr.wls(FORMULA, each, weights="w", cov=cov) for each in (both, rows))
    close(fit.conf_int(), expected.conf_int())


def test_missing_times():
    rows = panel().astype(float)
    rows.loc[:3, "t"] = np.nan
    for cov in (NeweyWest("t", 2, "unit"), DriscollKraay("t", 2)):
        fit = hr.ols(FORMULA, rows, cov=cov)
        assert fit.n_dropped == 4
        close(fit.se, hr.ols(FORMULA, rows[4:], cov=cov).se)
        with pytest.raises(hr.DataError, match="missing in 4 of the rows"):
            hr.ols(FORMULA, rows).with_cov(cov)


@pytest.mark.parametrize("source", [lambda rows: rows, lambda rows: [rows[:50], rows[50:]]])
def test_repeated_times_are_refused(source):
    rows = panel(share=1)
    with pytest.raises(hr.DataError, match="repeats 0; for a panel, name its units with by="):
        hr.ols(FORMULA, source(rows), cov=NeweyWest("t"))
    twice = pd.concat([rows, rows.query("unit == 2 and t == 7")])
    with pytest.raises(hr.DataError, match="repeats 7 within the unit '2'"):
        hr.ols(FORMULA, source(twice), cov=NeweyWest("t", by="unit"))


def test_frequency_weights_are_repeated_rows():
    rows = panel().assign(w=lambda rows: np.ceil(rows.w))
    fit = hr.wls(FORMULA, rows, weights="w", weight_kind="frequency")
    repeated = hr.ols(FORMULA, rows.loc[rows.index.repeat(rows.w)], cov=DriscollKraay("t"))
    close(fit.with_cov(DriscollKraay("t")).conf_int(), repeated.conf_int())
    with pytest.raises(hr.DataError, match="frequency weights repeat rows"):
        fit.with_cov(NeweyWest("t", by="unit"))


def test_other_refusals():
    rows = panel(1)
    for lags in (-1, 1.5, "2", True, np.nan):
        with pytest.raises(hr.DataError, match="lags must be"):
            NeweyWest(lags=lags)
    with pytest.raises(hr.DataError, match="the order of labels such as 'week 1"):
        hr.ols(FORMULA, rows, cov=NeweyWest("week " + (rows.t + 100).astype(str)))
    with pytest.raises(hr.DataError, match="must be finite"):
        hr.ols(FORMULA, rows, cov=NeweyWest(rows.t.replace(rows.t[0], np.inf)))
    with pytest.raises(hr.DataError, match="needs time="):
        hr.ols(FORMULA, [rows], cov=NeweyWest())
    with pytest.raises(hr.DataError, match="at least 3 periods"):
        hr.ols(FORMULA, rows, cov=DriscollKraay(rows.t % 2))
    for cov in ("HAC", "newey_west", NeweyWest):
        with pytest.raises(hr.DataError, match="takes arguments"):
            hr.ols(FORMULA, rows, cov=cov)
    with pytest.raises(hr.DataError, match="would ignore the Newey-West"):
        hr.wild_bootstrap(hr.ols(FORMULA, rows, cov=NeweyWest("t")), "x")
    with pytest.raises(hr.DataError, match="mixes the rows"):
        hr.gls(FORMULA, rows, omega=np.eye(len(rows)), cov=NeweyWest("t"))


@pytest.mark.parametrize("n", [50, 200, 1000])
def test_the_default_has_the_critical_values_of_kiefer_and_vogelsang(n):
    rows, bandwidth = panel(1, n, 1), np.ceil(1.3 * n**0.5)
    fit = hr.ols(FORMULA, rows, cov=NeweyWest("t"))
    close(fit.se, fit.with_cov(NeweyWest("t", bandwidth - 1)).se)
    published = np.polyval([-0.5324, 0.4160, 2.9694, 1.96], bandwidth / n)
    close(stats.t.isf(0.025, fit.df), published, rtol=0.015)
    close(fit.wald("x").pvalue, fit.pvalue[1])


def test_the_reference_matches_dense_moments(instruction_set):
    rows = panel()
    n = len(rows)
    centred = bartlett(rows.t, np.ceil(1.3 * n**0.5) - 1, rows.unit) @ (np.eye(n) - 1 / n)
    reference = hr.ols(FORMULA, rows, cov=NeweyWest("t", by="unit")).sandwich.correction
    close(reference.mean, centred.trace() / (n - 1))
    close(reference.wishart, centred.trace() ** 2 / (centred @ centred).trace())


@pytest.mark.parametrize(
    ("cov", "alone", "cause"),
    [
        (NeweyWest("t", 2, "unit"), "unit == 1 and t == 4", "a row of leverage 1"),
        (NeweyWest("t", by="unit"), "unit == 1", "a single unit"),
        (DriscollKraay("t"), "t == 4", "a single period"),
    ],
)
def test_a_coefficient_without_support_is_nan(cov, alone, cause):
    rows = panel(40, 10, 1)
    rows["alone"] = rows.eval(alone).astype(float)
    rows.loc[rows.alone == 1, "x"] = 0
    with pytest.warns(hr.HetregWarning, match=f"{cause}: 'alone'"):
        fit = hr.ols("y ~ x + alone", rows, cov=cov)
    assert np.isnan(fit.se).tolist() == [False, False, True]


def test_the_mean_of_a_batch():
    rows = panel(20, 40).query("t != 7").assign(month=lambda rows: dates("ME")[rows.t])
    batch = hr.batch.ols(FORMULA, rows, by="month")
    slopes = batch.coef[:, 1] - batch.coef[:, 1].mean()
    variance = slopes @ bartlett(np.unique(rows.t), 3) @ slopes / (39 * 38)
    close(batch.mean(NeweyWest("month", 3)).se[1], variance**0.5)
    assert (batch.mean(NeweyWest("month")).df < 10).all()


def test_several_absorbed_factors_are_their_dummies():
    rows = panel(12, 20)
    for cov in (NeweyWest("t", 2, "unit"), DriscollKraay("t", 2), hr.cov.Conley("unit", "t", 200)):
        with quietly():
            dummies = hr.wls("y ~ x + C(unit) + C(t)", rows, weights="w", cov=cov)
        close(hr.wls("y ~ x | unit + t", rows, weights="w", cov=cov).se, dummies["x"].se)


def test_members_of_a_batch_and_pickles():
    rows = panel(3, 3000)
    for cov in (NeweyWest("t"), NeweyWest(rows.t.to_numpy()), DriscollKraay(rows.t, 2)):
        batch = hr.batch.ols(FORMULA, rows, by="unit", cov=cov)
        single = hr.ols(FORMULA, rows, subset="unit == 1", cov=cov)
        close(batch.conf_int()[1], single.conf_int())
        for fit in (batch, single):
            saved = pickle.dumps(fit)
            assert len(saved) < 12_000
            assert pickle.loads(saved).summary() == fit.summary()
