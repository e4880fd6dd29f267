"""The door: turns an estimator's arguments into a source of designs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from hetreg._base.errors import DataError
from hetreg._base.options import one_of, positive_integer
from hetreg._base.types import Data, PerRow
from hetreg._data.design import Design, check_width, requiring
from hetreg._data.predictors import MatrixPredictors, Predictors
from hetreg._data.table import Table, as_table, describe, label_columns
from hetreg._engine.source import Memory, Source
from hetreg._formula.auxiliary import auxiliary_inputs, auxiliary_predictors
from hetreg._kernels.column import Column, constant, from_codes

if TYPE_CHECKING:
    from hetreg._formula.terms import Survey

WEIGHT_KINDS = ("precision", "frequency", "probability")


@dataclass(slots=True)
class Reading:
    """How to read rows: the keywords that all estimators share."""

    intercept: bool = True
    missing: str = "drop"
    threads: int | None = None
    weights: PerRow = None
    weight_kind: str = "precision"
    variances: PerRow = None
    labels: Mapping[str, PerRow] = field(default_factory=dict)  # by argument
    auxiliary: Mapping[str, Any] = field(default_factory=dict)  # one-sided formulas or arrays
    reserved: Sequence[PerRow] = ()  # columns that a dot in the formula does not stand for

    def __post_init__(self) -> None:
        one_of("missing", self.missing, ("drop", "raise"))
        one_of("weight_kind", self.weight_kind, WEIGHT_KINDS)
        if self.threads is not None:
            self.threads = positive_integer("threads", self.threads)
        if self.intercept not in (True, False):
            raise DataError(f"intercept must be True or False, not {self.intercept!r}")

    def design(self, table: Table, x: Any, y: Column, intercept: bool) -> Design:
        """Add the weights, and one row mask for every input."""
        weights = None
        if self.weights is not None:
            weights = table.numbers(self.weights, "weights")
        elif self.variances is not None:
            weights = precisions(table.numbers(self.variances, "variances"))
        for argument, spec in self.labels.items():
            codes = table.labels(spec, argument).codes
            if codes.min(initial=0) < 0:
                y = requiring(y, [from_codes(codes, describe(spec, argument))])
        for argument, spec in self.auxiliary.items():
            y = requiring(y, auxiliary_inputs(table, spec, argument))
        frequency, refuse = self.weight_kind == "frequency", self.missing == "raise"
        inputs = [*x, y, weights] if weights else [*x, y]
        return Design(
            table, x, y, weights, frequency, intercept, self.threads, refuse, inputs=inputs
        )

    def with_labels(self, **specs: PerRow) -> Reading:
        """Add the label arguments that were given to the row mask."""
        given = {argument: spec for argument, spec in specs.items() if spec is not None}
        if isinstance(keys := given.get("cluster"), list | tuple) and len(keys) in (1, 3):
            raise DataError("cluster takes one key, or a list of two")
        if isinstance(factors := given.get("absorb"), list | tuple) and len(factors) <= 3:
            raise DataError(
                "absorb takes one factor: write 'a:b' for combinations of columns, or put the "
                "others in the formula, as C(...)"
            )
        if is_two_way(given.get("cluster")):
            given["cluster"], given["the second cluster"] = given["cluster"]
        return replace(self, labels={**self.labels, **given}) if given else self

    def named_columns(self) -> list[str]:
        """List the columns that arguments refer to."""
        specs = (self.weights, self.variances, *self.labels.values(), *self.reserved)
        return [spec for spec in specs if isinstance(spec, str)]


def is_two_way(cluster: PerRow) -> bool:
    """Tell a pair of cluster keys from one vector of labels."""
    return isinstance(cluster, list | tuple) and len(cluster) == 2


def precisions(variances: Column) -> Column:
    """Invert variances. An infinite one gives an undefined weight, rather than zero."""
    return (variances * 0 + 1) / variances


@dataclass(slots=True)
class Problem:
    """Designs to fit, and what is needed to describe the fit and to predict from it."""

    source: Source[Design]
    predictors: Predictors
    formula: str | None
    library: str | None


def open_problem(formula: str | Data, data: Data, reading: Reading) -> Problem:
    """Read (formula, data) or (X, y) from memory."""
    if isinstance(formula, str):
        return formula_problem(formula, Memory(as_table(data)), reading)
    if isinstance(data, str):
        raise DataError("the formula comes first: pass (formula, data), or (X, y)")
    return matrix_problem(Memory(Table(formula)), data, reading)


def matrix_problem(tables: Source[Table], y: PerRow, reading: Reading) -> Problem:
    """Take every column of the tables as a predictor."""
    first = tables.sample()
    predictors = MatrixPredictors(first.names, bool(reading.intercept), first.matrix is None)
    return _assemble(tables, predictors, lambda table: table.numbers(y, "y"), reading, None)


def formula_problem(text: str, tables: Source[Table], reading: Reading) -> Problem:
    """Learn the formula's levels and transforms from the rows that the fit will keep."""
    from hetreg._formula.parser import parse
    from hetreg._formula.terms import Terms

    first = tables.sample()
    taken = [name for spec in reading.named_columns() for name in label_columns(spec, first.names)]
    if "~" not in text:
        raise DataError(f"the formula {text!r} needs a response, as in 'y ~ x'")
    text = text if reading.intercept or "absorb" in reading.labels else f"{text} - 1"
    formula = parse(text, [name for name in first.names if name not in taken])
    if formula.response is None:
        raise DataError(f"the formula {text!r} needs a response before the '~'")
    for name in formula.removed:
        first.raw(name)  # a misspelt name would leave its column in the model

    def inputs(table: Table) -> Design:
        return reading.design(
            table, list(map(table.presence, formula.variables)), constant(0), True
        )

    terms = Terms.of(formula, first, survey_of(tables, inputs))
    return _assemble(tables, terms, terms.response, reading, text)


def survey_of(source: Source[Any], design_of: Callable[[Any], Design]) -> Survey:
    """Let a formula learn from the rows that these designs keep."""

    def survey(task: Any) -> Any:
        designs = source.map(design_of)
        return designs.reduce(lambda design: task(design.table, design.kept_counts()))

    return survey


def learn_auxiliary(source: Source[Design], spec: Any, argument: str) -> Predictors:
    """Read further predictors, from a one-sided formula or an array, for the same rows."""

    def inputs(design: Design) -> Design:
        return replace(
            design, y=requiring(design.y, auxiliary_inputs(design.table, spec, argument))
        )

    return auxiliary_predictors(source.sample().table, spec, argument, survey_of(source, inputs))


def check_size(predictors: Predictors) -> None:
    """Refuse a model with no terms, or too many."""
    k = len(predictors.names) + predictors.intercept
    if k == 0:
        raise DataError("the model has no predictors and no intercept")
    check_width(k)


def _assemble(
    tables: Source[Table],
    predictors: Predictors,
    response: Callable[[Table], Column],
    reading: Reading,
    formula: str | None,
) -> Problem:
    check_size(predictors)
    source = tables.map(
        lambda t: reading.design(t, predictors.columns(t), response(t), predictors.intercept)
    )
    return Problem(source, predictors, formula, tables.sample().library)
