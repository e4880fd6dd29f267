"""Quantile, location-scale and transformed regression."""

import time

import numpy as np

import hetreg as hr

from .libraries import statsmodels
from .registry import EVERY_SIZE, case


@case("quantile, {} at once, no errors", 19, sweep=[(1_000_000, 10)])
@case("quantile, no errors", main=[(1_000_000, 10)], sweep=[(1_700, 5)])
def quantile(d, count=1):
    q, method = np.arange(1, count + 1) / (count + 1), "br" if d.n < 5000 else "pfnb"
    # A loop is faster than giving pfnb all the quantiles at once.
    call = f"for (q in 1:{count} / {count + 1}) quantreg::rq.fit.{method}(X, y, tau = q)"
    return {
        "hetreg": lambda: hr.quantile(d.X, d.y, q=q, cov="none", threads=d.threads),
        "quantreg": d.r(call),
    }


@case("quantile with errors")
def quantile_with_errors(d):
    method = "br" if d.n < 5000 else "pfn"
    call = f'quantreg::summary.rq(quantreg::rq(f, data = d, method = "{method}"), se = "nid")'
    return {"hetreg": lambda: hr.quantile(d.formula, d.frame).pvalue, "quantreg": d.r(call)}


@case("location_scale, REML", sweep=[*EVERY_SIZE, (1_000_000, 10)])
def location_scale(d):
    options = {"scale": "~ log(w) + x1", "method": "reml", "threads": d.threads}
    return {
        "hetreg": lambda: hr.location_scale(d.formula, d.frame, **options).pvalue,
        "statmod": d.r("statmod::remlscore(y, X, cbind(1, log(d$w), d$x1))"),
    }


@case("transformed and predict")
def smeared(d):
    def theirs():
        fit = statsmodels().OLS(np.log(d.positive_y), d.ones_X).fit(cov_type="HC3")
        return np.exp(fit.predict(d.ones_X)) * np.exp(fit.resid).mean()

    return {
        "hetreg": lambda: hr.transformed(d.X, d.positive_y, cov="HC3").predict(d.X),
        "statsmodels": theirs,
    }


@case("boxcox")
def boxcox(d):
    frame = d.frame.assign(y=d.positive_y)
    return {
        "hetreg": lambda: hr.boxcox(d.formula, frame),
        "MASS": d.r("MASS::boxcox(f, data = d, plotit = FALSE)", y=d.positive_y),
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


@case("posterior, per 1,000 effective draws", sweep=[(2_000, 2)], kinds=("units",))
def posterior(d):
    rows = hr.datasets.simulated_engagement(d.n)

    def ours():
        start = time.perf_counter()
        sample = hr.location_scale("engagement ~ followers", rows).posterior(4000, seed=0)
        return sample, (time.perf_counter() - start) / min(*sample.ess, *sample.scale_ess)

    def theirs():
        (*slopes, seconds), sample = pymc_posterior(rows), ours()[0]
        for other, own in zip(slopes, (sample.draws[:, 1], sample.scale_draws[:, 1]), strict=True):
            assert abs(other.mean() - own.mean()) < 0.1 * own.std()
            assert abs(other.std() / own.std() - 1) < 0.07
        return 1000 * float(seconds)

    return {"hetreg": lambda: 1000 * float(ours()[1]), "PyMC": theirs}
