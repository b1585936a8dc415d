"""Evaluating an expression on every row of a table, with Polars.

Logic has three values, as in SQL: a comparison with null is unknown. Whole numbers, and times in
nanoseconds, are 128-bit integers, so that they compare and add exactly.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from synthgate.column_names import safe_name
from synthgate.data.types import TICKS_PER_SECOND, ColumnType, Mask, Types
from synthgate.expressions.syntax import (
    COMPARISONS,
    DAY_NS,
    SECOND_NS,
    Apply,
    ColumnRef,
    Constant,
    Node,
    columns_of,
)
from synthgate.expressions.typecheck import CALENDAR, parse_condition

_NOT_FINITE = [np.inf, -np.inf, np.nan]
# Their arguments are evaluated first, or nesting would double the expression at each level.
_USING_TWICE = ("=", "!=", "min()", "max()", "round()")
_ON_CONDITIONS_OR_TEXT: dict[str, Callable[..., pl.Expr]] = {
    "and": pl.all_horizontal,
    "or": pl.any_horizontal,
    "not": pl.Expr.not_,
    "if": lambda guard, then: ~guard | then,
    "null": pl.Expr.is_null,
    "length()": lambda text: text.str.len_chars(),
    "starts_with()": lambda text, prefix: text.str.starts_with(prefix),
}
_KEEPING_WHOLE: dict[str, Callable[..., pl.Expr]] = {
    "+": lambda *terms: _sum(terms),
    "neg": lambda value: 0 - value,
    "%": operator.mod,
    "abs()": lambda value: value.abs(),
    "min()": lambda a, b: pl.when(a.is_not_null() & b.is_not_null()).then(pl.min_horizontal(a, b)),
    "max()": lambda a, b: pl.when(a.is_not_null() & b.is_not_null()).then(pl.max_horizontal(a, b)),
}
_ON_FLOATS: dict[str, Callable[..., pl.Expr]] = {
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
    "round()": lambda value, digits=0: (
        (value * 10.0**digits).round(mode="half_away_from_zero") / 10.0**digits
    ),
    **{f"{name}()": getattr(pl.Expr, name) for name in ("floor", "ceil", "sqrt", "log", "exp")},
}


def is_true(node: Node, frame: pl.DataFrame, types: Types) -> Mask:
    """The rows that match a condition. Unknown does not match."""
    return values_of(node, frame, types).fill_null(False).to_numpy()


def is_false(node: Node, frame: pl.DataFrame, types: Types) -> Mask:
    """The rows that break a rule. Unknown does not break it."""
    return ~values_of(node, frame, types).fill_null(True).to_numpy()


def any_of(masks: Iterable[Mask], rows: int) -> Mask:
    """The rows that any of the masks marks, of which there may be none."""
    marked: Mask = np.logical_or.reduce([np.zeros(rows, dtype=bool), *masks])
    return marked


def judge(text: str, values: Mapping[str, float | bool | str | None]) -> bool | None:
    """The truth of a condition over named values, or None if a null or NaN leaves it unknown."""
    values = {safe_name(name): value for name, value in values.items()}
    kinds = {bool: ColumnType("boolean", "Boolean"), str: ColumnType("text")}
    number = ColumnType("float", "Float64")
    types = {name: kinds.get(type(value), number) for name, value in values.items()}
    row = pl.DataFrame([pl.Series(name, [values[name]], types[name].dtype) for name in values])
    node = parse_condition(text, types)
    truth: bool | None = values_of(node, row if values else pl.DataFrame({"": [0]}), types)[0]
    return truth


def values_of(node: Node, frame: pl.DataFrame, types: Types) -> pl.Series:
    """An expression's value in each row. Times are in nanoseconds."""
    compiler = _Compiler(types, frame)
    return compiler.evaluate(compiler.compile(node).expr)


def stored_as(values: pl.Series, column_type: ColumnType) -> pl.Series:
    """The result of `values_of` in a column's own type and precision, or null if it cannot be."""
    dtype, value = column_type.dtype, pl.lit(values)
    if dtype.is_temporal():
        tick, step = _tick_ns(dtype), int(_step(column_type))
        whole = value.cast(pl.Int128, strict=False)
        value = ((whole + step // 2) // step * (step // tick)).cast(pl.Int64, strict=False)
    elif values.dtype.is_float() and column_type.step:
        value = value.round(column_type.decimals or 0)
    return pl.select(value.cast(dtype, strict=False)).to_series()


def number_line_unit(column_type: ColumnType) -> int:
    """What 1 on a column's number line is worth in an expression."""
    if column_type.kind == "date":
        return DAY_NS
    return SECOND_NS if column_type.dtype.is_temporal() else 1


def is_computed(comparison: Apply) -> bool:
    return any(isinstance(side, Apply) for side in comparison.args)


def equality_step(comparison: Apply, types: Types) -> float:
    """The precision of the column that stands alone on one side.

    A computed number equals that column if it rounds to it.
    """
    lone = [types[side.name] for side in comparison.args if isinstance(side, ColumnRef)]
    return _step(lone[0]) if lone else 0.0


def _step(column_type: ColumnType) -> float:
    if not column_type.dtype.is_temporal():
        return column_type.step
    return max(round(column_type.step * number_line_unit(column_type)), _tick_ns(column_type.dtype))


def _tick_ns(dtype: pl.DataType) -> int:
    if isinstance(dtype, pl.Datetime | pl.Duration):
        return SECOND_NS // TICKS_PER_SECOND[dtype.time_unit]
    return DAY_NS if dtype == pl.Date else 1


@dataclass(frozen=True)
class _Compiled:
    """A Polars expression, and whether it is a float or else exact."""

    expr: pl.Expr
    is_float: bool = False

    def number(self, as_float: bool) -> pl.Expr:
        return self.expr.cast(pl.Float64 if as_float else pl.Int128)


@dataclass(frozen=True)
class _Compiler:
    types: Types
    frame: pl.DataFrame

    def evaluate(self, expr: pl.Expr) -> pl.Series:
        return self.frame.with_columns(value=expr)["value"]

    def compile(self, node: Node) -> _Compiled:
        if isinstance(node, ColumnRef):
            return self._column(node)
        if isinstance(node, Constant):
            dtype = pl.Int128 if type(node.value) is int else None
            return _Compiled(pl.lit(node.value, dtype), isinstance(node.value, float))
        if node.op in CALENDAR:
            part = getattr(pl.col(columns_of(node)).dt, node.op.removesuffix("()"))()
            is_date = node.op == "date()"
            return _Compiled(part.to_physical().cast(pl.Int128) * DAY_NS if is_date else part)
        args = [self.compile(arg) for arg in node.args]
        if node.op in _USING_TWICE:
            args = [replace(arg, expr=pl.lit(self.evaluate(arg.expr))) for arg in args]
        if node.op in _ON_CONDITIONS_OR_TEXT:
            return _Compiled(_ON_CONDITIONS_OR_TEXT[node.op](*(arg.expr for arg in args)))
        if node.op == "in":
            return _Compiled(_is_in(args[0], [item.value for item in node.args[1:]]))  # type: ignore[union-attr]
        if node.op in COMPARISONS:
            return _Compiled(self._comparison(node, *args))
        is_float = node.op in _ON_FLOATS or any(arg.is_float for arg in args)
        result = (_KEEPING_WHOLE | _ON_FLOATS)[node.op](*(arg.number(is_float) for arg in args))
        # Division by zero and the like give null.
        return _Compiled(result.replace(_NOT_FINITE, None) if is_float else result, is_float)

    def _column(self, node: ColumnRef) -> _Compiled:
        stored, values = self.types[node.name], pl.col(node.name)
        if stored.dtype.is_temporal():
            return _Compiled(values.to_physical().cast(pl.Int128) * _tick_ns(stored.dtype))
        if stored.kind == "integer":
            return _Compiled(values.cast(pl.Int128))
        if not stored.is_ordered:
            return _Compiled(values.cast(stored.dtype))
        # Through text, a Float32 or decimal 2.1 becomes the same Float64 as the constant 2.1.
        exact = values if stored.dtype == pl.Float64 else values.cast(pl.String)
        return _Compiled(exact.cast(pl.Float64).fill_nan(None), True)

    def _comparison(self, node: Apply, left: _Compiled, right: _Compiled) -> pl.Expr:
        if not (left.is_float or right.is_float):
            return COMPARISONS[node.op](left.expr, right.expr)
        a, b = left.number(True), right.number(True)
        if node.op not in ("=", "!=") or not is_computed(node):
            return COMPARISONS[node.op](a, b)
        is_single = any(self.types[name].dtype == pl.Float32 for name in columns_of(node))
        rounding = (1e-6 if is_single else 1e-12) * (a.abs() + 1)
        close = (a - b).abs() <= equality_step(node, self.types) / 2 + rounding
        return close if node.op == "=" else ~close


def _is_in(value: _Compiled, items: list[bool | int | float | str]) -> pl.Expr:
    if isinstance(items[0], bool | str):
        return value.expr.is_in(items)
    if value.is_float:
        return value.expr.is_in([float(item) for item in items])
    whole = pl.Series([item for item in items if isinstance(item, int)], dtype=pl.Int128)
    return value.number(False).is_in(whole.implode())


def _sum(terms: Sequence[pl.Expr]) -> pl.Expr:
    """At logarithmic depth: a chain of thousands would overflow Polars' stack."""
    middle = (len(terms) + 1) // 2
    return terms[0] if len(terms) == 1 else _sum(terms[:middle]) + _sum(terms[middle:])
