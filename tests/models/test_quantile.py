import pickle

import numpy as np
import pytest
from twins import close, simulate

import hetreg as hr

FORMULA, Q = "y ~ a + b", [0.25, 0.5, 0.8]


@pytest.mark.parametrize("cov", ["nid", "kernel", "iid"])
def test_matches_quantreg(data, r, cov, as_frame):
    fits = hr.quantile(FORMULA, as_frame(data), q=Q, cov=cov)
    close(fits.coef, [row["coef"] for row in r["quantile"]])
    close(fits.se, [row[cov] for row in r["quantile"]], rtol=1e-5)
    close(fits[0.8].pvalue, hr.quantile(FORMULA, data, q=0.8, cov=cov).pvalue)


def test_weights_and_equal_slopes_match_quantreg(data, r):
    fits = hr.quantile(FORMULA, data, q=Q, weights="w", cov="nid")
    close(fits.coef, [row["weighted_coef"] for row in r["quantile"]])
    close(fits.se, [row["weighted_nid"] for row in r["quantile"]], rtol=1e-5)
    test = hr.quantile(FORMULA, data, q=Q, cov="nid").equal_slopes()
    close([test.statistic, *test.df, test.pvalue], r["equal_slopes"], rtol=1e-4)
    assert "Equal slopes" in repr(fits)
    assert fits.tidy().q.tolist() == np.repeat(Q, 3).tolist()


@pytest.mark.parametrize("cov", ["auto", "nid", "kernel"])
def test_frequency_weights_equal_repeated_rows(data, cov):
    data["n"] = np.arange(150) % 4
    fit = hr.quantile(FORMULA, data, weights="n", weight_kind="frequency", cov=cov)
    plain = hr.quantile(FORMULA, data.loc[data.index.repeat(data.n)], cov=cov)
    close([*fit.pvalue, fit.pseudo_r2], [*plain.pvalue, plain.pseudo_r2], rtol=1e-5)
    close(fit.pseudo_r2, 1 - fit.loss / hr.quantile("y ~ 1", data, weights="n").loss)


@pytest.mark.parametrize("cov", ["auto", "nid", "kernel", "iid", "bootstrap"])
def test_units_offsets_and_outliers_change_nothing(cov):
    X, y, _ = simulate(500, 2)
    moved, options = X + [1.7e9, 0], {"q": 0.3, "cov": cov, "seed": 1}
    fit = hr.quantile(moved - [1.7e9, 0], y, **options)
    scaled = hr.quantile(moved * [1, 1e100], y * 1e-8, **options)
    close(scaled.tvalue[1:], fit.tvalue[1:], rtol=1e-7)
    y[fit.resid.argmax()] = 1e15
    close(hr.quantile(moved, y, q=0.3, cov="none").coef[1:], fit.coef[1:])


def test_bootstrap_and_clusters(rng):
    site = np.arange(3000) // 20
    X = rng.normal(size=(150, 1))[site]
    y = rng.normal(size=150)[site] + rng.normal(size=3000)
    se = {
        (cov, clustered): hr.quantile(
            X, y, cov=cov, cluster=site if clustered else None, seed=0
        ).se[1]
        for cov in ("kernel", "bootstrap")
        for clustered in (False, True)
    }
    close([se["bootstrap", c] / se["kernel", c] for c in (False, True)], 1, rtol=0.25)
    assert se["kernel", True] > 2 * se["kernel", False]
    close(*(hr.quantile(X, y, cov="bootstrap", seed=0, threads=t).se for t in (1, 3)), rtol=0)


def test_predictions_never_cross(data):
    fits = hr.quantile(FORMULA, data, q=np.linspace(0.1, 0.9, 9), cov="none")
    far = data.assign(a=-30 * data.a, b=50 * data.b)
    assert (np.diff(np.column_stack([fits[q].predict(far) for q in fits.q])) < 0).any()
    assert (np.diff(fits.predict(far)) >= 0).all()
    loaded = pickle.loads(pickle.dumps(fits))
    ends = loaded.predict_interval(far, level=0.8)
    assert (np.diff(ends) >= 0).all()
    close(ends, fits[0.5].predict_interval(far, level=0.8))
    assert loaded.summary() == fits.summary()


def test_unknown_densities_give_nan(data):
    with pytest.warns(hr.HetregWarning, match="'only'$"):
        fit = hr.quantile("y ~ a + only", data.assign(only=data.index == 3))
    assert np.isnan(fit.se).tolist() == [False, False, True]
    with pytest.warns(hr.HetregWarning, match="ties"):
        assert np.isnan(hr.quantile("I(site > 2) ~ a", data).se).all()


@pytest.mark.parametrize("q", [0, 1, 50, [], [0.5, 0.5], "median"])
def test_bad_quantiles(data, q):
    with pytest.raises(hr.DataError, match="q must"):
        hr.quantile(FORMULA, data, q=q)


def test_batch(data):
    data.loc[0, "g"] = "alone"
    with pytest.warns(hr.HetregWarning, match="1 too_few_rows"):
        fits = hr.batch.quantile("y ~ log(a)", data, by="g", q=[0.7, 0.3], weights="w")
    rows = data[data.g == "west"]
    single = hr.quantile("y ~ log(a)", rows, q=[0.7, 0.3], weights="w")
    close(fits.pvalue[-1], single.pvalue)
    close(fits.predict(rows), single.predict(rows))
    assert fits.tidy().q[:4].tolist() == [0.7, 0.7, 0.3, 0.3]
    assert "too_few_rows" in repr(fits)
