import numpy as np
import pandas as pd
import pytest

from hetreg._io.text import file, scan


@pytest.fixture
def returns(rng):
    """Simulated election returns."""
    return pd.DataFrame(
        {
            "name": [f"Ward {i}" for i in range(90)],
            "county": np.tile(["Doña Ana", "Luna", "Taos"], 30),
            "votes": rng.integers(300, 9000, 90),
            "share": rng.uniform(0, 100, 90).round(2),
            "swing": rng.normal(size=90).round(5),
        }
    )


@pytest.fixture
def save(tmp_path):
    def save(content, name="rows.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(params=["one block", "many blocks", "many blocks, none held"])
def any_size(request, monkeypatch):
    """Makes a small file take the routes of a large one."""
    if request.param != "one block":
        monkeypatch.setattr(file, "_LARGEST_BLOCK", 700)
        monkeypatch.setattr(file, "_TAIL", 300)
    if request.param.endswith("none held"):
        monkeypatch.setattr(scan, "HELD_BYTES", 0)
