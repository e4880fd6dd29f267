import pickle

import numpy as np
import pytest
from scipy import linalg, stats
from twins import close, with_constant

import hetreg as hr

FORMULA = "y ~ a + b"


def own_fits(data):
    return [hr.wls(FORMULA, rows, weights="w", cov="classical") for _, rows in data.groupby("g")]


def literal_q(coef, precisions):
    pooled = np.linalg.solve(
        sum(precisions), sum(a @ b for a, b in zip(precisions, coef, strict=True))
    )
    return [(b - pooled) @ a @ (b - pooled) for a, b in zip(precisions, coef, strict=True)], pooled


@pytest.mark.parametrize(
    ("terms", "at"), [(None, [0, 1, 2]), (["b", "a"], [1, 2]), ("Intercept", [0])]
)
def test_statistic_is_as_defined(data, as_frame, terms, at):
    fits = own_fits(data)
    parts, pooled = literal_q(
        [f.coef[at] for f in fits], [np.linalg.inv(f.vcov[np.ix_(at, at)]) for f in fits]
    )
    result = hr.compare_regressions(
        FORMULA, as_frame(data), groups="g", weights="w", terms=terms, method="chi2"
    )
    close([result.statistic, result.pvalue], [sum(parts), stats.chi2.sf(sum(parts), 2 * len(at))])
    close(result.shares * result.statistic, parts)
    close(result.pooled, pooled)
    close([result.coef, result.se], [[f.coef[at] for f in fits], [f.se[at] for f in fits]])
    batch = hr.batch.wls(FORMULA, data, by="g", weights="w")
    close(
        hr.compare_regressions(batch, terms=terms, method="bootstrap").statistic, result.statistic
    )


@pytest.mark.usefixtures("instruction_set")
def test_samplers_agree_with_the_literal_definitions(data, rng):
    data = data.groupby("g").head(6)
    covariances, draws = [fit.vcov for fit in own_fits(data)], 6000
    contrast = np.kron(np.c_[np.eye(2), -np.ones(2)], np.eye(3))
    whole = linalg.block_diag(*covariances)
    w = np.linalg.inv(np.linalg.cholesky(contrast @ whole @ contrast.T))
    literal = {"generalized": [], "fiducial": [], "bootstrap": []}
    precisions = np.linalg.inv(covariances)
    for u in rng.chisquare(3, (draws, 3)) / 3:
        z, d = rng.normal(size=6), (np.linalg.cholesky(whole) @ rng.normal(size=9)).reshape(3, 3)
        literal["generalized"].append(
            z @ w @ contrast @ (whole / u.repeat(3)) @ contrast.T @ w.T @ z
        )
        literal["fiducial"].append(sum(literal_q(d / np.sqrt(u)[:, None], precisions)[0]))
        literal["bootstrap"].append(sum(literal_q(d, precisions / u[:, None, None])[0]))
    assert stats.ks_2samp(literal["generalized"], literal["fiducial"]).pvalue > 0.01
    for method, values in literal.items():
        result = hr.compare_regressions(
            FORMULA, data, groups="g", weights="w", method=method, draws=100_001, seed=0
        )
        close(result.pvalue, np.mean(np.array(values) >= result.statistic), rtol=0, atol=0.02)


def test_invariances_and_threads(data):
    options = {"groups": "g", "method": "bootstrap", "draws": 300_000, "seed": 5}
    result = hr.compare_regressions(FORMULA, data, threads=1, **options)
    assert hr.compare_regressions(FORMULA, data, threads=3, **options).pvalue == result.pvalue
    rescaled = data.assign(
        y=1e-60 * data.y, a=1e80 * (data.a - data.b), b=data.b + 1.7e9, g=data.g.str[::-1]
    )
    other = hr.compare_regressions(FORMULA, rescaled[::-1], **options)
    close(other.statistic, result.statistic, rtol=1e-5)
    close(other.pvalue, result.pvalue, rtol=0, atol=6 * result.mc_error)
    assert "Share of Q" in repr(pickle.loads(pickle.dumps(result)))
    assert result.tidy().shape == (9, 9)


def test_means(data, r):
    welch = hr.compare_means("y", "g", data=data, method="welch")
    close([welch.statistic, welch.pvalue, *welch.df], r["welch"])
    summary = data.groupby("g").y.agg(["mean", "var", "size"]).to_numpy().T
    assert (
        hr.compare_means_from_stats(*summary, seed=1).pvalue
        == hr.compare_means(data.y, data.g, seed=1).pvalue
    )
    assert hr.compare_means_from_stats([0, 99], [1, 1], [50, 50], draws=99).pvalue == 0.01
    pairs = welch.pairwise()
    for a, b, p in zip(pairs.first, pairs.second, pairs.pvalue, strict=True):
        close(p, stats.ttest_ind(data.y[data.g == a], data.y[data.g == b], equal_var=False).pvalue)
    close(pairs.adjusted[0], min(3 * pairs.pvalue[0], 1))


@pytest.mark.parametrize(("sizes", "p"), [([8, 12, 20], 3), ([6] * 10, 2), ([5] * 10, 1)])
def test_default_holds_its_size_and_pairwise_its_family(rng, sizes, p):
    labels, result = np.arange(len(sizes)).repeat(sizes), []
    spread = np.linspace(1, 3, len(sizes))[labels]
    for _ in range(1000):
        X = rng.normal(size=(len(labels), p - 1))
        y = with_constant(X).sum(axis=1) + spread * rng.normal(size=len(labels))
        test = hr.compare_regressions(X, y, groups=labels, draws=499, seed=rng)
        result.append([test.pvalue <= 0.05, test.pairwise().differ.any()])
    size, family = np.mean(result, axis=0)
    assert 0.03 <= size <= 0.07
    assert family <= 0.07


@pytest.mark.parametrize(
    ("rows", "change", "fault"),
    [(3, {}, "too few"), (6, {"b": 1}, "collinear"), (6, {"y": 2}, "no variance")],
)
def test_bad_groups_are_named(data, rows, change, fault):
    for column, value in {"g": "odd", **change}.items():
        data.loc[: rows - 1, column] = value
    with pytest.raises(hr.DataError, match=f"{fault}.*'odd'"):
        hr.compare_regressions(FORMULA, data, groups="g")
