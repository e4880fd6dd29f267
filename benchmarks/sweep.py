"""Time the public calls through every interface at three sizes, to find slow corners."""

import argparse
import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from compare import best_seconds, milliseconds
from suite.registry import columns
from suite.single import statsmodels_formula

import hetreg as hr


def calls(n):
    data, formula = columns(n, 7)
    rng = np.random.default_rng(0)
    X, y, w = np.column_stack([data[f"x{j}"] for j in range(1, 7)]), data["y"], data["w"]
    codes = rng.permutation(n) % 50
    frame = pd.DataFrame(
        data | {"g": np.array([f"level {i}" for i in range(50)])[codes], "h": codes % 5}
    )
    frames = {
        "pandas": frame,
        "pandas, Arrow dtypes": pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
        "pandas, nullable dtypes": frame.convert_dtypes(),
        "Polars, 7 chunks": pl.concat(pl.from_pandas(frame).iter_slices(n // 7 + 1), rechunk=False),
        "pandas, 5% missing": frame.assign(x1=frame.x1.where(rng.random(n) > 0.05)),
        "Polars, 5% null": pl.from_pandas(frame.assign(x1=frame.x1.where(rng.random(n) > 0.05))),
    }
    arrays = {"C array": X, "F array": np.asfortranarray(X), "float32": X.astype("f4")}
    extras = {
        "50-level factor": "g",
        "interactions": "x1:x2 + x3:C(h)",
        "transforms": "log(w) + scale(x1):x2",
    }
    fit = hr.wls(formula, frame, weights="w")
    options = {"weights": "w"}
    rows = frame.assign(y=np.exp(y / 9))
    yield from (
        (f"wls, {name}", lambda X=X: hr.wls(X, y, weights=w).pvalue) for name, X in arrays.items()
    )
    for name, table in frames.items():
        yield f"wls, {name}", lambda table=table: hr.wls(formula, table, **options).pvalue
    yield "peer: statsmodels, pandas", lambda: statsmodels_formula(formula, frame)
    for name, extra in extras.items():
        yield (
            f"wls, {name}",
            lambda extra=extra: hr.wls(f"{formula} + {extra}", frame, **options).pvalue,
        )
    yield from {
        "fit and summary": lambda: hr.wls(formula, frame, **options).summary(),
        "predict_interval": lambda: fit.predict_interval(frame, **options),
        "with_cov HC5": lambda: fit.with_cov("HC5"),
        "with_cov CR2": lambda: fit.with_cov(cluster="g").pvalue,
        "with_cov design": lambda: fit.with_cov(strata="h").pvalue,
        "with_cov HC2, Satterthwaite": lambda: fit.with_cov(df="satterthwaite").pvalue,
        "diagnose": lambda: hr.diagnose(fit),
        "curvature": lambda: hr.curvature(fit),
        "goldfeld_quandt": lambda: hr.goldfeld_quandt(fit, "x1"),
        "equal_variances": lambda: hr.equal_variances(fit, "g"),
        "spread_level": lambda: hr.spread_level(fit),
        "margins": lambda: hr.margins(fit, "x1"),
        "fgls by formula": lambda: hr.fgls(formula, frame, variance="~ w"),
        "batch.wls": lambda: hr.batch.wls(formula, frame, by="h", **options).pvalue,
        "stream.wls": lambda: hr.stream.wls(formula, [frame[: n // 2], frame[n // 2 :]], **options),
        "quantile with errors": lambda: hr.quantile(formula, frame).pvalue,
        "location_scale": lambda: hr.location_scale(formula, frame, scale="~ w").pvalue,
        "transformed and predict": lambda: hr.transformed(formula, rows).predict(rows),
        "boxcox": lambda: hr.boxcox(formula, rows),
        "compare_regressions": lambda: hr.compare_regressions(formula, frame, groups="h"),
    }.items()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    pattern, sizes, rows = re.compile(parser.parse_args().pattern), (200, 20_000, 2_000_000), {}
    warnings.simplefilter("ignore")
    for n in sizes:
        for name, call in calls(n):
            if pattern.search(name):
                rows.setdefault(name, []).append(milliseconds(best_seconds(call, 0.1)))
    print(
        f"| 6 predictors | {' | '.join(f'{n:,} rows' for n in sizes)} |\n| --- | --: | --: | --: |"
    )
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
