"""Checks as Python predicates, and joining them."""

from collections.abc import Awaitable, Callable
from typing import Literal

from loopcron.errors import LoopcronError
from loopcron.runtime.callbacks import Round, holds
from loopcron.util.pycode import Code

Answer = bool | tuple[bool, str]
Predicate = Callable[[Round], Answer | Awaitable[Answer]]


class _Joined:
    def __init__(self, how: Literal["any_of", "all_of"], predicates: tuple[Predicate, ...]) -> None:
        if not predicates or not all(map(callable, predicates)):
            raise LoopcronError(f"{how} takes one or more functions. Join shell commands with || or && instead.")
        self._any = how == "any_of"
        self._parts = [Code.of(predicate) for predicate in predicates]
        self.__name__ = f"{how}({', '.join(part.name for part in self._parts)})"
        self.source = " ".join(self._parts)

    def __call__(self, round: Round) -> Answer:
        failures = []
        for part in self._parts:
            ok, said = holds(part.value, round)
            if ok and self._any:
                return True, said
            if not ok:
                failures.append(f"{part.name}: {said or 'false'}")
        return not failures, "\n".join(failures)


def any_of(*predicates: Predicate) -> Predicate:
    """Passes with the first that passes."""
    return _Joined("any_of", predicates)


def all_of(*predicates: Predicate) -> Predicate:
    """Passes if all do, and otherwise reports each that does not."""
    return _Joined("all_of", predicates)
