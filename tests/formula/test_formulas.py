import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from twins import close

import hetreg as hr


def test_formulas_match_r(data, r, as_frame):
    for formula, coef in r["formulas"].items():
        close(hr.ols(formula, as_frame(data)).coef, coef)
    close(hr.ols("y ~ bs(a, df=5)", as_frame(data)).fitted, r["spline_fitted"])


def test_names_agree_across_libraries(data, as_frame):
    data["flag"] = data.b > 0
    data.loc[0, "site"] = np.nan
    few = as_frame(data[data.site.fillna(1) < 3])
    fit = hr.ols("y ~ flag + a:g + C(site > 6) + C(site)", few, cov="classical")
    assert fit.names == (
        "Intercept",
        "flag",
        "C(site)[T.2]",
        "a:g[east]",
        "a:g[north]",
        "a:g[west]",
    )


def test_transforms_learn_from_kept_rows_and_remember(data):
    data.loc[0, "a"], data.loc[data.a.idxmax(), "y"] = np.nan, np.nan
    kept = data.dropna()
    by_hand = np.column_stack(
        [(kept.a - kept.a.mean()) / np.ptp(kept.a), ((kept.b - kept.b.mean()) / kept.b.std()) ** 2]
    )
    fit = hr.ols("y ~ rescale01(a) + I(scale(center(b))^2)", data)
    close(fit.coef, hr.ols(by_hand, kept.y).coef)
    close(fit.predict(kept[:2]), fit.fitted[kept.index[:2]])


def test_contrasts_and_levels(data):
    means = data.groupby("g").y.mean()
    close(hr.ols("y ~ C(g, contr.sum)", data).coef[0], means.mean())
    close(hr.ols("y ~ C(g, Treatment('west'))", data).coef[0], means["west"])
    close(hr.ols("y ~ C(g, levels=['north', 'up', 'west', 'east'])", data).coef[0], means["north"])
    with pytest.raises(hr.DataError, match="'west'"):
        hr.ols("y ~ C(g, levels=['north', 'east'])", data)


def test_unused_levels_vanish_and_declared_order_holds(data):
    order = ["unused", "west", "north", "east"]
    for frame in (
        data.assign(g=pd.Categorical(data.g, order)),
        pl.from_pandas(data).cast({"g": pl.Enum(order)}),
    ):
        assert hr.ols("y ~ g", frame).names == ("Intercept", "g[T.north]", "g[T.east]")


def test_unseen_category(data, as_frame):
    with pytest.raises(hr.DataError, match="'south'"):
        hr.ols("y ~ g", data).predict(as_frame(pd.DataFrame({"g": ["east", "south"]})))


@pytest.mark.parametrize("pattern", ["{},5", "{}%", "0401{}", "n/a"])
def test_numbers_read_as_text_are_refused(data, as_frame, pattern):
    data["text"] = [pattern.format(1), *map(str, data.site[1:])]
    with pytest.raises(hr.DataError, match=r"'text'.*C\(text\)"):
        hr.ols("y ~ text", as_frame(data))
    assert hr.ols("y ~ C(text)", as_frame(data), cov="classical").rank == 13


def test_dates_and_huge_integers_as_levels(data, as_frame):
    expected = hr.ols("y ~ C(site)", data).se
    data["day"] = pd.Timestamp("2020-11-03") + pd.to_timedelta(data.site, unit="D")
    data["id"] = 2**62 + data.site
    close(hr.ols("y ~ C(id)", as_frame(data)).se, expected)
    fit = hr.ols("y ~ C(day)", as_frame(data))
    close(fit.se, expected)
    close(fit.predict(pl.DataFrame({"day": [datetime.date(2020, 11, 4)]})), fit.coef[0])
    with pytest.raises(hr.DataError, match=r"C\(day\)"):
        hr.ols("y ~ day", as_frame(data))


def test_float_nan_in_polars_is_missing(data):
    data.loc[3, "a"] = np.nan
    assert hr.ols("y ~ center(a)", pl.from_pandas(data, nan_to_null=False)).n_dropped == 1


def test_integer_products_do_not_overflow(data, as_frame):
    data["i"], data["j"] = data.site * 4_000_000_000, (data.stratum + 1) * 4_000_000_000
    expected = hr.ols(np.column_stack([data.i * 1.0 * data.j, data.i**2.0]), data.y).pvalue
    close(hr.ols("y ~ i:j + I(i^2)", as_frame(data)).pvalue, expected[[0, 2, 1]])


def test_powers_mean_what_they_do_in_r(data):
    close(hr.ols("y ~ I(1 + site^2)", data).coef, hr.ols(1 + data.site**2, data.y).coef)
    close(hr.ols("y ~ exp10(b)", data).coef, hr.ols(10**data.b, data.y).coef)


def test_dot_quoted_and_dotted_names(data):
    renamed = data[["y", "a", "b", "w"]].rename(columns={"a": "año 1", "b": "b.c"})
    assert hr.wls("y ~ .", renamed, weights="w").names == ("Intercept", "año 1", "b.c")
    expected = hr.ols("y ~ log(a) + exp(b)", data).coef
    close(hr.ols("y ~ log(`año 1`) + exp(b.c)", renamed).coef, expected)


def test_text_and_booleans_in_expressions(data, as_frame):
    data["up"], data["big"] = data.b > 0, data.a > 1
    X = np.column_stack([data.g == "east", data.up & data.big])
    fit = hr.ols("y ~ I(g == 'east') + I(up & big)", as_frame(data))
    close(fit.coef, hr.ols(X, data.y).coef)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a^2", r"I\(a\^2\)"),
        ("y ~ local", "no column 'local'"),
        ("y ~ log(local)", "no column 'local'"),
        ("y ~ log(b)", r"log\(b\) is infinite or undefined in row"),
        ("y ~ I(a - np.mean(a))", "stand alone"),
        ("y ~ log(g)", "'g' does not hold numbers"),
        ("g ~ a", "must hold numbers"),
        ("y + b ~ a", "one response"),
        ("y ~ a | g | site", "columns to absorb"),
        ("~ a", "response"),
        ("y ~ a +* b", "cannot parse"),
        ("y ~ 0", "no predictors"),
        ("y ~ C(a):C(b)", "limit"),
        ("y ~ scale(0 * a)", "distinct"),
    ],
)
def test_bad_formulas(data, formula, message):
    local = data.a  # noqa: F841
    with pytest.raises(hr.DataError, match=message):
        hr.ols(formula, data)


def test_truth_values_count_as_numbers(data):
    data["up"] = (data.b > 0).astype(object).where(data.index > 0)
    X = np.column_stack([1.0 * (data.a > 1) + (data.a > 2), np.exp(1.0 * (data.b <= 0))])[1:]
    close(hr.ols("y ~ I((a > 1) + (a > 2)) + exp(~up)", data).coef, hr.ols(X, data.y[1:]).coef)
    with pytest.raises(hr.DataError, match="orders the categories"):
        hr.ols("y ~ I(g > 'east')", data.astype({"g": "category"}))


def test_an_empty_cell_has_no_prediction(data):
    rows = data[(data.g != "west") | (data.stratum != 2)]
    unseen = ((data.g == "west") & (data.stratum == 2)).to_numpy()
    with pytest.warns(hr.HetregWarning):
        fits = [hr.ols("y ~ g * C(stratum)", rows), hr.batch.ols("y ~ g", rows, by="stratum")]
        for fit in fits:
            np.testing.assert_array_equal(np.isnan(fit.predict(data)), unseen)


def test_one_row_of_scalars_and_dates_of_any_type(data):
    data["day"] = pd.Timestamp("2020-11-03") + pd.to_timedelta(data.stratum, unit="D")
    fit = hr.ols("y ~ a + C(day)", data)
    close(fit.predict({"a": [0], "day": [datetime.date(2020, 11, 3)]}), fit.coef[0])
    close(
        hr.ols("y ~ a + g", data).predict({"a": 0, "g": "east"}), hr.ols("y ~ a + g", data).coef[0]
    )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y - a ~ b", r"write I\(y - a\)"),
        ("log(y) - 1 ~ b", "one response"),
        ("y ~ . - sight", "did you mean 'site'"),
        ("y ~ a + b - (b + bb)", "no column 'bb'"),
        ("y ~ log(a, w)", "takes 1 argument"),
        ("y ~ I(~a > 1)", "brackets"),
        ("y ~ factor(site)", r"write C\(g\)"),
    ],
)
def test_what_r_would_read_otherwise_is_refused(data, formula, message):
    with pytest.raises(hr.DataError, match=message):
        hr.ols(formula, data)


@pytest.mark.parametrize("spline", ["bs", "cr", "cc"])
def test_a_spline_has_its_degrees_of_freedom_beside_the_intercept(data, spline):
    assert hr.ols(f"y ~ {spline}(b, df=4)", data).rank == 5


def test_an_interaction_is_named_in_either_order(data):
    fit = hr.ols("y ~ a * g", data)
    assert fit.wald("g:a").statistic == fit.wald("a:g").statistic


def test_one_formula_on_data_of_other_types(data):
    for formula in ("y ~ site + log(a)", "y ~ I(site)", "y ~ np.where(b > 0, site, site)"):
        as_numbers = hr.ols(formula, data)
        as_text = hr.ols(formula, data.assign(site=data.g))
        assert as_text.rank == as_numbers.rank + 1
