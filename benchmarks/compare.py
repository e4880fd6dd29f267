"""Print hetreg's times beside its peers', from one run, as a Markdown table."""

import argparse
import re
import runpy
import time
import warnings

from suite import by_hand
from suite.tracked import CASES


def best_seconds(call, budget):
    """The least time of repeated calls. A call that returns a float has timed itself."""
    time.sleep(0.2)  # lets the last contender's BLAS threads stop spinning
    times, start = [], time.perf_counter()
    while len(times) < 2 or time.perf_counter() - start < budget:
        begin = time.perf_counter()
        result = call()
        times.append(result if type(result) is float else time.perf_counter() - begin)
        if times[-1] > 3:
            break
    return min(times)


def milliseconds(seconds):
    return f"{1e3 * seconds:,.0f} ms" if seconds >= 0.1 else f"{1e3 * seconds:.3g} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match")
    parser.add_argument("--peers", default="", help="run the peers that match")
    parser.add_argument("--seconds", type=float, default=1, help="time to spend on each call")
    parser.add_argument("--baselines", help="a Python file that replaces functions of by_hand.py")
    options = parser.parse_args()
    if options.baselines:
        given = runpy.run_path(options.baselines)
        vars(by_hand).update({name: f for name, f in given.items() if callable(f)})
    warnings.simplefilter("ignore")

    print("| work | hetreg | peers, and their time over ours |\n| --- | --: | --- |")
    for title in filter(re.compile(options.pattern).search, CASES):
        calls = CASES[title]()
        ours, cells = best_seconds(calls.pop("hetreg"), options.seconds), []
        for peer in filter(re.compile(options.peers).search, calls):
            try:
                theirs = best_seconds(calls[peer], options.seconds)
                cells.append(f"{peer} {milliseconds(theirs)} (**{theirs / ours:,.2f}x**)")
            except Exception as error:
                cells.append(f"{peer}: {type(error).__name__}")
        print(f"| {title} | {milliseconds(ours)} | {'; '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
