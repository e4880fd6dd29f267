"""`subset=` equals deleting the other rows, whatever they hold."""

import numpy as np
import pytest
from twins import close

import hetreg as hr

FORMULA = "y ~ center(a) + g"
FITS = {
    "ols": lambda rows, **o: hr.ols(FORMULA, rows, **o),
    "frequencies": lambda rows, **o: hr.wls(
        FORMULA, rows, weights="site", weight_kind="frequency", **o
    ),
    "clusters": lambda rows, **o: hr.wls(FORMULA, rows, weights="w", cluster="site", **o),
    "absorbed": lambda rows, **o: hr.ols(FORMULA, rows, absorb="stratum", **o),
    "gls": lambda rows, **o: hr.gls(FORMULA, rows, variances="w", **o),
    "fgls by group": lambda rows, **o: hr.fgls(FORMULA, rows, groups="g", **o),
    "fgls by formula": lambda rows, **o: hr.fgls(FORMULA, rows, variance="~ log(w)", **o),
    "transformed": lambda rows, **o: hr.transformed(FORMULA, rows, **o),
    "boxcox": lambda rows, **o: hr.boxcox(FORMULA, rows, **o),
    "quantile": lambda rows, **o: hr.quantile("y ~ center(a) + b", rows, cov="nid", **o),
    "location_scale": lambda rows, **o: hr.location_scale(FORMULA, rows, scale="~ log(w)", **o),
    "batch": lambda rows, **o: hr.batch.wls(FORMULA, rows, weights="w", by="stratum", **o),
    "stream": lambda rows, **o: hr.stream.wls(FORMULA, [rows[:30], rows[30:]], weights="w", **o),
}


@pytest.fixture
def rows(data):
    """Rows outside the subset hold all that would be refused."""
    rows = data.assign(keep=data.b > -0.8)
    outside = rows.index[~rows.keep]
    rows.loc[outside[0::4], "y"] = np.nan
    rows.loc[outside[1::4], "a"] = np.inf
    rows.loc[outside[2::4], ["w", "y"]] = -1
    rows.loc[outside[3::4], "g"] = "elsewhere"
    return rows


@pytest.mark.parametrize("subset", ["keep", "b > -0.8 and site != 99"])
@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_a_subset_deletes_the_other_rows(rows, fit, subset):
    fit(rows, subset=subset, missing="raise")
    rows.loc[rows.index[rows.keep][0], "y"] = np.nan
    with pytest.raises(hr.DataError, match="missing"):
        fit(rows, subset=subset, missing="raise")
    picked, deleted = fit(rows, subset=subset), fit(rows[rows.keep])
    for name in ("coef", "se", "pvalue", "nobs", "n_dropped"):
        close(getattr(picked, name), getattr(deleted, name), rtol=1e-5)


def test_what_follows_a_fit_keeps_its_subset(rows):
    picked, deleted = hr.ols(FORMULA, rows, subset=rows.keep), hr.ols(FORMULA, rows[rows.keep])
    assert np.isnan([picked.resid[~rows.keep], picked.leverage[~rows.keep]]).all()
    close(picked.resid[rows.keep], deleted.resid)
    for follow in (
        lambda fit: hr.white(fit).statistic,
        lambda fit: hr.breusch_pagan(fit, "~ log(w)").statistic,
        lambda fit: hr.goldfeld_quandt(fit, "b").statistic,
        lambda fit: hr.equal_variances(fit, "g").statistic,
        lambda fit: hr.margins(fit, "a").conf_low,
        lambda fit: hr.diagnose(fit).influential["cooks_distance"],
        lambda fit: fit.with_cov(cluster="site").pvalue,
    ):
        close(follow(picked), follow(deleted), rtol=1e-7)
    close(
        *(
            hr.compare_means("y", "g", data=d, subset=s, method="welch").pvalue
            for d, s in ((rows, "keep"), (rows[rows.keep], None))
        )
    )


def test_a_subset_of_stacked_arrays_and_of_responses(rng):
    X, y, keep = rng.normal(size=(4, 30, 2)), rng.normal(size=(4, 30)), np.arange(30) % 3 > 0
    for given, deleted in (
        ((X, y), (X[:, keep], y[:, keep])),
        ((X[0], y.T), (X[0, keep], y.T[keep])),
    ):
        fits = hr.batch.ols(*given, subset=keep)
        close(fits.pvalue, hr.batch.ols(*deleted).pvalue, rtol=1e-7)
        assert not fits.n_dropped.any()


def test_positions_are_no_subset(data):
    with pytest.raises(hr.DataError, match="true or false"):
        hr.ols(FORMULA, data, subset=np.arange(150))
