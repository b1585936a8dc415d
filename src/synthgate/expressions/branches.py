"""The ways in which a condition can hold, each as a region for some of the columns.

What cannot be put in that form is taken to be possible, so the branches always cover the
condition. If there is no branch, no row can meet it.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import islice

from synthgate.data.types import Types
from synthgate.expressions import regions
from synthgate.expressions.evaluation import equality_step, is_computed, number_line_unit
from synthgate.expressions.regions import Region, Regions
from synthgate.expressions.syntax import (
    COMPARISONS,
    Apply,
    ColumnRef,
    Constant,
    Node,
    constants_last,
)

# Round limits on the work, not tuned. Past them an answer is coarser, but still covers every row.
_MOST_BRANCHES = 64
_MOST_STEPS = 500
_MOST_CHOICES = 20_000  # looked at in all steps together
_MOST_INEQUALITIES = 200  # each elimination can square their number
_OPPOSITE = {"=": "!=", "!=": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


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


def _as_fraction(number: float) -> Fraction:
    """The decimal that was written, not the binary number nearest to it."""
    return Fraction(repr(number))


def _sum_of(forms: Iterable[Linear]) -> Linear:
    slopes: dict[str, Fraction] = defaultdict(Fraction)
    constant = Fraction(0)
    for form in forms:
        constant += form.constant
        for name, slope in form.slopes.items():
            slopes[name] += slope
    return Linear({name: slope for name, slope in slopes.items() if slope}, constant)


def _linear_form(node: Node, types: Types) -> Linear | None:
    """An expression as a linear form, or None if it is not one."""
    if isinstance(node, Constant):
        return None if isinstance(node.value, str | bool) else Linear({}, _as_fraction(node.value))
    if isinstance(node, ColumnRef):
        unit = Fraction(number_line_unit(types[node.name]))
        return Linear({node.name: unit}) if types[node.name].is_ordered else None
    if node.op not in ("+", "neg", "*", "/"):
        return None
    forms = [form for arg in node.args if (form := _linear_form(arg, types))]
    if len(forms) < len(node.args):
        return None
    if node.op in ("+", "neg"):
        return _sum_of(forms).times(-1 if node.op == "neg" else 1)
    left, right = forms
    if node.op == "/":
        return left.times(1 / right.constant) if right.constant and not right.slopes else None
    if not left.slopes:
        return right.times(left.constant)
    return None if right.slopes else left.times(right.constant)


def _may_be_feasible(inequalities: list[Inequality]) -> bool:
    """False only if no real numbers satisfy them all, by Fourier–Motzkin elimination."""
    while not any(inequality.is_contradiction for inequality in inequalities):
        inequalities = [inequality for inequality in inequalities if inequality.form.slopes]
        if not 0 < len(inequalities) <= _MOST_INEQUALITIES:
            return True
        name = next(iter(inequalities[0].form.slopes))
        floors, ceilings, others = (
            [i for i in inequalities if compare(i.form.slopes.get(name, 0), 0)]
            for compare in (operator.gt, operator.lt, operator.eq)
        )
        if len(floors) * len(ceilings) > _MOST_INEQUALITIES:
            return True
        inequalities = others + [
            Inequality(
                _sum_of(side.form.times(1 / abs(side.form.slopes[name])) for side in (low, high)),
                low.strict or high.strict,
            )
            for low in floors
            for high in ceilings
        ]
    return False


@dataclass(frozen=True)
class Within:
    column: str
    region: Region


@dataclass(frozen=True)
class AllOf:
    parts: tuple["Formula", ...]


@dataclass(frozen=True)
class AnyOf:
    parts: tuple["Formula", ...]


Formula = Within | Inequality | AllOf | AnyOf
ALWAYS, NEVER = AllOf(()), AnyOf(())


def matching(node: Node, types: Types) -> Formula:
    """The rows for which a condition is true."""
    return _formula(node, types, True, or_unknown=False)


def obeying(node: Node, types: Types) -> Formula:
    """The rows for which a rule is not false."""
    return _formula(node, types, True, or_unknown=True)


def is_possible(formulas: Iterable[Formula]) -> bool:
    return next(_branches(tuple(formulas)), None) is not None


def covering(formula: Formula) -> list[Regions]:
    """A few conjunctions of regions that between them hold every row that meets `formula`."""
    found = list(islice(_branches((formula,)), _MOST_BRANCHES + 1))
    return found if len(found) <= _MOST_BRANCHES else [_propagate({}, [], (formula,))[0] or {}]


def _branches(formulas: tuple[Formula, ...]) -> Iterator[Regions]:
    """Depth-first search. When its steps run out, what is left open counts as possible."""
    stack: list[tuple[Regions, list[Inequality], tuple[Formula, ...]]] = [({}, [], formulas)]
    work = 0
    for _ in range(_MOST_STEPS):
        if not stack or work > _MOST_CHOICES:
            break
        box, inequalities, choices = _propagate(*stack.pop())
        work += len(choices) + len(inequalities) ** 2 // 10
        if box is None or not _may_be_feasible(inequalities + _bounds(box, inequalities)):
            continue
        if not choices:
            yield box
            continue
        first, *rest = sorted(choices, key=lambda choice: len(choice.parts))
        stack += [(box, inequalities, (part, *rest)) for part in reversed(first.parts)]
    yield from (box for box, _, _ in stack)


def _propagate(
    start: Regions, known: list[Inequality], formulas: tuple[Formula, ...]
) -> tuple[Regions | None, list[Inequality], list[AnyOf]]:
    """Take in all that involves no choice. The box is None if a column has no value left."""
    box, inequalities, pending = dict(start), list(known), list(formulas)
    choices: list[AnyOf] = []

    def is_open(part: Formula) -> bool:
        return not (isinstance(part, Within) and regions.is_empty(_intersect(box, part)))

    while pending:
        formula = pending.pop()
        if isinstance(formula, AllOf):
            pending += formula.parts
        elif isinstance(formula, AnyOf):
            choices.append(formula)
        elif isinstance(formula, Inequality):
            inequalities.append(formula)
        else:
            box[formula.column] = _intersect(box, formula)
            if regions.is_empty(box[formula.column]):
                return None, [], []
        if not pending:
            # A choice with one way left is no choice.
            choices = [AnyOf(tuple(filter(is_open, each.parts))) for each in choices]
            pending = [each.parts[0] for each in choices if len(each.parts) == 1]
            choices = [each for each in choices if len(each.parts) != 1]
    return box, inequalities, choices


def _intersect(box: Regions, within: Within) -> Region:
    so_far = box.get(within.column)
    return regions.intersection(so_far, within.region) if so_far else within.region


def _bounds(box: Regions, inequalities: list[Inequality]) -> list[Inequality]:
    """The ends of the regions of the columns that inequalities relate."""
    related = {name for inequality in inequalities for name in inequality.form.slopes}
    return [
        Inequality(Linear({name: Fraction(1)}, -_as_fraction(end)).times(sign))
        for name, region in box.items()
        if name in related and region.intervals
        for sign, end in ((1, region.intervals[0][0]), (-1, region.intervals[-1][1]))
        if math.isfinite(end)
    ]


def _formula(node: Node, types: Types, truth: bool, *, or_unknown: bool) -> Formula:
    """The rows for which `node` is `truth`, with those for which it is unknown if asked."""
    if isinstance(node, Constant):
        return ALWAYS if node.value == truth else NEVER
    if isinstance(node, ColumnRef):
        node = Apply("=", (node, Constant(True, "boolean")))
    if node.op == "not":
        return _formula(node.args[0], types, not truth, or_unknown=or_unknown)
    if node.op == "if":
        node = Apply("or", (Apply("not", node.args[:1]), node.args[1]))
    if node.op in ("and", "or"):
        parts = [_formula(arg, types, truth, or_unknown=or_unknown) for arg in node.args]
        return _all_of(parts) if (node.op == "and") == truth else _any_of(parts)
    subject = node.args[0]
    if node.op == "null" and isinstance(subject, ColumnRef):
        return Within(subject.name, regions.NULL if truth else regions.present(types[subject.name]))
    known = _test_formula(node, types, truth) if node.op in (*COMPARISONS, "in") else None
    if known is None:
        return ALWAYS
    formula, columns = known
    if or_unknown:
        return _any_of([formula, *(Within(name, regions.NULL) for name in columns)])
    return formula


def _test_formula(node: Apply, types: Types, truth: bool) -> tuple[Formula, list[str]] | None:
    """A comparison or `in` as a formula on present values, with the columns that it reads."""
    subject, *values = constants_last(node.args)
    if isinstance(subject, ColumnRef) and not types[subject.name].is_ordered:
        listed = [value.value for value in values if isinstance(value, Constant)]
        if node.op not in ("=", "!=", "in") or not listed:
            return None
        region = regions.of_levels(listed, types[subject.name], inside=truth != (node.op == "!="))
        return Within(subject.name, region), [subject.name]
    forms = [form for arg in node.args if (form := _linear_form(arg, types))]
    if len(forms) < len(node.args):
        return None
    op = "=" if node.op == "in" else node.op
    slack = _as_fraction(equality_step(node, types)) / 2 if is_computed(node) else Fraction(0)
    gaps = (_sum_of([forms[0], form.times(-1)]) for form in forms[1:])
    parts = [_comparison_formula(gap, op if truth else _OPPOSITE[op], slack, types) for gap in gaps]
    columns = sorted({name for form in forms for name in form.slopes})
    present = [Within(name, regions.present(types[name])) for name in columns]
    return _all_of([_any_of(parts) if truth else _all_of(parts), *present]), columns


def _comparison_formula(form: Linear, op: str, slack: Fraction, types: Types) -> Formula:
    """`form op 0`, where equality allows `slack` either way."""
    if op == "=":
        sides = (_sum_of([form.times(sign), Linear({}, slack)]) for sign in (1, -1))
        return _all_of([_comparison_formula(side, ">=", slack, types) for side in sides])
    if op == "!=":
        return _any_of([_comparison_formula(form, side, slack, types) for side in "<>"])
    inequality = Inequality(form.times(1 if ">" in op else -1), strict="=" not in op)
    if len(form.slopes) != 1:
        return inequality
    ((name, slope),) = inequality.form.slopes.items()
    limit = -inequality.form.constant / slope
    region = regions.half_line(limit, types[name], above=slope > 0, strict=inequality.strict)
    return Within(name, region)


def _all_of(parts: list[Formula]) -> Formula:
    if same := _on_one_column(parts):
        return Within(same[0].column, reduce(regions.intersection, (p.region for p in same)))
    return AllOf(tuple(parts))


def _any_of(parts: list[Formula]) -> Formula:
    if same := _on_one_column(parts):
        return Within(same[0].column, regions.union(part.region for part in same))
    flat = (each for part in parts for each in (part.parts if isinstance(part, AnyOf) else [part]))
    return ALWAYS if ALWAYS in parts else AnyOf(tuple(flat))


def _on_one_column(parts: list[Formula]) -> list[Within]:
    same = [part for part in parts if isinstance(part, Within)]
    return same if len(same) == len(parts) and len({part.column for part in same}) == 1 else []
