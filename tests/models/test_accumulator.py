import contextlib
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twins import close, simulate, with_constant

import hetreg as hr
from hetreg._models.accumulator import saved_file
from hetreg.stream import Accumulator

VERSION_1 = Path(__file__).parents[1] / "reference" / "accumulator_v1.npz"


@given(
    st.lists(st.integers(0, 200), max_size=6),
    st.sampled_from(["precision", "frequency"]),
    st.booleans(),
    st.booleans(),
)
def test_any_split_equals_the_fit_in_memory(cuts, kind, intercept, merging):
    X, y, w = simulate(200, 3)
    X, y, w = np.sort(X, axis=0), y * 1e50, np.floor(w)
    y[3] = np.nan
    options = {"weight_kind": kind, "intercept": intercept}
    total = Accumulator(3, robust=True, **options)
    for rows in np.split(np.arange(200), sorted(cuts)):
        part = Accumulator(3, robust=True, **options) if merging else total
        part.update(X[rows], y[rows], w[rows])
        if merging:
            total.merge(part)
    for cov in ("classical", "HC0", "HC1"):
        fit, expected = total.fit(cov), hr.wls(X, y, weights=w, cov=cov, **options)
        for name in ("coef", "vcov", "r2", "loglik", "n_dropped"):
            close(getattr(fit, name), getattr(expected, name), rtol=1e-8)


def test_fourth_moments_do_not_cancel():
    X, y, w = simulate(3000, 2)
    X, y = np.sort(X, axis=0) + [1.7e9, 0], y + 1e6 * np.sort(X[:, 1])
    total = Accumulator(2, robust=True)
    for rows in np.split(np.arange(3000), [1, 2, 5, *range(100, 3000, 100)]):
        total.update(X[rows], y[rows], w[rows])
    close(total.fit().se, hr.wls(X, y, weights=w, cov="HC1").se, rtol=1e-7)


def test_classical_errors_are_never_a_fallback():
    X, y, _ = simulate(20, 1)
    with pytest.raises(hr.DataError, match=r"classical.*robust=True"):
        Accumulator(1).update(X, y).fit()
    with pytest.raises(hr.DataError, match="second pass"):
        Accumulator(1, robust=True).update(X, y).fit().with_cov("HC3")
    with pytest.raises(hr.DataError, match="30 features"):
        Accumulator(31, robust=True)


@pytest.mark.parametrize("value", [np.inf, 1e200])
def test_a_refused_chunk_changes_nothing(value):
    X, y, w = simulate(2000, 2)
    total = Accumulator(2, robust=True).update(X, y, w)
    before, bad = total.fit(), X.copy()
    bad[-1, 0] = value
    for chunk in [(bad, y), (X[:, :1], y), (X, y, -w), (X, y[1:])]:
        with pytest.raises(hr.DataError):
            total.update(*chunk)
    with pytest.raises(hr.DataError, match="robust"):
        total.merge(Accumulator(2))
    np.testing.assert_array_equal(total.fit().vcov, before.vcov)


def test_sums_and_back():
    X, y, w = simulate(50, 2)
    total = Accumulator(2).update(X, y, w)
    sums, design = total.sums(), with_constant(X)
    close(sums.xtwx, (design.T * w) @ design)
    close(sums.xtwy, (design.T * w) @ y)
    close([sums.sum_weights, *sums.x_means], [w.sum(), *np.average(X, 0, w)])
    close(Accumulator.from_sums(sums).fit("classical").vcov, total.fit("classical").vcov)


def test_from_sums_alone():
    total = Accumulator.from_sums([[2.5, 2.25], [2.25, 4.25]], [7, 11])
    close(total.coef, [2 / 2.225, 4.7 / 2.225])
    with pytest.raises(hr.DataError, match="ytwy"):
        total.fit("classical")
    with pytest.raises(hr.DataError, match="negative variance"):
        Accumulator.from_sums([[1, 3], [3, 1]], [0, 0])


def test_version_1_opens_whole(r, data, tmp_path):
    Accumulator.load(VERSION_1).save(tmp_path / "again")
    total, expected = Accumulator.load(tmp_path / "again"), r["linear"]["wls"]
    close(total.fit("HC0").se, expected["se"]["HC0"])
    close(total.fit().loglik, expected["scalars"][3])
    assert total.update(data, data.y, data.w).fit().names == ("Intercept", "a", "b")


def test_damaged_and_newer_files(tmp_path, monkeypatch):
    path, whole = tmp_path / "state", VERSION_1.read_bytes()
    se = Accumulator.load(VERSION_1).fit().se
    for i in range(0, len(whole), 13):
        path.write_bytes(whole[:i])
        with pytest.raises(hr.DataError, match="damaged"):
            Accumulator.load(path)
        path.write_bytes(whole[:i] + bytes([whole[i] ^ 4]) + whole[i + 1 :])
        with contextlib.suppress(hr.DataError):
            np.testing.assert_array_equal(Accumulator.load(path).fit().se, se)
    with monkeypatch.context() as patch:
        patch.setattr(saved_file, "VERSION", 2)
        Accumulator(1).save(path)
    with pytest.raises(hr.DataError, match=r"version 2.*upgrade"):
        Accumulator.load(path)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "state").write_text("old")
    monkeypatch.setattr(os, "fsync", lambda _: os.stat(tmp_path / "full disk"))
    with pytest.raises(OSError, match="full disk"):
        Accumulator(1).save(tmp_path / "state")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
