"""The default errors of quantile regression, and its prediction intervals."""

import pickle

import numpy as np
import pytest
from scipy import optimize, stats
from twins import close, simulate, with_constant

import hetreg as hr

FORMULA = "y ~ a + b"
LABELS = [{}, {"cluster": "site"}, {"cluster": ["site", "g"]}]


def programme(X, y, q):
    """Give the coefficients and the rank scores, from the dual linear programme."""
    dual = optimize.linprog(-y, A_eq=X.T, b_eq=(1 - q) * X.sum(axis=0), bounds=(0, 1))
    return -dual.eqlin.marginals, dual.x


@pytest.mark.parametrize("q", [0.5, 0.8])
def test_errors_and_degrees_against_their_definition(rng, q):
    x = np.append(rng.normal(size=199), 300)
    X, y, (n, k) = with_constant(x), rng.normal(size=200), (200, 2)
    normal = stats.norm.ppf(q)
    shape = 1.5 * stats.norm.pdf(normal) ** 2 / (2 * normal**2 + 1)
    reach = np.cbrt(stats.norm.ppf(0.975) ** 2 * shape / n) / (q * (1 - q))
    low, high = stats.logistic.cdf(stats.logistic.ppf(q) + np.array([-reach, reach]))
    (lower, above_lower), (upper, above_upper) = programme(X, y, low), programme(X, y, high)
    share, rise, inverse = high - low, X @ (upper - lower), np.linalg.inv(X.T @ X)
    leverage, even = ((X @ inverse) * X).sum(axis=1), k / (share * n)
    width = np.sqrt(rise**2 + np.abs(rise).mean() ** 2 * leverage * (1 - share) / share / 2)
    mass = (1 - even) * np.maximum(above_lower - above_upper, 0) + even * share
    bread = np.linalg.inv((X.T * (mass / width * q * (1 - q) * 2 * reach / share)) @ X)
    heavy = (leverage > 0.05) & (np.abs(y - X @ programme(X, y, q)[0]) < 1e-9)
    assert heavy.any()
    moves = inverse @ X[heavy].T * (y - X @ programme(X[~heavy], y[~heavy], q)[0])[heavy]
    fit = hr.quantile(x, y, q=q)
    close(fit.vcov, q * (1 - q) * bread @ X.T @ X @ bread + moves @ moves.T, rtol=1e-6)
    close(fit.df, 1 + share * hr.ols(x, y).df, rtol=0.02)


def test_large_samples_agree_with_theory_where_nid_does_not(rng):
    x = rng.choice([-2.0, -0.5, 0.5, 2.0], 100_000)
    y = np.abs(x) * rng.normal(size=len(x))
    density = stats.norm.pdf(0) / np.abs(x)
    expected = np.sqrt(0.25 * (x**2).sum()) / (density * x**2).sum()
    close(hr.quantile(x, y).se[1], expected, rtol=0.06)
    assert hr.quantile(x, y, cov="nid").se[1] < 0.6 * expected


def clustered(rng):
    site = np.arange(20).repeat([105] + [5] * 19)
    x, y = rng.normal(size=(2, 20))[:, site] + rng.normal(size=(2, 200))
    return hr.quantile(x, y, cluster=site).pvalue[1]


def leveraged(rng):
    x = rng.lognormal(0, 2, 100)
    return hr.quantile(x, np.sqrt(1 + x) * rng.normal(size=100)).pvalue[1]


@pytest.mark.parametrize(
    "trial",
    [
        clustered,
        leveraged,
        lambda r: hr.quantile(r.normal(size=(200, 2)), r.normal(size=200), q=0.975).pvalue[1],
        lambda r: hr.quantile(r.normal(size=(300, 3)), r.normal(size=300)).wald("x1, x2").pvalue,
    ],
)
def test_a_true_null_is_rarely_rejected(rng, trial):
    assert 0.01 < np.mean([trial(rng) < 0.05 for _ in range(500)]) < 0.075


@pytest.mark.parametrize("labels", LABELS)
def test_one_quantile_of_several_a_batch_and_with_cov_agree(data, labels):
    options = {"weights": "w", "weight_kind": "probability", **labels}
    single = hr.quantile(FORMULA, data, q=0.8, **options)
    several = hr.quantile(FORMULA, data, q=[0.3, 0.8], **options)
    batch = hr.batch.quantile(FORMULA, data.assign(k=1), by="k", q=[0.3, 0.8], **options)
    again = hr.quantile(FORMULA, data, q=[0.3, 0.8], cov="nid", **options).with_cov()
    for ends in (several.conf_int(0.9), batch.conf_int(0.9)[0], again.conf_int(0.9)):
        close(ends[1], single.conf_int(0.9), rtol=1e-7)
    close(several[0.8].wald("a, b").pvalue, single.wald("a, b").pvalue, rtol=1e-7)
    close(single.wald("b").pvalue, single.pvalue[2], rtol=1e-3)
    close(np.abs(single.conf_int(1 - single.pvalue[2])[2]).min(), 0, atol=1e-7)


@pytest.mark.parametrize("cluster", [None, np.arange(300) % 20])
def test_inference_needs_no_rows_later(cluster):
    X, y, _ = simulate(300, 2)
    fit, twin = (hr.quantile(x, y, q=[0.2, 0.7], cluster=cluster) for x in (X, X.copy()))
    X[:] = 0
    for each in (fit, pickle.loads(pickle.dumps(twin))):
        close(each.conf_int(0.8), twin.conf_int(0.8))
        close(each.equal_slopes().pvalue, twin.equal_slopes().pvalue, rtol=1e-3)


@pytest.mark.parametrize("labels", LABELS[:2])
def test_frequencies_holes_and_order(data, labels):
    data["n"] = np.arange(150) % 4
    data.loc[5, "y"] = data.loc[6, "a"] = np.nan
    fit = hr.quantile(FORMULA, data, weights="n", weight_kind="frequency", **labels)
    rows = data.loc[data.index.repeat(data.n)].dropna()[::-1]
    plain = hr.quantile(FORMULA, rows, **labels)
    close(fit.conf_int(), plain.conf_int(), rtol=1e-4)
    close(fit.predict_interval(rows), plain.predict_interval(rows), rtol=1e-7)


def test_collinear_columns_and_the_weights_unit_change_nothing(data):
    options = {"weights": "w", "cluster": "site"}
    with pytest.warns(hr.HetregWarning, match="collinear"):
        fit = hr.quantile("y ~ a + I(2 * a) + b", data.assign(w=1e9 * data.w), **options)
    close(fit.pvalue[[0, 1, 3]], hr.quantile(FORMULA, data, **options).pvalue, rtol=1e-4)


@pytest.mark.parametrize(("n", "size"), [(60, 1), (700, 1), (200, 10)])
def test_prediction_intervals_cover(rng, n, size):
    site, missed = np.arange(n) // size, []
    for _ in range(200):
        X, y = rng.normal(size=(n // size, 4))[site], rng.normal(size=n // size)[site]
        y += rng.normal(size=n)
        fit = hr.quantile(X, y, cov="none", cluster=site if size > 1 else None)
        ends = fit.predict_interval(rng.normal(size=(100, 4)), level=0.9)
        missed.append(1 - np.diff(stats.norm.cdf(ends, scale=np.sqrt(2))).mean())
    assert 0.06 < np.mean(missed) < 0.11


def test_plentiful_rows_keep_the_fitted_quantiles():
    X, y, _ = simulate(5000, 1)
    fits = hr.quantile(X, y, q=[0.1, 0.9], cov="none")
    close(fits.predict_interval(X[:9], level=0.8), fits.predict(X[:9]))


def test_a_level_that_the_rows_cannot_promise_warns(data):
    with pytest.warns(hr.HetregWarning, match=r"only 99\.3% coverage"):
        hr.quantile(FORMULA, data).predict_interval(data, level=0.999)


def test_lines_that_coincide_give_an_interval_on_the_scale_of_the_data(rng):
    X, y = rng.normal(size=(4, 2)), rng.normal(size=4)
    with pytest.warns(hr.HetregWarning, match="so few rows"):
        widths = np.diff(hr.quantile(X, y, cov="none").predict_interval(X))
    assert ((widths > 0) & (widths < 1000)).all()
