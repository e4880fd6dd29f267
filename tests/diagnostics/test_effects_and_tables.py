"""Effects and tables give the whole answer, or say why they cannot."""

import numpy as np
import pandas as pd
import pytest

import hetreg as hr


@pytest.fixture
def rows():
    x, z, y = np.random.default_rng(0).normal(size=(3, 60))
    return pd.DataFrame({"x": x, "z": z, "y": y, "g": list("abc") * 20, "t": np.arange(60) // 12})


@pytest.mark.parametrize("absorbed", ["g", "t + g", "g:t"])
def test_the_effect_of_an_absorbed_variable_is_refused(rows, absorbed):
    fit = hr.ols(f"y ~ x + x:g | {absorbed}", rows)
    with pytest.raises(hr.DataError, match="effect of 'g' is absorbed"):
        hr.slopes(fit, "g")
    assert hr.slopes(fit, "x", at={"g": "a"}).coef == pytest.approx(fit["x"].coef)


@pytest.mark.parametrize("effect", [hr.slopes, hr.margins])
@pytest.mark.parametrize("name", ["x", "z"])
@pytest.mark.parametrize("value", ["high", [None], np.nan, [1, np.inf]])
def test_a_number_is_set_to_finite_numbers(rows, effect, name, value):
    with pytest.raises(hr.DataError, match=f"at must give '{name}' finite numbers"):
        effect(hr.ols("y ~ x + z", rows), "x", at={name: value})


def test_slopes_that_would_mislead(rows):
    with pytest.raises(hr.DataError, match="both by and at"):
        hr.slopes(hr.ols("y ~ x * g", rows), "x", by="g", at={"g": "a"})
    with pytest.raises(hr.DataError, match="flat in 'x'"):
        hr.slopes(hr.ols("y ~ I(x > 0)", rows), "x")


def test_margins_by_takes_names(rows):
    fit = hr.ols("y ~ x * g", rows)
    assert str(hr.margins(fit, "x", by=None)) == str(hr.margins(fit, "x"))
    with pytest.raises(hr.DataError, match="by must name"):
        hr.margins(fit, "x", by=rows.g)


def test_margins_warn_of_unknown_errors(rows):
    rows.loc[0, "g"] = "alone"
    with pytest.warns(hr.HetregWarning, match="NaN"):
        fit = hr.ols("y ~ x + g", rows, cov="HC1")
    with pytest.warns(hr.HetregWarning, match="margins get NaN errors"):
        assert np.isnan(hr.margins(fit, "g").se).sum() == 1


def test_a_table_takes_none_and_single_values(rows):
    fits = [hr.ols("y ~ x", rows)]
    table = hr.compare_fits(fits, stars=0.05, caption=None, notes=None)
    assert str(table) == str(hr.compare_fits(fits, stars=[0.05]))
    with pytest.raises(hr.DataError, match="labels must be a dict"):
        hr.compare_fits(fits, labels=["Dose"])
    with pytest.raises(hr.DataError, match="no fit has 1"):
        hr.compare_fits(fits, keep=1)


def test_a_table_tells_bandwidths_apart(rows):
    fits = [hr.ols("y ~ x", rows, cov=hr.cov.NeweyWest(lags=lags)) for lags in (2, 5)]
    cells = hr.compare_fits(fits).frame().set_index("term").loc["Bandwidth"]
    assert list(cells) == ["2 lags", "5 lags"]


def test_inverse_prediction_asks_for_variances_that_it_cannot_compute(rows):
    fit = hr.fgls("y ~ x", rows.assign(y=rows.y + 5 * rows.x), groups="g")
    with pytest.raises(hr.DataError, match="pass variances="):
        hr.inverse_predict(fit, 1)
    assert np.isfinite(hr.inverse_predict(fit, 1, variances=1).to_numpy()).all()


def test_an_interaction_has_one_row_in_either_order(rows):
    fits = [hr.ols(formula, rows) for formula in ("y ~ x * z", "y ~ z * x")]
    table = hr.compare_fits(fits, keep="z:x").frame()
    assert table.iloc[0, 1] == table.iloc[0, 2] != ""
    assert table.term[2] == "Covariance"
    assert ":" not in str(hr.compare_fits(fits, drop="z:x"))


@pytest.mark.parametrize("factor", ["g", "C(g)"])
def test_an_interaction_joins_the_labels_of_its_sides(rows, factor):
    fit, labels = hr.ols(f"y ~ x * {factor} + x:z", rows), {"x": "Dose", "g": "Arm"}
    table, times = hr.compare_fits([fit], labels=labels), "\N{MULTIPLICATION SIGN}"
    assert {f"Dose {times} Arm: b", f"Dose {times} z"} <= set(table.frame().term)
    assert r"\times" in table.latex()
    assert "Both" in str(hr.compare_fits([fit], labels=labels | {"x:z": "Both"}))


def test_instruments_in_another_estimator_point_to_iv(rows):
    with pytest.raises(hr.DataError, match="Only iv takes"):
        hr.ols("y ~ [x ~ z]", rows)
