"""Other libraries' fits. Each is imported when it is first called, so none is required."""

import importlib


def statsmodels(module="api"):
    return importlib.import_module(f"statsmodels.{module}")


def statsmodels_wls(d):
    return statsmodels().WLS(d.y, d.ones_X, weights=d.w).fit(cov_type="HC3")


def statsmodels_formula(formula, frame, weights):
    return statsmodels("formula.api").wls(formula, frame, weights=weights).fit(cov_type="HC3")


def pyfixest(formula, frame, vcov):
    from pyfixest import feols

    lean = {"lean": True, "copy_data": False, "store_data": False}
    return feols(formula, frame, vcov=vcov, weights="w", **lean).pvalue()


def polars_ds(frame, names):
    """Its weighted report has classical errors only, so this one is unweighted."""
    from polars_ds import lin_reg_report

    return frame.select(lin_reg_report(*names, target="y", add_bias=True, std_err="hc3"))
