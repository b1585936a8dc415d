"""Solving an equation for one of its columns."""

from synthgate.expressions.syntax import Apply, ColumnRef, Constant, Node, columns_of, walk


def solved_for(equation: Node, name: str) -> Node | None:
    """What a column must equal, if it appears once and only arithmetic is applied to it."""
    unknown = ColumnRef(name)
    if equation in (unknown, Apply("not", (unknown,))):
        return Constant(equation == unknown, "boolean")
    if (
        not isinstance(equation, Apply)
        or equation.op != "="
        or list(walk(equation)).count(unknown) != 1
    ):
        return None
    side, value = sorted(equation.args, key=lambda arg: name not in columns_of(arg))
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
