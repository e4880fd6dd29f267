"""Rows that a subset leaves out have no say in how a file is read."""

import numpy as np
import pandas as pd
import pytest
from twins import close

import hetreg as hr
from hetreg.cli import main

pytestmark = pytest.mark.usefixtures("any_size")
FORMULA = "swing ~ share + C(district)"


@pytest.fixture
def senate(returns):
    return returns.assign(office="Senate", district=np.tile([2, 10], 45), ward=returns.index // 5)


@pytest.fixture
def mixed(senate):
    judges = senate.assign(office="Judge", votes="withheld", share="1,5", district="AL", swing="-")
    total = senate[:1].assign(office=None, name="Total", votes=senate.votes.sum(), ward="All")
    return pd.concat([judges, senate[:40], judges, senate[40:], total])


@pytest.mark.parametrize(
    "subset",
    [
        "office == 'Senate'",
        "office == 'Senate' and votes > 0",
        "office not in ['Judge'] and name != 'Total'",
        "votes != 'withheld' and ward != 'All'",
        "not np.isnan(share) and name != 'Total'",
    ],
)
def test_other_rows_may_hold_anything(save, senate, mixed, subset):
    if "isnan" in subset:
        mixed = mixed.replace({"share": {"1,5": "withheld"}})
    options = {"weights": "votes", "cluster": "ward"}
    fit = hr.stream.wls(FORMULA, save(mixed.to_csv()), subset=subset, **options)
    expected = hr.wls(FORMULA, senate, **options)
    assert (fit.names, fit.nobs) == (expected.names, expected.nobs)
    close(fit.se, expected.se)
    close(hr.breusch_pagan(fit).statistic, hr.breusch_pagan(expected).statistic)


@pytest.mark.parametrize(
    ("subset", "cause"),
    [
        ("votes > 0", "not 'withheld' in line 2 "),
        ("name != 'Total'", "column 'share'|column 'swing'"),
        ("share != '1,5'", "looks like a total"),
        ("ofice == 'Senate'", "did you mean 'office'"),
        ("office == ", "cannot parse"),
    ],
)
def test_rows_that_stay_are_still_checked(save, mixed, subset, cause):
    with pytest.raises(hr.DataError, match=cause):
        hr.stream.wls("swing ~ share", save(mixed.to_csv()), weights="votes", subset=subset)


def test_a_truth_column(save, senate):
    senate["is early"] = senate.index < 50
    fit = hr.stream.ols(FORMULA, save(senate.to_csv()), subset="is early")
    close(fit.se, hr.ols(FORMULA, senate[:50]).se)


def test_a_survey_keeps_the_units_that_are_left_out(save, senate):
    senate["ward"] = senate.ward.astype(str).replace("17", "17b")
    design = {"weights": "votes", "weight_kind": "probability", "cluster": "ward", "cov": "design"}
    fit = hr.stream.wls(FORMULA, save(senate.to_csv()), subset="ward != '17b'", **design)
    close(fit.se, hr.wls(FORMULA, senate, subset="ward != '17b'", **design).se)


def test_a_dot_does_not_stand_for_the_condition(save, senate):
    rows = senate[["swing", "share"]]
    path = save(pd.concat([rows, rows[:1].assign(share="lost")]).to_csv())
    close(
        hr.stream.ols("swing ~ .", path, subset="share != 'lost'").se, hr.ols("swing ~ .", rows).se
    )


@pytest.mark.parametrize(
    "options",
    [
        ["fit", "--cluster", "ward", "--cluster", "county", "--cluster", "name", "--cov", "CR1"],
        ["fit", "--absorb", "ward"],
        ["fit", "--by", "district"],
        ["fit", "--progress"],
        ["diagnose"],
        ["compare", "--groups", "county", "--seed", "1"],
    ],
    ids=" ".join,
)
def test_where(save, senate, mixed, tmp_path, options):
    def written(rows, *more):
        arguments = [options[0], save(rows.to_csv()), "swing ~ share", *options[1:], *more]
        assert main([*map(str, arguments), "-o", str(tmp_path / "out.parquet")]) == 0
        return pd.read_parquet(tmp_path / "out.parquet")

    pd.testing.assert_frame_equal(written(mixed, "--where", "office == 'Senate'"), written(senate))
