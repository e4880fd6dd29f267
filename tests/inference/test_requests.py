import numpy as np
import pytest

import hetreg as hr


def test_none_is_not_the_name_of_a_covariance(data):
    for estimator in (hr.ols, hr.quantile, hr.location_scale):
        with pytest.raises(hr.DataError, match="cov=None is not one of"):
            estimator("y ~ a", data, cov=None)


@pytest.mark.parametrize("estimator", [hr.ols, hr.quantile, hr.location_scale])
def test_a_survey_does_not_cross_two_ways_into_tiny_units(data, estimator):
    rows = np.arange(len(data))
    for design in ({"cov": "design"}, {"strata": rows % 2}):
        with pytest.raises(hr.DataError, match="first-stage units"):
            estimator("y ~ a", data, cluster=[rows % 7, rows % 5], **design)


def test_the_wild_bootstrap_does_not_ignore_serial_correlation(data):
    fit = hr.ols("y ~ a", data, cov=hr.cov.NeweyWest(lags=2))
    with pytest.raises(hr.DataError, match="would ignore"):
        hr.wild_bootstrap(fit, "a")
