import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from twins import COVS, close

import hetreg as hr

FORMULA = "y ~ a + b"


def fit_of(data, formula=FORMULA, **options):
    return hr.wls(formula, data, weights="w", **options)


def test_clusters_match_clubsandwich(data, r, as_frame):
    fit, expected = fit_of(as_frame(data), cluster="site", cov="CR2"), r["clusters"]
    for cov in ("CR0", "CR1", "CR2", "CR3"):
        close(fit.with_cov(cov).se, expected[cov])
    close(fit.df, expected["df"])
    close([fit.f_test.statistic, fit.f_test.df[1]], expected["joint"])
    close(fit.wald("a").pvalue, fit.pvalue[1])
    close(fit_of(data, cluster=["site", "g"], cov="CR1").se, expected["two_way"])
    rows = fit.with_cov("HC2", df="satterthwaite")
    close(rows.df, expected["row_df"])
    close([rows.f_test.statistic, rows.f_test.df[1]], expected["row_joint"])
    for each in (fit, rows):
        assert pickle.loads(pickle.dumps(each)).summary() == each.summary()


def test_a_clusters_own_dummy(data, r):
    with pytest.warns(hr.HetregWarning, match="single cluster: 'Intercept', 'C"):
        dummies = hr.ols(FORMULA + " + C(site)", data, cluster="site", cov="CR2")
    for fit in (dummies, hr.ols(FORMULA, data, cluster="site", absorb="site", cov="CR2")):
        at = [fit.names.index(name) for name in "ab"]
        close([fit.se[at], fit.df[at]], list(r["own_dummies"].values()), rtol=1e-7)
    assert np.isfinite(dummies.se).sum() == 2
    assert np.isfinite(dummies.predict_interval(data)).all()


@pytest.mark.parametrize(
    ("cov", "absorb"),
    [
        *itertools.product(["CR1", "CR2", "CR3", "auto"], [None, "site", "g"]),
        ("design", None),
        ("design", "g"),
    ],
)
def test_one_treated_cluster_gives_no_error(data, cov, absorb):
    """Its residuals sum to zero, so the usual formulas give an error that is far too small."""
    formula, options = "y ~ treated + a", {"cluster": "site", "cov": cov, "absorb": absorb}
    data["treated"] = (data.site == 9) & (data.index > 75 if absorb == "site" else True)
    with pytest.warns(hr.HetregWarning, match="single cluster: 'treated'$"):
        fit = hr.stream.wls(formula, [data[:60], data[60:]], weights="w", **options)
    assert np.isnan(fit.se).sum() == 1
    with pytest.raises(hr.DataError, match=r"say nothing|within one cluster"):
        hr.wild_bootstrap(fit, "treated")
    data["treated"] |= (data.site == 12) & (data.index > 75)
    assert np.isfinite(fit_of(data, formula, **options).se).all()


def test_more_coefficients_than_clusters_still_have_errors(data):
    assert np.isfinite(fit_of(data, "y ~ a * b + C(site)", cluster=data.index % 4).se[1:3]).all()


def test_a_null_value_is_given_once(data):
    with pytest.raises(hr.DataError, match="already has a right side"):
        fit_of(data).wald("a = 1", 2)
    assert "of a = 2 by" in hr.wild_bootstrap(fit_of(data, cluster="site"), "a", 2).method


@pytest.mark.parametrize(
    ("name", "design"),
    {
        "rows": {},
        "clusters": {"cluster": "site"},
        "strata": {"strata": "stratum"},
        "both": {"cluster": "site", "strata": "stratum"},
    }.items(),
)
def test_surveys_match_svyglm(data, r, name, design):
    options = {"weights": "w", "weight_kind": "probability", "cov": "design", **design}
    for fit in (
        hr.wls(FORMULA, data, **options),
        hr.stream.wls(FORMULA, [data[:50], data[50:]], **options),
    ):
        close(fit.se, r["survey"][name]["se"])
        assert fit.df == r["survey"][name]["df"]


@pytest.mark.parametrize(
    "options", [{"cluster": "site"}, {"cluster": "site", "cov": "CR1"}, {"df": "satterthwaite"}]
)
def test_counts_missing_labels_batches_and_streams(data, options):
    data["w"] = np.arange(150) % 3 * (data.site != 12)
    data.loc[1, "site" if "cluster" in options else "a"] = np.nan
    repeated = data.dropna().loc[lambda d: d.index.repeat(d.w)]
    plain = hr.ols(FORMULA, repeated, **options)
    options = options | {"weights": "w", "weight_kind": "frequency"}
    for fit in (
        hr.wls(FORMULA, data, **options),
        hr.stream.wls(FORMULA, [data[i : i + 20] for i in range(0, 150, 20)], **options),
        hr.batch.wls(FORMULA, data.assign(k=1), by="k", **options),
    ):
        close(fit.pvalue.ravel(), plain.pvalue, rtol=1e-7)


def test_labels_of_any_type(data):
    expected = fit_of(data, cluster="site").se
    for labels in (
        data.site.astype(str),
        2**62 + data.site,
        pd.to_datetime(data.site, unit="D"),
        data.site.tolist(),
    ):
        close(fit_of(data, cluster=labels).se, expected)


def test_too_few_clusters(data):
    with pytest.raises(hr.DataError, match="at least 3"):
        fit_of(data, cluster=data.b > 0)
    for cov in ("CR1", "CR2", "CR3"):
        with pytest.warns(hr.HetregWarning):
            assert np.isnan(fit_of(data, cluster="g", cov=cov).wald(np.eye(3)).pvalue)
    with pytest.warns(hr.HetregWarning, match="3 too_few_clusters"):
        hr.batch.ols(FORMULA, data, by="g", cluster="g")
    with pytest.raises(hr.DataError, match="ignores clusters"):
        fit_of(data, cluster="g", cov="HC3")
    with pytest.raises(hr.DataError, match="missing in 1 of"):
        fit_of(data).with_cov(cluster=data.site.where(data.index > 0))


@pytest.mark.parametrize("cov", COVS)
def test_absorbing_equals_dummies(data, cov):
    data = data[data.site > 1].assign(b=data.b + 1e6)
    fit = fit_of(data, absorb="site", cov=cov)
    dummies = fit_of(data, FORMULA + " + C(site)", cov=cov)
    close(
        [fit.coef, fit.se, fit.pvalue],
        [dummies.coef[1:3], dummies.se[1:3], dummies.pvalue[1:3]],
        1e-7,
    )
    for name in ("leverage", "fitted", "r2_adj", "loglik", "df_resid", "sigma"):
        close(getattr(fit, name), getattr(dummies, name))
    close(fit.r2_within, 1 - (1 - fit.r2) / (1 - fit_of(data, "y ~ C(site)", cov="none").r2))
    close(fit.effects[2], dummies.coef[0])
    loaded = pickle.loads(pickle.dumps(fit))
    close(loaded.predict_interval(data, weights="w"), dummies.predict_interval(data, weights="w"))
    close(
        hr.stream.wls(FORMULA, [data[:70], data[70:]], weights="w", absorb="site", cov=cov).se,
        fit.se,
    )


@pytest.mark.parametrize("cov", ["CR1", "CR2", "CR3"])
def test_absorbed_levels_that_cross_the_clusters(data, cov):
    fit, dummies = (
        fit_of(data, FORMULA + extra, cluster="site", cov=cov, **o)
        for extra, o in (("", {"absorb": "g"}), (" + g", {}))
    )
    close(fit.pvalue, dummies.pvalue[1:3], rtol=1e-7)


def test_absorbing_with_fgls_and_the_diagnostics(data):
    fit, dummies = fit_of(data, absorb="g"), fit_of(data, FORMULA + " + g")
    for test in (
        hr.cook_weisberg,
        hr.spread_level,
        lambda f: hr.goldfeld_quandt(f, "a"),
        lambda f: hr.equal_variances(f, "site"),
    ):
        close(test(fit).statistic, test(dummies).statistic)
    close(hr.white(fit).statistic, hr.breusch_pagan(dummies, "~ a * b + I(a^2) + I(b^2)").statistic)
    close(hr.curvature(fit).statistic, hr.curvature(dummies).statistic[[0, 1, -1]])
    close(hr.vif(fit), hr.vif(dummies)[:2])
    close(
        hr.diagnose(fit).influential["cooks_distance"],
        hr.diagnose(dummies).influential["cooks_distance"],
    )
    close(
        *(
            hr.margins(hr.ols(f, data, **o), "a").conf_low
            for f, o in ((FORMULA, {"absorb": "g"}), (FORMULA + " + g", {}))
        )
    )
    for how in ({"groups": "g"}, {"variance": "~ a"}):
        feasible = hr.fgls(FORMULA, data, absorb="g", **how)
        other = hr.fgls(FORMULA + " + g", data, **how)
        close(feasible.with_cov("HC3").se, other.with_cov("HC3").se[1:3])
        close(feasible.se, other.se[1:3], rtol=0.05)


def test_a_predictor_that_is_constant_within_levels(data):
    with pytest.warns(hr.HetregWarning, match="collinear.*'same'"):
        fit = fit_of(data.assign(same=np.sin(data.site)), "y ~ same + a", absorb="site")
    close(fit.se[1], fit_of(data, "y ~ a", absorb="site").se[0])
    close(fit.predict(data.assign(same=np.sin(data.site))), fit.fitted)


@pytest.mark.parametrize("hypothesis", ["a = 0.7", "a = 0.7, b = -1"])
@pytest.mark.parametrize("by_row", [False, True])
def test_wild_bootstrap_equals_refitting_every_sign_pattern(data, hypothesis, by_row):
    data = data[:8] if by_row else data[data.site > 5]
    codes, joint = np.arange(8) if by_row else data.site.factorize()[0], "b" in hypothesis
    options = {"cov": "HC1"} if by_row else {"cov": "CR1", "cluster": "site"}
    e = fit_of(data, "I(y - 0.7 * a + b) ~ 1" if joint else "I(y - 0.7 * a) ~ b").resid
    redrawn = [
        fit_of(data.assign(y=data.y + e * (np.array(signs)[codes] - 1)), **options)
        .wald(hypothesis)
        .statistic
        for signs in itertools.product([1, -1], repeat=codes.max() + 1)
    ]
    fit = fit_of(data, **options)
    found = hr.wild_bootstrap(fit, hypothesis, level=0.8, jackknife=False)
    close(found.pvalue, np.mean(np.array(redrawn) >= redrawn[0] * (1 - 1e-9)))
    close(found.statistic ** (2 - joint), redrawn[0])
    for end, outward in zip(found.interval or (), (-1e-4, 1e-4), strict=False):
        assert (
            hr.wild_bootstrap(fit, "a", end + outward, jackknife=False).pvalue
            <= 0.2
            < hr.wild_bootstrap(fit, "a", end - outward, jackknife=False).pvalue
        )


def test_wild_bootstrap_by_simulation(data):
    fit = fit_of(data, cluster="site")
    exact = hr.wild_bootstrap(fit, "a = 0.75")
    for weights in ("rademacher", "webb"):
        found = hr.wild_bootstrap(fit, "a = 0.75", draws=3000, weights=weights, seed=0)
        close(found.pvalue, exact.pvalue, rtol=0, atol=0.04)
        assert "Monte Carlo" in repr(found)


def test_ipw_recovers_a_treatment_effect(rng):
    x = rng.random(20_000)
    treated = rng.random(20_000) < 0.1 + 0.8 * x
    y = 2 * treated + 5 * x + rng.normal(size=20_000)
    fit = hr.wls(treated, y, weights=hr.ipw(treated, 0.1 + 0.8 * x), weight_kind="probability")
    close(fit.coef[1], 2, rtol=0, atol=3 * fit.se[1])
    for score in (0, 1):
        with pytest.raises(hr.DataError, match="row 1"):
            hr.ipw([0, 1], [0.5, score])


@pytest.mark.parametrize(
    "options",
    [{"cov": "CR3", "cluster": "site"}, {"cluster": "site", "absorb": "site"}, {"strata": "site"}],
)
@pytest.mark.parametrize("hole", [{"a": np.nan}, {"w": 0}])
def test_a_label_whose_rows_are_all_left_out_vanishes(data, options, hole):
    data = data[data.site > 2]
    holed = data.assign(**{name: data[name].where(data.site != 7, v) for name, v in hole.items()})
    close(fit_of(holed, **options).pvalue, fit_of(data[data.site != 7], **options).pvalue)


def test_wild_interval_is_unbounded_when_nothing_can_be_rejected(data):
    fit = fit_of(data, cluster="g")
    assert hr.wild_bootstrap(fit, "a").interval == (-np.inf, np.inf)
    assert hr.wild_bootstrap(fit, "a", 1e9).pvalue == 2 / 8


def test_ipw_keeps_the_index(data):
    with pytest.raises(hr.DataError, match="index"):
        hr.wls(FORMULA, data, weights=hr.ipw((data.b > 0)[::-1], np.full(150, 0.5)))
