"""The language of rules and conditions: its tree, and reading and writing it.

condition  = "if" or "then" condition ["else" condition] | or
or         = and {"or" and}
and        = not {"and" not}
not        = "not" not | sum [test]
test       = {comparison sum} | "is" ["not"] "null"
           | ["not"] ("in" list | "between" sum "and" sum)
sum        = product {("+" | "-") product}
product    = signed {("*" | "/" | "%") signed}
signed     = "-" signed | value ["^" signed]
value      = constant | column | function list | "(" condition ")"
"""

import math
import operator
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

from synthgate.column_names import given_name, safe_name
from synthgate.data.types import ColumnType
from synthgate.errors import InputError, suggestion
from synthgate.limits import MAX_EXPRESSION_CHARS, MAX_NESTING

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

_TOKEN = re.compile(
    r"""(?P<moment>\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?)?
                  |\d\d:\d\d(?::\d\d(?:\.\d+)?)?)
      |(?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?)
      |(?P<word>[^\W\d][\w.]*)
      |(?P<quoted>'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`)
      |(?P<symbol>[<>=!]=|<>|&&|\|\||\*\*|[-+*/%^<>=()\[\],&|≤≥≠])""",
    re.VERBOSE,
)
_SYNONYMS = {
    **{"==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">=", "**": "^"},
    **{"&": "and", "&&": "and", "|": "or", "||": "or"},
}
_KEYWORDS = {"and", "or", "not", "if", "then", "else", "in", "between", "is", "null"}
_CLOSING = {"(": ")", "[": "]"}
_NANOSECONDS = {
    "millisecond": SECOND_NS // 1000,
    "second": SECOND_NS,
    "minute": 60 * SECOND_NS,
    "hour": 3_600 * SECOND_NS,
    "day": DAY_NS,
    "week": 7 * DAY_NS,
}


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


class ExpressionError(Exception):
    """What is wrong with an expression, as a clause for `refusal`."""


def refusal(text: str, problem: ExpressionError) -> InputError:
    reason = str(problem)
    return InputError(f"Cannot use {quoted(text)}: {reason}{'' if reason[-1] in '.?' else '.'}")


def quoted(text: str) -> str:
    """An expression as messages show it."""
    line = " ".join(text.split())
    return f"`{line if len(line) <= 120 else line[:119] + '…'}`"


def name_text(name: str) -> str:
    """A column's name as an expression spells it."""
    if re.fullmatch(r"[^\W\d][\w.]*", name) and name.lower() not in _KEYWORDS:
        return name
    return '"' + given_name(name).replace('"', '""') + '"'


def value_text(value: object, column_type: ColumnType) -> str:
    """A column's value as an expression spells it. A plain number of a duration counts seconds."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    is_number = re.fullmatch(r"[+-]?[0-9.]+([eE][+-]?[0-9]+)?", text)
    if is_number and column_type.kind == "duration" and text not in column_type.codes:
        return text.removeprefix("+") + " seconds"
    if is_number and column_type.dtype.is_numeric():
        return text.removeprefix("+").removesuffix(".0")
    return "'" + text.replace("'", "''") + "'"


def parse(text: str, names: Collection[str]) -> Node:
    """The tree of an expression over the columns `names`."""
    try:
        if len(text) > MAX_EXPRESSION_CHARS:
            raise ExpressionError(f"it is over the limit of {MAX_EXPRESSION_CHARS:,} characters")
        return _ExpressionParser(list(_tokens(text, names)), names).whole()
    except ExpressionError as problem:
        raise refusal(text, problem) from None


@dataclass(frozen=True)
class _Token:
    kind: str
    text: str


def _tokens(text: str, names: Collection[str]) -> Iterator[_Token]:
    hyphenated = [name for name in names if re.fullmatch(r"[^\W\d][\w.]*(-[\w.]+)+", name)]
    longest_first = "|".join(map(re.escape, sorted(hyphenated, key=len, reverse=True)))
    hyphenated_name = re.compile(rf"(?P<word>{longest_first or '(?!)'})(?![\w.])")
    place = 0
    while place < len(text):
        if text[place].isspace():
            place += 1
            continue
        match = hyphenated_name.match(text, place) or _TOKEN.match(text, place)
        if not match:
            raise ExpressionError(
                f"the quote at character {place + 1} is never closed"
                if text[place] in "'\"`"
                else f"{text[place]!r} at character {place + 1} is not part of the language"
            )
        place, found = match.end(), match.group()
        if match.lastgroup == "symbol" or found.lower() in _KEYWORDS:
            yield _Token("symbol", _SYNONYMS.get(found, found.lower()))
        else:
            yield _Token(match.lastgroup or "", found)
    yield _Token("end", "")


class _ExpressionParser:
    """Recursive descent, with one method for each line of the grammar."""

    def __init__(self, tokens: list[_Token], names: Collection[str]) -> None:
        self._tokens, self._names = tokens[::-1], names
        self._nesting = 0

    def whole(self) -> Node:
        node = self._condition()
        if self._next.kind != "end":
            raise self._expected("an operator or the end")
        return node

    def _condition(self) -> Node:
        if not self._take("if"):
            return self._or()
        guard = self._or()
        self._require("then")
        then = _apply("if", guard, self._nested(self._condition))
        if not self._take("else"):
            return then
        otherwise = _apply("if", _apply("not", guard), self._nested(self._condition))
        return _apply("and", then, otherwise)

    def _or(self) -> Node:
        return joined("or", self._separated(self._and, "or"))

    def _and(self) -> Node:
        return joined("and", self._separated(self._not, "and"))

    def _not(self) -> Node:
        if self._take("not"):
            return _apply("not", self._nested(self._not))
        return self._test(self._sum())

    def _test(self, left: Node) -> Node:
        is_null_test = self._take("is")
        negated = self._take("not")
        if is_null_test:
            self._require("null")
            test = _apply("null", left)
        elif self._take("in"):
            test = _apply("in", left, *self._list())
        elif self._take("between"):
            low = self._sum()
            self._require("and")
            test = _apply("and", _apply(">=", left, low), _apply("<=", left, self._sum()))
        elif negated:
            raise self._expected("`in` or `between`")
        else:
            return self._comparisons(left)
        return _apply("not", test) if negated else test

    def _comparisons(self, left: Node) -> Node:
        links = []
        while op := self._take(*COMPARISONS):
            right = self._sum()
            links.append(_apply(op, left, right))
            left = right
        return joined("and", links) if links else left

    def _sum(self) -> Node:
        terms = [self._product()]
        while sign := self._take("+", "-"):
            terms.append(self._product() if sign == "+" else _apply("neg", self._product()))
        return joined("+", terms)

    def _product(self) -> Node:
        node = self._signed()
        while op := self._take("*", "/", "%"):
            node = _apply(op, node, self._signed())
        return node

    def _signed(self) -> Node:
        if self._take("-"):
            node = self._nested(self._signed)
            if isinstance(node, Constant) and node.type in ("number", "duration"):
                return Constant(-node.value, node.type)  # type: ignore[operator]
            return _apply("neg", node)
        node = self._value()
        return _apply("^", node, self._nested(self._signed)) if self._take("^") else node

    def _value(self) -> Node:
        if self._take("("):
            node = self._nested(self._condition)
            self._require(")")
            return node
        if self._take("null"):
            raise ExpressionError("null is not a value; write `is null` or `is not null`")
        if self._next.kind in ("symbol", "end"):
            raise self._expected("a column or a value")
        token = self._tokens.pop()
        if token.kind == "number":
            return self._quantity(Decimal(token.text))
        if token.kind == "word":
            return self._word(token.text)
        if token.kind == "moment":
            return Constant(token.text, "text")
        quote = token.text[0]
        inner = token.text[1:-1].replace(quote * 2, quote)
        if quote == "`" or (quote == '"' and safe_name(inner) in self._names):
            return self._column(inner)
        return Constant(inner, "text")

    def _quantity(self, number: Decimal) -> Constant:
        if not math.isfinite(number):
            raise ExpressionError(f"{number:.3g} is too large a number")
        unit = self._next.text.lower().removesuffix("s")
        if self._next.kind == "word" and unit in _NANOSECONDS:
            self._tokens.pop()
            if number > 10**12:
                raise ExpressionError(f"{number:.3g} {unit}s is too long a duration")
            return Constant(round(number * _NANOSECONDS[unit]), "duration")
        is_whole = number < 2**64 and number == int(number)
        return Constant(int(number) if is_whole else float(number))

    def _word(self, word: str) -> Node:
        if self._next == _Token("symbol", "("):
            return _apply(f"{word.lower()}()", *self._list())
        if word not in self._names and word.lower() in ("true", "false"):
            return Constant(word.lower() == "true", "boolean")
        return self._column(word)

    def _column(self, name: str) -> ColumnRef:
        if safe_name(name) not in self._names:
            known = map(given_name, self._names)
            hint = suggestion(name, known) or f" Text needs quotes, as in '{name:.40}'."
            raise ExpressionError(f"there is no column {name!r:.80}.{hint}")
        return ColumnRef(safe_name(name))

    def _list(self) -> list[Node]:
        opening = self._take(*_CLOSING)
        if not opening:
            raise self._expected("a list in brackets")
        items = self._separated(lambda: self._nested(self._sum), ",")
        self._require(_CLOSING[opening])
        return items

    def _separated(self, item: Callable[[], Node], separator: str) -> list[Node]:
        items = [item()]
        while self._take(separator):
            items.append(item())
        return items

    def _nested(self, inner: Callable[[], Node]) -> Node:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise _too_deep()
        node = inner()
        self._nesting -= 1
        return node

    @property
    def _next(self) -> _Token:
        return self._tokens[-1]

    def _take(self, *symbols: str) -> str | None:
        found = self._next.kind == "symbol" and self._next.text in symbols
        return self._tokens.pop().text if found else None

    def _require(self, symbol: str) -> None:
        if not self._take(symbol):
            raise self._expected(f"`{symbol}`")

    def _expected(self, what: str) -> ExpressionError:
        found = "the end" if self._next.kind == "end" else f"{self._next.text!r:.40}"
        return ExpressionError(f"expected {what} but found {found}")


def _apply(op: str, *args: Node) -> Node:
    node = Apply(op, args)
    if node.depth > MAX_NESTING or node.size > 2 * MAX_EXPRESSION_CHARS:
        raise _too_deep()
    return node


def _too_deep() -> ExpressionError:
    return ExpressionError(f"it nests deeper than the limit of {MAX_NESTING} levels")
