"""A table finds the right column, and reads the numbers that its library would show."""

from decimal import Decimal

import dask.dataframe as dd
import duckdb
import narwhals
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twins import close, simulate

import hetreg as hr
from hetreg._data.numbers import stored_values
from hetreg._data.table import Table


def numbers(values):
    return stored_values(Table({"x": values}).numbers("x")).tolist()


@given(
    st.lists(st.integers(-(10**13), 10**13) | st.integers(-(10**30), 10**30)), st.integers(0, 20)
)
def test_a_decimal_is_the_nearest_float(digits, scale):
    decimals = [Decimal(f"{whole}e-{scale}") for whole in digits]
    assert numbers(pa.array(decimals, pa.decimal128(38, scale))) == list(map(float, decimals))


@pytest.mark.skipif(not hasattr(pa, "bool8"), reason="this Arrow has no bool8")
def test_other_layouts_of_numbers():
    flags = pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 1, -5], "int8"))
    assert numbers(flags) == numbers(pd.arrays.ArrowExtensionArray(flags)) == [0, 1, 1]
    assert numbers(pa.RunEndEncodedArray.from_arrays([2, 3], [1.5, 2])[1:]) == [1.5, 2]
    assert numbers(pl.Series([1.5, 2], dtype=pl.Object)) == [1.5, 2]
    opaque = pa.opaque(pa.binary(), "bignum", "DuckDB")
    with pytest.raises(hr.DataError, match=r"column 'x'.*cast it"):
        numbers(pa.ExtensionArray.from_storage(opaque, pa.array([b"1"])))


def test_lists_keep_their_masks():
    X, y, _ = simulate(60, 2)
    masked = np.ma.masked_greater(X, 1)
    expected = hr.ols(masked.filled(np.nan), y)
    assert expected.n_dropped
    for rows in (list(masked), tuple(map(list, masked))):
        close(hr.ols(rows, y).se, expected.se)
    stack = [list(masked[:30]), list(masked[30:])]
    close(hr.batch.ols(stack, y.reshape(2, 30)).se[1], hr.ols(masked[30:], y[30:]).se)


def test_a_number_past_the_floats_is_named():
    with pytest.raises(hr.DataError, match=r"column 'x'.*too large"):
        numbers([10**400, 1])


@pytest.mark.parametrize("name", ["^a.*$", "*", "^$"])
def test_polars_names_are_not_patterns(data, name):
    frame = pl.DataFrame({"y": data.y, "a": data.a, name: data.b > 0, "^g|y$": data.site})
    expected = hr.ols("y ~ I(b > 0)", data, cluster="site").se
    close(hr.ols(f"y ~ `{name}`", frame, cluster="^g|y$").se, expected)
    close(hr.stream.ols(f"y ~ `{name}`", frame.lazy(), cluster="^g|y$").se, expected)


def test_index_levels_are_labels(data):
    panel = data[["y", "a", "site", "g"]].set_index(["g", "site"])
    expected = hr.ols("y ~ a", data, cluster="site").se
    for labels in ("site", panel.index.get_level_values("site")):
        close(hr.ols("y ~ .", panel, cluster=labels).se, expected)
    for labels in ("g:site", panel.index):
        close(hr.ols("y ~ a", panel, cluster=labels).se, hr.ols("y ~ a", data, cluster="g:site").se)
    close(hr.batch.ols("y ~ a", panel, by="g").se, hr.batch.ols("y ~ a", data, by="g").se)
    close(hr.ols("y ~ a", panel.rename_axis([1, 0]), cluster="0").se, expected)


def test_a_column_comes_before_an_index_level(data):
    frame = data.set_index(data.g.rename("site"))
    close(hr.ols("y ~ a", frame, cluster="site").se, hr.ols("y ~ a", data, cluster="site").se)


def test_a_repeated_name_is_refused_only_if_it_is_used(data):
    for frame in (data[["y", "a", "b", "b"]], pa.table(data).select(["y", "a", "b", "b"])):
        close(hr.ols("y ~ a", frame).se, hr.ols("y ~ a", data).se)
        with pytest.raises(hr.DataError, match="several columns named 'b'"):
            hr.ols("y ~ b", frame)


def test_a_fit_to_an_array_reads_its_own_names_by_name():
    X, y, _ = simulate(30, 2)
    fit = hr.ols(X, y)
    close(fit.predict(pd.DataFrame({"x2": X[:, 1], "x1": X[:, 0]})), fit.fitted)


@pytest.mark.parametrize(
    "lazy",
    [
        lambda frame: dd.from_pandas(frame, 2),
        lambda frame: dd.from_pandas(frame, 2).to_dask_array(),
        lambda frame: {"a": dd.from_pandas(frame, 2).a},
        lambda frame: pl.from_pandas(frame).lazy(),
        lambda frame: duckdb.connect().from_arrow(pa.table(frame)),
        lambda frame: ds.dataset(pa.table(frame)),
    ],
)
def test_a_table_refuses_lazy_data(data, lazy):
    with pytest.raises(hr.DataError, match="must be in memory"):
        Table(lazy(data[["a", "y"]]))


def test_a_lazy_vector_is_refused(data):
    with pytest.raises(hr.DataError, match="weights must be in memory"):
        Table(data).numbers(dd.from_pandas(data, 2).w, "weights")


def test_another_librarys_frame_is_not_read_by_position(data):
    with pytest.raises(hr.DataError, match="DataFrame"):
        hr.ols("x1 ~ x2", narwhals.from_native(data[["a", "y"]]))
    with pytest.raises(hr.DataError, match="narwhals DataFrame"):
        Table(narwhals.from_native(data[["a", "y"]]))


def test_a_small_frames_labels_are_not_read_as_floats(data):
    frame = data[["y", "a"]].assign(key=data.site + 2**60, h=pd.Categorical(data.site % 3))
    expected = hr.ols("y ~ a", data, cluster="site").se
    close(hr.ols("y ~ a", frame.drop(columns="h"), cluster="key").se, expected)
    assert len(hr.ols("y ~ h", frame).names) == 3
