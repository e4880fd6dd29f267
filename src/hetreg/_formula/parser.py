"""Formula text, parsed by formulaic into terms; and how each factor of a term is coded."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from formulaic import Formula as Formulaic
from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor, Term, Token

from hetreg._base.errors import DataError
from hetreg._formula.expression import Expression, expression
from hetreg._formula.mentions import QUOTED, has_dot, response_text

# A product of factors; each is paired with whether it drops a level.
CodedTerm = tuple[tuple[Expression, bool], ...]


@dataclass(frozen=True, eq=False)
class Formula:
    """A response, if there is one, and products of factors."""

    response: Expression | None
    terms: tuple[tuple[Expression, ...], ...]
    intercept: bool
    factors: tuple[Expression, ...]  # of the terms, each once
    variables: tuple[str, ...]  # of both sides
    removed: tuple[str, ...] = ()  # names after a minus


def parse(text: str, columns: Sequence[str] = ()) -> Formula:
    """Parse a formula. A dot in it stands for the given columns."""
    wanted = (name for name in columns if not name.startswith("__index_level_"))
    return _parse(text, tuple(wanted) if has_dot(text) else ())


@functools.lru_cache(maxsize=256)
def _parse(text: str, columns: tuple[str, ...]) -> Formula:
    # ^ is a power in R, and has another precedence in Python.
    source = re.sub(rf"{QUOTED}|\^", lambda m: "**" if m[0] == "^" else m[0], text)
    context = {"__formulaic_variables_available__": list(columns)}
    try:
        tree = DefaultFormulaParser().get_ast(source, context=context)
        _refuse_idle_powers(tree)
        _refuse_compound_response(tree, text)
        parsed: Any = Formulaic.from_spec(source, context=context)
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise DataError(f"cannot parse the formula {text!r}: {reason}") from None
    left, right = (None, parsed) if isinstance(parsed, SimpleFormula) else _sides(parsed, text)
    terms = tuple(tuple(map(_factor, term.factors)) for term in right if str(term) != "1")
    response = None if left is None else _factor(left)
    factors = tuple(dict.fromkeys(factor for term in terms for factor in term))
    used = (response, *factors) if response else factors
    variables = tuple(dict.fromkeys(name for factor in used for name in factor.variables))
    removed = tuple(_removed_names(tree, False))
    return Formula(response, terms, len(terms) < len(right), factors, variables, removed)


def _sides(parsed: Any, text: str) -> tuple[Factor, SimpleFormula]:
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    if not isinstance(left, SimpleFormula) or not isinstance(right, SimpleFormula):
        raise DataError(f"the formula {text!r} has several parts; '|' has no meaning here")
    if len(left) != 1 or len(left[0].factors) != 1:
        raise DataError(f"the formula {text!r} must have one response")
    return left[0].factors[0], right


def _factor(factor: Factor) -> Expression:
    if factor.eval_method is Factor.EvalMethod.LITERAL:
        raise DataError(f"the number {factor.expr} in the formula must be inside I(...)")
    return expression(factor.expr, factor.eval_method is Factor.EvalMethod.LOOKUP)


def _refuse_compound_response(tree: Any, text: str) -> None:
    """Refuse a left side such as `y - z`, which the parser would reduce to `y`."""
    two_sided = isinstance(tree, ASTNode) and tree.operator.symbol == "~" and len(tree.args) == 2
    if two_sided and isinstance(tree.args[0], ASTNode):
        raise DataError(
            f"the formula {text!r} must have one response; for arithmetic, write "
            f"I({response_text(text)})"
        )


def _removed_names(node: Any, after_minus: bool) -> Iterator[str]:
    if isinstance(node, ASTNode):
        for child in node.args:
            is_subtracted = node.operator.symbol == "-" and child is node.args[-1]
            yield from _removed_names(child, after_minus or is_subtracted)
    elif after_minus and node.kind is Token.Kind.NAME:
        yield node.token


def _refuse_idle_powers(node: Any) -> None:
    if isinstance(node, ASTNode):
        if node.operator.symbol == "**" and not isinstance(node.args[0], ASTNode):
            base, power = node.args
            raise DataError(
                f"{base}^{power} in a formula crosses {base} with itself, which changes nothing; "
                f"write I({base}^{power}) for the power"
            )
        for child in node.args:
            _refuse_idle_powers(child)


@functools.lru_cache(maxsize=256)
def code_terms(formula: Formula, categorical: frozenset[Expression]) -> list[list[CodedTerm]]:
    """Split each term into parts that keep the design at full rank, by formulaic's rule."""
    if not categorical:
        return [[tuple((factor, False) for factor in term)] for term in formula.terms]
    alias = {factor: f"f{i}" for i, factor in enumerate(formula.factors)}
    original = {name: factor for factor, name in alias.items()}
    terms = [Term([Factor(alias[f], eval_method="lookup") for f in term]) for term in formula.terms]
    constant = [Term([Factor("1", eval_method="literal")])] * formula.intercept

    import pandas as pd

    sample = {n: pd.Categorical([0, 1]) if f in categorical else [0.0, 1] for f, n in alias.items()}
    matrix = SimpleFormula(constant + terms).get_model_matrix(pd.DataFrame(sample), context={})
    return [
        [tuple((original[f.factor.expr], f.reduced) for f in part.factors) for part in parts]
        for _, parts, _ in matrix.model_spec.structure[len(constant) :]
    ]
