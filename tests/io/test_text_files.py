"""CSV files as people save them give the clean file's fit, or an error that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twins import close

import hetreg as hr

pytestmark = pytest.mark.usefixtures("any_size")
FORMULA = "swing ~ share + county"


def fit(path, formula=FORMULA, **options):
    return hr.stream.wls(formula, hr.stream.csv(path, **options), weights="votes")


def assert_fits_as(path, frame, formula=FORMULA, **options):
    found, expected = fit(path, formula, **options), hr.wls(formula, frame, weights="votes")
    assert (found.names, found.nobs) == (expected.names, expected.nobs)
    assert found.n_dropped == expected.n_dropped
    close(found.coef, expected.coef)
    close(found.se, expected.se)


def text(frame, **options):
    return frame.to_csv(index=False, **options)


def with_line(frame, position, line):
    lines = text(frame).splitlines()
    return "\n".join([*lines[: position - 1], line, *lines[position - 1 :]]) + "\n"


def grouped(frame, mark):
    return frame.assign(votes=[f"{count:,}".replace(",", mark) for count in frame.votes])


SAVED = {
    "tabs": lambda f: text(f, sep="\t"),
    "bars": lambda f: text(f, sep="|"),
    "spaces": lambda f: text(f, sep=" "),
    "decimal commas": lambda f: text(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: text(grouped(f, "."), decimal=","),
    "thousands commas": lambda f: text(grouped(f, ",")),
    "thousands points": lambda f: text(grouped(f, "."), sep=";", decimal=","),
    "thousands spaces": lambda f: text(grouped(f, "\u202f"), sep=";", decimal=","),
    "thousands apostrophes": lambda f: text(grouped(f, "'")),
    "percent": lambda f: text(f.assign(share=f.share.astype(str) + " %")),
    "currency": lambda f: text(f.assign(swing=f.swing.map("${}".format))),
    "minus": lambda f: text(f).replace("-", "−"),
    "exponents": lambda f: text(f, sep=";", decimal=",", float_format="%.9E"),
    "bom": lambda f: text(f.iloc[:, ::-1], quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "crlf": lambda f: text(f, lineterminator="\r\n"),
    "cr": lambda f: text(f, lineterminator="\r"),
    "mixed ends": lambda f: text(f).replace("\n", "\r\n", 30).replace("\nWard 8", "\rWard 8"),
    "no last end": lambda f: text(f).rstrip(),
    "blank lines": lambda f: text(f).replace("\n", "\n\n"),
    "line of spaces": lambda f: with_line(f, 40, "   "),
    "empty rows": lambda f: with_line(f, 40, ",,,,") + ",,,,\n" * 3,
    "padded": lambda f: text(f).replace(",", " ,  "),
    "padded quotes": lambda f: text(f, quoting=csv.QUOTE_NONNUMERIC).replace(",", ", "),
    "title": lambda f: "swing, share, county\nDraft,,,,\n\nweights,votes\n" + text(f),
    "sep line": lambda f: "sep=;\n" + text(f, sep=";"),
    "footnotes": lambda f: (
        text(f) + '\nSource: the clerk, 2020\n"Not final,\nyet"\nAs of May,,,,\n'
    ),
    "sentences": lambda f: text(f) + "Notes\nCounted on May 3, 2020\n* revised\n",
    "header case": lambda f: text(f.rename(columns=str.upper)),
    "ends in delimiters": lambda f: text(f).replace("\n", ",\n").replace(",\n", "\n", 1),
    "joined files": lambda f: text(f[:50]) + text(f[50:]),
    "row names": lambda f: f.to_csv(),
    "decomposed accents": lambda f: text(f).replace("ñ", "n\u0303", 7),
    "apostrophes": lambda f: text(f).replace("Ward 3,", "'s-Hoek,").replace("Ward 70,", "James',"),
    "inches": lambda f: text(f).replace("Ward 3,", '3" pipe,'),
    "line breaks": lambda f: text(f.assign(name=f.name + ',\n"north",\n1')),
    "hashes": lambda f: text(f).replace("Ward ", "#"),
}


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them(save, returns, how):
    assert_fits_as(save(SAVED[how](returns)), returns)


@pytest.mark.parametrize("spelling", ["", " ", "NA", " NA ", "#N/A", "NULL", "n/a", "#DIV/0!"])
def test_missing_values_are_counted(save, returns, spelling):
    returns.loc[[0, 50], "county"] = returns.loc[[1, 89], "share"] = None
    returns.loc[60, ["county", "votes", "share", "swing"]] = None
    assert_fits_as(save(text(returns, na_rep=spelling)), returns)


def test_declared_codes(save, returns):
    returns = returns.replace("Luna", "NA").astype({"share": object})
    returns.loc[:5, "share"] = ["-999", " -999.00", "-9.99e2", "", "NA", "."]
    clean = returns.assign(share=returns.share.where(returns.index > 5).astype(float))
    assert_fits_as(save(text(returns)), clean, na=[-999])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Ward,Luna,12", "line 70 .* 3 fields"),
        ("Smith, J,Luna,500,1.5,", "line 70 .* 6 fields"),
        ("Northern wards", "line 70 .* 1 fields"),
        ("Ward,Luna,500,about 3,1", "'share' must hold numbers, not 'about 3' in line 70"),
        ("Ward,Luna,500,-,1", "not '-' in line 70"),
        ("Ward,Luna,500,1.2.3,1", "not '1.2.3' in line 70"),
        ('Ward,Luna,500,"1,5",1', "mixes decimal points and commas.*line 70"),
        ("Ward,Luna,500,1,12%", "mixes units.*line 70"),
        ('"Ward,Luna,500,1,1', "quotation mark in line 70"),
        ('",Luna,500,1,1\nx,Luna,5,2,1\n",Luna,600,1,1', "quotation mark in line 70"),
        ('Ward,",500,1,1\nWard,",600,1,1', "quotation mark in line 70"),
    ],
)
def test_a_bad_line_is_named(save, returns, line, cause):
    with pytest.raises(hr.DataError, match=cause):
        fit(save(with_line(returns, 70, line)))


@pytest.mark.parametrize("end", ["Ward 90,Luna,5", "W90,Lu", "17"])
def test_a_row_cut_short_is_no_footnote(save, returns, end):
    with pytest.raises(hr.DataError, match="line 92"):
        fit(save(text(returns) + end))


def test_rows_above_the_header_are_no_title(save, returns):
    path = save(text(returns[:5], header=False) + text(returns[5:]))
    with pytest.raises(hr.DataError, match=r"line 1 .* looks like a row"):
        fit(path)
    assert_fits_as(path, returns[5:], skip=5)


def test_a_second_header_is_passed_with_a_warning(save, returns):
    with pytest.warns(hr.HetregWarning, match="line 2 .* second header"):
        assert_fits_as(save(with_line(returns, 2, "Name,Area,Count,%,")), returns)


@pytest.mark.parametrize(("mark", "sep"), [(",", ","), (",", ";"), (".", ";"), (".", "\t")])
def test_a_mark_that_may_be_decimal_needs_an_option(save, returns, mark, sep):
    returns[["share", "swing"]] = (100 * returns[["share", "swing"]]).astype(int) // 11
    path = save(text(grouped(returns, mark), sep=sep))
    with pytest.raises(hr.DataError, match=r"'votes'.*may be a decimal"):
        fit(path)
    assert_fits_as(path, returns, thousands=mark)
    small = returns.assign(votes=returns.votes.where(returns.votes < 1000, returns.votes / 1000))
    assert_fits_as(path, small, decimal=mark)


def test_the_last_row_may_settle_the_decimal_mark(save, returns):
    returns = returns.assign(share=returns.votes + 1000.0, swing=returns.index % 7)
    returns.loc[89, "share"] = 0.5
    spelt = returns.assign(
        share=[f"{v:,.0f}".replace(",", ".") for v in returns.share[:89]] + ["0,5"]
    )
    assert_fits_as(save(text(spelt, sep=";")), returns)


@pytest.mark.parametrize(
    "labels",
    [
        ["10", "9", "2b"],
        ["1", "2", "01"],
        ["1", "2", "None"],
        ["0x1", "0x2", "0xA"],
        [str(10**20), "5", str(10**20 + 1)],
        [10, 9, 2**55 + 1],
        [1, 2, 2.5],
    ],
    ids=str,
)
def test_labels_are_typed_by_every_row(save, returns, labels):
    returns["k"] = pd.Series(labels[:2] * 43 + labels[2:] * 4, dtype=object)
    assert_fits_as(save(text(returns)), returns, "swing ~ C(k)")


@pytest.mark.parametrize("labels", [["04013", "10001"], ["2020-01-31", "2020-02-01"]])
def test_codes_and_dates_are_neither_slopes_nor_factors_unasked(save, returns, labels):
    with pytest.raises(hr.DataError, match=r"C\(k\)"):
        fit(save(text(returns.assign(k=labels * 45))), "swing ~ k")


def test_text_beside_a_column_does_not_make_it_text(save, returns):
    assert_fits_as(save(text(returns)), returns, "swing ~ np.where(50 > share, 'low', 'high')")


def test_names(save, returns):
    both = returns.assign(Share=returns.share**2)
    assert_fits_as(save(text(both)), both, "swing ~ Share")
    with pytest.raises(hr.DataError, match="no column 'SHARE'"):
        fit(save(text(both)), "swing ~ SHARE")
    with pytest.raises(hr.DataError, match="several columns named 'share'"):
        fit(save(text(both).replace("Share", "share")))
    returns["name"] = ["see note", *range(89)]
    assert_fits_as(save(returns.to_csv()), returns, "swing ~ . - name")


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.csv", content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zip", zipped),
        ("zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
    ],
)
def test_compressed_files_and_their_damage(save, returns, suffix, pack):
    packed = pack(text(returns).encode())
    assert_fits_as(save(packed, f"rows.csv.{suffix}"), returns)
    with pytest.raises(hr.DataError, match="cannot read"):
        fit(save(packed[:-30], f"rows.csv.{suffix}"))


def test_a_wrong_checksum(save, returns):
    packed = bytearray(gzip.compress(text(returns).encode()))
    packed[-6] ^= 1
    with pytest.raises(hr.DataError, match="CRC"):
        fit(save(bytes(packed), "rows.gz"))


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "hex"},
        {"delimiter": "::"},
        {"decimal": ";"},
        {"decimal": ",", "thousands": ","},
        {"skip": -1},
        {"skip": 999},
    ],
    ids=str,
)
def test_bad_options(save, returns, options):
    with pytest.raises(hr.DataError):
        fit(save(text(returns)), **options)


def test_several_files_have_their_own_layouts(save, returns, tmp_path):
    save(text(returns[:40]), "parts/year=01/a.csv")
    save("Title\n" + text(returns[40:].iloc[:, ::-1], sep=";", decimal=","), "parts/year=2/a.csv")
    returns["year"] = ["01"] * 40 + ["2"] * 50
    assert_fits_as(tmp_path / "parts", returns, "swing ~ share + C(year)")
    save(text(returns.drop(columns="share")), "parts/year=2/b.csv")
    with pytest.raises(hr.DataError, match=r"b\.csv lacks the column 'share'"):
        fit(tmp_path / "parts")


def test_labels_that_merge_across_files_are_refused(save, returns):
    paths = [save(text(returns.assign(k=[k, "2"] * 45)), f"{k}.csv") for k in ("1.1", "1.10")]
    with pytest.raises(hr.DataError, match="equal as numbers"):
        hr.stream.ols("swing ~ share", paths, absorb="k")


def test_a_source_serves_many_fits_and_notices_a_change(save, returns):
    source = hr.stream.csv(save(text(returns)))
    first = hr.stream.ols("swing ~ share", source)
    expected = hr.breusch_pagan(hr.ols("swing ~ share", returns), "~ votes")
    close(hr.breusch_pagan(first, "~ votes").statistic, expected.statistic)
    save(text(returns[:60]))
    assert hr.stream.ols("swing ~ votes", source).nobs == 60
    with pytest.raises(hr.DataError, match="changed"):
        hr.breusch_pagan(first)


def test_threads_do_not_change_the_bits(save, returns):
    path = save(text(returns))
    one, three = (hr.stream.ols(FORMULA, path, threads=n).se for n in (1, 3))
    assert np.array_equal(one, three)


@given(
    st.lists(st.text("ab.,;'\"\n #", max_size=6), min_size=12, max_size=40),
    st.sampled_from(",;\t"),
    st.integers(0, 2),
)
def test_any_text_in_an_unused_column_loses_no_row(save, notes, sep, position):
    frame = pd.DataFrame({"x": np.arange(len(notes)) / 8, "y": np.arange(len(notes)) ** 2 % 7})
    frame.insert(position, "note", notes)
    found = hr.stream.ols("y ~ x", save(text(frame, sep=sep)))
    assert (found.nobs, found.n_dropped) == (len(frame), 0)
    close(found.coef, hr.ols("y ~ x", frame).coef, atol=1e-12)


@given(st.binary(max_size=60), st.integers(0, 3000))
def test_damage_anywhere_is_a_fit_or_a_data_error(save, returns, noise, position):
    content = text(returns).encode()
    try:
        found = fit(save(content[:position] + noise + content[position:]), "swing ~ share")
    except hr.DataError:
        return
    assert found.nobs + found.n_dropped >= len(returns)
