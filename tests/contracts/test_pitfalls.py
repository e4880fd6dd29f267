"""Each kind of awkward input through every interface, against a plain fit to clean rows."""

import numpy as np
import pandas as pd
import pytest
import twins
from interfaces import COLUMNS, INTERFACES, arrays
from twins import close, simulate, with_constant

import hetreg as hr

pytestmark = pytest.mark.filterwarnings(
    "ignore::hetreg.HetregWarning", "ignore:invalid value:RuntimeWarning:pandas.core.dtypes.cast"
)


@pytest.fixture(params=INTERFACES)
def interface(request):
    return request.param


@pytest.fixture
def cov(interface):
    return "HC1" if interface == "accumulator" else "HC3"


@pytest.fixture
def fit(interface, cov, tmp_path):
    return lambda rows: INTERFACES[interface](rows, cov, tmp_path)


@pytest.fixture
def rows():
    X, y, w = simulate(100, 3)
    return pd.DataFrame(X, columns=COLUMNS).assign(y=y, w=w)


def expected(rows, cov, used=slice(None)):
    X, y, w = (values.astype(float) for values in arrays(rows))
    coef, vcov, _ = twins.wls(with_constant(X)[:, used], y, w, cov)
    return np.array([coef, twins.errors(vcov)])


def test_zero_weights_delete_rows(fit, rows, cov):
    rows.loc[::3, ["a", "w"]] = 1e12, 0
    found = fit(rows)
    close([found.coef, found.se], expected(rows[rows.w > 0], cov))
    assert found.nobs in (66, None)


def test_one_mask_for_missing_values(fit, rows, cov, interface):
    for row, column in enumerate(["a", "y", "w", "c"]):
        rows.loc[[row, 90 - row], column] = np.nan
    if interface == "scikit-learn":  # whose estimators refuse them
        with pytest.raises(ValueError, match="NaN"):
            fit(rows)
        return
    found = fit(rows)
    close([found.coef, found.se], expected(rows.dropna(), cov))
    assert found.nobs in (92, None)


@pytest.mark.parametrize(
    ("column", "value"), [("w", -1), ("w", np.inf), ("b", np.inf), ("y", -np.inf)]
)
def test_bad_values_are_refused(fit, rows, column, value, capsys):
    rows.loc[7, column] = value
    with pytest.raises(ValueError) as error:
        fit(rows)
    message = str(error.value) + capsys.readouterr().err
    assert any(text in message for text in ("row 7", "row 107", "contains infinity"))


def test_offsets_and_units_change_nothing(fit, rows, cov):
    rows["a"] = (rows.a + 1.7e9) - 1.7e9
    found = fit(rows.assign(a=rows.a + 1.7e9, b=rows.b * 1e100, c=rows.c * 1e-100, y=rows.y * 1e-8))
    units = np.array([1, 1e100, 1e-100]) * 1e8
    close([found.coef[1:] * units, found.se[1:] * units], expected(rows, cov)[:, 1:])


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_narrow_types_are_computed_in_float64(fit, rows, cov, dtype):
    rows = (rows * 1e5).round().astype(dtype)
    found = fit(rows)
    close([found.coef, found.se], expected(rows, cov))


def test_the_later_collinear_column_is_nan(fit, rows, cov):
    rows["b"] = 2 * rows.a + 1
    found = np.array([(each := fit(rows)).coef, each.se])
    assert np.isnan(found[:, 2]).all()
    close(found[:, [0, 1, 3]], expected(rows, cov, [0, 1, 3]))


def test_a_row_of_leverage_one(fit, rows, cov):
    rows["b"] = 1.0 * (rows.index == 50)
    found = fit(rows)
    assert np.isnan(found.se[2])
    reference = (
        expected(rows, cov)[1][[0, 1, 3]]
        if cov == "HC1"
        else expected(rows.drop(50), cov, [0, 1, 3])[1]
    )
    close(found.se[[0, 1, 3]], reference)


def test_a_perfect_fit_has_no_errors(fit, rows):
    found = fit(rows.assign(y=1 + rows.a - 2 * rows.c))
    close(found.coef, [1, 1, 0, -2], atol=1e-14)
    assert np.isnan(found.se).all()


@pytest.mark.parametrize("n", [0, 3])
def test_too_few_rows(fit, rows, n, interface, capsys):
    rows.loc[n:, "w"] = 0
    if interface == "scikit-learn" and n:  # which expects a fit all the same
        assert np.isnan(fit(rows).se).all()
        return
    with pytest.raises(ValueError) as error:
        fit(rows)
    message = str(error.value) + capsys.readouterr().err
    assert any(text in message for text in ("too few", "no rows", "non-zero weight"))


def test_a_repeated_index_changes_nothing(fit, rows, cov):
    close(fit(rows.set_axis([5, 5] * 50)).se, expected(rows, cov)[1])


def test_a_misspelt_option_lists_the_choices(interface, rows, tmp_path, capsys):
    with pytest.raises(hr.DataError) as error:
        INTERFACES[interface](rows, "HC33", tmp_path)
    assert "'HC3'" in str(error.value) + capsys.readouterr().err


def test_numbers_read_as_text_are_refused(fit, rows, capsys):
    rows["b"] = rows.b.map("<{:.1f}".format)
    with pytest.raises(ValueError) as error:
        fit(rows)
    message = str(error.value) + capsys.readouterr().err
    assert any(text in message for text in ("C(b)", "real", "could not convert"))
