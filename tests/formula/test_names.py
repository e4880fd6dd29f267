"""Any name of a column works everywhere, and all who look for names agree."""

import pickle

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from twins import close

import hetreg as hr
from hetreg._data.table import Table
from hetreg._formula.condition import condition
from hetreg._formula.mentions import has_dot, made_categorical, mentioned, response_text
from hetreg._formula.parser import parse
from hetreg._formula.spelling import canonical
from hetreg._formula.tokens import backticked

BARE = "class lambda in and km² Sepal.Length .x 2020_votes log C I np µg é e\u0301 आय".split()
QUOTED = [
    "1",
    "not",
    "0",
    "1e3",
    "True",
    "np.pi",
    ".",
    "",
    " x",
    "a~b",
    "a:b",
    "it's",
    'a"b',
    "a`b",
]
QUOTED += ["area (km²)", "a\\", "x^2", "log(x)", "two\nlines", "{a}", "50%", "Intercept"]
Y, X, Z = np.random.default_rng(0).uniform(1, 2, (3, 40))
GROUPS = np.arange(40) % 3


def check_everywhere(name, typed):
    rows, plain = {"y": Y, name: X, "z": Z}, {"y": Y, "x": X, "z": Z}
    for pattern in ("y ~ {} + z", "y ~ log({0}):z + I({0}^2)", "y ~ . - {}", "y ~ poly({}, 2)"):
        fit, expected = hr.ols(pattern.format(typed), rows), hr.ols(pattern.format("x"), plain)
        close(pickle.loads(pickle.dumps(fit)).predict(rows), expected.fitted)
    for response in (typed, f"log({typed})", f"scale({typed})"):
        assert hr.ols(f"{response} ~ .", rows).names == ("Intercept", "y", "z")
        assert response_text(f"{response} ~ .") == response
    close(hr.ols("y ~ .", rows).coef, hr.ols("y ~ x + z", plain).coef)
    assert hr.ols(f"y ~ C({typed})", {"y": Y, name: GROUPS}).rank == 3
    assert mentioned(list(rows), [f"y ~ log({typed})"]) == ["y", name]
    assert mentioned(list(rows), [name]) == [name]
    assert made_categorical(list(rows), f"y ~ C({typed}, Sum) + z") == [name]
    assert not has_dot(f"y ~ {typed}")


@pytest.mark.parametrize("name", BARE)
def test_a_bare_name(name):
    check_everywhere(name, name)
    assert condition(Table({name: X}), f"{name} > 1.5").length == len(X)


@pytest.mark.parametrize("name", BARE + QUOTED)
def test_a_backticked_name(name):
    check_everywhere(name, backticked(name))
    by_name = hr.fgls("y ~ z", {"y": Y, name: X, "z": Z}, variance=name)
    close(by_name.coef, hr.fgls("y ~ z", {"y": Y, "x": X, "z": Z}, variance="x").coef)


@given(st.text(max_size=6))
def test_any_text_is_a_name(name):
    assume(name not in ("y", "z"))
    check_everywhere(name, backticked(name))


@pytest.mark.parametrize(
    "pair", [("x", "X"), ("é", "e\u0301"), ("\u00b5g", "\u03bcg"), ("m²", "m2")]
)
def test_names_that_look_alike_stay_apart(pair):
    a, b = pair
    fit = hr.ols(f"y ~ I({a} - 2 * {b}) + log({a}) + log({b})", {"y": Y, a: X, b: Z})
    close(fit.coef, hr.ols(np.column_stack([X - 2 * Z, np.log(X), np.log(Z)]), Y).coef)


def test_a_column_that_reads_as_another_term_keeps_its_backticks():
    rows = {"y": Y, "x": X, "z": Z, "log(x)": Z**2, "x:z": X**3, "Intercept": X * Z**3}
    fit = hr.ols("y ~ log(x) + `log(x)` + `x:z` + Intercept + x:z", rows)
    assert fit.names == ("Intercept", "log(x)", "`log(x)`", "`x:z`", "`Intercept`", "x:z")
    close(fit.coef, hr.ols(np.column_stack([np.log(X), Z**2, X**3, X * Z**3, X * Z]), Y).coef)
    assert hr.ols("y ~ `log(x)`", rows).names == ("Intercept", "log(x)")


@pytest.mark.parametrize("formula", ["y ~ 2020", "2020 ~ y", "y ~ log(2020)", "y ~ C(2020)"])
def test_a_bare_number_is_not_taken_for_a_column(formula):
    with pytest.raises(hr.DataError, match="`"):
        hr.ols(formula, {"y": Y, "2020": X})


def test_thousands_of_terms_need_no_recursion():
    names = [f"v{i}" for i in range(5000)]
    assert parse("y ~ " + " + ".join(names)).variables == ("y", *names)
    assert len(parse("y ~ " + " + ".join(f"log({name})" for name in names)).terms) == 5000
    assert mentioned(["other", *names], [" + ".join(names)]) == names
    fit = hr.ols(f"y ~ I({' + '.join(['x'] * 5000)})", {"y": Y, "x": X})
    close(pickle.loads(pickle.dumps(fit)).predict({"x": X}), hr.ols(X, Y).fitted)


def test_only_what_is_used_is_mentioned():
    names = ["y", "log", "votes", "votes total", "President", "office", "a b", "c", "2", "it's"]
    mentions = ["y ~ log(`votes total`) + I(y * 2)", "office == 'President'", "a b:it's"]
    assert mentioned(names, mentions) == ["y", "votes total", "office", "a b", "it's"]
    assert mentioned(names, ["y ~ Q('a b')"]) == ["y", "a b"]
    assert mentioned(names, ["y ~ (.)^2"]) == names
    assert made_categorical(names, "y ~ C(Q('a b')) + C(c > 1) + I(office == 'C(votes)')") == [
        "a b"
    ]


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("I(x^2)", "I(x ** 2)"),
        (" I( (x)**2 ) ", "I(x ** 2)"),
        ("poly(x,2)[1] : g[T.a: it's]", "poly(x, 2)[1]:g[T.a: it's]"),
        ('C(g,Treatment("b"))[T.(0, 1]]:log(`x`)', "C(g, Treatment('b'))[T.(0, 1]]:log(x)"),
        ("`a b`:log( `a b` )", "a b:log(`a b`)"),
        ("area (km²)", "area (km²)"),
        ("log(of it", "log(of it"),
    ],
)
def test_one_spelling(typed, name):
    assert canonical(typed) == canonical(name) == name


def test_a_fits_names_are_canonical(data):
    fit = hr.ols('y ~ bs(a,df=4) + C(g,Treatment("west"))*I(-b^2) + C(site>3,Sum)', data)
    assert tuple(map(canonical, fit.names)) == fit.names
