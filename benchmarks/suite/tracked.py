"""What asv tracks: our side of every case, the import, and a large fit's extra memory."""

import importlib
import pkgutil
import tracemalloc
from pathlib import Path

from .registry import CASES

for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    importlib.import_module(f".{module.name}", __package__)


class Cases:
    params = (list(CASES),)
    param_names = ("case",)
    timeout = 300

    def setup(self, title):
        self.call = CASES[title]()["hetreg"]
        self.call()

    def time_call(self, title):
        self.call()


def track_fit_memory():
    call = CASES["wls, arrays, 2,000,000 x 10"]()["hetreg"]
    call()
    tracemalloc.start()
    call()
    return tracemalloc.get_traced_memory()[1]


track_fit_memory.unit = "bytes"


def timeraw_import():
    return "import hetreg", "import numpy"
