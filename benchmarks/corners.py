"""The public calls and interfaces of sweep.py, each with the peers that do the same job."""

import functools
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import statsmodels.api as sm
import statsmodels.formula.api as smf
from formulaic import model_matrix
from scipy import stats
from sklearn.linear_model import LinearRegression
from statsmodels.stats import diagnostic, outliers_influence
from suite import by_hand
from suite.r_peer import in_r
from suite.registry import columns
from suite.single import polars_ds_report, pyfixest_formula

import hetreg as hr

CORNERS = {}
NAMES = [f"x{j}" for j in range(1, 7)]


def corner(title, *variants):
    """Register a function of the data that gives our call, and the peers' by name."""

    def register(function):
        for variant in variants or [None]:
            given = [] if variant is None else [variant]
            CORNERS[title.format(variant)] = lambda d, given=given: function(d, *given)
        return function

    return register


class Data:
    """Six predictors, y and weights, with labels of 50 and of 5 levels, and groups of 40 rows."""

    def __init__(self, n):
        self.n, rng = n, np.random.default_rng(0)
        self.columns, self.formula = columns(n, 7)
        self.y, self.w, self.order = self.columns["y"], self.columns["w"], rng.permutation(n)
        self.X = np.column_stack([self.columns[name] for name in NAMES])
        self.ones_X, self.codes = sm.add_constant(self.X), self.order % 50
        text = np.array([f"level {i}" for i in range(50)])[self.codes]
        labels = {"g": text, "h": self.codes % 5, "key": self.order // 40}
        self.frame = pd.DataFrame(self.columns | labels)
        self.holed = self.frame.assign(x1=self.frame.x1.where(rng.random(n) > 0.05))
        self.positive = self.frame.assign(y=np.exp(self.y / 9))
        self.fit = hr.wls(self.formula, self.frame, weights="w")
        self.ols = hr.ols(self.formula, self.frame)
        self.folder = tempfile.TemporaryDirectory()

    @functools.cached_property
    def theirs(self):
        return sm.OLS(self.y, self.ones_X).fit()

    def wls(self, frame, extra="", **options):
        return hr.wls(self.formula + extra, frame, weights="w", **options)

    def saved(self, suffix):
        path, frame = Path(self.folder.name) / f"rows.{suffix}", pl.from_pandas(self.frame)
        if not path.exists():
            getattr(frame, f"write_{suffix}")(path)
        return str(path)

    def r(self, call, setup=""):
        """The call sees the frame d, the formula f and its fit."""
        extra = self.frame[["w", "h", "key"]].assign(g=self.codes)
        start = f"""d <- data.frame(X, y); names(d) <- c({str([*NAMES, *extra, "y"])[1:-1]})
            f <- {self.formula}; fit <- lm(f, d); X <- model.matrix(fit); {setup}"""
        return lambda: in_r(np.column_stack([self.X, extra]), self.y, call, start)


def arrays_of(frame, holes=False):
    x = [np.asarray(frame[name].to_numpy(), dtype=float) for name in (*NAMES, "y", "w")]
    if holes:
        kept = ~np.isnan(sum(x))
        x = [column[kept] for column in x]
    return np.array([np.ones(len(x[0])), *x[:-2]]).T, *x[-2:]


LAYOUTS = {"C array": np.array, "F array": np.asfortranarray, "float32": lambda X: X.astype("f4")}
FRAMES = {
    "pandas": lambda d: d.frame,
    "pandas, Arrow dtypes": lambda d: pa.table(d.frame).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas, nullable dtypes": lambda d: d.frame.convert_dtypes(),
    "pandas, 5% missing": lambda d: d.holed,
    "Polars, 7 chunks": lambda d: pl.concat(
        pl.from_pandas(d.frame).iter_slices(d.n // 7 + 1), rechunk=False
    ),
    "Polars, 5% missing": lambda d: pl.from_pandas(d.holed),
}
TERMS = {
    "50-level factor": " + g",
    "interactions": " + x1:x2 + x3:C(h)",
    "transforms": " + log(w) + scale(x1):x2",
}


@corner("wls, {}", *LAYOUTS)
def arrays(d, layout):
    X, ones_X = LAYOUTS[layout](d.X), LAYOUTS[layout](d.ones_X)
    peers = {"NumPy": lambda: by_hand.wls_hc3(ones_X, d.y, d.w)}
    return lambda: hr.wls(X, d.y, weights=d.w).se, peers


@corner("wls, {}", *FRAMES)
def frames(d, kind):
    frame = FRAMES[kind](d)
    peers = {"NumPy": lambda: by_hand.wls_hc3(*arrays_of(frame, "missing" in kind))}
    if kind == "Polars, 7 chunks":
        peers["polars-ds"] = lambda: polars_ds_report(frame[[*NAMES, "y", "w"]])
    return lambda: d.wls(frame).se, peers


@corner("wls, {}", *TERMS)
def terms(d, kind):
    def built_by_formulaic():
        y, X = model_matrix(d.formula + TERMS[kind], d.frame, output="numpy")
        return by_hand.wls_hc3(np.asarray(X), np.ravel(y), d.w)

    return lambda: d.wls(d.frame, TERMS[kind]).se, {"formulaic, NumPy": built_by_formulaic}


@corner("wls, absorbing 50 levels")
def absorbed(d):
    peers = {"pyfixest": lambda: pyfixest_formula(f"{d.formula} | g", d.frame, vcov="HC1")}
    return lambda: d.wls(d.frame, absorb="g").pvalue, peers


@corner("wls and summary")
def summary(d):
    peers = {
        "statsmodels": lambda: str(sm.WLS(d.y, d.ones_X, d.w).fit(cov_type="HC3").summary()),
        "R lm": d.r("base::summary(lm(f, d, weights = w))"),
    }
    return lambda: d.wls(d.frame).summary(), peers


COVARIANCES = {
    "HC5": ({"cov": "HC5"}, 'sandwich::vcovHC(lm(f, d, weights = w), "HC5")'),
    "CR1": ({"cov": "CR1", "cluster": "key"}, 'estimatr::lm_robust(f, d, w, , key, , "stata")'),
    "CR2": ({"cluster": "key"}, "estimatr::lm_robust(f, d, w, clusters = key)"),
    "HC2, Satterthwaite": (
        {"df": "satterthwaite"},
        "estimatr::lm_robust(f, d, w, clusters = seq_along(y))",
    ),
    "survey design": (
        {"strata": "h"},
        "survey::svyglm(f, survey::svydesign(~1, strata = ~h, weights = ~w, data = d))",
    ),
}


@corner("wls, {}", *COVARIANCES)
def covariances(d, name):
    options, call = COVARIANCES[name]
    peers = {call.partition("::")[0]: d.r(call)}
    if name == "CR1":
        by_key = {"cov_type": "cluster", "cov_kwds": {"groups": d.order // 40}}
        peers["statsmodels"] = lambda: sm.WLS(d.y, d.ones_X, d.w).fit(**by_key).pvalues
    return lambda: d.wls(d.frame, **options).pvalue, peers


@corner("gls")
def known_variances(d):
    variances = 1 / d.w
    peers = {"statsmodels": lambda: sm.WLS(d.y, d.ones_X, 1 / variances).fit().pvalues}
    return lambda: hr.gls(d.X, d.y, variances=variances).pvalue, peers


@corner("fgls by formula")
def feasible(d):
    def three_fits():
        e = smf.ols(d.formula, d.frame).fit().resid
        logs = smf.ols("e ~ w", d.frame.assign(e=np.log(e * e))).fit().fittedvalues
        return smf.wls(d.formula, d.frame, weights=np.exp(-logs)).fit(cov_type="HC3").pvalues

    return lambda: hr.fgls(d.formula, d.frame, variance="~ w").pvalue, {"statsmodels": three_fits}


@corner("predict_interval")
def intervals(d):
    peers = {"statsmodels": lambda: d.theirs.get_prediction(d.ones_X).conf_int(obs=True)}
    fit = hr.ols(d.X, d.y)
    return lambda: fit.predict_interval(d.X), peers


@corner("{}", "breusch_pagan", "white")
def score_tests(d, name):
    test = getattr(diagnostic, f"het_{name.replace('_', '')}")
    return lambda: getattr(hr, name)(d.ols), {"statsmodels": lambda: test(d.theirs.resid, d.ones_X)}


@corner("diagnose")
def diagnose(d):
    def its_parts():
        diagnostic.het_breuschpagan(d.theirs.resid, d.ones_X)
        diagnostic.het_white(d.theirs.resid, d.ones_X)
        return d.theirs.get_influence().cooks_distance

    return lambda: hr.diagnose(d.ols), {"statsmodels": its_parts}


IN_CAR = {
    "cook_weisberg": "car::ncvTest(fit)",
    "curvature": "capture.output(car::residualPlots(fit, plot = FALSE))",
    "vif": "car::vif(fit)",
}


@corner("{}", *IN_CAR)
def car(d, name):
    peers = {"car": d.r(IN_CAR[name])}
    if name == "vif":
        each = outliers_influence.variance_inflation_factor
        peers["statsmodels"] = lambda: [each(d.ones_X, j) for j in range(1, 7)]
    return lambda: getattr(hr, name)(d.ols), peers


@corner("goldfeld_quandt")
def two_ends(d):
    peers = {"statsmodels": lambda: diagnostic.het_goldfeldquandt(d.y, d.ones_X, 1, 0.4, 0.2)}
    return lambda: hr.goldfeld_quandt(d.ols, "x1"), peers


@corner("equal_variances")
def levene(d):
    peers = {"SciPy": lambda: stats.levene(*(d.theirs.resid[d.codes == g] for g in range(50)))}
    return lambda: hr.equal_variances(d.ols, d.codes), peers


@corner("spread_level")
def spread_level(d):
    fit = hr.ols(d.X, d.y + 50)
    theirs = sm.OLS(d.y + 50, d.ones_X).fit()

    def by_statsmodels():
        spread = np.abs(theirs.get_influence().resid_studentized_internal)
        return stats.linregress(np.log(theirs.fittedvalues), np.log(spread))

    return lambda: hr.spread_level(fit), {"statsmodels": by_statsmodels}


@corner("margins")
def margins(d):
    def at_percentiles():
        rows = np.tile(d.ones_X.mean(axis=0), (5, 1))
        rows[:, 1] = np.percentile(d.ones_X[:, 1], [10, 25, 50, 75, 90])
        return d.theirs.get_prediction(rows).conf_int()

    return lambda: hr.margins(d.ols, "x1"), {"statsmodels": at_percentiles}


@corner("wild_bootstrap, 50 clusters")
def wild(d):
    from wildboottest.wildboottest import wildboottest

    def peer():
        return wildboottest(sm.OLS(d.y, d.ones_X), param="x1", cluster=d.codes, B=9999, show=False)

    fit = functools.partial(hr.ols, d.X, d.y, cluster=d.codes, cov="CR1")
    return lambda: hr.wild_bootstrap(fit(), "x1", level=None), {"wildboottest": peer}


@corner("quantile with errors")
def quantile(d):
    method = "br" if d.n < 5000 else "pfn"
    call = f'quantreg::summary.rq(quantreg::rq(f, data = d, method = "{method}"), se = "nid")'
    return lambda: hr.quantile(d.formula, d.frame).pvalue, {"quantreg": d.r(call)}


@corner("location_scale, REML")
def location_scale(d):
    options = {"scale": "~ w", "method": "reml"}
    peers = {"statmod": d.r("statmod::remlscore(y, X, cbind(1, d$w))")}
    return lambda: hr.location_scale(d.formula, d.frame, **options).pvalue, peers


@corner("transformed and predict")
def smeared(d):
    def by_statsmodels():
        fit = sm.OLS(np.log(d.positive.y.to_numpy()), d.ones_X).fit(cov_type="HC3")
        return np.exp(fit.predict(d.ones_X)) * np.exp(fit.resid).mean()

    y = d.positive.y.to_numpy()
    return lambda: hr.transformed(d.X, y).predict(d.X), {"statsmodels": by_statsmodels}


@corner("boxcox")
def boxcox(d):
    peers = {"MASS": d.r("MASS::boxcox(f, data = d, plotit = FALSE)", "d$y <- exp(y / 9)")}
    return lambda: hr.boxcox(d.formula, d.positive), peers


@corner("compare_regressions, 5 groups")
def compare_regressions(d):
    def by_numpy():
        parts = [(d.ones_X[rows], d.y[rows]) for rows in d.codes % 5 == np.arange(5)[:, None]]
        fits = [(X.T @ X, *np.linalg.lstsq(X, y)[:2], len(y) - 7.0) for X, y in parts]
        precision = np.array([gram * dof / rss for gram, _, rss, dof in fits])
        dof = np.array([fit[-1] for fit in fits])
        return by_hand.bootstrap_equality(precision, dof, 10_000, np.random.default_rng(0))

    return lambda: hr.compare_regressions(d.formula, d.frame, groups="h"), {"NumPy": by_numpy}


@corner("compare_means, Welch, 50 groups")
def compare_means(d):
    def by_scipy():
        return stats.f_oneway(*(d.y[d.codes == g] for g in range(50)), equal_var=False)

    return lambda: hr.compare_means(d.y, d.codes, method="welch"), {"SciPy": by_scipy}


@corner("batch.wls, {}", "5 groups", "groups of 40")
def batch(d, groups):
    by = "h" if groups == "5 groups" else "key"

    def sort_then_fit():
        order = np.argsort(d.frame[by].to_numpy()).reshape(d.frame[by].max() + 1, -1)
        *x, y, w = (d.frame[name].to_numpy()[order] for name in (*NAMES, "y", "w"))
        return by_hand.wls_hc3(np.stack([np.ones_like(y), *x], axis=-1), y, w)

    ours = functools.partial(hr.batch.wls, d.formula, d.frame, by=by, weights="w")
    return lambda: ours().se, {"NumPy": sort_then_fit}


LOOPS = {
    "ols, CR1": ({"cluster": "h", "cov": "CR1"}, 'estimatr::lm_robust(f, p, , , h, , "stata")'),
    "quantile": ({"cov": "none"}, "quantreg::rq.fit.br(cbind(1, p[, 1:6]), p[, 11])"),
    "location_scale": (
        {"scale": "~ w"},
        "statmod::remlscore(p[, 11], cbind(1, p[, 1:6]), cbind(1, p[, 7]))",
    ),
}


@corner("batch.{}, groups of 200", *LOOPS)
def looped(d, name):
    (options, call), keys = LOOPS[name], d.order // 200
    rows = "d" if "lm_robust" in call else "m"
    groups = "split(seq_along(y), as.integer(d$key %/% 5))"
    loop = f"for (rows in {groups}) {{p <- {rows}[rows, ]; {call}}}"
    fit = getattr(hr.batch, name.partition(",")[0])
    peers = {call.partition("::")[0]: d.r(loop, "m <- as.matrix(d)")}
    return lambda: fit(d.formula, d.frame, by=keys, **options).coef, peers


@corner("stream.wls, {}", "4 frames", "Parquet", "CSV")
def stream(d, kind):
    if kind == "4 frames":
        source = [d.frame[i : i + d.n // 4] for i in range(0, d.n, d.n // 4)]
        peers = {"NumPy": lambda: by_hand.streamed_hc3(lambda: map(arrays_of, source))}
    else:
        source = d.saved(kind.lower())

        def chunks():
            query = getattr(pl, f"scan_{kind.lower()}")(source).select(*NAMES, "y", "w")
            return map(arrays_of, query.collect_batches())

        peers = {"Polars, NumPy": lambda: by_hand.streamed_hc3(chunks)}
    return lambda: hr.stream.wls(d.formula, source, weights="w").se, peers


@corner("scikit-learn regressor")
def regressor(d):
    peers = {"scikit-learn": lambda: LinearRegression().fit(d.X, d.y, d.w).predict(d.X)}
    return lambda: hr.sklearn.LinearRegressor().fit(d.X, d.y, d.w).predict(d.X), peers


@corner("plot.residuals")
def figure(d):
    def saved(draw):
        draw()
        plt.savefig(io.BytesIO())
        plt.close()

    def points():
        plt.subplots(layout="constrained")[1].plot(d.theirs.fittedvalues, d.theirs.resid, ".")

    return lambda: saved(lambda: hr.plot.residuals(d.ols)), {"Matplotlib": lambda: saved(points)}


@corner("hetreg fit, {}", "CSV", "Parquet")
def command(d, kind):
    path = d.saved(kind.lower())
    script = f"""import pandas as pd, statsmodels.formula.api as smf
d = pd.read_{kind.lower()}({path!r})
print(smf.wls({d.formula!r}, d, weights=d.w).fit(cov_type="HC3").summary())"""

    def run(*arguments):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    ours = run("-m", "hetreg", "fit", path, d.formula, "--weights", "w")
    return ours, {"statsmodels": run("-c", script)}
