"""The one list of cases, which the tables and asv share.

A job is a function of simulated `Data`. It returns the calls to time, by name: "hetreg" first,
then the peers. Whatever it does before it returns is not timed.
"""

from collections.abc import Callable
from dataclasses import dataclass

from .data import Data
from .designs import KINDS

CASES = []
EVERY_SIZE = ((200, 7), (20_000, 7), (2_000_000, 7))


@dataclass(frozen=True)
class Case:
    """A job at one shape: (rows, coefficients), or (fits, rows, coefficients)."""

    name: str
    job: Callable
    variant: tuple
    shape: tuple
    is_main: bool
    kinds: tuple

    @property
    def title(self):
        *fits, rows, k = self.shape
        return f"{self.name}, " + "".join(f"{count:,} of " for count in fits) + f"{rows:,} x {k:,}"

    def calls(self, kind):
        return self.job(Data(kind, self.shape), *self.variant)


def case(name, *variants, main=(), sweep=None, kinds=KINDS):
    """Register a job for each variant, which fills in the name, and for each shape.

    The shapes in `main` make the short table. Without them, a job runs at EVERY_SIZE.
    """
    if sweep is None:
        sweep = () if main else EVERY_SIZE

    def register(job):
        for variant in [(variant,) for variant in variants] or [()]:
            for shape in sorted({*main, *sweep}, key=[*main, *sweep].index):
                CASES.append(Case(name.format(*variant), job, variant, shape, shape in main, kinds))
        return job

    return register
