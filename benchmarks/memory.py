"""Print the time and peak memory of streamed fits, each in a process of its own (Linux)."""

import argparse
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import numpy as np

import hetreg as hr


def fit_parquet(path, formula):
    hr.stream.wls(formula, path, weights="w")


def fit_callable(n):
    def chunks():
        rng = np.random.default_rng(0)
        for _ in range(n // 200_000):
            yield rng.random((200_000, 9)), rng.random(200_000), rng.random(200_000)

    hr.stream.wls(chunks)


def measure(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])
    return f"{time.perf_counter() - start:.1f} s, {peak / 1000:.0f} MB"


def main():
    from suite.streams import read_twice, write_parquet

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[10_000_000, 100_000_000])
    print("| rows x 10 | Parquet, HC3 | only reading twice | callable, HC3 |\n|--:|--:|--:|--:|")
    pool = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        for n in parser.parse_args().rows:
            path = Path(folder) / "rows.parquet"
            formula = write_parquet(path, n, 10)
            read_twice(path)  # into the page cache
            jobs = [(fit_parquet, path, formula), (read_twice, path), (fit_callable, n)]
            print(f"| {n:,} | {' | '.join(pool.apply(measure, job) for job in jobs)} |", flush=True)


if __name__ == "__main__":
    main()
