import pickle

import numpy as np
import pytest
from scipy import stats
from twins import close

import hetreg as hr

FORMULA = "y ~ a + b"


@pytest.mark.parametrize("power", [0, 0.5, 0.3, -0.5])
def test_smearing_and_intervals(data, power):
    forward, back = (
        (np.log, np.exp) if power == 0 else (lambda v: v**power, lambda v: v ** (1 / power))
    )
    plain, new = hr.ols(data[["a", "b"]], forward(data.y)), data[:9]
    fit = pickle.loads(pickle.dumps(hr.transformed(FORMULA, data, power=power)))
    close(fit.se, plain.se)
    close(fit.predict(new), back(plain.predict(new)[:, None] + plain.resid).mean(axis=1))
    close(fit.predict(new, "median"), back(plain.predict(new)))
    close(fit.predict_interval(new), np.sort(back(plain.predict_interval(new))))


def test_box_cox_matches_car_and_scipy(data, r):
    fit = hr.boxcox(FORMULA, data)
    close(fit.lmbda, r["boxcox"], atol=1e-4)
    close(hr.boxcox(FORMULA, data.assign(y=data.y * 1e30)).lmbda, fit.lmbda, atol=1e-5)
    close(fit.predict(data), hr.transformed(FORMULA, data, power=fit.lmbda).predict(data))
    _, best, interval = stats.boxcox(data.a, alpha=0.05)
    alone = hr.boxcox("a ~ 1", data)
    close([alone.lmbda, *alone.lmbda_interval], [best, *interval], atol=1e-5)
    assert "λ = 0" in repr(pickle.loads(pickle.dumps(fit)))


@pytest.mark.parametrize("fit", [hr.boxcox, hr.transformed])
def test_a_response_that_is_not_positive(data, fit):
    data.loc[4, "y"] = 0
    with pytest.raises(hr.DataError, match=r"row 4.*I\(y \+ 1\)"):
        fit(FORMULA, data)


def test_box_cox_refuses_a_perfect_fit(data):
    with pytest.raises(hr.DataError, match="exactly"):
        hr.boxcox(FORMULA, data.assign(y=(1 + data.a) ** 2))


def test_the_units_of_y_change_no_prediction(rng):
    x = rng.normal(size=600)
    y = (1 + 0.1 * x + 0.05 * rng.normal(size=600)) ** (-1 / 3)
    fit, scaled = hr.boxcox(x, y), hr.boxcox(x, 1e6 * y)
    close(scaled.predict(x), 1e6 * fit.predict(x), rtol=1e-6)
    close(scaled.pvalue[1], fit.pvalue[1], rtol=1e-3)
    assert "y / 1e+06" in scaled.response


def test_a_power_that_is_zero_but_for_rounding(data):
    fit = hr.transformed("y ~ a", data, power=-2.2e-16)
    close(fit.predict(data), hr.transformed("y ~ a", data).predict(data))
