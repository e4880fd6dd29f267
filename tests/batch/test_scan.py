"""A candidate's result is that of the single fit that has it as the last predictor."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hetreg as hr
from hetreg._batch.scan import scan

pytestmark = pytest.mark.filterwarnings("ignore::hetreg.HetregWarning")
COVARIANCES = ["auto", "classical", "none", "HC0", "HC1", "HC2", "HC3", "HC4", "HC4m", "HC5"]


def simulated(rng, n, p, count):
    X, G = rng.standard_t(5, size=(n, p)), rng.binomial(2, 0.3, (n, count)).astype(float)
    return X, X.sum(axis=1) + G[:, 0] + rng.normal(size=n) * (1 + G[:, 0]), G


def assert_scan(X, y, G, rtol=1e-8, **options):
    fits = scan(X, y, candidates=G, **options)
    estimate = hr.wls if "weights" in options else hr.ols
    for i in range(G.shape[1]):
        fit = estimate(np.column_stack([X, G[:, i]]), y, **options)
        assert_allclose(fits.coef[i], fit.coef[-1], rtol, atol=rtol * np.nan_to_num(fit.se[-1]))
        assert_allclose(fits.se[i], fit.se[-1], rtol)
        if np.isfinite(fit.se[-1]):
            is_exact = X.shape[1] < 15  # a wider single fit bounds some terms of its df
            assert_allclose(fits.df[i], np.ravel(fit.df)[-1], rtol=1e-6 if is_exact else 0.05)
        counts = (fits.nobs[i], fits.n_dropped[i], fits.rank[i])
        assert counts == (fit.nobs, fit.n_dropped, fit.rank)
        assert_allclose([fits.sigma[i], fits.r2[i]], [fit.sigma, fit.r2], rtol)
    return fits


@pytest.mark.parametrize("cov", COVARIANCES)
@pytest.mark.parametrize("kind", [None, "precision", "frequency"])
def test_every_covariance_with_gaps_and_weights(rng, instruction_set, cov, kind):
    X, y, G = simulated(rng, 150, 3, 11)
    X[7, 1], y[0], G[7, 0] = np.nan, np.nan, np.inf
    G[:, 3::2][rng.random((150, 4)) < 0.1] = np.nan
    weights = rng.integers(4, size=150) * (1 if kind == "frequency" else rng.random(150))
    options = {"weights": weights, "weight_kind": kind} if kind else {}
    assert set(assert_scan(X, y, G, cov=cov, **options).status) == {"ok"}


@given(st.integers(1, 20), st.sampled_from([40, 64, 333, 2100]), st.booleans())
def test_any_shape(p, n, intercept):
    X, y, G = simulated(np.random.default_rng(p), n, p, 3)
    G[::11, 1], G[5:, 2] = np.nan, G[5:, 2] / 100
    assert_scan(X, y, G, intercept=intercept)


@pytest.mark.parametrize("dtype", ["i1", "u1", "?", "i2", "u4", "i8", "f2", "f4", "f8", ">f4"])
def test_any_type_and_order(rng, instruction_set, dtype, tmp_path):
    X, y, _ = simulated(rng, 531, 2, 1)
    G = rng.integers(-128, 128, (531, 77)) * (rng.random((531, 77)) < 0.7)
    G = G.astype(dtype)
    expected = scan(X, y, candidates=np.asfortranarray(G, dtype=float))
    np.save(tmp_path / "g.npy", G)
    mapped = np.load(tmp_path / "g.npy", mmap_mode="r")
    for layout in (G, np.asfortranarray(G), mapped, G.repeat(2, axis=1)[:, ::2]):
        fits = scan(X, y, candidates=layout)
        assert_array_equal([fits.coef, fits.se], [expected.coef, expected.se])
    assert_allclose(scan(X[::-1], y[::-1], candidates=G[::-1, 3:]).se, expected.se[3:])


def test_hard_candidates(rng, instruction_set):
    X, y, G = simulated(rng, 200, 3, 10)
    X[:, 0] += 1.7e9
    G[:, 1] = 1
    G[:, 2] = 2 * X[:, 1]
    G[:, 3] = np.arange(200) == 5
    G[:, 4] = y
    G[:, 5] += 1.7e9
    G[:, 6] = X[:, 1] + 1e-7 * G[:, 6]
    G[:, 7] *= 1e-100
    G[8:, 8] = np.nan
    G[:, 9] = X[:, 0] - 1.7e9
    status = assert_scan(X, y, G, 1e-7).status
    failures = ["collinear", "collinear", "leverage_one", "perfect_fit"]
    assert list(status) == ["ok", *failures, "ok", "ok", "ok", "ok", "collinear"]
    G[:, 0], G[3, 1] = np.nan, np.inf
    assert list(scan(X, y, candidates=G).status[:2]) == ["too_few_rows", "bad_value"]


@pytest.mark.parametrize("cov", ["auto", "HC1", "HC5"])
def test_faults_of_the_covariates_leave_the_candidates_alone(rng, cov):
    X, y, G = simulated(rng, 120, 4, 4)
    X[:, 1], X[:, 2] = 2 * X[:, 0], np.arange(120) == 9
    G[9, 1], G[10, 2] = np.nan, np.nan
    assert set(assert_scan(X, y, G, cov=cov).status) == {"ok"}


def test_an_outlier_in_a_gap_and_a_candidate_that_completes_the_constant(rng):
    X, y, G = simulated(rng, 120, 2, 2)
    X[:, 0] = X[:, 0] > 0
    G[:, 0], G[4, 1] = 1 - X[:, 0], np.nan
    assert_scan(X, y, G, intercept=False)
    y[4] = 1e12
    assert_scan(X, y, G[:, 1:])


@pytest.mark.parametrize("option", ["cluster", "absorb", "subset"])
def test_keywords_of_a_single_fit(rng, option):
    X, y, G = simulated(rng, 120, 2, 3)
    G[::7, 1], labels = np.nan, rng.integers(8, size=120)
    assert_scan(X, y, G, **{option: labels > 1 if option == "subset" else labels})


def test_formulas_frames_and_whole_models(rng, as_frame):
    X, y, G = simulated(rng, 90, 1, 3)
    genes = pd.DataFrame(G, columns=["a", "b", "c"])
    rows = genes.assign(x=X[:, 0], y=y, site=rng.choice(["n", "s", "w"], 90))
    fit = hr.ols("y ~ x + site + b", rows)
    for candidates in (as_frame(genes), genes.astype("i1"), ["a", "b", "c"]):
        fits = scan("y ~ x + site", as_frame(rows), candidates=candidates)
        assert list(fits.keys) == ["a", "b", "c"] and fits.names == ("candidate",)
        assert_allclose(fits.conf_int()[1, 0], fit.conf_int()[-1])
    assert fits["b"].names == fit.names
    assert_allclose(fits["b"].predict(rows), fit.fitted)
    assert_allclose(fits.vcov[1], fit.vcov[-1, -1])
    assert_allclose(fits.with_cov("HC1").se[1], fit.with_cov("HC1").se[-1])
    assert_array_equal(pickle.loads(pickle.dumps(fits)).pvalue, fits.pvalue)
    assert len(fits.tidy()) == 3 and "3 ok" in str(fits)
    with pytest.raises(hr.DataError, match=r"fits\[key\]"):
        fits.predict(rows)


def test_changed_candidates_are_noticed(rng):
    X, y, G = simulated(rng, 90, 1, 3)
    fits = scan(X, y, candidates=G)
    G[:, 1] *= 2
    with pytest.raises(hr.DataError, match="changed"):
        fits[1]


def test_bits_do_not_depend_on_threads_and_nothing_is_copied(rng):
    X, y, _ = simulated(rng, 3000, 3, 1)
    G = rng.integers(3, size=(3000, 3000), dtype=np.int8)
    tracemalloc.start()
    one = scan(X, y, candidates=G, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < G.nbytes / 3
    assert_array_equal(one.pvalue, scan(X, y, candidates=G, threads=3).pvalue)


def test_refusals(rng):
    X, y, G = simulated(rng, 30, 1, 3)
    for candidates, message in [
        (G.T, "has 3 rows"),
        (G[:, :0], "no columns"),
        (G.astype(str), "real numbers"),
        (pd.DataFrame(G, columns=["a", "b", "a"]), "several columns"),
    ]:
        with pytest.raises(hr.DataError, match=message):
            scan(X, y, candidates=candidates)
    G[4, 2] = np.nan
    with pytest.raises(hr.DataError, match="column 2, is missing in row 4"):
        scan(X, y, candidates=G, missing="raise")
