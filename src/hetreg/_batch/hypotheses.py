"""Reads one hypothesis, or one set of functions, for every member of a batch."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hetreg._base.errors import DataError
from hetreg._base.types import Floats
from hetreg._batch.collinear import is_along
from hetreg._inference.hypothesis import Coefficients, Functions, read_functions, read_hypothesis
from hetreg._inference.wald import independent_restrictions

if TYPE_CHECKING:
    from hetreg._batch.result import BatchFit


@dataclass
class _MemberCoefficients(Coefficients):
    """Evaluates text at every member's coefficients. Values gain a first axis."""

    each: Floats

    def _evaluate(self, node: ast.expr, used: Sequence[str]) -> Functions:
        function = super()._evaluate(node, used)
        if isinstance(node, ast.Name):
            return function._replace(values=self.each[:, function.gradient.argmax(axis=1), None])
        return function


def member_functions(fits: BatchFit, given: Any) -> tuple[list[str], Floats, Floats]:
    """Give the labels, each member's values, and its gradients in its own estimated columns.

    A value is NaN, and its gradient zero, if the member cannot estimate it.
    """
    names, terms, is_known = fits.names, fits.model.term_positions(), ~np.isnan(fits.lines)
    (count, k), lines = is_known.shape, np.nan_to_num(fits.lines)
    origin = np.zeros(k)
    labels, (constants, matrix, is_linear) = read_functions(
        given, Coefficients(names, terms, origin)
    )
    if is_linear:
        for label, row in zip(labels, matrix, strict=True):
            if not row.any():
                raise DataError(f"{label!r} does not depend on the coefficients")
        values = lines @ matrix.T + constants[:, 0]
        gradient = np.broadcast_to(matrix, (count, *matrix.shape))
    else:
        texts = given.values() if isinstance(given, Mapping) else np.atleast_1d(given).tolist()
        # A dropped column counts as 0 in the end, but 1 first shows whether a function needs it.
        values, gradient = _evaluated(texts, _MemberCoefficients(names, terms, origin, lines))
        at_ones = _MemberCoefficients(names, terms, origin, np.where(is_known, lines, 1))
        is_needed = _evaluated(texts, at_ones)[1] != 0
        gradient = np.where(is_needed & ~is_known[:, None] & (gradient == 0), np.nan, gradient)
    is_lost = _is_unidentified(fits, gradient, np.zeros((count, k), dtype=bool))
    is_lost |= ~np.isfinite(values) | ~np.isfinite(gradient).all(axis=2)
    gradient = np.where(is_known[:, None] & ~is_lost[..., None], gradient, 0)
    return labels, np.where(gradient.any(axis=2), values, np.nan), gradient


def _evaluated(texts: Any, coefficients: _MemberCoefficients) -> tuple[Floats, Floats]:
    values, gradients, (count, k) = [], [], coefficients.each.shape
    for _, part in (each for text in texts for each in coefficients.read(text)):
        q = part.gradient.shape[-2]
        values.append(np.broadcast_to(part.values, (count, q, 1)))
        gradients.append(np.broadcast_to(part.gradient, (count, q, k)))
    return np.concatenate(values, axis=1)[..., 0], np.concatenate(gradients, axis=1)


def _is_unidentified(fits: BatchFit, gradient: Floats, is_skipped: Any) -> Any:
    """Find the functions that need a collinear column, or a level that their member lacks.

    The difference of two levels that a member has does not need the reference.
    """
    is_dropped = np.isnan(fits.lines)
    unidentified = np.zeros(gradient.shape[:2], dtype=bool)
    if fits.lost is not None:
        members, columns, directions = fits.lost
        is_dropped[members, columns] = False
        is_moved = is_along(gradient[members], directions) & ~is_skipped[members, columns, None]
        np.logical_or.at(unidentified, members, is_moved)
    some = np.flatnonzero(is_dropped.any(axis=1))
    unidentified[some] |= ((gradient[some] != 0) & is_dropped[some, None]).any(axis=2)
    return unidentified


def member_restrictions(fits: BatchFit, hypothesis: Any, value: Any) -> tuple[Floats, Floats]:
    """Give each member's independent restrictions L b = value, padded with rows of zeros.

    A term stands for those of its coefficients that the member has, as in a single fit. A member
    that cannot test the hypothesis has no restrictions.
    """
    names, terms, is_known = fits.names, fits.model.term_positions(), ~np.isnan(fits.lines)
    whole, whole_values = read_hypothesis(hypothesis, value, names, terms)
    independent_restrictions(whole, whole_values)  # a contradiction is no member's fault
    matrices, values = np.zeros((len(fits), *whole.shape)), np.zeros((len(fits), len(whole)))
    is_missed = ~is_known & whole.any(axis=0)
    lacking = np.flatnonzero(is_missed.any(axis=1))
    patterns, kinds = np.unique(is_missed[lacking], axis=0, return_inverse=True)
    cases = [(np.zeros(len(names), dtype=bool), ~is_missed.any(axis=1))]
    cases += [(pattern, lacking[kinds.ravel() == i]) for i, pattern in enumerate(patterns)]
    for missed, members in cases:
        own_terms = {term: [j for j in js if not missed[j]] for term, js in terms.items()}
        with contextlib.suppress(DataError):
            matrix, sides = read_hypothesis(hypothesis, value, names, own_terms)
            kept = independent_restrictions(matrix, sides)
            matrices[members, : len(kept)], values[members, : len(kept)] = matrix[kept], sides[kept]
    is_skipped = is_missed & ~matrices.any(axis=1)
    is_lost = _is_unidentified(fits, matrices, is_skipped).any(axis=1)
    matrices = np.where(is_known[:, None] & ~is_lost[:, None, None], matrices, 0)
    n_rows = max(int(matrices.any(axis=2).sum(axis=1).max(initial=0)), 1)
    return matrices[:, :n_rows], values[:, :n_rows]
