"""Checking the units of an expression (P402-3)."""

from functools import reduce

from synthgate.data.measurement_units import combined_unit
from synthgate.expressions.tree import COMPARISONS, ColumnRef, Constant, Node
from synthgate.spec import Spec

_ON_ONE_UNIT = (*COMPARISONS, "+", "%", "min()", "max()")
_KEEPING_UNIT = ("neg", "abs()", "round()", "floor()", "ceil()")


def unit_of(node: Node, spec: Spec, what: str) -> str | None:
    """The unit of an expression, or None if it is unknown. Raises InputError if units clash."""
    if isinstance(node, ColumnRef):
        return spec.column(node.name).unit
    if isinstance(node, Constant):
        return None
    units = [unit_of(arg, spec, what) for arg in node.args]
    if node.op in _ON_ONE_UNIT:
        unit = reduce(lambda left, right: combined_unit(node.op, left, right, what), units)
        return None if node.op in COMPARISONS else unit
    if node.op in ("*", "/"):
        return combined_unit(node.op, units[0], units[1], what)
    if node.op == "^" and node.args[1] in (Constant(2), Constant(3)):
        factors = units[:1] * int(node.args[1].value)
        return reduce(lambda left, right: combined_unit("*", left, right, what), factors)
    return units[0] if node.op in _KEEPING_UNIT else None
