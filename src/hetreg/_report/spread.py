"""Summaries of the models of the spread."""

from __future__ import annotations

import contextlib

from hetreg._base.errors import DataError
from hetreg._base.report import Block, Grid, Report, describe, number
from hetreg._diagnostics.calibration import Calibration
from hetreg._models.location_scale.posterior import Posterior
from hetreg._models.location_scale.result import LocationScaleFit
from hetreg._models.quantile.result import QuantileFit, QuantileFits
from hetreg._models.transformed.boxcox import BoxCoxFit
from hetreg._models.transformed.estimate import TransformedFit
from hetreg._report.fits import coefficient_grid, describe_linear_fit, heading, outcome


def _settings(title: str, fit: QuantileFit | LocationScaleFit) -> list[str]:
    clusters = f", {fit.df + 1:,} clusters" * ("cluster" in fit.cov)
    weights = f"Weights: {fit.weight_kind or 'none'}"
    return [*heading(title, fit), weights, f"Covariance: {fit.cov}{clusters}"]


def _quantile_blocks(fit: QuantileFit) -> list[Block]:
    line = f"Loss: {number(fit.loss, 7)}"
    with contextlib.suppress(DataError):
        line += f", pseudo-R²: {number(fit.pseudo_r2, 4)}"
    return [coefficient_grid(fit, f"q = {fit.q:g}"), [line]]


@describe.register
def _describe_quantile(fit: QuantileFit) -> Report:
    return Report(_settings("Quantile regression", fit), *_quantile_blocks(fit))


@describe.register
def _describe_quantiles(fits: QuantileFits) -> Report:
    blocks = [block for fit in fits._fits for block in _quantile_blocks(fit)]
    with contextlib.suppress(DataError):
        blocks.append([f"Equal slopes at all quantiles: F = {outcome(fits.equal_slopes())}"])
    return Report(_settings("Quantile regression", fits._fits[0]), *blocks)


@describe.register
def _describe_location_scale(fit: LocationScaleFit) -> Report:
    kind = "Restricted log likelihood" if fit.method == "reml" else "Log likelihood"
    bottom = [f"{kind}: {number(fit.loglik, 7)}", f"{fit.lr_test.method}: {outcome(fit.lr_test)}"]
    return Report(
        _settings(f"Location-scale regression ({fit.method.upper()})", fit),
        coefficient_grid(fit, "Mean"),
        coefficient_grid(fit.scale, "log σ" if fit.link == "log" else "σ"),
        bottom * (fit.weight_kind != "probability"),
    )


@describe.register
def _describe_posterior(found: Posterior) -> Report:
    parts = {
        "Mean": (found.names, found.coef, found.se, *found.conf_int().T, found.ess),
        "Scale": (
            found.scale_names,
            found.scale_coef,
            found.scale_se,
            *found.conf_int(scale=True).T,
            found.scale_ess,
        ),
    }
    grids = [
        Grid(
            [title, "Posterior mean", "Std. dev.", "2.5%", "97.5%", "Effective draws"],
            [
                [name, *map(number, row), f"{ess:.0f}"]
                for name, *row, ess in zip(*columns, strict=True)
            ],
        )
        for title, columns in parts.items()
    ]
    return Report(
        [f"Posterior: {len(found.draws):,} draws, {found.acceptance:.0%} accepted"], *grids
    )


@describe.register
def _describe_transformed(fit: TransformedFit) -> Report:
    lines = []
    if isinstance(fit, BoxCoxFit):
        low, high = fit.lmbda_interval
        lines = [
            f"Box-Cox λ: {fit.lmbda:.4f}, {100 * fit.level:g}% interval {low:.4f} to {high:.4f}"
        ]
        lines += [f"{test.method}: {outcome(test)}" for test in (fit.log_test, fit.linear_test)]
    lines.append(f"The fit is of {fit.response}; predictions are on the original scale.")
    return Report(lines, *describe_linear_fit(fit)._blocks)


@describe.register
def _describe_calibration(found: Calibration) -> Report:
    ranges = [
        f"{number(a, 3)} to {number(b, 3)}"
        for a, b in zip(found.edges, found.edges[1:], strict=False)
    ]
    rows = [
        [
            name,
            f"{n:,}",
            *(f"{c:.1%} ({number(w, 3)})" for c, w in zip(covered, widths, strict=True)),
        ]
        for name, n, covered, widths in zip(
            ranges, found.counts, found.coverage.T, found.width.T, strict=True
        )
    ]
    rows.append(["All", f"{found.counts.sum():,}", *(f"{c:.1%}" for c in found.overall_coverage)])
    rows.append(["Pinball loss", "", *(number(loss, 4) for loss in found.pinball)])
    title = f"Coverage (and mean width) of {100 * found.level:g}% prediction intervals"
    return Report([title], Grid([found.by, "Rows", *found.models], rows))
