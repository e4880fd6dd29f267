"""Run the Python examples of every page. With --figures, also redraw the pictures in img/."""

import contextlib
import io
import re
import sys
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent


def run(page, save):
    names, drawn = {}, 0
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        with contextlib.redirect_stdout(io.StringIO()):
            exec(compile(code, page, "exec"), names)
        for number in plt.get_fignums():
            drawn += 1
            if save:
                plt.figure(number).savefig(DOCS / "img" / f"{page.stem}-{drawn}.png", dpi=90)
        plt.close("all")


if __name__ == "__main__":
    warnings.simplefilter("error")
    plt.switch_backend("Agg")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for page in [
            DOCS.parent / "README.md",
            DOCS.parent / "CONTRIBUTING.md",
            *sorted(DOCS.glob("*.md")),
        ]:
            run(page, "--figures" in sys.argv)
            print(f"{page.name}: ok")
