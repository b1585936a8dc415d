"""Checking that an expression fits its columns' types, and reading its constants by them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from synthgate.data.types import ColumnType
from synthgate.expressions.coded import through_companions
from synthgate.expressions.syntax import ExpressionError, parse, refusal
from synthgate.expressions.tree import (
    COMPARISONS,
    CONNECTIVES,
    DAY_NS,
    Apply,
    Column,
    Constant,
    Node,
    Sort,
)

Types = Mapping[str, ColumnType]

_SORTS: dict[str, Sort] = {
    "text": "text",
    "boolean": "boolean",
    "date": "instant",
    "datetime": "instant",
    "time": "clock",
    "duration": "duration",
}
_NOUNS: dict[Sort, str] = {
    "number": "a number",
    "text": "text",
    "boolean": "true or false",
    "instant": "a date",
    "duration": "a duration",
    "clock": "a time of day",
}
_N: Sort = "number"
_D: Sort = "duration"
_SIGNATURES: dict[str, dict[tuple[Sort, ...], Sort]] = {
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
CALENDAR = ("year()", "month()", "day()", "weekday()", "hour()", "minute()")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def sort_of(column_type: ColumnType) -> Sort:
    return _SORTS.get(column_type.kind, "number")


def parse_condition(text: str, types: Types) -> Node:
    """The tree of a condition, in which the two sides of every comparison are of one sort."""
    try:
        return _require_boolean(_checked(through_companions(parse(text, types), types), types)).node
    except ExpressionError as problem:
        raise refusal(text, problem) from None


@dataclass(frozen=True)
class _Term:
    node: Node
    sort: Sort
    in_days: bool = False
    """It comes from dates alone, so a plain number beside it counts days."""
    zone: str | None = None

    def __str__(self) -> str:
        if isinstance(self.node, Column):
            return f"{self.node.name!r} ({_NOUNS[self.sort]})"
        is_plain = isinstance(self.node, Constant) and self.sort in ("number", "text")
        return f"{self.node.value!r:.40}" if is_plain else _NOUNS[self.sort]  # type: ignore[union-attr]


def _checked(node: Node, types: Types) -> _Term:
    if isinstance(node, Constant):
        return _Term(node, node.sort, in_days=node.sort == "duration" and node.value % DAY_NS == 0)
    if isinstance(node, Column):
        stored = types[node.name]
        return _Term(node, sort_of(stored), stored.kind == "date", stored.time_zone)
    if node.op == "+":
        return _sum(node, types)
    args = [_checked(arg, types) for arg in node.args]
    if node.op in CONNECTIVES:
        args = [_require_boolean(arg) for arg in args]
    elif node.op in (*COMPARISONS, "in"):
        args = _comparable(node.op, args)
    elif node.op != "null":
        return _function(node.op, args)
    return _Term(_rebuilt(node.op, args), "boolean")


def _require_boolean(term: _Term) -> _Term:
    if term.sort != "boolean":
        raise ExpressionError(f"{term} is not a condition; compare it with something")
    return term


def _comparable(op: str, args: list[_Term]) -> list[_Term]:
    if op == "in" and not all(isinstance(arg.node, Constant) for arg in args[1:]):
        raise ExpressionError(
            "the list after `in` may hold only values, with text in single quotes"
        )
    lead = max(args, key=lambda arg: (not isinstance(arg.node, Constant), arg.sort != "number"))
    args = [_adapted(arg, lead) for arg in args]
    for arg in args:
        if arg.sort != lead.sort:
            raise ExpressionError(f"{lead} cannot be compared with {arg}")
    if op not in ("=", "!=", "in") and lead.sort == "boolean":
        raise ExpressionError(f"{lead} has no order; use `=`")
    return args


def _adapted(term: _Term, other: _Term) -> _Term:
    """`term` as the sort of `other`, where it can be read as one."""
    if term.sort == other.sort:
        return term
    if term.sort == "number" and other.sort == "duration" and other.in_days:
        return _as_days(term)
    if isinstance(term.node, Constant) and term.sort in ("text", "number"):
        with suppress(ValueError, KeyError, OverflowError):
            return _Term(Constant(_read(str(term.node.value), other), other.sort), other.sort)
    return term


def _read(text: str, like: _Term) -> bool | int | str:
    if like.sort == "boolean":
        return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
    if like.sort == "duration" and ":" in text:
        hours, minutes, seconds = map(float, [*text.lstrip("-").split(":"), "0"][:3])
        length = timedelta(hours=hours, minutes=minutes, seconds=seconds)
        return (-length if text.startswith("-") else length) // timedelta(microseconds=1) * 1_000
    if like.sort == "instant":
        # Months and timestamps coded as integers, such as 203001 and 203001311200.
        if text.isdigit() and len(text) in (6, 12, 14):
            text = f"{text}01" if len(text) == 6 else f"{text[:8]}T{text[8:]}"
        moment = datetime.fromisoformat(text)
    elif like.sort == "clock" and ":" in text:
        moment = datetime.combine(_EPOCH, time.fromisoformat(text), UTC)
    else:
        raise ValueError(text)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=ZoneInfo(like.zone) if like.zone else UTC)
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1_000


def _as_days(term: _Term) -> _Term:
    if isinstance(term.node, Constant) and abs(term.node.value) < 1e12:  # type: ignore[arg-type]
        return _Term(Constant(round(term.node.value * DAY_NS), "duration"), "duration", True)  # type: ignore[arg-type]
    return _Term(Apply("*", (term.node, Constant(DAY_NS, "duration"))), "duration", True)


def _sum(node: Apply, types: Types) -> _Term:
    signs = [-1 if isinstance(arg, Apply) and arg.op == "neg" else 1 for arg in node.args]
    terms = [
        _checked(arg if sign > 0 else arg.args[0], types)  # type: ignore[union-attr]
        for sign, arg in zip(signs, node.args, strict=True)
    ]
    point = next((term for term in terms if term.sort in ("instant", "clock")), None)
    if point:
        terms = [_adapted(term, point) if term.sort == "text" else term for term in terms]
    timed = [term for term in terms if term.sort in ("instant", "clock", "duration")]
    in_days = bool(point) and all(t.in_days or isinstance(t.node, Constant) for t in timed)
    if in_days:
        terms = [_as_days(term) if term.sort == "number" else term for term in terms]
    allowed = (
        {"duration", point.sort} if point else {"duration"} if timed else {"number", "boolean"}
    )
    for term in terms:
        if term.sort not in allowed:
            hint = "; write a duration such as `x * 1 hour`" if term.sort == "number" else ""
            raise ExpressionError(f"{term} cannot be part of this sum{hint}")
    points = sum(s for s, t in zip(signs, terms, strict=True) if point and t.sort == point.sort)
    if points not in (0, 1):
        raise ExpressionError("dates and times can be subtracted from each other but not added")
    parts = (
        t.node if s > 0 else Apply("neg", (t.node,)) for s, t in zip(signs, terms, strict=True)
    )
    sort: Sort = point.sort if point and points else "duration" if timed else "number"
    return _Term(Apply("+", tuple(parts)), sort, in_days, point.zone if point else None)


def _function(op: str, args: list[_Term]) -> _Term:
    if op in CALENDAR:
        only = args[0]
        sorts = ("instant",) if op not in ("hour()", "minute()") else ("instant", "clock")
        has_part = only.sort in sorts and not (only.in_days and "clock" in sorts)
        if len(args) > 1 or not isinstance(only.node, Column) or not has_part:
            raise ExpressionError(f"{op} needs one column of dates or times that has that part")
        return _Term(_rebuilt(op, args), "number")
    if op not in _SIGNATURES:
        known = ", ".join(name for name in (*_SIGNATURES, *CALENDAR) if name.endswith("()"))
        raise ExpressionError(f"there is no function {op:.40}; the functions are {known}")
    result = _SIGNATURES[op].get(tuple("number" if a.sort == "boolean" else a.sort for a in args))
    if result is None:
        name = "-" if op == "neg" else op
        raise ExpressionError(f"`{name}` does not apply to {' and '.join(map(str, args[:3]))}")
    in_days = all(arg.in_days for arg in args if arg.sort == result != "number")
    return _Term(_rebuilt(op, args), result, in_days, args[0].zone)


def _rebuilt(op: str, args: list[_Term]) -> Apply:
    return Apply(op, tuple(arg.node for arg in args))
