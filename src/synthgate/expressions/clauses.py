"""A rule as plain clauses, and an equation solved for one of its columns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from synthgate.expressions.evaluation import is_computed
from synthgate.expressions.tree import Apply, ColumnRef, Constant, Node, columns_of, joined, walk


@dataclass(frozen=True)
class RuleClause:
    """`body` must not be false in the rows where every guard is true."""

    rule: str
    guards: tuple[Node, ...]
    body: Node

    @property
    def guard(self) -> Node:
        return joined("and", list(self.guards) or [Constant(True, "boolean")])

    @property
    def node(self) -> Node:
        return Apply("if", (self.guard, self.body)) if self.guards else self.body

    @property
    def is_equation(self) -> bool:
        """Whether it ties a column to arithmetic on others in every row."""
        body = self.body
        return not self.guards and isinstance(body, Apply) and body.op == "=" and is_computed(body)

    @property
    def consequences(self) -> list[str]:
        """The columns that can change without changing whether the clause applies."""
        guarding = columns_of(self.guard)
        return [name for name in columns_of(self.body) if name not in guarding]

    def solved_for(self, name: str) -> Node | None:
        """What a column must equal, if the body is an equation in which it appears once."""
        body, unknown = self.body, ColumnRef(name)
        if body in (unknown, Apply("not", (unknown,))):
            return Constant(body == unknown, "boolean")
        if not isinstance(body, Apply) or body.op != "=" or list(walk(body)).count(unknown) != 1:
            return None
        side, value = sorted(body.args, key=lambda arg: name not in columns_of(arg))
        while isinstance(side, Apply):
            others = [arg for arg in side.args if name not in columns_of(arg)]
            (inner,) = (arg for arg in side.args if name in columns_of(arg))
            if side.op == "+":
                value = Apply("+", (value, *(Apply("neg", (other,)) for other in others)))
            elif side.op == "neg":
                value = Apply("neg", (value,))
            elif side.op == "*":
                value = Apply("/", (value, *others))
            elif side.op == "/":
                value = Apply("*" if inner is side.args[0] else "/", (*others, value))
            else:
                return None
            side = inner
        return value


def clauses_of(checks: Mapping[str, Node]) -> list[RuleClause]:
    return [clause for rule, node in checks.items() for clause in _split(rule, (), node)]


def _split(rule: str, guards: tuple[Node, ...], node: Node) -> Iterator[RuleClause]:
    if isinstance(node, Apply) and node.op == "and":
        for part in node.args:
            yield from _split(rule, guards, part)
    elif isinstance(node, Apply) and node.op == "if":
        yield from _split(rule, (*guards, node.args[0]), node.args[1])
    else:
        yield RuleClause(rule, guards, node)
