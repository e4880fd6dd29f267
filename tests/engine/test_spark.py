"""Spark as a source, in local mode. Needs pyspark and Java, and HETREG_TEST_SPARK=1."""

import os
import sys

import numpy as np
import pytest
from twins import close

import hetreg as hr

pytestmark = [
    pytest.mark.skipif("HETREG_TEST_SPARK" not in os.environ, reason="starting Spark is slow"),
    pytest.mark.filterwarnings("ignore"),
]
FORMULA = "y ~ g + scale(log(a)) + `b.1`"


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    sql = pytest.importorskip("pyspark.sql")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("spark")),
        }
        session = sql.SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
        yield session
        session.stop()


@pytest.fixture
def frames(spark, data):
    data = data.rename(columns={"b": "b.1"})
    data.loc[3, "y"] = np.nan
    return data, spark.createDataFrame(data).repartition(3)


@pytest.mark.parametrize(
    "options", [{}, {"cluster": "site"}, {"absorb": "site", "subset": "a > 1"}]
)
def test_single_fits(frames, options):
    expected, fit = (hr.wls(FORMULA, each, weights="w", **options) for each in frames)
    assert (fit.names, fit.nobs, fit.n_dropped) == (
        expected.names,
        expected.nobs,
        expected.n_dropped,
    )
    close([fit.coef, fit.se, fit.pvalue], [expected.coef, expected.se, expected.pvalue], 1e-7)


def test_groups(frames):
    expected, fits = (hr.batch.wls(FORMULA, each, by="stratum", weights="w") for each in frames)
    close([fits.coef, fits.pvalue], [expected.coef, expected.pvalue], 1e-7)
    close(fits.wald("g").pvalue, expected.wald("g").pvalue, 1e-7)
    close(fits[1].se, expected.se[1], 1e-7)


def test_errors_name_their_cause(frames):
    frame = frames[1]
    with pytest.raises(hr.DataError, match=r"^log\(a - 9\) is infinite .* of partition"):
        hr.ols("y ~ log(a - 9)", frame)
    with pytest.raises(hr.DataError, match="no column 'c'"):
        hr.ols("y ~ c", frame)
    with pytest.raises(hr.DataError, match="no rows"):
        hr.ols("y ~ a", frame.limit(0))
