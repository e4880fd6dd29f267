"""The named variance tests, on each member of a batch."""

import numpy as np
import pytest
from twins import close

import hetreg as hr

TESTS = [
    (hr.goldfeld_quandt, "b"),
    (hr.equal_variances, "g"),
    (hr.breusch_pagan, "~ w"),
    (hr.cook_weisberg, "~ center(w)"),
]


@pytest.mark.parametrize(("test", "spec"), TESTS)
def test_groups_in_memory_and_streamed(data, test, spec):
    expected = [test(hr.ols("y ~ a", rows), spec) for _, rows in data.groupby("stratum")]
    chunks = [data[:70], data[70:]]
    for source, given in [(data, spec), (chunks, spec), (data, data.get(spec, spec))]:
        result = test(hr.batch.ols("y ~ a", source, by="stratum"), given)
        for name in ("statistic", "pvalue", "robust_pvalue"):
            close(getattr(result, name), [getattr(each, name) for each in expected], 1e-7)


def test_stacks_and_responses(rng):
    X, Y = rng.normal(size=(3, 40, 1)), rng.normal(size=(3, 40))
    expected = hr.goldfeld_quandt(hr.ols(X[2], Y[2]), X[2, :, 0]).pvalue
    close(hr.goldfeld_quandt(hr.batch.ols(X, Y), X[..., 0]).pvalue[2], expected)
    close(hr.goldfeld_quandt(hr.batch.ols(X[2], Y.T), X[2, :, 0]).pvalue[2], expected)


def test_a_refusal_is_one_members_unless_it_is_everyones(data):
    data.loc[data.stratum == 1, "g"] = "east"
    fits = hr.batch.ols("y ~ a", data, by="stratum")
    assert np.isnan(hr.equal_variances(fits, "g").pvalue).tolist() == [False, True, False]
    with pytest.raises(hr.DataError, match="no column 'h'"):
        hr.equal_variances(fits, "h")
