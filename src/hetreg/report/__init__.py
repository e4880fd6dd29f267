"""Text, HTML, Markdown and LaTeX. This layer reads results and computes no statistics."""

from hetreg.report import batches, diagnostics, fits, groups, spread  # noqa: F401  (they register descriptions)
from hetreg.report.document import Report, describe

__all__ = ["Report", "describe"]
