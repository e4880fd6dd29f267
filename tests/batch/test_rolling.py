"""A window's fit is the single fit of its own rows."""

import pickle
import tracemalloc
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hetreg as hr
from hetreg._batch.rolling import rolling

pytestmark = pytest.mark.filterwarnings("ignore::hetreg.HetregWarning")
COVARIANCES = ["auto", "classical", "none", "HC0", "HC1", "HC2", "HC3", "HC4", "HC4m", "HC5"]


def single_fit(X, y, weights=None, weight_kind="precision", **options):
    if weights is None:
        return hr.ols(X, y, **options)
    return hr.wls(X, y, weights=weights, weight_kind=weight_kind, **options)


def assert_member(fits, i, fit, rtol=1e-8):
    scale = np.fmax(abs(fit.coef), fit.se)
    scale = np.where(scale > 0, scale, 1)
    assert_allclose(fits.coef[i] / scale, fit.coef / scale, atol=rtol)
    assert_allclose(fits.se[i], fit.se, rtol=rtol)
    if fit.cov != "none":
        assert_allclose(fits.pvalue[i], fit.pvalue, rtol=1e-5, atol=1e-12)
    assert (fits.nobs[i], fits.n_dropped[i], fits.rank[i]) == (fit.nobs, fit.n_dropped, fit.rank)
    assert_allclose([fits.sigma[i], fits.r2[i]], [fit.sigma, fit.r2], rtol=rtol, atol=1e-12)


def assert_windows(X, y, window, checked, weights=None, rtol=1e-8, **options):
    fits = rolling(X, y, window=window, weights=weights, **options)
    for i in checked:
        rows = slice(max(0, i + 1 - window) if window else 0, i + 1)
        own = None if weights is None else weights[rows]
        assert_member(fits, i, single_fit(X[rows], y[rows], own, **options), rtol)
    return fits


def simulated(rng, n, p):
    X = rng.standard_t(5, size=(n, p))
    return X, X.sum(axis=1) + rng.normal(size=n) * (1 + abs(X[:, 0]))


@pytest.fixture
def panel(rng):
    """Three series of uneven lengths and days, some of which repeat, in no order."""
    rows = pd.DataFrame({"x": rng.normal(size=240), "y": rng.normal(size=240)})
    rows["stock"] = rng.choice(["a", "b", "c"], 240, p=[0.5, 0.3, 0.2])
    rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(150, size=240), "D")
    rows["w"], rows["desk"] = rng.gamma(3, size=240), rng.integers(6, size=240)
    return rows


@pytest.mark.parametrize("cov", COVARIANCES)
@pytest.mark.parametrize("kind", [None, "precision", "frequency"])
def test_every_covariance_with_gaps_and_weights(rng, instruction_set, cov, kind):
    X, y = simulated(rng, 300, 3)
    X[rng.random(300) < 0.05, 1], y[100:108] = np.nan, np.nan
    weights = kind and rng.integers(4, size=300) * (1 if kind == "frequency" else rng.random(300))
    options = {"cov": cov, "weight_kind": kind or "precision"}
    fits = assert_windows(X, y, 45, range(44, 300, 9), weights, **options)
    assert np.isnan(fits.coef[:44]).all() and set(fits.status[:44]) == {"too_few_rows"}
    if cov != "none":
        assert_allclose(fits.vcov[107], fits[107].vcov, rtol=1e-8)


@given(st.integers(1, 15), st.integers(3, 60), st.booleans(), st.sampled_from(COVARIANCES[:2]))
def test_any_width_and_window(p, spare_rows, intercept, cov):
    window = p + spare_rows
    X, y = simulated(np.random.default_rng(window), 3 * window + p, p)
    checked = range(window - 1, len(y), window // 3)
    assert_windows(X, y, window, checked, rtol=1e-7, cov=cov, intercept=intercept)


@pytest.mark.parametrize("window", [None, 2500])
@pytest.mark.parametrize("cov", ["auto", "classical"])
def test_long_windows(rng, instruction_set, window, cov):
    X, y = simulated(rng, 4000, 2)
    assert_windows(X, y, window, [2499, 2500, 3333, 3999], rng.random(4000), cov=cov)


@pytest.mark.parametrize("cov", ["auto", "classical"])
def test_offsets_cost_no_digits_and_outliers_are_forgotten(rng, instruction_set, cov):
    X, y = simulated(rng, 900, 2)
    X[:, 0] += 1.7e9
    X[100, 1], y[200], y[300], X[400, 0] = 1e12, 1e200, np.inf, -1e15
    fits = assert_windows(X, y, 50, [99, 150, 199, 250, 350, 450, 899], rtol=1e-11, cov=cov)
    assert set(fits.status[300:350]) == {"bad_value"}
    assert set(fits.status[200:250]) == {"out_of_range"}
    assert_member(fits, 120, hr.ols(X[71:121], y[71:121], cov=cov))


@pytest.mark.parametrize("constant", ["first", "last", "dummies"])
def test_a_constant_among_the_predictors(rng, constant):
    X, y = simulated(rng, 200, 3)
    if constant == "dummies":
        X[:, 0] = X[:, 0] > 0
        X[:, 2] = 1 - X[:, 0]
    else:
        X[:, 0 if constant == "first" else 2] = 1
    assert_windows(X + np.array([0, 1e4, 0]), y, 40, range(39, 200, 20), intercept=False)


@pytest.mark.parametrize("cov", ["auto", "classical", "HC1", "HC4"])
def test_collinear_windows_and_leverage_one(rng, instruction_set, cov):
    X, y = simulated(rng, 300, 3)
    X[:, 0] = 0.1
    X[[100, 110, 120], 0] = 1
    X[200:, 2] = 3 * X[200:, 1]
    y[240:] = X[240:, 1]
    fits = assert_windows(X, y, 30, range(29, 300, 5), cov=cov)
    at_100 = "ok" if cov == "classical" else "leverage_one"
    assert list(fits.status[[50, 100, 115, 299]]) == ["collinear", at_100, "ok", "perfect_fit"]
    assert_allclose(fits.vcov[50], fits[50].vcov)


@pytest.mark.parametrize("window", ["40d", timedelta(days=40), pd.Timedelta("960h"), None])
def test_spans_of_time_include_rows_of_the_same_time(panel, as_frame, window):
    options = {"order_by": "day", "by": "stock", "min_rows": 8, "weights": "w"}
    fits = rolling("y ~ x", as_frame(panel), window=window, **options)
    for i in range(0, 240, 7):
        age = (panel.day[i] - panel.day).dt.days
        own = panel[(panel.stock == panel.stock[i]) & age.between(0, 39 if window else 999)]
        if len(own) < 8:
            assert fits.status[i] == "too_few_rows"
        else:
            assert_member(fits, i, hr.wls("y ~ x", own, weights="w"))


@pytest.mark.parametrize(
    "convert",
    [
        lambda day: day.dt.tz_localize("Asia/Tokyo"),
        lambda day: day.dt.date,
        lambda day: day.dt.strftime("%Y-%m-%d"),
        lambda day: day.astype("M8[s]").astype("category"),
        lambda day: day - day.min(),
    ],
)
def test_times_in_any_form(panel, convert):
    expected = rolling("y ~ x", panel, window="30d", order_by="day").coef
    fits = rolling("y ~ x", panel.assign(day=convert(panel.day)), window="30d", order_by="day")
    assert_array_equal(fits.coef, expected)


def test_rows_without_a_series_or_a_time_have_no_fit(panel, as_frame):
    panel.loc[5, "stock"], panel.loc[9, "day"] = None, pd.NaT
    options = {"window": 20, "order_by": "day", "by": "stock"}
    fits = rolling("y ~ x", as_frame(panel), **options)
    assert fits.n_unkeyed == 2 and np.isnan(fits.coef[[5, 9]]).all()
    expected = rolling("y ~ x", panel.drop([5, 9]), **options)
    assert_allclose(np.delete(fits.se, [5, 9], axis=0), expected.se)
    with pytest.raises(hr.DataError, match="order_by is missing in row 9"):
        rolling("y ~ x", panel, order_by="day", missing="raise")


@pytest.mark.parametrize("step", [7, 30])
def test_step_keeps_some_of_the_members(panel, step):
    options = {"window": 20, "order_by": "day", "by": "stock"}
    fits, every = rolling("y ~ x", panel, step=step, **options), rolling("y ~ x", panel, **options)
    position = panel.sort_values("day", kind="stable").groupby("stock").cumcount().sort_index()
    assert_array_equal(fits.keys, np.flatnonzero(position % step == step - 1))
    assert_allclose(fits.se, every.se[fits.keys])
    assert_allclose(fits.resid[fits.keys], every.resid[fits.keys])


@pytest.mark.parametrize("window", [None, 30])
@pytest.mark.parametrize("cov", ["auto", "HC1", "none"])
def test_exponential_weights(rng, instruction_set, window, cov):
    X, y = simulated(rng, 500, 2)
    X[400:, 1], y[150] = X[400:, 0], np.nan
    w, length = rng.gamma(3, size=500), window or 53 * 4
    fits = rolling(X, y, window=window, halflife=4, weights=w, cov=cov)
    for i in (40, 150, 211, 212, 390, 450):
        rows = np.arange(max(0, i + 1 - length), i + 1)
        fit = hr.wls(X[rows], y[rows], weights=w[rows] * 0.5 ** ((i - rows) / 4), cov=cov)
        assert_member(fits, i, fit)
        assert_allclose(fits[i].coef, fit.coef)


def test_a_half_life_in_time(panel):
    fits = rolling("y ~ x", panel, halflife="36h", order_by="day", by="stock")
    for i in np.flatnonzero(panel.day > "2024-05-20"):
        age = (panel.day[i] - panel.day).dt.days / 1.5
        own = panel.assign(w=0.5**age)[(panel.stock == panel.stock[i]) & (age >= 0) & (age < 53)]
        assert_member(fits, i, hr.wls("y ~ x", own, weights="w"), 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"subset": "w > 1.5"},
        {"cluster": "desk"},
        {"absorb": "desk"},
        {"weight_kind": "probability"},
        {"cov": "HC2", "df": "satterthwaite"},
    ],
)
def test_keywords_of_a_single_fit(panel, options):
    fits = rolling("y ~ x", panel, window=60, weights="w", **options)
    for i in (59, 140, 239):
        fit = hr.wls("y ~ x", panel[i - 59 : i + 1], weights="w", **options)
        assert_member(fits, i, fit)
        assert_allclose(fits[i].se, fit.se)
        assert_allclose(fits.resid[i], fit.resid[-1])


def test_what_follows_a_fit(panel):
    fits = rolling("y ~ x", panel, window=30)
    assert_allclose(fits.predict(panel), fits.fitted)
    ahead = fits.predict(panel[100:101], by=[99])
    assert_allclose(ahead, hr.ols("y ~ x", panel[70:100]).predict(panel[100:101]))
    assert_allclose(fits.with_cov("classical").se[99], fits[99].with_cov("classical").se)
    assert_array_equal(pickle.loads(pickle.dumps(fits)).se, fits.se)
    assert len(fits.tidy()) == 480


@pytest.mark.parametrize("halflife", [None, 9])
def test_tests_and_intervals_of_every_window(panel, as_frame, halflife):
    panel.loc[3, "stock"] = None
    options = {"window": 25, "halflife": halflife, "order_by": "day", "by": "stock"}
    fits = rolling("y ~ x + w", as_frame(panel), **options)
    contrast, test = fits.contrast("x - w"), fits.wald("x = w = 0")
    intervals = fits.predict_interval(as_frame(panel), "confidence")
    for i in np.flatnonzero(panel.day > "2024-05-25").tolist():
        own = fits[i].contrast("x - w")
        assert_allclose([contrast.se[i], contrast.df[i]], [own.se, own.df], rtol=1e-6)
        assert_allclose(test.pvalue[i], fits[i].wald("x = w = 0").pvalue, rtol=1e-6)
        assert_allclose(intervals[i], fits[i].predict_interval(panel[i : i + 1], "confidence")[0])
    assert np.isnan(contrast.se[3]) and np.asarray(fits.tidy()["row"])[-1] == 239


def test_a_window_without_the_reference_level_has_no_contrast_with_it(panel):
    panel["arm"] = list("abc") * 40 + list("bc") * 60
    fits = rolling("y ~ x + arm", panel, window=30)
    assert np.isfinite(fits.coef[100]).all() and np.isnan(fits.coef[200, [0, 2, 3]]).all()
    fit = hr.ols("y ~ x + arm", panel[171:201])
    assert_allclose([fits.se[200, 1], fits.fitted[200]], [fit.se[1], fit.fitted[-1]])


@pytest.mark.filterwarnings("error")
def test_only_real_failures_warn(panel):
    assert np.isfinite(rolling("y ~ x", panel).se[10:]).all()
    with pytest.warns(hr.HetregWarning, match="no window has enough rows"):
        rolling("y ~ x", panel, window=10**30)
    assert len(rolling("y ~ x", panel[:0], window="3d", order_by="day", by="stock")) == 0
    panel.loc[100, "x"] = np.inf
    with pytest.warns(hr.HetregWarning, match=r"20 of 240 windows .*\(20 bad_value\).* '100'"):
        rolling("y ~ x", panel, window=20)


def test_bits_do_not_depend_on_threads_and_memory_is_the_results(rng):
    X, y = simulated(rng, 200_000, 2)
    tracemalloc.start()
    one = rolling(X, y, window=50, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 8 * len(y) * (3 * 3 + 8)
    three = rolling(X, y, window=50, threads=3)
    for name in ("coef", "se", "df"):
        assert_array_equal(getattr(one, name), getattr(three, name))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 0}, "window must be"),
        ({"window": 2.5}, "window must be"),
        ({"window": "3M", "order_by": "day"}, "no duration"),
        ({"window": timedelta(0), "order_by": "day"}, "positive duration"),
        ({"window": "3d"}, "needs order_by"),
        ({"window": "3d", "order_by": "desk"}, "dates or times"),
        ({"order_by": "stock"}, "convert it to dates"),
        ({"window": 5, "min_rows": 6}, "min_rows is 6"),
        ({"step": 0}, "step must be"),
        ({"halflife": -1}, "halflife must be"),
        ({"halflife": 5, "cov": "classical"}, "no classical covariance"),
        ({"halflife": 5, "weights": "desk", "weight_kind": "frequency"}, "fractions"),
    ],
)
def test_refusals(panel, options, message):
    with pytest.raises(hr.DataError, match=message):
        rolling("y ~ x", panel, **options)


@pytest.mark.parametrize("formula", ["y ~ center(x)", "scale(y) ~ x", "y ~ w:poly(x, 2)"])
def test_no_transform_learns_from_later_rows(panel, formula):
    with pytest.raises(hr.DataError, match="outside a window"):
        rolling(formula, panel, window=20)


def test_hours_of_work_are_refused():
    x = np.broadcast_to(np.int8(1), 5_000_000)
    with pytest.raises(hr.DataError, match="limit"):
        rolling(x, x, intercept=False)
