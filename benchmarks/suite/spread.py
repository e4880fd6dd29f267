"""Quantile and location-scale regression."""

import time

import numpy as np

import hetreg as hr

from .r_peer import in_r
from .registry import case, regression


def spread_out(n, k):
    X, y, _ = regression(n, k)
    noise = np.random.default_rng(1).standard_normal(n)
    return X, X[:, 1:].copy(), y + noise * np.exp(0.3 * X[:, 1] + 0.2 * X[:, -1])


@case(
    "quantile, {:,} x {}, {} of them, coefficients",
    (1_000_000, 10, 1),
    (1_700, 5, 1),
    (1_000_000, 10, 19),
)
def quantile(n, k, count):
    X, predictors, y = spread_out(n, k)
    q, method = np.arange(1, count + 1) / (count + 1), "br" if n < 5000 else "pfnb"
    # A loop is faster than giving pfnb all the quantiles at once.
    call = f"for (q in 1:{count} / {count + 1}) quantreg::rq.fit.{method}(X, y, tau = q)"
    return {
        "hetreg": lambda: hr.quantile(predictors, y, q=q, cov="none"),
        f"quantreg {method}": lambda: in_r(X, y, call),
    }


@case("location_scale, REML, {:,} x {}, 3 scale terms", (1_000_000, 10))
def reml(n, k):
    X, predictors, y = spread_out(n, k)
    return {
        "hetreg": lambda: hr.location_scale(predictors, y, scale=X[:, 1:3], method="reml").se,
        "statmod": lambda: in_r(X, y, "statmod::remlscore(y, X, X[, 1:3])"),
    }


def pymc_posterior(rows):
    """The same model and priors, in the units that hetreg states them in."""
    import pymc as pm

    x, y = rows["followers"], rows["engagement"]
    a, unit = (x - x.mean()) / x.std(), np.std(y - np.polyval(np.polyfit(x, y, 1), x))
    with pm.Model():
        b, t = pm.Flat("b", shape=2), pm.Normal("t", 0, 10, shape=2)
        mean = y.mean() + y.std() * (b[0] + b[1] * a)
        pm.Normal("y", mean, unit * pm.math.exp(t[0] + t[1] * a), observed=y)
        trace = pm.sample(2000, chains=2, cores=2, progressbar=False, random_seed=0)
    slopes = [trace.posterior[name].values[..., 1].ravel() / x.std() for name in "bt"]
    ess = min(float(pm.stats.ess(trace)[name].min()) for name in "bt")
    return slopes[0] * y.std(), slopes[1], trace.posterior.attrs["sampling_time"] / ess


@case("posterior, {:,} rows, per 1,000 effective draws", (2_000,))
def posterior(n):
    rows = hr.datasets.simulated_engagement(n)

    def ours():
        start = time.perf_counter()
        found = hr.location_scale("engagement ~ followers", rows).posterior(4000, seed=0)
        return found, (time.perf_counter() - start) / min(*found.ess, *found.scale_ess)

    def theirs():
        (*slopes, seconds), found = pymc_posterior(rows), ours()[0]
        for other, own in zip(slopes, (found.draws[:, 1], found.scale_draws[:, 1]), strict=True):
            assert abs(other.mean() - own.mean()) < 0.1 * own.std()
            assert abs(other.std() / own.std() - 1) < 0.07
        return 1000 * float(seconds)

    return {"hetreg": lambda: 1000 * float(ours()[1]), "PyMC": theirs}
