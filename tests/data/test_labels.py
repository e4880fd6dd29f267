"""Labels name the same groups, whichever library holds them and however it stores them."""

import datetime
import subprocess
import sys
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twins import close

import hetreg as hr
from hetreg._data.labels import factorize, plain


def spelt_out(values):
    """Give each row's label, and the levels, which must be distinct."""
    labels = factorize(values, "g")
    levels = plain(labels.levels)
    assert len(set(levels)) == len(levels)
    return [levels[code] if code >= 0 else None for code in labels.codes], levels


def in_pandas(values):
    return pd.Series(pd.arrays.ArrowExtensionArray(values))


NULLABLE = {
    pa.float64(): "Float64",
    pa.int64(): "Int64",
    pa.int8(): "Int8",
    pa.bool_(): "boolean",
    pa.string(): "string[python]",
}
VECTORS = {
    "list": lambda items, _: items,
    "objects": lambda items, _: pd.Series(items, dtype=object),
    "nullable": lambda items, kind: pd.Series(items, dtype=NULLABLE.get(kind, object)),
    "arrow": lambda items, kind: pa.chunked_array([items[:3], items[3:]], kind),
    "arrow in pandas": lambda items, kind: in_pandas(pa.array(items, kind)),
    "polars": lambda items, kind: pl.Series("^a.*$", pa.array(items, kind)),
    "masked": lambda items, _: np.ma.array(items, object, mask=[v is None for v in items]),
}
VALUES = {
    pa.float64(): st.sampled_from([0.0, -0.0, 1.5, -2.0]),
    pa.int64(): st.sampled_from([2**60, 2**60 + 1, -(2**63), 3]),
    pa.int8(): st.integers(-128, -120),
    pa.bool_(): st.booleans(),
    pa.string(): st.text("a\0é", max_size=3),
    pa.binary(): st.binary(max_size=1),
    pa.date32(): st.dates(datetime.date(2020, 1, 1), datetime.date(2020, 1, 5)),
    pa.decimal128(5, 2): st.sampled_from([Decimal("1.15"), Decimal("0.10")]),
}


@pytest.mark.parametrize("vector", VECTORS)
@given(st.data())
def test_every_vector_gives_its_own_values(vector, draws):
    kind = draws.draw(st.sampled_from(list(VALUES)))
    items = draws.draw(st.lists(st.none() | VALUES[kind], max_size=20))
    assert spelt_out(VECTORS[vector](items, kind)) == (items, sorted(set(items) - {None}))


@pytest.mark.parametrize("wrap", [lambda values: values, in_pandas])
@pytest.mark.parametrize("index_type", ["int8", "uint8", "int64"])
@given(st.lists(st.lists(st.none() | st.integers(0, 400), min_size=1, max_size=100), max_size=4))
def test_dictionaries_may_repeat_a_value_or_hold_null(wrap, index_type, dictionaries):
    dictionaries = [list(range(100)), list(range(399, 299, -1)), *dictionaries]
    chunks = [
        pa.DictionaryArray.from_arrays(
            pa.array([None, *reversed(range(len(entries)))], index_type), pa.array(entries, "int64")
        )
        for entries in dictionaries
    ]
    rows = [entry for entries in dictionaries for entry in [None, *reversed(entries)]]
    declared = dict.fromkeys(v for entries in dictionaries for v in entries if v is not None)
    assert spelt_out(wrap(pa.chunked_array(chunks))) == (rows, list(declared))


def test_polars_categories_are_sorted_and_an_enum_keeps_its_order():
    rows = ["mid", None, "lo", "mid", "hi"]
    assert spelt_out(pl.Series("*", rows, pl.Categorical)) == (rows, ["hi", "lo", "mid"])
    order = ["lo", "mid", "hi"]
    assert spelt_out(pl.Series("*", rows, pl.Enum(order))) == (rows, order)


def test_numpy_storage_does_not_show():
    assert spelt_out(np.array([255, 1, 0, 2], "u1").view(bool))[0] == [True, True, False, True]
    assert spelt_out(np.array([3, 2**40, 1], ">i8")) == ([3, 2**40, 1], [1, 3, 2**40])
    assert spelt_out(list(np.ma.array(["b", "a"], mask=[False, True])))[0] == ["b", None]


def test_a_combination_with_a_missing_part_is_missing():
    index = pd.MultiIndex.from_arrays([[1, 1, 0], ["a", None, "b"]])
    assert spelt_out(index)[0] == [(1, "a"), None, (0, "b")]


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_times_are_the_same_levels_in_every_chunk(data, zone):
    """Only the last chunk has nanoseconds, and one level is a midnight."""
    codes = np.where(data.index < 100, data.site % 2, data.site % 4)
    data["t"] = pd.to_datetime(np.array([0, 10**9, 10**9 + 1, 10**9 + 2])[codes], utc=bool(zone))
    fit = hr.stream.ols("y ~ a + C(t)", [data[:100], data[100:]])
    close(fit.se, hr.ols("y ~ a + C(t)", data.assign(t=codes)).se)


def extension_column(name, codes):
    if name == "period":
        return pa.array(pd.Series(pd.PeriodIndex.from_ordinals(codes, freq="M")))
    if name == "interval":
        return pa.array(pd.Series(pd.arrays.IntervalArray.from_arrays(codes, codes + 1)))
    if not hasattr(pa, "uuid"):
        pytest.skip("this Arrow has no UUIDs")
    return pa.array([uuid.UUID(int=int(code)).bytes for code in codes], pa.uuid())


@pytest.mark.parametrize("name", ["period", "interval", "uuid"])
def test_extension_types_are_labels(data, tmp_path, name):
    table = pa.table({"y": data.y, "a": data.a, "site": extension_column(name, data.site)})
    pq.write_table(table, path := tmp_path / "rows.parquet", row_group_size=40)
    expected = hr.ols("y ~ a + C(site)", data).coef
    close(hr.ols("y ~ a + C(site)", table).coef, expected)
    close(hr.ols("y ~ a + C(site)", table.to_pandas(types_mapper=pd.ArrowDtype)).coef, expected)
    close(hr.stream.ols("y ~ a + C(site)", path).coef, expected)
    close(hr.stream.ols("y ~ a", path, cluster="site").se, hr.ols("y ~ a", data, cluster="site").se)


def test_periods_are_known_before_pandas_has_told_arrow_of_them(data, tmp_path):
    months = pd.PeriodIndex.from_ordinals(data.site % 3, freq="M")
    data.assign(month=months).to_parquet(path := tmp_path / "rows.parquet")
    code = (
        "import sys, hetreg as hr, pyarrow.parquet as pq\n"
        "print(*hr.ols('y ~ C(month)', pq.ParquetFile(sys.argv[1]).read()).names)"
    )
    shown = subprocess.check_output([sys.executable, "-c", code, path], text=True)
    assert shown.split() == list(hr.ols("y ~ C(month)", data.assign(month=months)).names)


@pytest.mark.parametrize(
    "values",
    [
        pa.array([[1], [2], [1]]),
        in_pandas(pa.array([{"a": 1}] * 3)),
        pl.Series([[1], [2], [1]]),
        pd.Series([[1], [2], [1]]),
        pa.array([b"\xff", b"a", b"a"]).view(pa.string()),
        pa.array([1, 2, 1001], pa.time64("ns")),
        pl.Series([1, 2, 1001]).cast(pl.Time),
    ],
    ids=lambda values: type(values).__name__,
)
def test_what_cannot_be_a_label_is_named(values):
    with pytest.raises(hr.DataError, match="cluster cannot serve as labels"):
        hr.ols([1.0, 2.0, 4.0], [1.0, 3.0, 2.0], cluster=values)


@pytest.mark.parametrize("spread", [1, 2**40, 0.5])
def test_many_levels(rng, spread):
    values = rng.integers(-9000, 9000, 40_000)[::2] * spread
    labels = factorize(values, "g")
    levels, codes = np.unique(values, return_inverse=True)
    assert (labels.levels.tolist(), labels.codes.tolist()) == (levels.tolist(), codes.tolist())
