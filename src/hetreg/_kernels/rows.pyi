from collections.abc import Iterable

from hetreg._base.types import Floats
from hetreg._kernels.column import Column
from hetreg._kernels.solution import Solution

TALLY_SIZE: int
SCORES: int
MEAN_ERRORS: int
GRAMS: int

def gram_row(i: int) -> int: ...

class Rows:
    def __init__(
        self,
        n_rows: int,
        columns: Iterable[Column],
        weights: Column | None = None,
        frequency: bool = False,
        witness: Column | None = None,
        groups: Column | None = None,
        leverage: Column | None = None,
        consulted: Iterable[Column] = (),
        blas: bool | None = None,
    ) -> None: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def n_columns(self) -> int: ...
    @property
    def cost(self) -> float: ...
    @property
    def uses_blas(self) -> bool: ...
    @property
    def stored_columns(self) -> list[Column]: ...
    def factor(self, start: int, stop: int) -> Floats: ...
    def meat(
        self,
        start: int,
        stop: int,
        solution: Solution,
        cov: int,
        top_leverage: float,
        inverse_powers: int = 0,
        n_groups: int = 0,
        kind: int = 0,
    ) -> Floats: ...
    def meat_and_more(
        self,
        start: int,
        stop: int,
        solution: Solution,
        cov: int,
        top: float,
        powers: int,
        with_profile: bool,
        with_gradient: bool,
        /,
    ) -> tuple[Floats, tuple[float, Floats, Floats] | None, Floats | None]: ...
    def group_scores(self, start: int, stop: int, shift: Floats, n_groups: int) -> Floats: ...
    def gradient(self, start: int, stop: int, solution: Solution) -> Floats: ...
    def evaluate(self, start: int, stop: int, out: Floats) -> Floats: ...
    def values_in(self, row: int) -> Floats: ...
    def squared_norms(
        self, start: int, stop: int, intercept: bool, shift: Floats, lower: Floats, out: Floats
    ) -> Floats: ...
