"""Conley's covariance, against its sum over all pairs of rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from twins import close, with_constant

import hetreg as hr
from hetreg.cov import Conley

FORMULA = "y ~ x"
REGIONS = {
    "a country": ((30, 45), (-110, -90)),
    "the date line": ((-20, -10), (172, 188)),
    "a pole": ((83, 90), (-180, 180)),
    "the globe": ((-90, 90), (-180, 180)),
}


def places(region="a country", n=300):
    rng = np.random.default_rng(0)
    lat, lon = (rng.uniform(*ends, n) for ends in REGIONS[region])
    lat[:3] = REGIONS[region][0][1]  # at a pole, these are one place
    x = rng.normal(size=n) + np.sin(lat)
    y = x + rng.normal(size=n) + 2 * np.sin(lat / 3)
    return pd.DataFrame({"lat": lat, "lon": (lon + 180) % 360 - 180, "x": x, "y": y})


def dense(rows, km, kernel="bartlett"):
    lat, lon = np.radians(rows.lat.to_numpy()), np.radians(rows.lon.to_numpy())
    across = np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon - lon[:, None]) / 2) ** 2
    haversine = np.sin((lat - lat[:, None]) / 2) ** 2 + across
    near = np.maximum(1 - 2 * 6371.0088 * np.arcsin(np.sqrt(haversine)) / km, 0)
    X = with_constant(rows.x)
    scores = np.linalg.pinv(X) * (rows.y.to_numpy() - X @ (np.linalg.pinv(X) @ rows.y))
    return scores @ (near if kernel == "bartlett" else near > 0) @ scores.T


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("kernel", ["bartlett", "uniform"])
def test_all_pairs(instruction_set, region, kernel):
    for n, km in [(20, 100), (32, 200), (300, 0.001), (300, 250), (1100, 150)]:
        rows = places(region, n)
        fit = hr.ols(FORMULA, rows, cov=Conley("lat", "lon", km, kernel, adjust=False))
        close(fit.vcov, dense(rows, km, kernel), rtol=1e-7)


@pytest.mark.parametrize("km", [900, 3000, 4500, 15000, 30000])
def test_long_distances(instruction_set, km):
    rows = places("the globe")
    fit = hr.ols(FORMULA, rows, cov=Conley("lat", "lon", km=km))
    close(fit.vcov, dense(rows, km) * 300 / 298, rtol=1e-10)


def test_rows_at_one_place_are_a_cluster(as_frame):
    rows = places().round({"lat": -1, "lon": 0})
    fit = hr.ols(FORMULA, as_frame(rows), cov=Conley("lat", "lon", km=200, adjust=False))
    close(fit.vcov, dense(rows, 200))
    clustered = fit.with_cov("CR0", cluster="lat:lon")
    close(fit.with_cov(Conley("lat", "lon", 1, adjust=False)).conf_int(), clustered.conf_int())


def test_east_may_run_to_360_and_coordinates_may_be_predictors(tmp_path):
    rows = places()
    expected = hr.ols("y ~ x + lat", rows, cov=Conley("lat", "lon", 300)).se
    close(hr.ols("y ~ x + lat", rows, cov=Conley(rows.lat, rows.lon % 360, 300)).se, expected)
    rows.to_csv(path := tmp_path / "places.csv", index=False)
    close(hr.ols("y ~ x + lat", path, cov=Conley("lat", "lon", 300)).se, expected)


def test_bits_do_not_depend_on_threads():
    rows, cov = places(n=20_000), Conley("lat", "lon", 100)
    one, three = (hr.ols(FORMULA, rows, cov=cov, threads=count) for count in (1, 3))
    assert np.array_equal(one.vcov, three.vcov)
    assert len(pickle.dumps(one.with_cov(Conley(rows.lat, rows.lon, 100)))) < 5000


def test_rows_that_are_left_out_may_have_any_coordinates():
    rows, cov = places().assign(w=1), Conley("lat", "lon", 300)
    both = pd.concat([rows, rows[:2].assign(lat=-999, w=0), rows[:3].assign(lon=np.nan)])
    fit = hr.wls(FORMULA, both, weights="w", cov=cov)
    assert fit.n_dropped == 3
    close(fit.conf_int(), hr.ols(FORMULA, rows, cov=cov).conf_int())


def test_refusals():
    rows = places().assign(text="north", a=lambda rows: rows.lat, b=lambda rows: rows.lon)
    for arguments, message in [
        (("b", "a", 100), "are lat and lon swapped"),
        (("lon", "lat", 100), "latitude comes first"),
        (("lat", rows.lon * 1000, 100), "from -180 to 360"),
        (("text", "lon", 100), "degrees as numbers"),
        (("lat", "lon", 0), "km must be"),
        (("lat", "lon", "100km"), "km must be"),
        (("lat", "lon", 100, "flat"), "bartlett"),
        ((rows.lat * 0, rows.lon * 0, 100), "at least 3 places"),
    ]:
        with pytest.raises(hr.DataError, match=message):
            hr.ols(FORMULA, rows, cov=Conley(*arguments))


@pytest.mark.parametrize("km", [150, 30000], ids=["negative", "zero"])
def test_a_variance_that_is_not_positive_is_never_a_number(km):
    """Along the equator, each place has the opposite sign to both of its neighbours."""
    rows = pd.DataFrame({"lat": 0, "lon": np.arange(40), "x": np.arange(40) % 5 - 2})
    rows["y"] = (-1.0) ** rows.lon
    with pytest.warns(hr.HetregWarning, match="not positive"):
        fit = hr.ols(FORMULA, rows, cov=Conley("lat", "lon", km, "uniform"))
    with pytest.warns(hr.HetregWarning):
        functions = [fit.contrast("Intercept + x / 9").se, fit.wald("Intercept = 1").pvalue]
    for values in (*functions, fit.se[0], fit.vcov[0], fit.conf_int()[0]):
        assert np.isnan(values).all()


def test_a_coefficient_of_one_place_is_nan():
    rows = places()
    rows.loc[:4, ["lat", "lon", "x"]] = 35, -100, 0
    rows["town"] = (rows.index <= 4).astype(float)
    with pytest.warns(hr.HetregWarning, match="a single place.*: 'town'"):
        fit = hr.ols("y ~ x + town", rows, cov=Conley("lat", "lon", 100))
    assert np.isnan(fit.se).tolist() == [False, False, True]
