"""Where passes run. Estimators see only this interface, whatever holds the rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from hetreg._base.errors import DataError
from hetreg._base.types import State

Item = TypeVar("Item")
Other = TypeVar("Other")


@dataclass
class _Several:
    states: list[Any]

    def merge(self, other: Self) -> Self:
        pairs = zip(self.states, other.states, strict=True)
        self.states = [ours.merge(theirs) for ours, theirs in pairs]
        return self


class Source(ABC, Generic[Item]):
    """The data as a sequence of parts: tables, or designs on them."""

    @abstractmethod
    def reduce(self, task: Callable[[Item], State]) -> State:
        """Run a task on every part, and merge the states in order."""

    @abstractmethod
    def map(self, function: Callable[[Item], Other]) -> Source[Other]:
        """Transform every part."""

    @abstractmethod
    def sample(self) -> Item:
        """Give a part that shows the columns and their types. It may hold only some rows."""

    def reduce_all(self, *tasks: Callable[[Item], Any]) -> list[Any]:
        """Run several tasks in one reading of the rows."""
        return self.reduce(lambda part: _Several([task(part) for task in tasks])).states

    def including(
        self, *specs: Any, labels: Sequence[Any] = (), subset: Any = None
    ) -> Source[Item]:
        """Make sure that the parts have the columns that these per-row arguments refer to.

        `specs` are formulas and columns of numbers, `labels` are keys, and `subset` picks rows.
        """
        return self

    def whole(self, purpose: str) -> Item:
        """Give all rows as one part."""
        raise DataError(f"{purpose} needs all the rows in memory at once, and these are streamed")


class Memory(Source[Item]):
    """One part. Each pass spreads its blocks over threads."""

    def __init__(self, item: Item) -> None:
        self._item = item

    def reduce(self, task: Callable[[Item], State]) -> State:
        """Run the task."""
        return task(self._item)

    def map(self, function: Callable[[Item], Other]) -> Memory[Other]:
        """Transform the part."""
        return Memory(function(self._item))

    def sample(self) -> Item:
        """Give the part."""
        return self._item

    def whole(self, purpose: str) -> Item:
        """Give the part."""
        return self._item
