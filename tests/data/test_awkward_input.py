import pickle

import numpy as np
import pandas as pd
import pytest
from twins import COVS, close, simulate

import hetreg as hr


@pytest.mark.parametrize("cov", COVS)
def test_zero_weights_are_deleted_rows(data, cov):
    data.loc[::3, "w"] = 0
    data.loc[0, ["g", "b"]] = "south", np.inf
    formula = "y ~ center(a) + b + g"
    fit = hr.wls(formula, data, weights="w", cov=cov)
    deleted = hr.wls(formula, data[data.w > 0], weights="w", cov=cov)
    assert (fit.names, fit.nobs, fit.n_dropped) == (deleted.names, 100, 0)
    for name in ("coef", "se", "pvalue", "loglik", "r2_adj", "residual_quartiles"):
        close(getattr(fit, name), getattr(deleted, name))


@pytest.mark.parametrize(
    ("column", "value", "options", "message"),
    [
        ("w", -1, {}, r"weights \(column 'w'\) is -1 in row 41"),
        ("w", np.inf, {}, "weights .* is inf in row 41"),
        ("w", 1.5, {"weight_kind": "frequency"}, "weights .* row 41; it must be a whole"),
        ("a", np.inf, {}, "column 'a' is infinite.* row 41"),
        ("y", -np.inf, {}, "column 'y' is infinite.* row 41"),
        ("b", np.nan, {"missing": "raise"}, "column 'b' is missing in row 41"),
    ],
)
def test_bad_values_are_named(data, column, value, options, message):
    data["w"], data.loc[41, "b"] = 2.0, 0
    data.loc[[41, 90], column] = value
    with pytest.raises(hr.DataError, match=message):
        hr.wls("y ~ a:b", data, weights="w", **options)


def test_first_bad_row_is_found_across_threads():
    X, y, _ = simulate(600_000, 3)
    X[[300_001, 599_999], 2] = np.inf
    with pytest.raises(hr.DataError, match=r"X, column 2 .* row 300001"):
        hr.ols(X, y, threads=4)


@pytest.mark.parametrize("value", [0, -2, np.inf])
def test_bad_variances(data, value):
    data.loc[9, "w"] = value
    with pytest.raises(hr.DataError, match=r"variances .* row 9"):
        hr.gls("y ~ a", data, variances="w")
    with pytest.raises(hr.DataError, match="'west'"):
        hr.gls("y ~ a", data, groups="g", variances={"east": 1, "north": 1, "west": value})


def test_group_without_a_variance(data):
    with pytest.raises(hr.DataError, match=rf"'west' \(row {(data.g == 'west').idxmax()}"):
        hr.gls("y ~ a", data, groups="g", variances={"east": 1, "north": 1})


def test_one_mask_for_every_input(data, as_frame):
    for row, column in enumerate(["y", "a", "w", "g", "site"]):
        data.loc[3 * row, column] = np.nan
    formula = "y ~ a + g + I(site > 3)"
    fit = hr.wls(formula, as_frame(data), weights="w")
    assert (fit.nobs, fit.n_dropped) == (145, 5)
    close(fit.se, hr.wls(formula, data.dropna(), weights="w").se)
    for values in (fit.resid, fit.fitted, fit.leverage):
        np.testing.assert_array_equal(np.isnan(values), data.isna().any(axis=1))
    assert np.flatnonzero(np.isnan(fit.predict(as_frame(data)))).tolist() == [3, 9, 12]


def test_masked_entries_none_and_na():
    X, y, w = simulate(30, 2)
    masked = np.ma.masked_array(X, np.arange(60).reshape(30, 2) == 1)
    fit = hr.wls(masked, [y[0], None, *y[2:]], weights=[*w[:2], pd.NA, *w[3:]])
    close(fit.se, hr.wls(X[3:], y[3:], weights=w[3:]).se)


def test_pandas_indexes(data):
    with pytest.raises(hr.DataError, match="index"):
        hr.wls("y ~ a", data, weights=data.w[::-1])
    with pytest.raises(hr.DataError, match="index"):
        hr.ols("y ~ a", {"y": data.y, "a": data.a.sort_values()})
    data.loc[0, "a"] = np.nan
    repeated = data.set_axis(np.arange(150) % 2)
    close(
        hr.wls("y ~ a + g", repeated, weights=repeated.w).se,
        hr.wls("y ~ a + g", data, weights="w").se,
    )


@pytest.mark.parametrize("cov", COVS)
def test_collinear_columns(data, cov):
    data = data.assign(twice=2 * data.a - 1, zero=0, same=7)
    with pytest.warns(hr.HetregWarning, match="'twice', 'zero', 'same'"):
        fit = hr.ols("y ~ a + twice + zero + same + b", data, cov=cov)
    without = hr.ols("y ~ a + b", data, cov=cov)
    assert np.isnan([fit.coef[2:5], fit.se[2:5]]).all()
    close(fit.pvalue[[0, 1, 5]], without.pvalue)
    close(fit.f_test.statistic, without.f_test.statistic, rtol=1e-8)
    close(fit.predict_interval(data), without.predict_interval(data))
    with pytest.raises(hr.DataError, match="collinear"):
        fit.wald("twice = 0")


@pytest.mark.parametrize("cov", COVS[3:])
def test_leverage_one(data, cov):
    data["only"] = data.index == 7
    with pytest.warns(hr.HetregWarning, match="leverage 1: 'only'$"):
        fit = hr.ols("y ~ only + a", data, cov=cov)
    assert np.isnan(fit.se).tolist() == [False, True, False]
    with pytest.warns(hr.HetregWarning, match="NaN intervals"):
        assert np.flatnonzero(np.isnan(fit.predict_interval(data)[:, 0])).tolist() == [7]
    assert np.isnan(fit.f_test.pvalue)
    if cov in ("HC2", "HC3"):
        close(fit.se[[0, 2]], hr.ols("y ~ a", data.drop(7), cov=cov).se)


def test_a_variance_of_rounding_noise_is_nan(data):
    data.loc[data.g == "west", "y"] = 0.3
    with pytest.warns(hr.HetregWarning, match="residuals of zero"):
        fit = hr.ols("y ~ 0 + g", data)
    assert np.isnan(fit.se).tolist() == [False, False, True]


def test_wald_beyond_the_covariance_rank(data):
    data.loc[data.g == "west", "y"] = 0.3
    with pytest.warns(hr.HetregWarning, match="singular"):
        assert np.isnan(hr.ols("y ~ g", data).wald(np.eye(3)).pvalue)


def test_too_few_rows(data):
    for rows in (data[:0], data[:2], data.assign(a=np.nan)):
        with pytest.raises(hr.DataError, match="rows"):
            hr.ols("y ~ a + b", rows)


@pytest.mark.parametrize("formula", ["y ~ a + b", "I(a / 3 + 0.1) ~ a", "I(0 * a + 0.7) ~ a"])
def test_perfect_fits_have_no_inference(data, formula):
    with pytest.warns(hr.HetregWarning, match="exactly"):
        fit = hr.ols(formula, data[:3] if "b" in formula else data)
    assert np.isfinite(fit.coef).all()
    assert np.isnan([*fit.se, *fit.pvalue, fit.f_test.pvalue, fit.loglik]).all()
    assert "NaN" in fit.summary()


def test_misspellings_list_the_choices(data):
    with pytest.raises(TypeError, match=r"'wieghts'.*weights, weight_kind"):
        hr.wls("y ~ a", data, wieghts="w")
    for option, choice in {"cov": "HC4m", "missing": "raise", "weight_kind": "frequency"}.items():
        with pytest.raises(hr.DataError, match=choice):
            hr.wls("y ~ a", data, weights="w", **{option: "HC33"})
    with pytest.raises(hr.DataError, match="did you mean 'site'"):
        hr.wls("y ~ a", data, weights="sites")


def test_shapes_and_types_are_checked():
    X, y, _ = simulate(9, 2)
    for arguments in [(X, y[:8]), (X, X), (X[None], y), (X * 1j, y), (X, y.astype(str)), (X, 3)]:
        with pytest.raises(hr.DataError):
            hr.ols(*arguments)
    with pytest.raises(hr.DataError, match="limit"):
        hr.ols(np.zeros((9, 6000)), y)


def test_weighted_prediction_interval_asks_for_weights(data):
    with pytest.raises(hr.DataError, match="pass weights="):
        hr.wls("y ~ a", data, weights="w").predict_interval(data)


@pytest.mark.parametrize("later", [lambda f: f.resid, lambda f: f.leverage, lambda f: f.with_cov()])
@pytest.mark.parametrize("value", [np.nan, 0.0])
def test_changed_data_are_noticed(later, value):
    X, y, _ = simulate(100_000, 2)
    fit = hr.ols(X, y)
    X[5, 1] = value
    with pytest.raises(hr.DataError, match="changed"):
        later(fit)


def test_pickle_is_small_and_still_works():
    big = hr.datasets.simulated_precincts(50_000)
    fit = hr.wls(
        "margin ~ rescale01(income) + bs(pct_senior, df=4) + county", big, weights=big["votes"]
    )
    assert len(fit.resid) == 50_000
    blob = pickle.dumps(fit)
    assert len(blob) < 40_000
    loaded = pickle.loads(blob)
    assert loaded.summary() == fit.summary()
    close(loaded.predict(big), fit.fitted, atol=1e-12)
    with pytest.raises(hr.DataError, match="no rows"):
        _ = loaded.resid


def test_names_stay_text(data):
    report = hr.ols("y ~ `<b>` + a_b", data.rename(columns={"a": "<b>", "b": "a_b"})).summary()
    assert "<b>" not in report.html()
    assert "&lt;b&gt;" in report.html()
    assert r"a\_b" in report.latex()
    assert r"\<b\>" in report.markdown()
