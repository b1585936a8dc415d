"""From the families that a column's cells belong to, to the kind of values that it holds."""

from dataclasses import dataclass, replace

from synthgate.data.declared_types import text_type
from synthgate.data.text import dates
from synthgate.data.types import ColumnType
from synthgate.discovery.types.evidence import INTEGER_FAMILIES, NUMBER_FAMILIES
from synthgate.discovery.types.votes import Votes
from synthgate.limits import FEWEST_UNITS
from synthgate.spec.sections import ColumnSpec, Kind

VALUE_FAMILIES = (NUMBER_FAMILIES, ("date", "datetime"), ("time", "duration"))
"""The families that can share a column. Beside them, any other cell is a word."""

_WIDE_ENOUGH = ("Int32", "UInt32", "Int64", "UInt64", "Float64")
# Round numbers, not tuned.
_FEWEST_VALUES = 100
"""Values that are fewer than the words beside them must be so many."""
_STRAY_SHARE = 0.01
_LEAST_DATE_SHARE = 0.05
_FEWEST_MONTHS = 20
"""One number in eight looks like a month, so a few may all do so by chance."""


@dataclass(frozen=True)
class TypeChoice:
    """A way to read a column, and what the column is if its other cells prove too varied."""

    column: ColumnType
    otherwise: ColumnType
    values: float = 0.0
    words: float = 0.0


def may_hide_values(stored: ColumnType, declared: ColumnSpec) -> bool:
    """Whether stored strings could be numbers or dates, or stored numbers could be dates."""
    if stored.is_settled or stored.spelling.from_text or declared.type or declared.levels:
        return False
    if stored.kind == "text":
        return stored.storage == "String" and not (declared.prefix or declared.placeholder)
    return stored.storage in _WIDE_ENOUGH and _may_be_coded(declared)


def _may_be_coded(declared: ColumnSpec) -> bool:
    """Bounds of eight digits are as good for dates as for numbers."""
    is_dated = all(dates.is_coded_day(end) for end in declared.bounds or ())
    is_number = declared.unit or declared.decimals is not None or not is_dated
    return not (is_number or declared.prefix or declared.placeholder)


def choose_type(votes: Votes, stored: ColumnType | None, declared: ColumnSpec) -> TypeChoice:
    text = stored or text_type("text")
    present = set(votes.present)
    if present == {"boolean"}:
        return TypeChoice(stored or text_type("boolean"), text)
    alike = max(VALUE_FAMILIES, key=votes.cells)
    is_bounded = bool(declared.bounds) and all(
        isinstance(end, int | float) for end in declared.bounds or ()
    )
    if is_bounded:
        alike = NUMBER_FAMILIES
    values = votes.cells(alike)
    words = votes.cells() - values
    is_wordy = (values <= words and values < _FEWEST_VALUES) or (words and declared.placeholder)
    column = _plain_type(present & {*alike} or ({"point"} if is_bounded else set()))
    if stored and stored.kind != "text":
        column = text = stored
    elif is_bounded:
        text = column
    elif is_wordy or _has_codes(votes, alike):
        return TypeChoice(text, text)
    if alike == NUMBER_FAMILIES and _may_be_coded(declared) and (coded := _coded_date(votes)):
        coded = replace(coded, storage=stored.storage if stored else "Int64")
        dated = votes.cells([*dates.CODINGS, dates.EITHER_CODING])
        return TypeChoice(coded, text if words else stored or column, dated, votes.cells() - dated)
    if stored and stored.kind == "text":
        column = stored if column.kind == "text" else replace(column, storage="String")
    return TypeChoice(column, text, values, words)


def _has_codes(votes: Votes, alike: tuple[str, ...]) -> bool:
    """Beside 00471 or V58, unless that is a slip, 51200 and 250 are no amounts either."""
    codes = votes.cells(["code"])
    return alike == NUMBER_FAMILIES and codes >= min(FEWEST_UNITS, _STRAY_SHARE * votes.cells())


def _plain_type(families: set[str]) -> ColumnType:
    families = {"integer" if family in INTEGER_FAMILIES else family for family in families}
    if families == {"integer"}:
        return text_type("integer").with_spelling(mark=".")
    if families - {"integer"} == {"decimal"}:
        return text_type("decimal").with_spelling(mark=".")
    if families <= {*NUMBER_FAMILIES} and families - {"integer", "long"}:
        is_plain = "point" in families and not families & {"styled", "signed"}
        return text_type("float").with_spelling(mark="." if is_plain else None)
    widest_first: tuple[Kind, ...] = ("datetime", "date", "duration", "time")
    return text_type(next((kind for kind in widest_first if kind in families), "text"))


def _coded_date(votes: Votes) -> ColumnType | None:
    """The dates that whole numbers stand for, if hardly any but 0 and the like are no date."""
    coding = max(dates.CODINGS, key=lambda each: votes.cells([each]))
    if not votes.cells([coding]):
        return None
    is_open = not coding.startswith("%Y")
    dated = votes.cells([coding, dates.EITHER_CODING] if is_open else [coding])
    others = votes.cells(NUMBER_FAMILIES) - dated - votes.cells(["integer"])
    least = max(_LEAST_DATE_SHARE * votes.cells(), _FEWEST_MONTHS if coding == dates.MONTH else 0)
    if others > 2 * _STRAY_SHARE * dated or dated < least:
        return None
    if "%H" not in coding:
        return text_type("date").with_spelling(format=coding)
    resolution = 1 if "%S" in coding else 60
    return replace(text_type("datetime"), resolution=resolution).with_spelling(format=coding)
