"""Run the Python examples of every page, and check the output that is shown under each.

Usage: python docs/run_examples.py [--update] [--figures] [PAGE ...]
--update writes the output into the pages, and --figures redraws the pictures in img/.
"""

import argparse
import contextlib
import io
import math
import re
import sys
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent
EXAMPLE = re.compile(r"(```python\n(.*?)```\n?)(?:\n```text\n(.*?)```\n?)?", re.DOTALL)
NUMBER = re.compile(r"(-?\d+\.?\d*(?:e[-+]\d+)?)")


def agree(shown, printed):
    """Compare texts, allowing for spacing, and for last digits that depend on the processor."""
    shown, printed = NUMBER.split(shown), NUMBER.split(printed)
    return len(shown) == len(printed) and all(
        math.isclose(float(a), float(b), rel_tol=0.01, abs_tol=1e-9)
        if i % 2
        else a.split() == b.split()
        for i, (a, b) in enumerate(zip(shown, printed, strict=True))
    )


def run(page, options):
    """Run one page, and give how many of its examples show the wrong output."""
    names, figures, wrong = {}, [], []

    def with_output(example):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(example[2], page, "exec"), names)
        for number in plt.get_fignums():
            figures.append(DOCS / "img" / f"{page.stem.lower()}-{len(figures) + 1}.png")
            if options.figures:
                plt.figure(number).savefig(figures[-1], dpi=90)
        plt.close("all")
        printed = re.sub(r" +\n", "\n", output.getvalue())
        if agree(example[3] or "", printed):
            return example[0]
        wrong.append(printed)
        return example[1].rstrip() + "\n" + (f"\n```text\n{printed}```\n" if printed else "")

    updated = EXAMPLE.sub(with_output, page.read_text(encoding="utf-8"))
    if options.update:
        page.write_text(updated, encoding="utf-8")
        return 0
    for printed in wrong:
        print(f"{page.name} does not show this output:\n{printed}")
    return len(wrong)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--update", action="store_true")
    parser.add_argument("--figures", action="store_true")
    parser.add_argument("pages", nargs="*", type=lambda name: Path(name).resolve())
    options = parser.parse_args()
    every = [DOCS.parent / "README.md", DOCS.parent / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]
    warnings.simplefilter("error")
    plt.switch_backend("Agg")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        sys.exit(sum(run(page, options) for page in options.pages or every) > 0)
