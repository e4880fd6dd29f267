import numpy as np
import pytest
from twins import close

import hetreg as hr


@pytest.fixture
def fit(data):
    return hr.ols("y ~ a + I(a^2) + log(w) + g * `b 2`", data.rename(columns={"b": "b 2"}))


def test_a_coefficient_is_its_own_contrast(fit):
    table = fit.contrast(list(fit.names))
    assert table.names == fit.names
    close(
        [table.coef, table.se, table.df, table.pvalue],
        [fit.coef, fit.se, fit.df, fit.pvalue],
        rtol=1e-7,
    )
    assert list(table.tidy().term) == list(fit.names)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("I(a^2)", "I(a ** 2)"),
        ("I( a**2 )", "I(a ** 2)"),
        ("log( w )", "log(w)"),
        ("`b 2`", "b 2"),
        ("g[T.west] : `b 2`", "g[T.west]:b 2"),
        ("`b 2`:g[T.west]", "g[T.west]:b 2"),
    ],
)
def test_a_term_can_be_named_as_it_was_typed(fit, typed, name):
    j = fit.names.index(name)
    close(fit.contrast(f"2 * {typed}").coef, 2 * fit.coef[j])
    close(fit.wald(typed).pvalue, fit.pvalue[j], rtol=1e-7)


def test_a_term_stands_for_all_its_coefficients(fit):
    assert fit.contrast("g").names == ("g[T.north]", "g[T.west]")
    close(fit.contrast("g:`b 2`").coef, fit.coef[-2:])


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("-a / (2 * I(a^2))", lambda a, b: -a / (2 * b)),
        ("100 * (exp(a) - 1)", lambda a, b: 100 * np.expm1(a)),
        ("log(a^2) + sqrt(Intercept^0 + 2^I(a^2))", lambda a, b: np.log(a * a) + np.sqrt(1 + 2**b)),
        ("a * I(a^2) = 3", lambda a, b: a * b - 3),
    ],
)
def test_the_delta_method(fit, text, function):
    at, gradient = fit.contrast(["a", "I(a^2)"]).coef, np.zeros(len(fit.coef))
    for name, step in zip(("a", "I(a ** 2)"), 1e-20j * np.eye(2), strict=True):
        gradient[fit.names.index(name)] = function(*(at + step)).imag * 1e20
    table, linear = fit.contrast({"label": text}), fit.contrast(gradient)
    assert table.names == ("label",)
    close([table.coef[0], table.se[0], table.df[0]], [function(*at), linear.se[0], linear.df[0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a + c", "cannot read"),
        ("a.real", "cannot read"),
        ("(" * 5000 + "a" + ")" * 5000, "cannot read"),
        ("9^9^9^9 * a", "undefined"),
        ("log(-a^2)", "undefined"),
        ("a - a", "does not depend"),
        ([[1, 2]], "needs 9 columns"),
    ],
    ids=range(7),
)
def test_what_is_refused(fit, text, message):
    with pytest.raises(hr.DataError, match=message):
        fit.contrast(text)


def test_wald_points_to_contrast_for_a_nonlinear_hypothesis(fit):
    with pytest.raises(hr.DataError, match="contrast"):
        fit.wald("a / I(a^2) = 1")


@pytest.mark.parametrize("estimator", [hr.quantile, hr.location_scale, hr.fgls])
def test_every_fit_has_contrasts(data, estimator):
    fit = estimator("y ~ a + b", data, **({"groups": "g"} if estimator is hr.fgls else {}))
    close(fit.contrast("a - b").se ** 2, np.array([0, 1, -1]) @ fit.vcov @ [0, 1, -1])


def test_margins_have_their_own_degrees_of_freedom(data):
    fit, at = hr.ols("y ~ a", data), [0.5, 1.5, 15]
    margins, table = hr.margins(fit, "a", at=at), fit.contrast([f"Intercept + {a} * a" for a in at])
    close(np.column_stack([margins.conf_low, margins.conf_high]), table.conf_int())
    assert table.df.max() > 5 * table.df.min()
