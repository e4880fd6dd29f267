"""A row that is left out changes nothing, in any pass of any feature."""

import numpy as np
import pytest
from twins import close

import hetreg as hr

FORMULA = "y ~ a + b"


def wls(rows, **options):
    return hr.wls(FORMULA, rows, weights="w", **options)


FEATURES = {
    "fgls by group": lambda d: hr.fgls(FORMULA, d, groups="g").se,
    "fgls iterated": lambda d: hr.fgls(FORMULA, d, groups="g", iterate=True).se,
    "fgls by formula": lambda d: hr.fgls(FORMULA, d, variance="~ a").se,
    "fgls absorbed": lambda d: hr.fgls(FORMULA, d, groups="g", absorb="site").se,
    "quantile": lambda d: hr.quantile(FORMULA, d, cluster="site", weights="w").se,
    "quantile kernel": lambda d: hr.quantile(FORMULA, d, cov="kernel").se,
    "pseudo-R²": lambda d: hr.quantile(FORMULA, d).pseudo_r2,
    "scale": lambda d: hr.location_scale(FORMULA, d, scale="~ a", cluster="site").scale_se,
    "boxcox": lambda d: hr.boxcox(FORMULA, d, weights="w").lmbda_interval,
    "smearing": lambda d: hr.transformed(FORMULA, d).predict(d[-3:]),
    "Bell-McCaffrey": lambda d: wls(d, df="satterthwaite").df,
    "wild by cluster": lambda d: hr.wild_bootstrap(wls(d, cluster="site"), "a").interval,
    "wild by row": lambda d: hr.wild_bootstrap(wls(d), "a", draws=999, seed=0).interval,
    "two-way": lambda d: wls(d, cluster=["site", "w"]).se,
    "absorbed CR2": lambda d: wls(d, absorb="g", cluster="site").pvalue,
    "absorbed intervals": lambda d: wls(d, absorb="g").predict_interval(d[-2:], weights="w"),
    "margins": lambda d: hr.margins(wls(d), "a").conf_low,
    "groups": lambda d: hr.compare_regressions(FORMULA, d, groups="g").statistic,
    "diagnose": lambda d: hr.diagnose(wls(d)).influential["cooks_distance"],
    "spread and level": lambda d: hr.spread_level(wls(d)).power,
    "curvature": lambda d: hr.curvature(wls(d)).statistic,
    "Goldfeld-Quandt": lambda d: hr.goldfeld_quandt(wls(d), "site").statistic,
    "REML": lambda d: hr.location_scale(FORMULA, d, scale="~ a", method="reml").scale_coef,
    "posterior": lambda d: hr.location_scale(FORMULA, d, scale="~ a").posterior(99, seed=0).coef,
    "quantile tails": lambda d: hr.quantile(FORMULA, d).predict_interval(d[-2:]),
    "batch CR2": lambda d: hr.batch.ols(FORMULA, d, by="g", cluster="site").pvalue,
    "batch White": lambda d: hr.white(hr.batch.ols(FORMULA, d, by="g")).statistic,
}


@pytest.mark.parametrize("feature", FEATURES.values(), ids=FEATURES)
@pytest.mark.parametrize(
    "holes",
    [{"y": np.nan}, {"b": np.nan}, {"y": np.nan, "a": np.inf}, {"b": np.nan, "y": np.inf, "w": -1}],
    ids=str,
)
def test_missing_rows_are_deleted_rows(data, feature, holes):
    data = data[data.site > 2].reset_index(drop=True)
    holed = data.assign(**{name: data[name].where(data.index > 5, v) for name, v in holes.items()})
    close(feature(holed), feature(data[6:]), rtol=1e-5)
