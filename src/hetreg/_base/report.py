"""A report is a title, lines and tables. Every cell is escaped, so names stay text."""

from __future__ import annotations

import html
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

_LATEX = {
    **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
    **{symbol: "{" + symbol + "}" for symbol in "[]*"},  # which would extend a preceding \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "²": r"$^2$",
}


def _printable(text: str) -> str:
    """Spell out control characters, which would break a line or drive a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|<>~$&#])", r"\\\1", _printable(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(symbol, symbol) for symbol in _printable(text))


@dataclass(frozen=True)
class Grid:
    """A table of text. The first `labels` columns are aligned left, the rest right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1

    def _by_column(self, left: str, right: str) -> list[str]:
        return [left if j < self.labels else right for j in range(len(self.header))]

    def text(self) -> str:
        """Render with spaces."""
        rows = [list(map(_printable, row)) for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        specs = [f"{side}{w}" for side, w in zip(self._by_column("<", ">"), widths, strict=True)]
        return "\n".join("  ".join(map(format, row, specs)).rstrip() for row in rows)

    def html(self) -> str:
        """Render as HTML."""

        def line(tag: str, row: Sequence[str]) -> str:
            cells = zip(self._by_column("left", "right"), map(html.escape, row), strict=True)
            inner = (f'<{tag} style="text-align:{side}">{cell}</{tag}>' for side, cell in cells)
            return f"<tr>{''.join(inner)}</tr>"

        body = "\n".join(line("td", row) for row in self.rows)
        return f"<table>\n<thead>{line('th', self.header)}</thead>\n<tbody>{body}</tbody>\n</table>"

    def markdown(self) -> str:
        """Render as a pipe table."""
        header, *rows = [list(map(_markdown, row)) for row in (self.header, *self.rows)]
        lines = [header, self._by_column(":--", "--:"), *rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def latex(self) -> str:
        """Render as a tabular, which needs no package."""
        header, *rows = [" & ".join(map(_latex, r)) + r" \\" for r in (self.header, *self.rows)]
        begin = rf"\begin{{tabular}}{{{''.join(self._by_column('l', 'r'))}}}"
        return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"])


Block = Grid | Sequence[str]  # a table, or a paragraph of lines


class Report(str):
    """A summary as plain text, which can also be had as HTML, Markdown or LaTeX."""

    blocks: tuple[Block, ...]

    def __new__(cls, *blocks: Block) -> Self:
        """Lay out the blocks, of which empty paragraphs are left out."""
        blocks = tuple(block for block in blocks if block)
        parts = (b.text() if isinstance(b, Grid) else "\n".join(map(_printable, b)) for b in blocks)
        report = super().__new__(cls, "\n\n".join(parts))
        report.blocks = blocks
        return report

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.blocks

    def __repr__(self) -> str:
        return str(self)

    def html(self) -> str:
        """Render as HTML."""
        return "\n".join(
            b.html() if isinstance(b, Grid) else f"<p>{'<br>'.join(map(html.escape, b))}</p>"
            for b in self.blocks
        )

    _repr_html_ = html

    def markdown(self) -> str:
        """Render as Markdown."""
        return "\n\n".join(
            b.markdown() if isinstance(b, Grid) else "  \n".join(map(_markdown, b))
            for b in self.blocks
        )

    def latex(self) -> str:
        """Render as LaTeX."""
        return "\n\n".join(
            b.latex() if isinstance(b, Grid) else " \\\\\n".join(map(_latex, b))
            for b in self.blocks
        )


def number(value: float, digits: int = 5) -> str:
    """Format to significant digits."""
    return "NaN" if math.isnan(value) else f"{value + 0.0:.{digits}g}"


def pvalue(value: float) -> str:
    """Format a p-value, which is never shown as zero."""
    return "<1e-300" if value < 1e-300 else number(value, 3)


def pvalue_relation(value: float) -> str:
    """Format what follows a "p", such as "= 0.03"."""
    text = pvalue(value)
    return f"< {text[1:]}" if text.startswith("<") else f"= {text}"


def with_error(estimate: float, error: float) -> str:
    """Format an estimate, with its standard error in parentheses."""
    return f"{number(estimate, 4)} ({number(error, 3)})"


def degrees(df: Any) -> str:
    """Format one or two degrees of freedom."""
    parts = df if isinstance(df, tuple) else (df,)
    return " and ".join(f"{int(d):,}" if d % 1 == 0 else number(d, 4) for d in parts)
