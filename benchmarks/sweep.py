"""Time every public call and interface at three sizes, beside its fastest peer."""

import argparse
import re
import tracemalloc
import warnings

from compare import best_seconds, milliseconds
from corners import CORNERS, Data

SIZES, TENTH = (200, 20_000, 2_000_000), 200_000
FAILURES = {TimeoutError: "peer over a minute", MemoryError: "peer over 12 GB"}


def peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def beside(seconds, peers, budget):
    """Give the cell's text, and the fastest peer's name."""
    times, failure = [], ""
    for name, call in peers.items():
        try:
            times.append((best_seconds(call, budget), name))
        except tuple(FAILURES) as error:
            failure = FAILURES[type(error)]
    if not times:
        return f"{milliseconds(seconds)} ({failure})", name
    theirs, name = min(times)
    ratio = f"{theirs / seconds:,.0f}x" if theirs > 9.9 * seconds else f"{theirs / seconds:#.2g}x"
    return f"{milliseconds(seconds)} ({ratio if theirs > seconds else f'**{ratio}**'})", name


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the rows that match")
    parser.add_argument("--alone", action="store_true", help="skip the peers")
    parser.add_argument("--seconds", type=float, default=0.2, help="time to spend on each call")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    data = {n: Data(n) for n in (*SIZES, TENTH)}

    header = ["work", "fastest peer", *(f"{n:,} rows" for n in SIZES), "growth"]
    print(f"| {' | '.join(header)} |\n| --- | --- |{' --: |' * 4}")
    for title in filter(re.compile(options.pattern).search, CORNERS):
        cells, names, seconds, memory = [], [], {}, {}
        for n, rows in data.items():
            ours, peers = CORNERS[title](rows)
            seconds[n], memory[n] = best_seconds(ours, options.seconds), peak_bytes(ours)
            if n in SIZES and options.alone:
                cells.append(milliseconds(seconds[n]))
            elif n in SIZES:
                cell, name = beside(seconds[n], peers, options.seconds)
                cells, names = [*cells, cell], [*names, name]
        growth = ", ".join(f"{of[SIZES[-1]] / of[TENTH]:.0f}" for of in (seconds, memory))
        row = [title, " or ".join(dict.fromkeys(names)), *cells, growth]
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
