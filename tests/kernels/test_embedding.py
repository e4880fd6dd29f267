import os
import pickle
import subprocess
import sys
import sysconfig
import warnings
from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from twins import close, run_python, simulate

import hetreg as hr

EXAMPLE = Path(__file__).parents[2] / "examples" / "embedding"


def test_a_downstream_package_builds_and_runs_in_threads(tmp_path):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    install = ["install", "-q", "--no-build-isolation", "--no-index", "--target", tmp_path, EXAMPLE]
    subprocess.run(
        [sys.executable, "-m", "pip", *install], check=True, env=os.environ | {"PATH": path}
    )
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, hetreg as hr, rolling
        from numpy.testing import assert_allclose as close
        rng = np.random.default_rng(0)
        X, y = rng.random((900, 3)), rng.random(900)
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda width: rolling.windows(X, y, width), [20, 300] * 4))
        for (coef, se, status), width in zip(results, [20, 300] * 4):
            fit = hr.ols(X[5 : 5 + width], y[5 : 5 + width])
            close([coef[5], se[5]], [fit.coef, fit.se], rtol=1e-10)
            assert not status.any()
        close(rolling.in_halves(X, y)[1], hr.ols(X, y, cov="HC1").vcov, rtol=1e-9)
        y[0] = np.inf
        print(*rolling.windows(X, y, 20)[2][:2])
    """
    assert run_python(code, cwd=tmp_path) == "5 0"


def test_the_c_sources_can_be_vendored(tmp_path):
    folder = Path(hr.get_include())
    sources = [EXAMPLE / "vendored.c", *folder.glob("*.c")]
    subprocess.run(
        ["cc", "-std=c11", f"-I{folder}", *sources, "-lm", "-o", tmp_path / "fit"], check=True
    )
    printed = subprocess.run([tmp_path / "fit"], check=True, capture_output=True).stdout
    close(list(map(float, printed.split())), [2.2, hr.ols([0, 1, 2, 3], [1, 3, 4, 8]).se[1]])


def test_import_and_fit_leave_the_host_alone():
    code = """
        import os, sys, threading, warnings, numpy as np, scipy.special
        def state():
            return dict(os.environ), np.geterr(), warnings.filters[:], threading.active_count()
        before = state()
        import hetreg as hr
        assert not any(name.startswith("hetreg.") for name in sys.modules)
        hr.batch.ols(np.random.rand(9000, 30, 2), np.random.rand(9000, 30)).pvalue
        print(state() == before)
    """
    assert run_python(code) == "True"


def test_every_export_is_typed():
    stub = (Path(hr.__file__).parent / "__init__.pyi").read_text()
    assert (Path(hr.__file__).parent / "py.typed").exists()
    assert sorted(line.split()[-1] for line in stub.splitlines()) == dir(hr)
    assert all(hasattr(hr, name) for name in dir(hr))


@pytest.mark.parametrize("name", hr.sklearn.__all__)
def test_scikit_learn_checks(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = check_estimator(getattr(hr.sklearn, name)(), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_regressor_in_a_parallel_pipeline():
    X, y, w = simulate(600, 3)
    model = make_pipeline(StandardScaler(), hr.sklearn.LinearRegressor())
    scores = [
        cross_val_score(model, X, y, params={"linearregressor__sample_weight": w}, n_jobs=jobs)
        for jobs in (1, 2)
    ]
    np.testing.assert_array_equal(*scores)
    regressor = pickle.loads(pickle.dumps(hr.sklearn.LinearRegressor().fit(X, y, w)))
    close(regressor.fit_.se, hr.wls(X, y, weights=w).se)
