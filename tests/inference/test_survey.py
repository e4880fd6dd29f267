import numpy as np
import pytest
from twins import close

import hetreg as hr

DESIGNS = {
    "rows": {},
    "clusters": {"cluster": "site"},
    "strata": {"strata": "stratum"},
    "both": {"cluster": "site", "strata": "stratum"},
}


def survey(rows, estimate=hr.wls, **options):
    return estimate(
        "y ~ a + b", rows, weights="w", weight_kind="probability", cov="design", **options
    )


@pytest.mark.parametrize("design", DESIGNS)
def test_a_subpopulation_matches_svyglm(data, r, design):
    inside, labels, expected = (
        (data.site > 4) & (data.b > -1),
        DESIGNS[design],
        r["survey_domain"][design],
    )
    fits = [
        survey(data, subset=inside, **labels),
        survey([data[:40], data[40:]], hr.stream.wls, subset="site > 4 and b > -1", **labels),
        survey(data.assign(w=data.w * inside), **labels),
    ]
    if labels:
        fits.append(survey(data.assign(y=data.y.where(inside)), **labels))
    for fit in fits:
        close([*fit.se, fit.df], [*expected["se"], expected["df"]])


@pytest.mark.parametrize("remedy", ["adjust", "average", "certainty"])
def test_a_stratum_of_one_unit(data, r, remedy):
    designs = {
        "clusters": {"cluster": "site", "strata": data.stratum.where(data.site != 7, 9)},
        "rows": {"strata": data.stratum.where(data.index != 4, 9)},
    }
    for name, labels in designs.items():
        with pytest.raises(hr.DataError, match=r"merge '9', or pass lonely="):
            survey(data, **labels)
        close(survey(data, lonely=remedy, **labels).se, r["survey_lonely"][remedy][name])


def test_one_stratum_of_clusters_is_cr1_for_any_model(data):
    """A quantile's scores add up to nearly zero, and a likelihood's to zero."""
    for estimate, rtol in ((hr.quantile, 0.05), (hr.location_scale, 1e-6)):
        fit = survey(data, estimate, cluster="site", strata=np.zeros(150))
        close(fit.se, fit.with_cov("CR1").se, rtol=rtol)


def test_strata_added_later_keep_the_sampling_units(data):
    later = hr.ols("y ~ a", data, cluster="site").with_cov(strata="stratum")
    close(later.se, hr.ols("y ~ a", data, cluster="site", strata="stratum").se)
