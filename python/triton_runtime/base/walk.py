"""The walk from an ensemble to its steps, or from anything else to what it needs."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Name = TypeVar("Name", bound=Hashable)


def with_steps(names: Iterable[Name], steps_of: Callable[[Name], Iterable[Name]]) -> list[Name]:
    """The names and all that they lead to, once each, with every step before its ensemble.

    `steps_of` is asked once about each. Neither a cycle nor any depth stops the walk.
    """
    order: list[Name] = []
    trail: list[Name] = []
    seen, unvisited = set(), [iter(names)]
    while unvisited:
        if (name := next((found for found in unvisited[-1] if found not in seen), None)) is None:
            unvisited.pop()
            order += [trail.pop()] if trail else []
        else:
            seen.add(name)
            trail.append(name)
            unvisited.append(iter(steps_of(name)))
    return order
