"""Conditions on rows, and comparisons across types."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from twins import close

import hetreg as hr
from hetreg._data.numbers import stored_values
from hetreg._data.table import Table, TableRows
from hetreg._formula.condition import condition

ROWS = pd.DataFrame(
    {
        "office": ["President", "Senate", "President", "Gov's", None],
        "year": [2012, 2016, 2020, 2016, 2020],
        "x y": [0.5, np.nan, 2.0, 3.0, 1.0],
        "won": [True, False, True, False, False],
        "day": pd.to_datetime(["2020-01-01", "2020-01-03", None, "2020-02-01", "2020-01-03"]),
        "iso": ["2020-01-02", "2020-01-03", "2020-01-10", None, "2019-12-31"],
        "american": ["1/2/2020", "1/3/2020", "1/10/2020", "2/1/2020", "12/31/2019"],
        "code": ["01", "04", "04", "12", "01"],
        "id": 2**62 + np.arange(5),
        "other_id": 2**62 + np.array([0, 0, 2, 2, 4]),
        "short": np.float32([0.1, 0.2, 0.1, 0.3, 0.4]),
        "kind": pd.Categorical([1, 2, 3, 2, None]),
        "size": pd.Categorical(["lo", "hi", "lo", "hi", "lo"], ["lo", "hi"], ordered=True),
    }
)


def answers(table, subset):
    values = stored_values(condition(table, subset))
    return "".join("?" if np.isnan(value) else str(int(value)) for value in values)


@pytest.mark.parametrize(
    ("subset", "expected"),
    [
        ("office == 'President' and year >= 2016", "0010?"),
        ("office == 'President' & year >= 2016", "0010?"),
        ('office == "Gov\'s" or year > 2016', "00111"),
        (r"office != 'Gov\'s'", "1110?"),
        ("year < 2016 | year > 2016 & `x y` > 1", "10100"),
        ("`x y` > 1 and year != 2016", "00100"),
        ("not `x y` > 1", "1?001"),
        ("~(`x y` > 1) or won", "1?101"),
        ("won & year > 2012", "00100"),
        ("won", "10100"),
        ("not won", "01011"),
        ("won == False", "01011"),
        ("2012 < year <= 2016", "01010"),
        ("office in ['Senate', 'President']", "1110?"),
        ("office not in ('Senate',)", "1011?"),
        ("office in ('Senate')", "0100?"),
        ("year in []", "00000"),
        ("`x y` not in [2, 3]", "1?001"),
        ("np.isnan(`x y`) or np.isnan(office)", "01001"),
        ("log(`x y`) > 0", "0?110"),
        ("year % 8 == 0", "01010"),
        ("year == '2016'", "01010"),
        ("day == '2020-01-03'", "01?01"),
        ("'2020-01-02' < day < '2020-01-31 12:00'", "01?01"),
        ("day <= '9999-12-31'", "11?11"),
        ("np.isin(day, ['2020-01-01', '2020-02-01'])", "10?10"),
        ("np.equal(day, '2020-01-03')", "01?01"),
        ("np.where(won, day, day) == '2020-01-03'", "01?01"),
        ("iso >= '2020-01-03'", "011?0"),
        ("iso == '2020-01-03 00:00'", "010?0"),
        ("day == iso", "01??0"),
        ("american == '1/3/2020'", "01000"),
        ("code == '04'", "01100"),
        ("id == 4611686018427387905", "01000"),
        ("id in [2^62 + 1, 2^62 + 3]", "01010"),
        ("id == other_id", "10101"),
        ("short == 0.1", "10100"),
        ("short <= 0.3", "11110"),
        ("kind == 2", "0101?"),
        ("kind >= year / 1000", "0010?"),
    ],
)
def test_a_condition_in_every_library(as_frame, subset, expected):
    assert answers(Table(as_frame(ROWS)), subset) == expected


@pytest.mark.parametrize(
    ("subset", "message"),
    [
        ("office = 'President'", "write =="),
        ("year > 1 && won", "write and"),
        ("office == President", "text goes in quotes"),
        ("office in [President]", "text in quotes"),
        ("'office' == 'President'", "uses no column"),
        ("won and 'office' == 'President'", "two constants"),
        ("office == 'President", "never closed"),
        ("year == 2016 or 2020", r"x in \[a, b\]"),
        ("year == [2016, 2020]", r"x in \[a, b\]"),
        ("'Pres' in office", "list of values"),
        ("~year > 2016", "brackets"),
        ("not won & year > 2016", "brackets"),
        ("scale(year) > 0", "learns from the rows"),
        ("year > np.mean(year)", "stand alone"),
        ("`x y` != np.nan", "np.isnan"),
        ("office is None", "np.isnan"),
        ("year", "true or false"),
        ("year - 1", "true or false"),
        ("I(office)", "does not hold numbers"),
        ("", "ends too early"),
        ("code == 4", "in quotes"),
        ("np.isin(code, [1, 4])", "in quotes"),
        ("code == year", "holds numbers"),
        ("year == 'President'", "holds numbers"),
        ("won == 'True'", "holds numbers"),
        ("day > 2020-01-03", "2020-01-31"),
        ("day == '1/3/2020'", "not a date"),
        ("day == year", "holds dates"),
        ("day > '2020-01-03T00:00+01:00'", "time zone"),
        ("american > '1/3/2020'", "not a date"),
        ("american == '2020-01-03'", "not a date"),
        ("size > 'lo'", "orders the categories"),
    ],
)
def test_an_unclear_condition_is_refused(subset, message):
    with pytest.raises(hr.DataError, match=message):
        condition(Table(ROWS), subset)


def test_a_vector_and_some_rows():
    assert answers(Table(ROWS), ROWS.year > 2012) == "01111"
    some = TableRows(Table(ROWS), np.array([2, 1]))
    assert answers(some, "short == 0.1 or day > '2020-01-03'") == "10"


def test_a_chunk_with_no_values_is_unknown(as_frame):
    table = Table(as_frame(pd.DataFrame({"office": [None, None], "x": [1, 2]})))
    assert answers(table, "office == 'President' and x > 1") == "0?"


def test_times_and_zones(as_frame):
    times = pd.to_datetime(["2020-01-02 23:30", "2020-01-03 00:30"])
    table = Table(as_frame(pd.DataFrame({"t": times, "z": times.tz_localize("Europe/Berlin")})))
    assert answers(table, "t >= '2020-01-03'") == "01"
    assert answers(table, "z >= '2020-01-03 00:00+01:00'") == "01"
    for subset, message in [("t == '2020-01-03'", "times of day"), ("t < z", "time zone")]:
        with pytest.raises(hr.DataError, match=message):
            condition(table, subset)
    with pytest.raises(hr.DataError, match="time zone"):
        condition(table, "z >= '2020-01-03'")


def test_python_dates_durations_and_bytes():
    days = [datetime.date(2020, 1, 2), datetime.date(2020, 1, 3)]
    table = Table({"day": days, "span": np.array([1, 2], "m8[D]"), "raw": [b"a", b"b"]})
    assert answers(table, "day == '2020-01-03'") == "01"
    for subset in ("span == 1", "raw == 'a'"):
        with pytest.raises(hr.DataError, match="cannot be compared"):
            condition(table, subset)


def test_formulas_compare_in_the_same_way(data, as_frame):
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(data.site, "D")
    formula = "y ~ np.where(day > '2020-01-06', a, 0) + I(a > 1 & a < 2) + I(0 < b < 1)"
    X = np.column_stack([data.a * (data.site > 5), data.a.between(1, 2), data.b.between(0, 1)])
    close(hr.ols(formula, as_frame(data)).coef, hr.ols(X, data.y).coef)


def test_choices_between_texts(data):
    fit = hr.ols("y ~ np.select([b > 1, b > 0], ['high', g], 'low')", data)
    data["t"] = np.where(data.b > 1, "high", np.where(data.b > 0, data.g, "low"))
    close(fit.coef, hr.ols("y ~ t", data).coef)
    with pytest.raises(hr.DataError, match="undefined in row"):
        hr.ols("y ~ np.where(log(b) > 0, 'high', 'low')", data)


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table])
def test_categories_keep_their_zone_and_precision(convert):
    times = pd.to_datetime(["2020-01-02 23:30", "2020-01-03 00:30"]).tz_localize("Europe/Berlin")
    frame = pd.DataFrame({"z": times, "short": np.float32([0.1, 0.2])}).astype("category")
    table = Table(convert(frame))
    assert answers(table, "short == 0.1") == "10"
    if convert is pa.table and convert(frame)["z"].type.value_type.tz is None:
        pytest.skip("this pyarrow drops the zone of pandas' categories")
    with pytest.raises(hr.DataError, match=r"time zone|holds"):
        condition(table, "z >= '2020-01-03'")


def test_an_index_level_is_a_column():
    table = Table(ROWS.rename(columns={"won": "has won"}).set_index(["year", "has won"]))
    assert answers(table, "has won") == "10100"
    assert answers(table, "year > 2012 and `has won`") == "00100"
