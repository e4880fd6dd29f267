"""Least squares against R, and against identities."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import twins
from scipy import stats
from twins import COVS, close, simulate, with_constant

import hetreg as hr

FITS = {
    "ols": lambda d, **k: hr.ols("y ~ a + b", d, **k),
    "wls": lambda d, **k: hr.wls("y ~ a + b", d, weights="w", **k),
    "origin": lambda d, **k: hr.wls("y ~ 0 + a + b", d, weights="w", **k),
}


@pytest.mark.parametrize("model", FITS)
def test_matches_r(data, r, model):
    fit, expected = FITS[model](data, cov="HC3"), r["linear"][model]
    for name in ("coef", "vcov", "leverage"):
        close(getattr(fit, name), expected[name])
    for cov in COVS:
        close(fit.with_cov(cov).se, expected["se"][cov])
    close([fit.sigma, fit.r2, fit.r2_adj, fit.loglik], expected["scalars"])
    close(fit.conf_int(0.9), expected["conf_int"])
    close(fit.residual_quartiles, expected["quartiles"])
    test = fit.with_cov("classical").f_test
    close([test.statistic, *test.df], expected["f"])
    close(fit.fitted + fit.resid, data.y)


@pytest.mark.parametrize("position", [0, 2])
def test_a_constant_column_counts_as_the_intercept(data, position):
    X = np.insert(data[["a", "b"]].to_numpy(), position, 2.0, axis=1)
    fit, usual = hr.wls(X, data.y, weights=data.w, intercept=False), FITS["wls"](data)
    close(
        [fit.r2, fit.r2_adj, fit.f_test.statistic], [usual.r2, usual.r2_adj, usual.f_test.statistic]
    )
    close(2 * fit.se[position], usual.se[0])
    close(fit.predict(np.eye(3)), fit.coef)
    close(fit.predict_interval(np.eye(3), "confidence"), fit.conf_int())


def test_dummies_that_sum_to_one_count_as_the_intercept(data):
    full, reduced = hr.ols("y ~ 0 + g + a", data), hr.ols("y ~ g + a", data)
    close([full.r2, full.f_test.statistic], [reduced.r2, reduced.f_test.statistic])


@pytest.mark.parametrize("cov", COVS)
def test_frequency_weights_equal_repeated_rows(data, cov):
    data["n"] = np.arange(len(data)) % 4
    data.loc[3, "b"] = np.nan
    formula, repeated = "y ~ scale(a) + bs(b, df=4)", data.loc[data.index.repeat(data.n)]
    fit = hr.wls(formula, data, weights="n", weight_kind="frequency", cov=cov)
    plain = hr.ols(formula, repeated, cov=cov)
    for name in [
        "coef",
        "se",
        "pvalue",
        "nobs",
        "n_dropped",
        "sigma",
        "r2_adj",
        "loglik",
        "residual_quartiles",
    ]:
        close(getattr(fit, name), getattr(plain, name))
    close(fit.leverage.repeat(data.n), plain.leverage, equal_nan=True)
    close(fit.predict_interval(data[:3]), plain.predict_interval(data[:3]))


def test_probability_weights(data):
    fit = FITS["wls"](data, weight_kind="probability")
    scaled = FITS["wls"](data.assign(w=1000 * data.w), weight_kind="probability")
    close(fit.se, FITS["wls"](data).se)
    close(fit.predict_interval(data), scaled.predict_interval(data))
    assert np.isnan(fit.loglik)
    with pytest.raises(hr.DataError, match="no classical"):
        fit.with_cov("classical")


def test_known_variances_use_no_scale_and_z(data):
    fit = hr.gls("y ~ a + b", data.assign(v=1 / data.w), variances="v")
    X = with_constant(data[["a", "b"]])
    close(fit.vcov, np.linalg.inv((X.T * data.w.to_numpy()) @ X))
    close(fit.pvalue, 2 * stats.norm.sf(np.abs(fit.tvalue)))
    close(fit.loglik, stats.norm.logpdf(fit.resid, scale=data.w**-0.5).sum())
    close(fit.wald("a = 0").pvalue, fit.pvalue[1])


def test_variances_by_group():
    rows = {"x": [0, 1, 0, 1], "y": [1, 2, 0, 2], "g": list("AABB")}
    fit = hr.gls("y ~ x", rows, groups="g", variances={"A": 1, "B": 4, "C": 9})
    close(fit.coef, [0.8, 1.2])
    half = np.diff(fit.predict_interval({"x": [0, 0], "g": ["A", "C"]}))[:, 0] / 2
    close(half, stats.norm.ppf(0.975) * np.sqrt([1 + 0.8, 9 + 0.8]))


def test_full_omega():
    X, y, _ = simulate(40, 2)
    omega = 0.6 ** np.abs(np.subtract.outer(range(40), range(40)))
    y[5] = np.nan
    fit, kept = hr.gls(X, y, omega=3 * omega), ~np.isnan(y)
    design, inverse = with_constant(X)[kept], np.linalg.inv(omega[np.ix_(kept, kept)])
    bread = np.linalg.inv(design.T @ inverse @ design)
    e = y[kept] - design @ bread @ design.T @ inverse @ y[kept]
    close(fit.resid[kept], e)
    close(fit.vcov, bread * (e @ inverse @ e) / 36)
    ml = omega[np.ix_(kept, kept)] * (e @ inverse @ e) / 39
    close(fit.loglik, stats.multivariate_normal.logpdf(e, cov=ml))
    close(fit.predict(X)[kept], fit.fitted[kept])


def test_diagonal_omega_is_wls():
    X, y, w = simulate(40, 2)
    fit, same = hr.gls(X, y, omega=np.diag(1 / w)), hr.wls(X, y, weights=w, cov="classical")
    for name in ("coef", "se", "r2_adj", "loglik", "leverage"):
        close(getattr(fit, name), getattr(same, name))
    close(fit.f_test.statistic, same.f_test.statistic)
    close(fit.predict_interval(X, variances=1 / w), same.predict_interval(X, weights=w))


@pytest.mark.parametrize(
    ("omega", "message"),
    [(np.ones((6, 6)), "positive definite"), (np.tri(6), "symmetric"), (np.eye(5), "6 by 6")],
)
def test_bad_omega(omega, message):
    with pytest.raises(hr.DataError, match=message):
        hr.gls(*simulate(6, 1)[:2], omega=omega)


def test_whiten():
    X, y = hr.whiten([[1, 2]], [9], [9])
    close([*X[0], *y], [1 / 3, 2 / 3, 3])


@pytest.mark.parametrize(
    "hypothesis",
    [
        ("a + b = 0, Intercept = 9",),
        (["a = -b", "Intercept / 3 == 3", "2 * (a + b)"],),
        ([[0, 1, 1], [1, 0, 0]], [0, 9]),
    ],
)
def test_wald_matches_r(data, r, hypothesis):
    test = FITS["wls"](data, cov="HC3").wald(*hypothesis)
    close([test.statistic, test.pvalue], r["wald"])
    assert test.df == (2, 147)


def test_wald_reads_names_of_levels_and_terms(data):
    fit = hr.ols("y ~ a + C(g) + log(a)", data)
    expected = fit.wald(np.eye(5)[2:4]).statistic
    close(fit.wald("C(g)").statistic, expected)
    close(fit.wald("C(g)[T.north] = C(g)[T.west] = 0").statistic, expected)
    close(fit.wald("log(a)").pvalue, fit.pvalue[4])


@pytest.mark.parametrize("text", ["a * b = 0", "c = 0", "a = 1, a = 2", "a = a", "", "a / 0"])
def test_bad_hypotheses(data, text):
    with pytest.raises(hr.DataError):
        FITS["ols"](data).wald(text)


@pytest.mark.parametrize("kind", ["confidence", "prediction"])
def test_intervals_match_r(data, r, kind, as_frame):
    fit = FITS["wls"](data, cov="classical")
    close(fit.predict_interval(as_frame(data[:4]), kind, weights="w"), r["intervals"][kind])


def test_confidence_interval_uses_the_robust_covariance(data):
    fit, X = FITS["ols"](data, cov="HC3"), with_constant(data[["a", "b"]])
    half = stats.t.ppf(0.95, 147) * twins.errors(X @ fit.vcov @ X.T)
    close(fit.predict_interval(data, "confidence", 0.9)[:, 1], fit.fitted + half)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_tidy_is_a_frame_of_the_callers_library(data, convert):
    fit = FITS["ols"](convert(data))
    table = fit.tidy()
    assert type(table) is type(convert(data))
    close(np.asarray(table["conf_high"]), fit.conf_int()[:, 1])


def test_frame_as_x_predicts_by_name(data):
    fit = hr.ols(data[["a", "b"]], data.y)
    assert fit.names == ("Intercept", "a", "b")
    close(fit.predict(data[["b", "a"]]), fit.fitted)


def test_summary_tells_what_r_does(data):
    data.loc[0, "a"] = np.nan
    fit = FITS["wls"](data)
    facts = ["149 (1 dropped", "precision (w)", "HC3", "Median", "R²", "Wald F", f"{fit.sigma:.5g}"]
    for fact in facts:
        assert fact in repr(fit)
        assert fact in fit._repr_html_()


def test_no_covariance_and_no_predictors(data):
    assert np.isnan(FITS["ols"](data, cov="none").se).all()
    mean = hr.ols("y ~ 1", data, cov="classical")
    close([*mean.coef, *mean.se], [data.y.mean(), data.y.sem()])
    assert "Wald" not in mean.summary()


def test_fit_is_immutable(data):
    fit = FITS["ols"](data)
    with pytest.raises(AttributeError):
        fit.coef = 0
    for name in ("coef", "se", "vcov", "pvalue", "resid", "fitted", "leverage"):
        assert not getattr(fit, name).flags.writeable
