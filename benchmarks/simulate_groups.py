"""Print the simulated table of size and power in docs/groups.md."""

import argparse

import numpy as np

import hetreg as hr

METHODS = ("chi2", "fiducial", "bootstrap", "robust")
TEXTBOOK = {
    "n = 8, 12, 20; p = 3": ([8, 12, 20], 3),
    "10 groups of 6; p = 2": ([6] * 10, 2),
    "10 groups of 5; p = 1": ([5] * 10, 1),
}


def one_variance_each(rng, groups, p, shift=0.0):
    sigma = np.linspace(1, 3, groups.max() + 1)[groups]
    y = shift * (groups == 0) + sigma * rng.normal(size=len(groups))
    return rng.normal(size=(len(y), p - 1)), y, None


def higher_first_group(rng, groups, p):
    return one_variance_each(rng, groups, p, shift=2.5)


def idle_weights(rng, groups, p):
    n = len(groups)
    return rng.normal(size=(n, p - 1)), rng.normal(size=n), rng.lognormal(size=n)


def rising_variance(rng, groups, p):
    X = rng.lognormal(size=(len(groups), p - 1))
    return X, np.sqrt(0.1 + X[:, 0] / X[:, 0].mean()) * rng.normal(size=len(X)), None


CASES = [
    *((name, "size", one_variance_each, *design) for name, design in TEXTBOOK.items()),
    *((name, "power", higher_first_group, *design) for name, design in TEXTBOOK.items()),
    ("3 groups of 8; p = 1; idle weights", "size", idle_weights, [8] * 3, 1),
    ("15 groups of 50; p = 1; idle weights", "size", idle_weights, [50] * 15, 1),
    ("3 groups of 200; p = 2; rising variance", "size", rising_variance, [200] * 3, 2),
    ("30 groups of 30; p = 2; rising variance", "size", rising_variance, [30] * 30, 2),
    ("40 groups of 6; p = 2; rising variance", "size", rising_variance, [6] * 40, 2),
]


def rejections(rng, draw, sizes, p):
    groups = np.arange(len(sizes)).repeat(sizes)
    X, y, weights = draw(rng, groups, p)
    options = {"groups": groups, "weights": weights, "draws": 499, "seed": rng}
    tests = [hr.compare_regressions(X, y, method=method, **options) for method in METHODS]
    return [*(test.pvalue <= 0.05 for test in tests), tests[-1].pairwise().differ.any()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2000)
    samples, generator = parser.parse_args().samples, np.random.default_rng(0)
    header = ["design", "% rejected", *METHODS, "any pair"]
    for line in (header, ["---"] * len(header)):
        print(f"| {' | '.join(line)} |")
    for name, kind, *case in CASES:
        rates = np.mean([rejections(generator, *case) for _ in range(samples)], axis=0)
        print(f"| {' | '.join([name, kind, *(f'{100 * r:.1f}' for r in rates)])} |", flush=True)
