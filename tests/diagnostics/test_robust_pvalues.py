import itertools
import pickle

import numpy as np
import pytest
from scipy import stats
from twins import close, with_constant

import hetreg as hr

FORMULA = "y ~ a + b"
SCORE_TESTS = [
    hr.breusch_pagan,
    hr.cook_weisberg,
    hr.white,
    lambda fit: hr.white(fit, fitted=True),
    lambda fit: hr.breusch_pagan(fit, "~ log(a) + C(stratum)"),
]
ALL_TESTS = [
    *SCORE_TESTS,
    lambda fit: hr.goldfeld_quandt(fit, "stratum"),
    lambda fit: hr.equal_variances(fit, "g"),
]


def test_reference_has_the_moments_of_all_permutations(rng):
    X, y, w = rng.lognormal(size=(7, 2)), rng.standard_t(2, 7), rng.lognormal(size=7)
    fit = hr.wls(X, y, weights=w)
    u = w * fit.resid**2 / (1 - fit.leverage)
    orders = np.array(list(itertools.permutations(u - u.mean())))
    basis = np.linalg.qr(with_constant(X))[0][:, 1:]
    r2 = ((orders @ basis) ** 2).sum(axis=1) / (7 * u.var())
    observed = r2[0] / (1 + (basis**2).sum(axis=1) @ fit.leverage / 4)
    size = r2.mean() * (1 - r2.mean()) / r2.var() - 1
    sizes = np.array([size, max(size, 3)])  # 3 for normal rows
    expected = stats.beta.sf(observed, r2.mean() * sizes, (1 - r2.mean()) * sizes).max()
    close(hr.breusch_pagan(fit).robust_pvalue, expected)


def test_goldfeld_quandt_scales_its_degrees_of_freedom(data):
    fit = hr.ols(FORMULA, data)
    u, test = fit.resid**2 / (1 - fit.leverage), hr.goldfeld_quandt(fit, "b")
    df = np.divide(test.df, (np.mean(u**2) / u.mean() ** 2 - 1) / 2)
    close(test.robust_pvalue, stats.f.sf(test.statistic, *df))


@pytest.mark.parametrize("test", ALL_TESTS)
@pytest.mark.parametrize("absorb", [None, "site"])
def test_frequency_weights_equal_repeated_rows(data, test, absorb):
    data["n"] = np.arange(150) % 4
    data.loc[5, "b"] = np.nan
    weighted = hr.wls(FORMULA, data, weights="n", weight_kind="frequency", absorb=absorb)
    repeated = hr.ols(FORMULA, data.loc[data.index.repeat(data.n)], absorb=absorb)
    close(test(weighted).robust_pvalue, test(repeated).robust_pvalue)


@pytest.mark.parametrize("test", SCORE_TESTS)
@pytest.mark.parametrize("absorb", [None, "site"])
def test_streams(data, test, absorb):
    data.loc[5, "y"] = np.nan
    options = {"weights": "w", "absorb": absorb}
    streamed = hr.stream.wls(FORMULA, [data[:40], data[40:]], **options)
    close(test(streamed).robust_pvalue, test(hr.wls(FORMULA, data, **options)).robust_pvalue)


@pytest.mark.filterwarnings("ignore::hetreg.HetregWarning")
@pytest.mark.parametrize("test", SCORE_TESTS)
@pytest.mark.parametrize(
    "options",
    [{}, {"weight_kind": "frequency"}, {"absorb": "stratum"}, {"intercept": False}],
    ids=str,
)
def test_batches(data, test, options):
    data["w"] = np.ceil(data.w)
    data.loc[0, ["g", "y"]] = ("x", np.inf)
    data.loc[1, ["g", "w"]] = ("y", -1)
    data.loc[2, "a"], data.loc[3, "w"] = np.nan, 0
    data["b"] += 1e6 * options.get("intercept", True)
    fits = hr.batch.wls(FORMULA, data, by="g", weights="w", **options)
    pvalues = test(fits).robust_pvalue
    close(pvalues[:3], [test(fits[key]).robust_pvalue for key in fits.keys[:3]], rtol=1e-6)
    assert np.isnan(pvalues[3:]).all()


@pytest.mark.filterwarnings("ignore::hetreg.HetregWarning")
def test_a_row_that_fits_itself_is_left_out(data):
    data["first"] = data.index == 0
    fit, without = hr.ols("y ~ a + first", data), hr.ols("y ~ a", data[1:])
    expected = hr.breusch_pagan(without).robust_pvalue
    close(hr.breusch_pagan(fit).robust_pvalue, expected)
    close(hr.diagnose(fit).tests["breusch_pagan"].robust_pvalue, expected)
    batch = hr.batch.ols("y ~ a + first", data, by=np.zeros(150))
    close(hr.breusch_pagan(batch).robust_pvalue, [expected])


@pytest.mark.parametrize("test", ALL_TESTS)
def test_changed_rows_are_noticed(data, test):
    rows = {name: data[name].to_numpy(copy=True) for name in data}
    unread, read, saved = (test(hr.ols(FORMULA, rows)) for _ in range(3))
    expected, saved = read.robust_pvalue, pickle.dumps(saved)
    rows["y"][0] += 1
    assert read.robust_pvalue == pickle.loads(saved).robust_pvalue == expected
    assert len(saved) < 1000
    assert "Robust p" in repr(read)
    assert "changed" in repr(unread)
    with pytest.raises(hr.DataError, match="changed"):
        _ = unread.robust_pvalue


@pytest.mark.parametrize("by", [None, "g"])
def test_a_changed_z_is_noticed(data, by):
    z = data.w.to_numpy(copy=True)
    test = hr.breusch_pagan(hr.batch.ols(FORMULA, data, by=by) if by else hr.ols(FORMULA, data), z)
    z[:10] += 1
    with pytest.raises(hr.DataError, match="changed"):
        _ = test.robust_pvalue


def test_level_under_heavy_tails_and_skewed_predictors(rng):
    X, y = rng.lognormal(size=(2000, 100, 2)), rng.standard_t(5, (2000, 100))
    fits = hr.batch.ols(X, y + X[..., 0])
    assert np.mean(hr.cook_weisberg(fits).pvalue < 0.05) > 0.08
    for test in (hr.breusch_pagan, hr.cook_weisberg, hr.white):
        assert 0.025 < np.mean(test(fits).robust_pvalue < 0.05) < 0.07


def test_level_in_absorbed_pairs(rng):
    pairs, pvalues = np.arange(200) // 2, []
    for _ in range(400):
        x = rng.normal(size=(100, 3))[pairs] + 0.2 * rng.normal(size=(200, 3))
        fit = hr.ols(x, rng.normal(size=200), absorb=pairs, cov="classical")
        test = hr.breusch_pagan(fit)
        pvalues.append([test.pvalue, test.robust_pvalue])
    textbook, robust = np.mean(np.array(pvalues) < 0.05, axis=0)
    assert 0.02 < robust < 0.08 < 0.15 < textbook


def test_the_verdict_rests_on_the_robust_pvalues(data, rng):
    fit = hr.wls(FORMULA, data, weights="w")
    diagnosis = pickle.loads(pickle.dumps(hr.diagnose(fit)))
    for name in ("breusch_pagan", "cook_weisberg", "white"):
        close(diagnosis.tests[name].robust_pvalue, getattr(hr, name)(fit).robust_pvalue)
    close(diagnosis.drivers["b"][1].robust_pvalue, hr.breusch_pagan(fit, "~ b").robust_pvalue)
    x, e = rng.uniform(1, 3, 500), rng.normal(size=500)
    rising, level = hr.diagnose(hr.ols(x, x * e)), hr.diagnose(hr.ols(x, e))
    assert rising.heteroskedastic is True
    assert level.heteroskedastic is False
    assert "fgls" in rising.summary()


@pytest.mark.parametrize(
    ("factor", "words"), [(0.01, "too small"), (100, "too large"), (1, "no clear")]
)
def test_known_variances_are_tested(rng, factor, words):
    x, v = rng.normal(size=300), rng.uniform(1, 4, 300)
    fit = hr.gls(x, np.sqrt(v) * rng.normal(size=300), variances=factor * v)
    diagnosis = hr.diagnose(fit)
    close(diagnosis.tests["known_variances"].statistic, (fit.resid**2 / (factor * v)).sum())
    close(diagnosis.classical_se, fit.se)
    assert diagnosis.heteroskedastic == (factor != 1)
    assert words in diagnosis.summary()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cov": "HC1"},
        {"cluster": "site"},
        {"cluster": ["site", "stratum"]},
        {"absorb": "site"},
        {"absorb": np.arange(150) // 3},
        {"absorb": "g", "cluster": "site"},
        {"cluster": "site", "strata": "stratum", "weight_kind": "probability"},
    ],
)
def test_curvature_uses_the_fits_covariance(data, options):
    tests = hr.curvature(hr.wls(FORMULA, data, weights="w", **options))
    added = hr.wls(f"{FORMULA} + I(b^2)", data, weights="w", **options)
    close([tests.statistic[1], tests.pvalue[1]], [added.tvalue[-1], added.pvalue[-1]])


def test_curvature_of_a_fit_whose_covariance_does_not_carry_over(data):
    default = hr.curvature(hr.ols(FORMULA, data))
    close(hr.curvature(hr.ols(FORMULA, data, cov="none")).pvalue, default.pvalue)
    feasible = hr.fgls(FORMULA, data, groups="g")
    same_weights = hr.wls(FORMULA, data, weights=1 / data.g.map(feasible.variances))
    close(hr.curvature(feasible).pvalue, hr.curvature(same_weights).pvalue)
