import numpy as np
import pytest
from scipy import stats
from twins import close, simulate

import hetreg as hr

FORMULA = "y ~ a + b"
SCORE_TESTS = [hr.breusch_pagan, hr.cook_weisberg, hr.white, lambda f: hr.white(f, fitted=True)]
ALL_TESTS = [
    *SCORE_TESTS,
    lambda fit: hr.breusch_pagan(fit, "~ log(a) + g", studentize=False),
    lambda fit: hr.goldfeld_quandt(fit, "stratum"),
    lambda fit: hr.equal_variances(fit, "g"),
    hr.curvature,
    hr.spread_level,
]


def pair(test):
    return [test.statistic, test.pvalue]


@pytest.mark.parametrize("model", ["ols", "wls"])
def test_matches_car(data, r, model, as_frame):
    frame, expected = as_frame(data), r["diagnostics"][model]
    fit = hr.ols(FORMULA, frame) if model == "ols" else hr.wls(FORMULA, frame, weights="w")
    close(pair(hr.cook_weisberg(fit)), expected["cook_weisberg"])
    close(pair(hr.breusch_pagan(fit, studentize=False)), expected["original_breusch_pagan"])
    close(pair(hr.equal_variances(fit, "g")), expected["levene"])
    close(np.transpose(pair(hr.curvature(fit.with_cov("classical")))), expected["curvature"])
    close(hr.vif(fit), expected["vif"])
    close(1 - hr.spread_level(fit).power, expected["spread_slope"])
    top = hr.diagnose(fit, rows=3).influential
    assert top["row"].tolist() == np.argsort(expected["cooks"])[:-4:-1].tolist()
    close(top["cooks_distance"], np.take(expected["cooks"], top["row"]))
    close(top["studentized"], np.take(expected["studentized"], top["row"]))


def test_matches_lmtest(data, r):
    fit = hr.ols(FORMULA, data)
    close(pair(hr.breusch_pagan(fit)), r["breusch_pagan"])
    close(pair(hr.white(fit)), r["white"])
    test = hr.goldfeld_quandt(fit, "a", drop=0.25)
    close([*pair(test), *test.df], r["goldfeld_quandt"])
    assert "studentized" in hr.breusch_pagan(fit).method
    assert "original" in repr(hr.breusch_pagan(fit, studentize=False))


def test_goldfeld_quandt_on_an_uneven_split(data):
    data["low"] = (data.a < data.a.quantile(0.2)) * data.b  # estimable at the low end only
    fit = hr.ols("y ~ a + low", data)
    test, ordered = hr.goldfeld_quandt(fit, "a", drop=9), data.sort_values("a")
    assert test.df == (71 - 2, 70 - 3)
    ratio = (hr.ols("y ~ a", ordered[-71:]).sigma / hr.ols("y ~ a + low", ordered[:70]).sigma) ** 2
    close(pair(test), [ratio, stats.f.sf(ratio, 69, 67)])
    close(hr.goldfeld_quandt(fit, "a", 9, "less").pvalue, 1 - test.pvalue)
    with pytest.raises(TypeError, match="order_by"):
        hr.goldfeld_quandt(fit)


@pytest.mark.parametrize("test", ALL_TESTS)
def test_frequency_weights_zero_weights_and_missing_rows(data, test):
    data["n"] = np.arange(150) % 4
    data.loc[5, "b"] = np.nan
    weighted = hr.wls(FORMULA, data, weights="n", weight_kind="frequency")
    close(pair(test(weighted)), pair(test(hr.ols(FORMULA, data.loc[data.index.repeat(data.n)]))))
    data["w"] *= data.n > 0
    fits = [hr.wls(FORMULA, rows, weights="w") for rows in (data, data[data.w > 0].dropna())]
    close(*(pair(test(fit)) for fit in fits))


@pytest.mark.parametrize("test", [*SCORE_TESTS, hr.curvature])
def test_offsets_and_units_change_nothing(test):
    X, y, _ = simulate(300, 2)
    moved = X + [1.7e9, 0]
    plain = hr.ols(moved - [1.7e9, 0], y)
    close(test(hr.ols(moved * [1, 1e100], y * 1e-100)).statistic, test(plain).statistic, rtol=1e-8)


@pytest.mark.filterwarnings("ignore:collinear")
def test_degrees_of_freedom_come_from_the_rank(data):
    data["year"] = 2000 + data.site + data.w
    expected = {"y ~ a + g": (3, 6), "y ~ 0 + a + g": (3, 6), "y ~ a + I(2 * a)": (1, 2)}
    expected |= {
        "y ~ 0 + a": (1, 2),
        "y ~ year + I(year^2)": (2, 4),
        "y ~ a + b + w + site": (4, 14),
    }
    for formula, df in expected.items():
        fit = hr.ols(formula, data)
        assert (hr.breusch_pagan(fit).df, hr.white(fit).df) == df
    assert np.isnan(hr.curvature(hr.ols("y ~ a + g", data)).statistic).tolist() == [0, 1, 1, 0]


def test_each_test_holds_its_size_after_a_correct_weighted_fit(rng):
    n, samples = 200, 500
    rows = {"a": rng.uniform(1, 3, n), "b": rng.random(n), "g": rng.choice(list("pqr"), n)}
    rows |= {"stratum": rng.random(n), "w": rows["a"] ** -4}
    pvalues = []
    for _ in range(samples):
        rows["y"] = 40 + 9 * rows["a"] + rng.standard_normal(n) * rows["a"] ** 2
        fit = hr.wls(FORMULA, rows, weights="w")
        pvalues.append(np.hstack([test(fit).pvalue for test in ALL_TESTS]))
    close((np.array(pvalues) < 0.05).mean(axis=0), 0.05, rtol=0, atol=0.025)
    assert hr.breusch_pagan(hr.ols(FORMULA, rows)).pvalue < 1e-4


def test_z_in_every_form(data):
    data.loc[0, "a"] = np.nan
    fit = hr.ols(FORMULA, data)
    expected = hr.breusch_pagan(fit, "~ a").statistic
    for z in ("a", "~ 0 + a", data.a, data[["a"]], np.column_stack([data.a, np.ones(150)])):
        close(hr.breusch_pagan(fit, z).statistic, expected)
    with pytest.raises(hr.DataError, match="z is missing in 1 of"):
        hr.breusch_pagan(fit, data.b.where(data.index != 3))
    with pytest.raises(hr.DataError, match="149 rows"):
        hr.breusch_pagan(fit, data.a.dropna().to_numpy())


@pytest.mark.parametrize("test", ALL_TESTS)
def test_refusals(data, test):
    if test is not hr.curvature:
        with pytest.raises(hr.DataError, match="probability"):
            test(hr.wls(FORMULA, data, weights="w", weight_kind="probability"))
    rows = {name: data[name].to_numpy(copy=True) for name in data}
    fit = hr.ols(FORMULA, rows)
    rows["y"][0] += 1
    with pytest.raises(hr.DataError, match="changed"):
        test(fit)


def test_white_refuses_hundreds_of_dummies(rng):
    fit = hr.ols("y ~ C(g)", {"y": rng.random(3000), "g": np.arange(3000) % 300})
    with pytest.raises(hr.DataError, match="fitted=True"):
        hr.white(fit)
    assert "fitted" in hr.diagnose(fit).tests["white"].method


@pytest.mark.filterwarnings("ignore::hetreg.HetregWarning")
@pytest.mark.parametrize("test", [*SCORE_TESTS, lambda fit: hr.cook_weisberg(fit, "~ log(w)")])
@pytest.mark.parametrize("kind", ["precision", "frequency"])
def test_batches(data, test, kind):
    data["w"] = np.ceil(data.w)
    data.loc[0, ["g", "y"]] = ("x", np.inf)
    data.loc[1, ["g", "w"]] = ("y", -1)
    data.loc[2, "a"] = np.nan
    fits = hr.batch.wls(FORMULA, data, by="g", weights="w", weight_kind=kind)
    result = test(fits)
    close(result.pvalue[:3], [test(fits[key]).pvalue for key in fits.keys[:3]])
    assert np.isnan(result.pvalue[3:]).all()
    assert "of 3 fits" in repr(result)


def test_batch_of_responses():
    X, y, w = simulate(80, 2)
    result = hr.white(hr.batch.ols(X, np.column_stack([y, w])))
    close(result.statistic, [hr.white(hr.ols(X, v)).statistic for v in (y, w)])


def test_diagnose(data):
    fit = hr.ols(FORMULA, data, cov="classical")
    found = hr.diagnose(fit)
    for name in ("breusch_pagan", "cook_weisberg", "white"):
        close(pair(found.tests[name]), pair(getattr(hr, name)(fit)))
    assert list(found.drivers) == ["a", "b"]
    close(found.drivers["a"][0], np.corrcoef(data.a, fit.resid**2)[0, 1])
    close(found.se_ratio, fit.with_cov("HC3").se / fit.se)
    assert found.high_leverage["row"][0] == fit.leverage.argmax()
    assert "Cook's distance" in repr(found)
    assert len(found.tidy()) == 6
    sample = hr.wls(FORMULA, data, weights="w", weight_kind="probability")
    assert "do not apply" in repr(hr.diagnose(sample))


def test_margins(data):
    fit = hr.wls("y ~ a + I(a^2) + log(w) + g", data, weights="w", cov="HC3")
    found = hr.margins(fit, "a")
    close(found.values, np.percentile(data.a, [10, 25, 50, 75, 90]))
    shares = [(data.g == level).mean() for level in ("north", "west")]
    X = np.array([[1, a, a * a, np.log(data.w.mean()), *shares] for a in found.values])
    close(found.estimate, X @ fit.coef)
    close(
        found.conf_high - found.estimate,
        stats.t.ppf(0.975, 144) * np.diag(X @ fit.vcov @ X.T) ** 0.5,
    )
    close(np.diff(hr.margins(fit, "g").estimate)[0], fit.coef[4])
    assert found.tidy().shape == (5, 6)
    assert "Percentile" in repr(found)
    spelt = [hr.margins(hr.ols(f"y ~ a + {g}", data), "a") for g in ("I(site > 6)", "C(site > 6)")]
    close(spelt[0].estimate, spelt[1].estimate)
    arrays = hr.ols(data[["a", "b"]].to_numpy(), data.y)
    close(hr.margins(arrays, "x1", at=[data.a.mean()]).estimate, data.y.mean())


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 1"])
def test_diagnose_tests_the_weights(rng, formula):
    w, x, e = np.exp(rng.uniform(0, 6, 2000)), *rng.normal(size=(2, 2000))
    wrong = hr.wls(formula, {"x": x, "y": e, "w": w}, weights="w")
    found = hr.diagnose(wrong)
    close(found.tests["weights"].statistic, hr.breusch_pagan(wrong, "~ log(w)").statistic)
    assert "trust heavy rows too much" in found.summary()
    samples = ({"x": x, "y": rng.normal(size=2000) / np.sqrt(w)} for _ in range(200))
    verdicts = [hr.diagnose(hr.wls(formula, rows, weights=w)).summary() for rows in samples]
    assert np.mean(["no clear sign" in verdict for verdict in verdicts]) > 0.91


def test_diagnose_keeps_a_fits_clusters(data):
    fit = hr.ols("y ~ a + b", data, cluster="site")
    close(hr.diagnose(fit).robust_se, fit.se)
