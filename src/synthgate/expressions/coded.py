"""Conditions on a column with codes, put to its companion where they are about the codes."""

from synthgate.data.codes import companions
from synthgate.data.types import Types
from synthgate.expressions.tree import Apply, Column, Constant, Node, joined


def through_companions(node: Node, types: Types) -> Node:
    """The tree in which `income = 'N'` tests the code, and `income is null` an empty cell."""
    if not isinstance(node, Apply):
        return node
    by_column = {Column(name): Column(own) for own, name in companions(types).items()}
    column, *others = sorted(node.args, key=lambda arg: isinstance(arg, Constant))
    if node.op not in ("null", "=", "!=", "in") or column not in by_column:
        return Apply(node.op, tuple(through_companions(arg, types) for arg in node.args))
    assert isinstance(column, Column)
    if node.op == "null":
        return Apply("null", (by_column[column],))
    codes, values = [], []
    for other in others:
        if isinstance(other, Constant) and str(other.value) in types[column.name].codes:
            codes.append(Constant(str(other.value), "text"))
        else:
            values.append(other)
    if not codes:
        return node
    tests: list[Node] = [Apply(node.op, (by_column[column], *codes))]
    if values:  # a row with another code is not in the list, though its value is null
        has_value = Apply("not", (Apply("null", (column,)),))
        tests.append(Apply("and", (has_value, Apply("in", (column, *values)))))
    return joined("or", tests)
