"""The tree of an expression."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

ValueType = Literal["number", "text", "boolean", "instant", "duration", "clock"]
"""The type of a value. An instant is a date or timestamp, and a clock is a time of day."""

SECOND_NS = 10**9
DAY_NS = 86_400 * SECOND_NS

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
CONNECTIVES = ("and", "or", "not", "if")


@dataclass(frozen=True)
class ColumnRef:
    name: str


@dataclass(frozen=True)
class Constant:
    value: bool | int | float | str
    """Instants, durations and clocks are whole nanoseconds."""
    type: ValueType = "number"


@dataclass(frozen=True)
class Apply:
    """An operator or function. `a - b` is `+` of `a` and `neg` of `b`, so sums stay flat."""

    op: str
    args: tuple["Node", ...]

    @cached_property
    def depth(self) -> int:
        return 1 + max(arg.depth if isinstance(arg, Apply) else 0 for arg in self.args)

    @cached_property
    def size(self) -> int:
        """The number of nodes, counting one that `a < b < c` shares as often as it is used."""
        return 1 + sum(arg.size if isinstance(arg, Apply) else 1 for arg in self.args)


Node = ColumnRef | Constant | Apply


def walk(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Apply):
        for arg in node.args:
            yield from walk(arg)


def columns_of(node: Node) -> list[str]:
    """The distinct columns of an expression, in order of appearance."""
    return list(dict.fromkeys(part.name for part in walk(node) if isinstance(part, ColumnRef)))


def constants_last(args: tuple[Node, ...]) -> list[Node]:
    """The arguments of a comparison or `in`, so that `3 = x` reads like `x = 3`."""
    return sorted(args, key=lambda arg: isinstance(arg, Constant))


def joined(op: str, args: list[Node]) -> Node:
    return args[0] if len(args) == 1 else Apply(op, tuple(args))
