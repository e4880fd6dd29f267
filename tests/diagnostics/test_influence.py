"""Influence and the textbook's further tests, against the refits that they stand for."""

import numpy as np
import polars as pl
import pytest
from twins import close

import hetreg as hr

FORMULA = "y ~ a + b"


@pytest.mark.parametrize("options", [{}, {"absorb": "g"}, {"weight_kind": "frequency"}], ids=str)
def test_influence_equals_leaving_a_row_out(data, options):
    rows = data.assign(w=np.ceil(data.w), a=data.a.where(data.index != 7)).sample(
        frac=1, random_state=0
    )
    fit = hr.wls(FORMULA, rows, weights="w", cov="classical", **options)
    table, is_counted = fit.influence(), "weight_kind" in options
    assert table.index.equals(rows.index)
    assert table.loc[7].isna().all()
    for label in (0, 31, 149):
        w = rows.w.where(rows.index != label, rows.w - 1 if is_counted else 0)
        without, own = (
            hr.wls(FORMULA, rows, weights=w, cov="classical", **options),
            table.loc[label],
        )
        shift = fit.coef - without.coef
        close(own[-len(shift) :], shift / (fit.se / fit.sigma * without.sigma), rtol=1e-7)
        moved = np.nansum(rows.w * (fit.fitted - without.predict(rows)) ** 2)
        close(own.cooks_distance, moved / fit.rank / fit.sigma**2, rtol=1e-7)
        close(own.studentized, own.weighted_resid / without.sigma / np.sqrt(1 - own.leverage))
        close(own.standardised, own.studentized * without.sigma / fit.sigma)


def test_a_frame_of_predictions_keeps_the_index(data):
    new = data.iloc[[9, 3]]
    fit = hr.wls(FORMULA, data, weights="w")
    frame = fit.predict_frame(new, "prediction", weights="w")
    assert frame.index.tolist() == [9, 3]
    close(frame.prediction, fit.predict()[[9, 3]])
    close(frame.std_error, fit.contrast(np.column_stack([[1, 1], new.a, new.b])).se)
    close(frame[["lower", "upper"]], fit.predict_interval(new, weights="w"))
    assert isinstance(fit.predict_frame(pl.from_pandas(new)), pl.DataFrame)


@pytest.mark.parametrize(
    "estimate",
    [
        lambda data: hr.transformed(FORMULA, data),
        lambda data: hr.quantile(FORMULA, data),
        lambda data: hr.location_scale(FORMULA, data, scale="~ a"),
        lambda data: hr.iv("y ~ a + [b ~ I(b^3)]", data),
    ],
)
def test_every_fit_predicts_its_own_rows_and_a_frame(data, estimate):
    fit = estimate(data)
    close(fit.predict(), fit.predict(data))
    frame = fit.predict_frame(data[:5], level=0.01)
    close(frame.prediction, fit.predict(data[:5]))
    close(frame.upper - frame.lower, 0.0251 * frame.std_error, rtol=0.03)


def test_several_quantiles_and_weighted_transforms_predict_their_own_rows(data):
    fits = hr.quantile(FORMULA, data, q=[0.52, 0.48, 0.5])
    close(fits.predict(), fits.predict(data))
    logged = hr.transformed(FORMULA, data, weights="w")
    close(logged.predict(), logged.predict(data, weights="w"))


@pytest.mark.parametrize(
    "options", [{}, {"cov": "classical"}, {"absorb": "g", "cluster": "site"}], ids=str
)
def test_reset_is_the_wald_test_of_added_powers(data, options):
    fit = hr.wls(FORMULA, data, weights="w", **options)
    larger = hr.wls(
        f"{FORMULA} + I(f^2) + I(f^3)", data.assign(f=fit.fitted), weights="w", **options
    )
    close(hr.reset(fit).pvalue, larger.wald("I(f^2), I(f^3)").pvalue, rtol=1e-6)
    with pytest.raises(hr.DataError, match="nothing to test"):
        hr.reset(hr.ols("y ~ g", data))


def test_the_f_forms_test_the_regression_of_the_squares(data):
    fit = hr.ols(FORMULA, data)
    squares = data.assign(u=fit.resid**2)
    for test, terms in ((hr.breusch_pagan, "a + b"), (hr.white, "a * b + I(a^2) + I(b^2)")):
        expected, found = hr.ols(f"u ~ {terms}", squares, cov="classical").f_test, test(fit).f_test
        close(
            [found.statistic, found.pvalue, *found.df],
            [expected.statistic, expected.pvalue, *expected.df],
        )


def test_information_criteria_count_sigma(data):
    fit = hr.wls(FORMULA, data, weights="w")
    close([fit.aic, fit.bic], np.array([2, np.log(150)]) * 4 - 2 * fit.loglik)


def test_an_expression_stands_for_a_column_of_numbers(data):
    expected = hr.wls(FORMULA, data, weights=1 / data.w)
    for rows in (data, lambda: [data[:70], data[70:]]):
        close(hr.wls(FORMULA, rows, weights="1/w").se, expected.se)
    close(hr.gls(FORMULA, data, variances="sqrt(w)^2").coef, expected.coef)
    close(
        expected.predict_interval(data, weights="1/w"),
        expected.predict_interval(data, weights=1 / data.w),
    )
    close(hr.batch.wls(FORMULA, data.assign(k=0), by="k", weights="1/w").se[0], expected.se)
    for weights, cause in (
        ("1/ww", "no column 'ww'"),
        ("log(w - 1)", "infinite or undefined|positive"),
        ("my w", "no column 'my w'"),
    ):
        with pytest.raises(hr.DataError, match=cause):
            hr.wls(FORMULA, data, weights=weights)


def test_messages_point_the_right_way(data):
    with pytest.raises(TypeError, match=r"wls\(\) takes them"):
        hr.ols(FORMULA, data, weights="w")
    fit = hr.ols(FORMULA, data)
    data["later"] = data.site
    with pytest.raises(hr.DataError, match="added later: pass its values"):
        fit.with_cov(cluster="later")


def test_diagnose_names_rows_by_their_index(data):
    fit = hr.ols(FORMULA, data.set_axis([f"P{i}" for i in data.index[::-1]]))
    most_influential = hr.diagnose(fit).summary().partition("Most influential")[2].splitlines()[1]
    assert most_influential.startswith(f"row {fit.influence().cooks_distance.idxmax()} ")
