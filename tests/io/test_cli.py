import json
import os

import numpy as np
import pandas as pd
import pytest
from twins import close, run_python

import hetreg as hr
from hetreg.cli import main

FORMULA = "y ~ `año 1` + g"


@pytest.fixture
def frame(data):
    data.loc[2, "a"] = np.nan
    return data.rename(columns={"a": "año 1"}).assign(y=1000 * data.y)


@pytest.fixture
def run(tmp_path, capsys):
    def run(content, *options, command="fit", formula=FORMULA):
        path = tmp_path / "rows [1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        status = main([command, str(path), formula, *map(str, options)])
        out, err = capsys.readouterr()
        assert status == 0 or (err.count("\n"), out) == (1, "")
        return err if status else out.rstrip("\n")

    return run


SAVED = {
    "semicolons": lambda f: f.to_csv(index=False, sep=";"),
    "tabs": lambda f: f.to_csv(index=False, sep="\t"),
    "bom": lambda f: f[["y", "año 1", "g"]].to_csv(index=False).encode("utf-8-sig"),
    "crlf": lambda f: f.to_csv(index=False, lineterminator="\r\n"),
    "title": lambda f: "Results by precinct\nDraft\n\n" + f.to_csv(index=False),
    "padded title": lambda f: "Results,,,,,,\n,,,,,,\n" + f.to_csv(index=False),
    "blank lines": lambda f: f.to_csv(index=False).replace("\n", "\n\n"),
    "from R": lambda f: f.to_csv(na_rep="NA", quoting=2),
    "spaces": lambda f: f.assign(g=f.g.where(f.index % 2 == 0, " " + f.g + " ")).to_csv(),
    "hash": lambda f: f.set_axis(["#1", *f.index[1:]]).to_csv(index_label="id"),
}


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them(run, frame, how):
    assert run(SAVED[how](frame)) == hr.ols(FORMULA, frame).summary()


@pytest.mark.parametrize(
    ("save", "option"),
    [
        (lambda f: f.to_csv(sep=";", decimal=","), ["--decimal", ","]),
        (lambda f: f.assign(y=f.y.map("{:,.3f}".format)).to_csv(), ["--thousands", ","]),
        (lambda f: f.to_csv().encode("latin-1"), ["--encoding", "latin-1"]),
        (lambda f: f.to_csv().encode("utf-16"), ["--encoding", "utf-16"]),
        (lambda f: f.to_csv(na_rep="n/a"), ["--na", "n/a"]),
    ],
)
def test_other_files_name_the_option_that_reads_them(run, frame, save, option):
    assert option[0] in run(save(frame))
    assert run(save(frame), *option) == hr.ols(FORMULA, frame).summary()


def test_a_late_odd_value_is_neither_dropped_nor_rounded(run, rng):
    rows = pd.DataFrame({"x": rng.integers(9, size=200_000), "y": rng.random(200_000)})
    text = rows.to_csv(index=False)
    rows = rows.astype(float)
    rows.loc[len(rows)] = 1000.5, 3
    assert run(text + "1000.5,3\n", formula="y ~ x") == hr.ols("y ~ x", rows).summary()
    assert "'oops'" in run(text + "oops,3\n", formula="y ~ x")
    for ragged in ("1,2,3\n", "1\n", "1,2,3\n4,5,6\n"):
        assert "error" in run(text + ragged, formula="y ~ x")


def test_outputs(run, frame, tmp_path):
    frame["g"] = frame.g.replace("east", "=1+1")
    expected = hr.batch.wls("y ~ b", frame, by="g", weights="w", cov="HC1")
    for name in ("out.json", "out.csv", "out.parquet"):
        options = ["--by", "g", "--weights", "w", "--cov", "HC1", "-o", tmp_path / name]
        assert run(frame.to_csv(), *options, formula="y ~ b") == ""
    written = pd.read_csv(tmp_path / "out.csv")
    assert written.g[0] == "'=1+1"
    records = pd.DataFrame(json.loads((tmp_path / "out.json").read_text()))
    for table in (written, records, pd.read_parquet(tmp_path / "out.parquet")):
        close(table.std_error, expected.se.ravel())


def test_diagnose_and_plot(run, frame, tmp_path):
    printed = run(frame.to_csv(), "--plot", tmp_path / "figure.png", command="diagnose")
    assert printed == hr.diagnose(hr.ols(FORMULA, frame)).summary()
    assert (tmp_path / "figure.png").read_bytes()[1:4] == b"PNG"


def test_errors_are_one_line(run, frame, tmp_path):
    text = frame.to_csv()
    assert "overwrite" in run(text, "-o", tmp_path / "rows [1].csv")
    assert "total" in run(text + f"Total,{frame['año 1'].sum()},,,,,,{frame.y.sum()}\n")
    assert "HC4m" in run(text, "--cov", "robust")
    assert "did you mean 'site'" in run(text, "--weights", "sites")
    for content in ("", text.partition("\n")[0], bytes(range(256))):
        assert "error" in run(content)
    assert main(["fit", str(tmp_path / "absent.csv"), FORMULA]) == 1


def test_clusters_and_compare(run, frame, tmp_path):
    text, options = frame.to_csv(), {"cluster": "site", "absorb": "stratum"}
    assert (
        run(text, "--cluster", "site", "--absorb", "stratum")
        == hr.ols(FORMULA, frame, **options).summary()
    )
    found = hr.compare_regressions("y ~ b", frame, groups="g", seed=1)
    options = ["--groups", "g", "--seed", 1, "--plot", tmp_path / "lines.svg"]
    assert run(text, *options, command="compare", formula="y ~ b") == found.summary()


@pytest.mark.parametrize("labels", [["1.1", "1.10"], [str(10**20 + 1), str(10**20 + 2)]])
@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ C(k)", []), ("y ~ a", ["--absorb", "k", "--progress"]), ("y ~ a", ["--by", "k"])],
)
def test_labels_that_are_equal_as_numbers_are_refused(run, data, labels, formula, options):
    message = run(data.assign(k=labels * 75).to_csv(), *options, formula=formula)
    assert f"{labels[0]!r}, {labels[1]!r}, which are equal as numbers" in message


def test_names_are_as_the_header_spells_them(run, data):
    rows = data.assign(A=data.b, a_1=data.w)
    assert run(rows.to_csv(), formula="y ~ A + a_1") == hr.ols("y ~ A + a_1", rows).summary()
    assert "several columns" in run(rows.rename(columns={"b": "a"}).to_csv(), formula="y ~ a")


def test_a_repeated_option_is_refused(run, data, capsys):
    with pytest.raises(SystemExit):
        run(data.to_csv(), "--absorb", "g", "--absorb", "site")
    assert "write a:b" in capsys.readouterr().err
    expected = hr.ols("y ~ a", data, absorb="g:stratum").summary()
    assert run(data.to_csv(), "--absorb", "g:stratum", formula="y ~ a") == expected


@pytest.mark.parametrize(
    ("early", "late", "formula"),
    [("a", '"a"', "y ~ k"), ("1", "2b", "y ~ C(k)"), ("1", "01", "y ~ C(k)"), ("", "4.5", "y ~ k")],
)
def test_what_first_appears_late_in_a_file_is_read_as_if_it_were_early(run, early, late, formula):
    lines = [f"{i % 7},{early}" for i in range(30_000)] + [f"{i},{late}" for i in range(5)]
    lines += [f"{i * i},{'b' if early == 'a' else 3}" for i in range(5)]
    found, reversed_ = (
        run("\n".join(["y,k", *rows]), formula=formula) for rows in (lines, lines[::-1])
    )
    assert "Estimate" in found
    assert found == reversed_


def test_a_late_note_is_named(run):
    assert "'the end' in line 40002" in run(
        "y,x\n" + "1,2\n2,5\n" * 20_000 + "the end\n", formula="y ~ x"
    )


def test_a_terminal_that_knows_only_ascii(frame, tmp_path):
    frame.to_csv(tmp_path / "rows.csv")
    code = f"from hetreg.cli import main; main(['fit', 'rows.csv', {FORMULA!a}])"
    assert r"a\xf1o 1" in run_python(
        code, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )


@pytest.mark.parametrize(
    "labels",
    [
        (["01/02/2020", "03/02/2020"], ["01/02/2020", "02/13/2020"]),
        (["01", "10"], ["10", "11"]),
        ([None, None], ["p", "q"]),
    ],
    ids=str,
)
def test_several_files_agree_on_their_labels(data, tmp_path, labels):
    parts = [data[i::2][:74].assign(k=some * 37) for i, some in enumerate(labels)]
    for i, part in enumerate(parts):
        part.to_csv(tmp_path / f"{i}.csv")
    rows, files = pd.concat(parts), str(tmp_path / "*.csv")
    formula = "y ~ a + k" if labels[0][0] is None else "y ~ a + C(k)"
    close(hr.stream.ols(formula, files).se, hr.ols(formula, rows).se)
    assert main(["fit", files, "y ~ a", "--by", "k", "-o", str(tmp_path / "fits.json")]) == 0
    assert set(pd.read_json(tmp_path / "fits.json", dtype=False).k) == set(rows.k.dropna())


def test_labels_that_merge_across_files_are_refused(data, tmp_path):
    for i, label in enumerate(["1.1", "1.10"]):
        data.assign(k=[label, "2"] * 75).to_csv(tmp_path / f"{i}.csv")
    with pytest.raises(hr.DataError, match="equal as numbers"):
        hr.stream.ols("y ~ a", str(tmp_path / "*.csv"), absorb="k")


def test_parquet_files_with_and_without_dictionaries(data, tmp_path, capsys):
    data[:70].astype({"g": "category"}).to_parquet(tmp_path / "0.parquet")
    data[70:].to_parquet(tmp_path / "1.parquet")
    assert main(["fit", str(tmp_path / "*.parquet"), "y ~ a + g"]) == 0
    assert capsys.readouterr().out.rstrip() == hr.ols("y ~ a + g", data).summary()
