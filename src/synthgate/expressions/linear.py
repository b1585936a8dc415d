"""Linear inequalities between columns, in exact arithmetic."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from synthgate.data.types import Types
from synthgate.expressions.evaluation import number_line_unit
from synthgate.expressions.tree import ColumnRef, Constant, Node

_MOST_INEQUALITIES = 200
"""A round limit on the work, not tuned: each elimination can square their number."""


@dataclass(frozen=True)
class Linear:
    """Σ slopes[c]·c + constant, where each column c is on its number line."""

    slopes: dict[str, Fraction]
    constant: Fraction = Fraction(0)

    def times(self, factor: Fraction | int) -> "Linear":
        slopes = {name: slope * factor for name, slope in self.slopes.items() if factor}
        return Linear(slopes, self.constant * factor)


@dataclass(frozen=True)
class Inequality:
    """form ≥ 0, or form > 0."""

    form: Linear
    strict: bool = False

    @property
    def is_contradiction(self) -> bool:
        constant = self.form.constant
        return not self.form.slopes and (constant <= 0 if self.strict else constant < 0)


def as_fraction(number: float) -> Fraction:
    """The decimal that was written, not the binary number nearest to it."""
    return Fraction(repr(number))


def sum_of(forms: Iterable[Linear]) -> Linear:
    slopes: dict[str, Fraction] = defaultdict(Fraction)
    constant = Fraction(0)
    for form in forms:
        constant += form.constant
        for name, slope in form.slopes.items():
            slopes[name] += slope
    return Linear({name: slope for name, slope in slopes.items() if slope}, constant)


def linear_form(node: Node, types: Types) -> Linear | None:
    """An expression as a linear form, or None if it is not one."""
    if isinstance(node, Constant):
        return None if isinstance(node.value, str | bool) else Linear({}, as_fraction(node.value))
    if isinstance(node, ColumnRef):
        unit = Fraction(number_line_unit(types[node.name]))
        return Linear({node.name: unit}) if types[node.name].is_ordered else None
    if node.op not in ("+", "neg", "*", "/"):
        return None
    forms = [form for arg in node.args if (form := linear_form(arg, types))]
    if len(forms) < len(node.args):
        return None
    if node.op in ("+", "neg"):
        return sum_of(forms).times(-1 if node.op == "neg" else 1)
    left, right = forms
    if node.op == "/":
        return left.times(1 / right.constant) if right.constant and not right.slopes else None
    if not left.slopes:
        return right.times(left.constant)
    return None if right.slopes else left.times(right.constant)


def may_be_feasible(inequalities: list[Inequality]) -> bool:
    """False only if no real numbers satisfy them all, by Fourier–Motzkin elimination."""
    while not any(inequality.is_contradiction for inequality in inequalities):
        inequalities = [inequality for inequality in inequalities if inequality.form.slopes]
        if not 0 < len(inequalities) <= _MOST_INEQUALITIES:
            return True
        name = next(iter(inequalities[0].form.slopes))
        floors, ceilings, others = (
            [i for i in inequalities if _sign(i.form.slopes.get(name, 0)) == sign]
            for sign in (1, -1, 0)
        )
        if len(floors) * len(ceilings) > _MOST_INEQUALITIES:
            return True
        inequalities = others + [
            Inequality(
                sum_of(side.form.times(1 / abs(side.form.slopes[name])) for side in (low, high)),
                low.strict or high.strict,
            )
            for low in floors
            for high in ceilings
        ]
    return False


def _sign(number: Fraction | int) -> int:
    return (number > 0) - (number < 0)
