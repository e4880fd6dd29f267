"""Many responses: cell weights, gaps, formulas, keys and clusters."""

import numpy as np
import pandas as pd
import pytest
from twins import COVS, close, simulate

import hetreg as hr

pytestmark = pytest.mark.filterwarnings("ignore::hetreg.HetregWarning")


@pytest.fixture
def cells(rng):
    X, y, _ = simulate(90, 3)
    Y, W = y[:, None] + rng.normal(size=(90, 21)), rng.gamma(3, size=(90, 21))
    Y[rng.random(Y.shape) < 0.05] = W[3, 1] = X[8, 0] = np.nan
    W[8:12, 2], Y[9, 2] = 0, np.inf
    return X, Y, W


def same(fits, i, single, rtol=1e-8):
    for name in ("coef", "se", "pvalue", "sigma", "r2", "nobs", "n_dropped", "vcov"):
        close(getattr(fits, name)[i], getattr(single, name), rtol, equal_nan=fits.status[i] != "ok")


@pytest.mark.parametrize("cov", ["auto", *COVS])
def test_cell_weights(cells, cov, instruction_set):
    X, Y, W = cells
    Y[:, 3] += 1.7e9
    W[:, 4] = np.geomspace(1e-12, 1, 90) ** 8
    Y[:, 5] = X.sum(axis=1)
    Y[4:, 6], Y[0, 7], W[0, 8] = np.nan, np.inf, -1
    Y[:, 9] *= 1e-100
    W[5, 10] = 1e9
    for order in "CF":
        fits = hr.batch.wls(X, np.array(Y, order=order), weights=W, cov=cov)
        assert fits.status[5:9].tolist() == ["perfect_fit", "perfect_fit", "bad_value", "bad_value"]
        for i in {*range(21)} - {7, 8}:
            same(
                fits,
                i,
                hr.wls(X, Y[:, i], weights=W[:, i], cov=cov),
                1e-6 if i in (3, 4, 10) else 1e-8,
            )


@pytest.mark.parametrize(
    "options",
    [
        {"intercept": False},
        {"weight_kind": "frequency"},
        {"weight_kind": "probability"},
        {"subset": np.arange(90) % 7 > 0},
        {"cluster": np.arange(90) // 6},
        {"cluster": (np.arange(90) // 6).tolist(), "cov": "CR1"},
        {"absorb": np.arange(90) % 5},
    ],
    ids=lambda options: next(iter(options)),
)
def test_keywords(cells, options):
    X, Y, W = cells
    W = np.ceil(W)
    fits = hr.batch.wls(X, Y, weights=W, **options)
    for i in (0, 1, 2, 20):
        single = hr.wls(X, Y[:, i], weights=W[:, i], **options)
        same(fits, i, single, 1e-6)
        close(fits.fitted[:, i], single.fitted, equal_nan=True)
        close(fits[i].se, single.se)
        close(fits.wald("x1 = x2, x3 = 1").pvalue[i], single.wald("x1 = x2, x3 = 1").pvalue, 1e-6)


def test_bits_do_not_depend_on_threads(rng):
    X, Y, W = simulate(300, 3)[0], rng.normal(size=(300, 3001)), rng.gamma(3, size=(300, 3001))
    one, many = (hr.batch.wls(X, Y, weights=W, threads=t).pvalue for t in (1, 3))
    assert one.tobytes() == many.tobytes()


def test_covariances_and_intervals_under_shared_weights(cells):
    X, Y, W = cells
    fits = hr.batch.wls(X, Y, weights=W[:, 2])
    intervals = fits.predict_interval(X[:7], weights=W[:7, 0])
    for i in (0, 2, 20):
        single = hr.wls(X, Y[:, i], weights=W[:, 2])
        same(fits, i, single)
        close(intervals[:, i], single.predict_interval(X[:7], weights=W[:7, 0]), 1e-7)


@pytest.fixture
def genes(cells):
    X, Y, W = cells
    frame = pd.DataFrame(Y[:, 10:14], columns=["g2", "g1", "g 3", "response"])
    arms, sites = np.resize(list("abc"), 90), np.resize(["north", "south"], 90)
    return frame.assign(x=X[:, 1], arm=arms, site=sites, w=W[:, 0]), list(frame)


@pytest.mark.parametrize("design", ["x + arm", "arm * center(x)"])
@pytest.mark.parametrize("by", [None, "site"])
def test_a_formula_for_the_design(genes, as_frame, design, by):
    frame, names = genes
    fits = hr.batch.wls(f"~ {design}", as_frame(frame), responses=names, by=by, weights="w")
    own = frame if by is None else frame[frame.site == "south"]
    predictions = fits.predict(as_frame(frame))
    intervals = fits.predict_interval(as_frame(frame), weights="w")
    for j, name in enumerate(names):
        key, single = (
            ("south", name) if by else name,
            hr.wls(f"`{name}` ~ {design}", own, weights="w"),
        )
        same(fits, list(fits).index(key), single)
        close(fits[key].predict(own), single.predict(own))
        close(predictions[own.index, j], single.predict(own))
        close(intervals[own.index, j], single.predict_interval(own, weights="w"), 1e-7)
        close(fits.resid[own.index, j], single.resid, equal_nan=True)
    assert list(fits.wide(library="pandas").response[:4]) == names


def test_responses_in_their_own_frame(genes):
    frame, names = genes
    expected = hr.batch.ols("~ .", frame[[*names, "x", "arm"]], responses=names)
    for given in (frame[names], frame[names].to_numpy()):
        close(hr.batch.ols("~ x + arm", frame, responses=given).se, expected.se)
    by_site = hr.batch.ols(frame[["x"]], frame[names], by=frame.site)
    close(by_site.se, hr.batch.ols("~ x", frame, responses=names, by="site").se)


def test_gaps_can_take_a_reference_level(genes):
    frame, names = genes
    frame.loc[frame.arm == "a", "g1"] = np.nan
    fits = hr.batch.ols("~ arm + x", frame, responses=names)
    close(fits.coef[1], [np.nan] * 3 + [hr.ols("g1 ~ arm + x", frame).coef[-1]], equal_nan=True)
    assert np.isnan(fits.predict(frame)[:, 1]).tolist() == (frame.arm == "a").tolist()


def test_refusals(genes, cells):
    (frame, names), (X, Y, W) = genes, cells
    for call, message in [
        (lambda: hr.batch.ols("g1 ~ x", frame, responses=names), "no left side"),
        (lambda: hr.batch.ols("~ x", frame, responses=["g1", "g9"]), "no column 'g9'"),
        (lambda: hr.batch.ols("~ x", frame, responses=["g1", "g1"]), "differ"),
        (lambda: hr.batch.ols("~ x", frame, responses=["arm"]), "must hold numbers"),
        (lambda: hr.batch.ols(X, Y, responses=names), "goes with a formula"),
        (lambda: hr.batch.wls(X, Y, weights=W[:, :3]), "shape"),
        (
            lambda: hr.batch.wls(X[9:], np.nan_to_num(Y[9:]), weights=W[:81], missing="raise"),
            "missing",
        ),
    ]:
        with pytest.raises(hr.DataError, match=message):
            call()


def test_absorbed_factors_in_the_formula_and_no_rows(genes):
    frame, names = genes
    fits = hr.batch.ols("~ center(x) | arm", frame, responses=names)
    close(fits.se[1], hr.ols("g1 ~ x | arm", frame).se)
    assert set(hr.batch.ols("~ x", frame[:0], responses=names).status) == {"too_few_rows"}
