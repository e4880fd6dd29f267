"""Saves the fixture of the current file format. Fixtures of older versions are never rewritten."""

import json
from pathlib import Path

import pandas as pd

import hetreg as hr
from hetreg._models.accumulator.saved_file import VERSION

here = Path(__file__).parent
data = pd.DataFrame(json.loads((here / "r.json").read_text())["data"])
state = hr.stream.Accumulator(2, robust=True).update(data[["a", "b"]], data.y, data.w)
state.save(here / f"accumulator_v{VERSION}.npz")
