"""Results that are made later, from rows or by threads, are right or refused."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from twins import close

import hetreg as hr


@pytest.mark.parametrize("change", [lambda X: X.__imul__(100), lambda X: X.__iadd__(1)])
@pytest.mark.parametrize("cov", ["auto", "none"])
def test_a_batch_notices_predictors_that_changed_in_place(rng, change, cov):
    X, y = rng.normal(size=(600, 2)), rng.normal(size=600)
    fits = hr.batch.ols(X, y, by=np.arange(600) % 20, cov=cov)
    change(X)
    for later in (lambda: fits.resid, lambda: fits.vcov, lambda: fits[3], lambda: hr.white(fits)):
        with pytest.raises(hr.DataError, match="changed"):
            later()


@pytest.mark.parametrize("swap_only_two", [False, True])
def test_a_clustered_fit_notices_rows_that_moved(rng, swap_only_two):
    X, y, labels = rng.normal(size=(300, 2)), rng.normal(size=300), np.arange(300) // 10
    fit = hr.ols(X, y, cluster=labels)
    order = np.r_[299, 1:299, 0] if swap_only_two else rng.permutation(300)
    X[:], y[:], labels[:] = X[order], y[order], labels[order]
    for later in (lambda: fit.with_cov("CR1"), lambda: hr.wild_bootstrap(fit, "x1")):
        with pytest.raises(hr.DataError, match="changed"):
            later()


@pytest.mark.parametrize("estimate", [hr.batch.ols, hr.batch.quantile])
def test_a_pickled_batch_predicts_for_its_collinear_members(data, estimate):
    data["promo"] = (data.g != "east") & (data.index % 2 == 0)
    with pytest.warns(hr.HetregWarning, match="1 collinear"):
        fits = estimate("y ~ a + promo", data, by="g", cov="none")
    stored = pickle.loads(pickle.dumps(fits))
    close(stored.predict(data), fits.fitted)
    assert np.isnan(stored.predict(data.assign(promo=True))).tolist() == (data.g == "east").tolist()


def test_a_batch_raises_what_is_no_members_fault(data):
    with pytest.raises(hr.DataError, match="link"):
        hr.batch.location_scale("y ~ a", data, by="g", link="logit")

    class Refusing(hr.cov.Covariance):
        name = "refusing"

        def estimate(self, scores):
            raise hr.DataError("not for these")

    with pytest.raises(hr.DataError, match="not for these"):
        hr.batch.ols("y ~ a", data, by="g", cov=Refusing())


def test_an_absorbed_batch_is_an_ordinary_one(data):
    fits, rows = hr.batch.ols("y ~ a", data, by="g", absorb="stratum"), data.g == "west"
    single = hr.ols("y ~ a", data[rows], absorb="stratum")
    assert type(fits) is hr.BatchFit
    close([fits.vcov[2, 0, 0], fits.r2_adj[2], fits.rank[2]], [single.vcov[0, 0], single.r2_adj, 4])
    close(fits.resid[rows], single.resid)
    close(hr.breusch_pagan(fits).statistic[2], hr.breusch_pagan(single).statistic)


def test_a_shared_accumulator_loses_no_update(rng):
    X, y = rng.normal(size=(32, 5000, 3)), rng.normal(size=(32, 5000))
    total = hr.stream.Accumulator(3, robust=True)

    def add(i):
        return (
            total.update(X[i], y[i])
            if i % 2
            else total.merge(hr.stream.Accumulator(3, robust=True).update(X[i], y[i]))
        )

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(32)))
    stored = pickle.loads(pickle.dumps(total))
    close(stored.fit().se, hr.ols(X.reshape(-1, 3), y.ravel(), cov="HC1").se)


@pytest.mark.parametrize("cov", ["CR0", "CR1", "CR3", "auto", "design"])
@pytest.mark.parametrize("case", ["alone in its level", "fills its cell"])
def test_absorbing_gives_nan_just_where_dummies_do(rng, case, cov):
    level, cluster = rng.integers(4, size=400), rng.integers(12, size=400)
    if case == "alone in its level":
        level[0], cluster[:2], z = 9, (0, 1), np.arange(400) < 2
    else:
        level[:100], cluster[:90], z = 9, 20, np.arange(400) < 90
    rows = {
        "level": level,
        "k": cluster,
        "z": z,
        "x": rng.normal(size=400),
        "y": rng.normal(size=400),
    }
    with pytest.warns(hr.HetregWarning, match="single cluster"):
        within = hr.ols("y ~ x + z", rows, absorb="level", cluster="k", cov=cov)
        dummies = hr.ols("y ~ x + z + C(level)", rows, cluster="k", cov=cov)
    assert np.isnan(within.se).tolist() == np.isnan(dummies.se[1:3]).tolist() == [False, True]


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: hr.ols(np.ones((10, 4999)), y[:10]),
        lambda X, y: hr.quantile(X, y, cov="bootstrap", draws=10**12),
        lambda X, y: hr.wild_bootstrap(hr.ols(X, y), "x1", draws=10**12),
        lambda X, y: hr.compare_means(y, X > 0, draws=10**12),
        lambda X, y: hr.location_scale(X, y).posterior(10**12),
    ],
)
def test_impossible_requests_are_refused(rng, call):
    with pytest.raises(hr.DataError, match=r"too few|limit"):
        call(*rng.normal(size=(2, 50)))
