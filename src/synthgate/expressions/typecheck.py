"""Checking that an expression fits its columns' types and units (P402-3), and reading constants."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from functools import reduce
from zoneinfo import ZoneInfo

import polars as pl

from synthgate.column_names import given_name
from synthgate.data.measurement_units import combined_unit
from synthgate.data.parsing import companions
from synthgate.data.text.cells import plain_characters
from synthgate.data.types import Types
from synthgate.expressions.syntax import (
    COMPARISONS,
    CONNECTIVES,
    DAY_NS,
    SECOND_NS,
    Apply,
    ColumnRef,
    Constant,
    ExpressionError,
    Node,
    ValueType,
    constants_last,
    joined,
    parse,
    refusal,
)
from synthgate.spec import Spec

_TYPE_OF_KIND: dict[str, ValueType] = {
    "text": "text",
    "boolean": "boolean",
    "date": "instant",
    "datetime": "instant",
    "time": "clock",
    "duration": "duration",
}
_NOUNS: dict[ValueType, str] = {
    "number": "a number",
    "text": "text",
    "boolean": "true or false",
    "instant": "a date",
    "duration": "a duration",
    "clock": "a time of day",
}
_N: ValueType = "number"
_D: ValueType = "duration"
_SIGNATURES: dict[str, dict[tuple[ValueType, ...], ValueType]] = {
    "neg": {(_N,): _N, (_D,): _D},
    "*": {(_N, _N): _N, (_D, _N): _D, (_N, _D): _D},
    "/": {(_N, _N): _N, (_D, _N): _D, (_D, _D): _N},
    "%": {(_N, _N): _N, (_D, _D): _D},
    "^": {(_N, _N): _N},
    "abs()": {(_N,): _N, (_D,): _D},
    "round()": {(_N,): _N, (_N, _N): _N},
    "length()": {("text",): _N},
    "starts_with()": {("text", "text"): "boolean"},
    **{f"{name}()": {(_N,): _N} for name in ("floor", "ceil", "sqrt", "log", "exp")},
    **{f"{name}()": {(s, s): s for s in (_N, _D, "instant", "clock")} for name in ("min", "max")},
}
CALENDAR = ("year()", "month()", "day()", "weekday()", "hour()", "minute()", "date()")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ON_ONE_UNIT = (*COMPARISONS, "+", "%", "min()", "max()")
_KEEPING_UNIT = ("neg", "abs()", "round()", "floor()", "ceil()")


def parse_condition(text: str, types: Types) -> Node:
    """The tree of a condition, in which the two sides of every comparison are of one type."""
    tree = _with_code_tests(parse(text, types), types)
    try:
        return _require_boolean(_infer_type(tree, types)).node
    except ExpressionError as problem:
        raise refusal(text, problem) from None


def parse_value(text: str, types: Types) -> tuple[Node, ValueType, int]:
    """The tree of any expression, its type, and what a day or a second is worth if it is a time."""
    tree = _with_code_tests(parse(text, types), types)
    try:
        found = _infer_type(tree, types)
    except ExpressionError as problem:
        raise refusal(text, problem) from None
    is_time = found.type in ("instant", "duration", "clock")
    return found.node, found.type, (DAY_NS if found.in_days else SECOND_NS) if is_time else 1


def _with_code_tests(node: Node, types: Types) -> Node:
    """The tree in which `income = 'N'` and `income is null` test the column of income's codes."""
    if not isinstance(node, Apply):
        return node
    by_column = {ColumnRef(name): ColumnRef(own) for own, name in companions(types).items()}
    column, *others = constants_last(node.args)
    if node.op not in ("null", "=", "!=", "in") or column not in by_column:
        return Apply(node.op, tuple(_with_code_tests(arg, types) for arg in node.args))
    assert isinstance(column, ColumnRef)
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


@dataclass(frozen=True)
class _Typed:
    """A node with its type."""

    node: Node
    type: ValueType
    in_days: bool = False
    """It comes from dates alone, so a plain number beside it counts days."""
    zone: str | None = None

    def __str__(self) -> str:
        if isinstance(self.node, ColumnRef):
            return f"{given_name(self.node.name)!r} ({_NOUNS[self.type]})"
        is_plain = isinstance(self.node, Constant) and self.type in ("number", "text")
        return f"{self.node.value!r:.40}" if is_plain else _NOUNS[self.type]  # type: ignore[union-attr]


def _infer_type(node: Node, types: Types) -> _Typed:
    if isinstance(node, Constant):
        return _Typed(node, node.type, in_days=node.type == "duration" and node.value % DAY_NS == 0)
    if isinstance(node, ColumnRef):
        stored = types[node.name]
        value_type = _TYPE_OF_KIND.get(stored.kind, "number")
        return _Typed(node, value_type, stored.kind == "date", stored.time_zone)
    if node.op == "+":
        return _type_sum(node, types)
    args = [_infer_type(arg, types) for arg in _spelt_as_cells(node.args, types)]
    if node.op in CONNECTIVES:
        args = [_require_boolean(arg) for arg in args]
    elif node.op in (*COMPARISONS, "in"):
        args = _coerce_operands(node.op, args)
    elif node.op != "null":
        return _type_function(node.op, args)
    return _Typed(_node_of(node.op, args), "boolean")


def _spelt_as_cells(args: tuple[Node, ...], types: Types) -> tuple[Node, ...]:
    """Text beside a column that was read from text gets the accents and spaces of its cells."""
    if not any(isinstance(arg, ColumnRef) and types[arg.name].spelling.from_text for arg in args):
        return args
    return tuple(
        Constant(plain_characters(pl.Series([arg.value])).item(), "text")
        if isinstance(arg, Constant) and not str(arg.value).isascii()
        else arg
        for arg in args
    )


def _require_boolean(term: _Typed) -> _Typed:
    if term.type != "boolean":
        raise ExpressionError(f"{term} is not a condition; compare it with something")
    return term


def _coerce_operands(op: str, args: list[_Typed]) -> list[_Typed]:
    if op == "in" and not all(isinstance(arg.node, Constant) for arg in args[1:]):
        raise ExpressionError(
            "the list after `in` may hold only values, with text in single quotes"
        )
    lead = max(args, key=lambda arg: (not isinstance(arg.node, Constant), arg.type != "number"))
    args = [_coerce(arg, lead) for arg in args]
    for arg in args:
        if arg.type != lead.type:
            raise ExpressionError(f"{lead} cannot be compared with {arg}")
    if op not in ("=", "!=", "in") and lead.type == "boolean":
        raise ExpressionError(f"{lead} has no order; use `=`")
    return args


def _coerce(term: _Typed, other: _Typed) -> _Typed:
    """`term` as the type of `other`, where it can be read as one."""
    if term.type == other.type:
        return term
    if term.type == "number" and other.type == "duration" and other.in_days:
        return _as_days(term)
    if isinstance(term.node, Constant) and term.type in ("text", "number"):
        with suppress(ValueError, KeyError, OverflowError):
            value = _parse_constant(str(term.node.value), other)
            return _Typed(Constant(value, other.type), other.type)
    return term


def _parse_constant(text: str, like: _Typed) -> bool | int | str:
    if like.type == "boolean":
        return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
    if like.type == "duration" and ":" in text:
        hours, minutes, seconds = map(float, [*text.lstrip("-").split(":"), "0"][:3])
        length = timedelta(hours=hours, minutes=minutes, seconds=seconds)
        return (-length if text.startswith("-") else length) // timedelta(microseconds=1) * 1_000
    if like.type == "instant":
        # Months and timestamps coded as integers, such as 203001 and 203001311200.
        if text.isdigit() and len(text) in (6, 12, 14):
            text = f"{text}01" if len(text) == 6 else f"{text[:8]}T{text[8:]}"
        moment = datetime.fromisoformat(text)
    elif like.type == "clock" and ":" in text:
        moment = datetime.combine(_EPOCH, time.fromisoformat(text), UTC)
    else:
        raise ValueError(text)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=ZoneInfo(like.zone) if like.zone else UTC)
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1_000


def _as_days(term: _Typed) -> _Typed:
    if isinstance(term.node, Constant) and abs(term.node.value) < 1e12:  # type: ignore[arg-type]
        return _Typed(Constant(round(term.node.value * DAY_NS), "duration"), "duration", True)  # type: ignore[arg-type]
    return _Typed(Apply("*", (term.node, Constant(DAY_NS, "duration"))), "duration", True)


def _type_sum(node: Apply, types: Types) -> _Typed:
    signs = [-1 if isinstance(arg, Apply) and arg.op == "neg" else 1 for arg in node.args]
    terms = [
        _infer_type(arg if sign > 0 else arg.args[0], types)  # type: ignore[union-attr]
        for sign, arg in zip(signs, node.args, strict=True)
    ]
    point = next((term for term in terms if term.type in ("instant", "clock")), None)
    if point:
        terms = [_coerce(term, point) if term.type == "text" else term for term in terms]
    timed = [term for term in terms if term.type in ("instant", "clock", "duration")]
    in_days = bool(point) and all(t.in_days or isinstance(t.node, Constant) for t in timed)
    if in_days:
        terms = [_as_days(term) if term.type == "number" else term for term in terms]
    allowed = (
        {"duration", point.type} if point else {"duration"} if timed else {"number", "boolean"}
    )
    for term in terms:
        if term.type not in allowed:
            hint = "; write a duration such as `x * 1 hour`" if term.type == "number" else ""
            raise ExpressionError(f"{term} cannot be part of this sum{hint}")
    points = sum(s for s, t in zip(signs, terms, strict=True) if point and t.type == point.type)
    if points not in (0, 1):
        raise ExpressionError("dates and times can be subtracted from each other but not added")
    parts = (
        t.node if s > 0 else Apply("neg", (t.node,)) for s, t in zip(signs, terms, strict=True)
    )
    result: ValueType = point.type if point and points else "duration" if timed else "number"
    return _Typed(Apply("+", tuple(parts)), result, in_days, point.zone if point else None)


def _type_function(op: str, args: list[_Typed]) -> _Typed:
    if op in CALENDAR:
        only = args[0]
        having_part = ("instant",) if op not in ("hour()", "minute()") else ("instant", "clock")
        has_part = only.type in having_part and not (only.in_days and "clock" in having_part)
        if len(args) > 1 or not isinstance(only.node, ColumnRef) or not has_part:
            raise ExpressionError(f"{op} needs one column of dates or times that has that part")
        if op == "date()":
            return _Typed(_node_of(op, args), "instant", in_days=True)
        return _Typed(_node_of(op, args), "number")
    if op not in _SIGNATURES:
        known = ", ".join(name for name in (*_SIGNATURES, *CALENDAR) if name.endswith("()"))
        raise ExpressionError(f"there is no function {op:.40}; the functions are {known}")
    result = _SIGNATURES[op].get(tuple("number" if a.type == "boolean" else a.type for a in args))
    if result is None:
        name = "-" if op == "neg" else op
        raise ExpressionError(f"`{name}` does not apply to {' and '.join(map(str, args[:3]))}")
    in_days = all(arg.in_days for arg in args if arg.type == result != "number")
    return _Typed(_node_of(op, args), result, in_days, args[0].zone)


def _node_of(op: str, args: list[_Typed]) -> Apply:
    return Apply(op, tuple(arg.node for arg in args))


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
