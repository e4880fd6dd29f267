"""Text, HTML, Markdown and LaTeX. This layer reads results and computes no statistics."""

from hetreg._base.report import Report, describe
from hetreg._report import batches, diagnostics, fits, groups, spread  # noqa: F401  (they register descriptions)

__all__ = ["Report", "describe"]
