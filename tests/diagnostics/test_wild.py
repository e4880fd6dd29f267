import itertools

import numpy as np
import pytest
from twins import close

import hetreg as hr


def refitting_every_pattern(X, y, labels, tested, values):
    """WCR-B, literally: every residual and shift comes from a fit without its unit."""
    units = [labels == g for g in np.unique(labels)]

    def coef(X, y):
        return np.linalg.lstsq(X, y)[0]

    def wald(y):
        b = coef(X, y)[tested]
        shifts = np.array([coef(X[~rows], y[~rows])[tested] - b for rows in units])
        return (b - values) @ np.linalg.solve(shifts.T @ shifts, b - values)

    free, offset = np.delete(X, tested, axis=1), X[:, tested] @ values
    fitted = offset + free @ coef(free, y - offset)
    left_out = [
        rows * (y - offset - free @ coef(free[~rows], (y - offset)[~rows])) for rows in units
    ]
    patterns = [s for s in itertools.product([1, -1], repeat=len(units)) if len(set(s)) > 1]
    reached = sum(wald(fitted + np.dot(signs, left_out)) >= wald(y) for signs in patterns)
    return wald(y), (reached + 2) / 2 ** len(units)


@pytest.mark.parametrize(
    ("hypothesis", "tested", "values"),
    [("a = 0.7", [1], [0.7]), ("a = 0.7, b = -1", [1, 2], [0.7, -1])],
)
@pytest.mark.parametrize("by_row", [False, True])
def test_jackknifed_form_equals_refitting(data, hypothesis, tested, values, by_row):
    data = data[:8] if by_row else data[data.site > 5]
    labels = np.arange(8) if by_row else data.site.to_numpy()
    root = np.sqrt(data.w.to_numpy())
    X = np.c_[np.ones(len(data)), data.a, data.b] * root[:, None]
    wald, pvalue = refitting_every_pattern(X, data.y.to_numpy() * root, labels, tested, values)
    fit = hr.wls("y ~ a + b", data, weights="w", cluster=None if by_row else "site")
    test = hr.wild_bootstrap(fit, hypothesis, level=0.8)
    wald /= 1 if by_row else 1 - 1 / len(set(labels))
    close(test.statistic ** (2 / len(tested)), wald / len(tested))
    close(test.pvalue, pvalue)
    for end, outward in zip(test.interval or (), (-1e-4, 1e-4), strict=False):
        outside, inside = (hr.wild_bootstrap(fit, "a", end + s).pvalue for s in (outward, -outward))
        assert outside <= 0.2 < inside


@pytest.mark.filterwarnings("ignore:.*single cluster")
def test_absorbed_levels_and_streams_equal_dummies(data):
    options = {"weights": "w", "cluster": "site"}
    expected = hr.wild_bootstrap(hr.wls("y ~ a + b + C(site)", data, **options), "a = 0.7")
    for fit in (
        hr.wls("y ~ a + b", data, absorb="site", **options),
        hr.stream.wls("y ~ a + b", [data[:70], data[70:]], absorb="site", **options),
    ):
        test = hr.wild_bootstrap(fit, "a = 0.7")
        close([test.statistic, test.pvalue], [expected.statistic, expected.pvalue])
        close(test.interval, expected.interval, rtol=1e-6)


def test_a_row_that_fits_itself_says_nothing(data):
    data["first"] = data.index == 0
    fit = hr.ols("y ~ a + first", data, cov="classical")
    with pytest.raises(hr.DataError, match="say nothing"):
        hr.wild_bootstrap(fit, "first")
    without = hr.wild_bootstrap(hr.ols("y ~ a", data[1:]), "a", draws=99)
    close(hr.wild_bootstrap(fit, "a", draws=99).statistic, without.statistic)


def test_level_holds_when_one_cluster_has_half_the_rows(rng):
    labels, pvalues = np.arange(30).repeat([290] + [10] * 29), []
    for _ in range(400):
        x, y = rng.normal(size=(2, 30))[:, labels] + rng.normal(size=(2, len(labels)))
        fit = hr.ols(x, y, cluster=labels, cov="CR1")
        pvalues.append(hr.wild_bootstrap(fit, "x1", draws=99, level=None, seed=rng).pvalue)
    assert 0.025 < np.mean(np.array(pvalues) <= 0.05) < 0.085
