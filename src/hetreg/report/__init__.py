"""Text, HTML, Markdown and LaTeX. This layer reads results and computes no statistics."""

from hetreg.report import fits as _fits  # noqa: F401  (registers descriptions)
from hetreg.report.document import Report, describe

__all__ = ["Report", "describe"]
