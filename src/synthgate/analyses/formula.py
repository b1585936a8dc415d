"""R's model formulas (Wilkinson and Rogers 1973), read as text and never evaluated.

formula = response "~" sum
sum     = ["-"] product {("+" | "-") product}
product = joint {("*" | "/") joint}
joint   = power {":" power}
power   = atom ["^" number]
atom    = "0" | "1" | column | function "(" ... ")" | "(" sum ")"

A column, the response and the inside of a function are expressions in the language of rules.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

from synthgate.expressions.syntax import ExpressionError, refusal
from synthgate.limits import MAX_EXPRESSION_CHARS, MAX_NESTING, MAX_TERMS

_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`"""
_PIECE = re.compile(rf"{_QUOTED}|\*\*|[\w.]+|\S")
_OPERATORS = ("+", "-", "*", "/", ":", "^", "**", "(", ")", "~")
_CALL = re.compile(r"([\w.]+)\s*\((.*)\)", re.DOTALL)
_REFERENCE = re.compile(
    rf"(.*),\s*(Treatment\s*\(\s*)?(?:ref(?:erence)?\s*=\s*)?({_QUOTED}|[-\w.]+)\s*(?(2)\))",
    re.DOTALL,
)
_OTHER_NAMES = {"pmin": "min", "pmax": "max", "minimum": "min", "maximum": "max"}
_FUNCTION = re.compile(rf"({_QUOTED})|\b(?:np\.)?(\w+)(?=\s*\()")
_CATEGORIES = ("C", "factor", "as.factor", "relevel")
_LOGARITHMS = {"log1p": "log(1 + ({}))", "log2": "log({}) / log(2)", "log10": "log({}) / log(10)"}


@dataclass(frozen=True)
class Factor:
    """One variable of a formula."""

    name: str
    """As the results call it."""
    expression: str
    is_category: bool = False
    """Whether it is one even if its values are numbers."""
    reference: str | None = None
    is_offset: bool = False


Term = tuple[Factor, ...]
"""The factors that are multiplied. With none, it is the intercept."""


@dataclass(frozen=True)
class Formula:
    response: Factor
    terms: tuple[Term, ...]
    """In order of their number of factors, as R has them."""
    offsets: tuple[Factor, ...] = ()

    @property
    def factors(self) -> list[Factor]:
        return list(dict.fromkeys(factor for term in self.terms for factor in term))


def parse_formula(text: str) -> Formula:
    try:
        if len(text) > MAX_EXPRESSION_CHARS:
            raise ExpressionError(f"it is over the limit of {MAX_EXPRESSION_CHARS:,} characters")
        tildes = [each for each in _PIECE.finditer(text) if each.group() == "~"]
        if len(tildes) != 1 or not (response := text[: tildes[0].start()].strip()):
            raise ExpressionError("a formula is an outcome, one `~` and the terms, as in y ~ a + b")
        terms = _FormulaParser(list(_tokens(text[tildes[0].end() :]))).whole()
        offsets = [term for term in terms if any(factor.is_offset for factor in term)]
        if any(len(term) > 1 for term in offsets):
            raise ExpressionError("an offset cannot be part of an interaction")
        if not (kept := sorted((term for term in terms if term not in offsets), key=len)):
            raise ExpressionError("no term is left to estimate")
        outcome = _factor(response) if len(list(_tokens(response))) == 1 else None
    except ExpressionError as problem:
        raise refusal(text, problem) from None
    return Formula(
        outcome or Factor(response, _in_own_names(response)), tuple(kept), sum(offsets, ())
    )


def _tokens(text: str) -> Iterator[str]:
    """Operators, names, and whole calls of functions."""
    pieces, depth = list(_PIECE.finditer(text)), 0
    start: int | None = None
    for piece, following in zip(pieces, [*pieces[1:], None], strict=False):
        word = piece.group()
        if start is not None:
            depth += (word == "(") - (word == ")")
            if depth > MAX_NESTING:
                raise ExpressionError(f"it nests deeper than the limit of {MAX_NESTING} levels")
            if not depth:
                yield text[start : piece.end()]
                start = None
        elif word not in _OPERATORS and following and following.group() == "(":
            start = piece.start()
        else:
            yield "^" if word == "**" else word
    if depth:
        raise ExpressionError("a bracket is never closed")


def _factor(token: str) -> Factor:
    if not (call := _CALL.fullmatch(_in_own_names(token))):
        if token == ".":
            raise ExpressionError("`.` is not read: name the columns")
        return Factor(_unquoted(token), token)
    function, inside = call[1], call[2].strip()
    if function in _CATEGORIES:
        given = _REFERENCE.fullmatch(inside)
        inner = _factor(given[1].strip() if given else inside)
        return Factor(inner.name, inner.expression, True, given and _unquoted(given[3]))
    if function in ("I", "offset"):
        return Factor(inside, inside, is_offset=function == "offset")
    if function == "Q":
        return Factor(_unquoted(inside), "`" + _unquoted(inside).replace("`", "``") + "`")
    if function == "poly":
        raise ExpressionError("write the powers of poly() out, as in x + I(x^2)")
    name = f"{function}({inside})"
    return Factor(name, _LOGARITHMS[function].format(inside) if function in _LOGARITHMS else name)


def _in_own_names(text: str) -> str:
    """With R's and NumPy's functions called as in the language of rules."""
    return _FUNCTION.sub(lambda found: found[1] or _OTHER_NAMES.get(found[2], found[2]), text)


def _unquoted(word: str) -> str:
    return word[1:-1].replace(word[0] * 2, word[0]) if re.fullmatch(_QUOTED, word) else word


class _FormulaParser:
    """Recursive descent, with one method for each line of the grammar."""

    def __init__(self, tokens: list[str]) -> None:
        self._tokens, self._nesting, self._has_intercept = tokens[::-1], 0, True

    def whole(self) -> list[Term]:
        terms = self._sum()
        if self._tokens:
            raise self._expected("an operator or the end")
        return [()] * self._has_intercept + terms

    def _sum(self) -> list[Term]:
        terms: list[Term] = []
        sign = self._take("-") or "+"
        while sign:
            if constant := self._take("0", "1"):
                self._has_intercept = (sign == "+") == (constant == "1")
            elif sign == "+":
                terms = _distinct([*terms, *self._product()])
            else:
                removed = list(map(set, self._product()))
                terms = [term for term in terms if set(term) not in removed]
            sign = self._take("+", "-")
        return terms

    def _product(self) -> list[Term]:
        terms = self._joint()
        while operator := self._take("*", "/"):
            others = self._joint()
            if operator == "*":
                terms = _distinct([*terms, *others, *_crossed(terms, others)])
            else:
                terms = _distinct([*terms, *_crossed([sum(terms, ())], others)])
        return terms

    def _joint(self) -> list[Term]:
        terms = self._power()
        while self._take(":"):
            terms = _crossed(terms, self._power())
        return terms

    def _power(self) -> list[Term]:
        terms = base = self._atom()
        if self._take("^"):
            if len(base) == 1:
                raise ExpressionError("`^` crosses terms; write a power as I(x^2)")
            if not (order := self._take(*"123456789")):
                raise self._expected("a number from 1 to 9")
            for _ in range(int(order) - 1):
                terms = _distinct([*terms, *_crossed(terms, base)])
        return terms

    def _atom(self) -> list[Term]:
        if self._take("("):
            self._nesting += 1
            if self._nesting > MAX_NESTING:
                raise ExpressionError(f"it nests deeper than the limit of {MAX_NESTING} levels")
            terms = self._sum()
            self._nesting -= 1
            if not self._take(")"):
                raise self._expected("`)`")
            return terms
        if not self._tokens or not re.match(r"""[^\W\d]|[.'"`]""", self._tokens[-1]):
            raise self._expected("a column")
        return [(_factor(self._tokens.pop()),)]

    def _take(self, *words: str) -> str:
        return self._tokens.pop() if self._tokens and self._tokens[-1] in words else ""

    def _expected(self, what: str) -> ExpressionError:
        found = f"{self._tokens[-1]!r:.40}" if self._tokens else "the end"
        return ExpressionError(f"expected {what} but found {found}")


def _crossed(first: list[Term], second: list[Term]) -> list[Term]:
    return _distinct(tuple(dict.fromkeys(a + b)) for a, b in product(first, second))


def _distinct(terms: Iterable[Term]) -> list[Term]:
    found: dict[frozenset[Factor], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    if len(found) > MAX_TERMS:
        raise ExpressionError(f"it has more terms than the limit of {MAX_TERMS}")
    return list(found.values())
