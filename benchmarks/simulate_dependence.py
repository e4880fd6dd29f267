"""Print how often the tests of correlation reject at 5%, in simulated data with independent errors.

Usage: python benchmarks/simulate_dependence.py [SAMPLES]
"""

import sys

import numpy as np
from simulate_coverage import persistent

import hetreg as hr

TESTS = {
    "Durbin-Watson": lambda fit: hr.durbin_watson(fit, "t", by="unit"),
    "Breusch-Godfrey, 2 lags": lambda fit: hr.breusch_godfrey(fit, "t", by="unit", lags=2),
    "ARCH": lambda fit: hr.arch_test(fit, "t", by="unit"),
    "Moran": lambda fit: hr.moran(fit, "lat", "lon", time="t"),
}
IN_TIME = list(TESTS)[:3]


def draw(rng, units, periods, absorb=None):
    """Let the variance follow a persistent predictor, and the latitude."""
    unit, t = np.indices((units, periods)).reshape(2, -1)
    x, (lat, lon) = persistent(rng, units, periods, 0.9).ravel(), rng.uniform(0, 5, (2, units))
    y = rng.normal(size=len(x)) * np.exp(0.2 * x + 0.5 * lat[unit])
    rows = {"x": x, "y": y, "unit": unit, "t": t, "lat": lat[unit], "lon": lon[unit]}
    return hr.ols("y ~ x", rows, absorb=absorb, cov="none")


CASES = [
    ("200 periods", (1, 200), IN_TIME),
    ("50 periods", (1, 50), IN_TIME),
    ("300 places", (300, 1), ["Moran"]),
    ("100 absorbed units of 5", (100, 5, "unit"), TESTS),
]

if __name__ == "__main__":
    samples = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    print("| design | " + " | ".join(TESTS) + " |\n| --- |" + " --: |" * len(TESTS))
    for title, design, names in CASES:
        rng, rejected = np.random.default_rng(0), {name: np.zeros(2) for name in names}
        for fit in (draw(rng, *design) for _ in range(samples)):
            for name, counts in rejected.items():
                test = TESTS[name](fit)
                counts += np.less([test.robust_pvalue, test.pvalue], 0.05) * 100 / samples
        cells = ["{:.1f} ({:.1f})".format(*rejected[n]) if n in names else "" for n in TESTS]
        print(f"| {title} | " + " | ".join(cells) + " |", flush=True)
