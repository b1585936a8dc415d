"""Numbers as people write them: 1,234.5, 1.234,5, $12, 40 %, (3.10)."""

from dataclasses import dataclass
from itertools import product

import polars as pl

from synthgate.data.text.cells import parse_remaining

EITHER = "?"
"""In place of a group mark, where the one mark of 1.234 or 1,234 could be of either sort."""

_LEAD = "[1-9][0-9]{0,2}"
# Each key is a group mark and a decimal mark. The first pattern that matches decides.
NOTATIONS = {
    "|": "[0-9]+",
    "?|.": rf"{_LEAD}\.[0-9]{{3}}",
    "?|,": rf"{_LEAD},[0-9]{{3}}",
    "|.": r"[0-9]+\.[0-9]*|\.[0-9]+",
    "|,": "[0-9]+,[0-9]+",
    ",|.": rf"{_LEAD}(,[0-9]{{2,3}})*,[0-9]{{3}}(\.[0-9]+)?",
    ".|,": rf"{_LEAD}(\.[0-9]{{3}})+(,[0-9]+)?",
    " |": rf"{_LEAD}( [0-9]{{3}})+",
    " |.": rf"{_LEAD}( [0-9]{{3}})+\.[0-9]+",
    " |,": rf"{_LEAD}( [0-9]{{3}})+,[0-9]+",
    "'|.": rf"{_LEAD}('[0-9]{{3}})+(\.[0-9]+)?",
}
_CURRENCIES = "$€£¥₹"
AFFIXES = (
    "|",
    *(f"{sign}{gap}|" for sign, gap in product(_CURRENCIES, ("", " "))),
    *(f"|{gap}{sign}" for sign, gap in product(_CURRENCIES + "%", ("", " "))),
)
_NUMERAL = (
    rf"^(?<open>[-+(]?)(?<prefix>(?:[{_CURRENCIES}] ?)?)(?<sign>-?)"
    r"(?<body>[0-9.](?:[0-9.,' ]*[0-9.])?)(?<exponent>(?:[eE][-+]?[0-9]{1,3})?)"
    rf"(?<suffix>(?: ?[{_CURRENCIES}%])?)(?<close>[-)]?)$"
)
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}


@dataclass(frozen=True)
class Numerals:
    """Cells taken apart. Where `notation` is null the cell is not a number."""

    sign: pl.Series
    body: pl.Series
    exponent: pl.Series
    notation: pl.Series
    affix: pl.Series

    @classmethod
    def of(cls, cells: pl.Series) -> "Numerals":
        plain = cells.str.normalize("NFKC").str.replace_many(["−", "’"], ["-", "'"])
        parts = plain.str.extract_groups(_NUMERAL).struct.unnest()
        sign = pl.concat_str("open", "sign", "close").replace_strict(_SIGNS, default=None)
        affix = pl.concat_str("prefix", "suffix", separator="|")
        notation = pl.coalesce(
            pl.when(pl.col("body").str.contains(f"^(?:{pattern})$")).then(pl.lit(name))
            for name, pattern in NOTATIONS.items()
        )
        notation = pl.when(sign.is_not_null() & affix.is_in(AFFIXES)).then(notation)
        columns = parts.select(sign.alias("s"), "body", "exponent", notation=notation, affix=affix)
        return cls(*columns)

    def plain(self, mark: str) -> pl.Series:
        """Each number as a program writes it. `mark` decides only where the cell does not."""
        notation, body = pl.lit(self.notation), pl.lit(self.body)
        has_comma = (
            pl.when(notation.str.starts_with(EITHER))
            .then(mark == ",")
            .otherwise(notation.str.ends_with(","))
        )
        digits = (
            pl.when(has_comma)
            .then(body.str.replace_all("[. ]", "").str.replace(",", ".", literal=True))
            .when(notation.is_not_null())
            .then(body.str.replace_all("[,' ]", ""))
        )
        return pl.select(pl.lit(self.sign) + digits + pl.lit(self.exponent)).to_series()


def parse_numbers(cells: pl.Series, dtype: pl.DataType, mark: str) -> pl.Series:
    """Numbers from text, rounded if `dtype` holds fewer places than a cell has."""

    def parse_any_spelling(distinct: pl.Series) -> pl.Series:
        plain = Numerals.of(distinct).plain(mark)
        plain = plain.zip_with(plain.is_not_null(), distinct).str.replace(r"\.0*$", "")
        values = plain.cast(dtype, strict=False)
        return values.zip_with(values.is_not_null(), cast_numbers(to_floats(plain), dtype))

    quick = cells.cast(dtype, strict=False)
    if mark == ",":
        quick = quick.zip_with(~cells.str.contains(".", literal=True), quick.clear(len(quick)))
    return parse_remaining(quick, cells, parse_any_spelling)


def to_floats(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.Float64, strict=False)


def cast_numbers(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """A cast that rounds, and gives null for what `dtype` cannot hold."""
    if dtype.is_integer() and values.dtype.is_float():
        values = values.round()
    return values.cast(dtype, strict=False)


def format_plain(values: pl.Series, decimals: int | None, padding: int | None) -> pl.Series:
    """Numbers without an exponent where `decimals` allows, and with at least `padding` places."""
    shortest = values.cast(pl.String)
    if not values.dtype.is_float() or decimals is None:
        return shortest
    padding = min(decimals, 1) if padding is None else padding
    places = max(decimals, padding)
    # From the shortest text, so that no digit of the binary expansion shows.
    fixed = shortest.cast(pl.Decimal(38, places), strict=False)
    text = fixed.cast(pl.String)
    if places > padding:
        text = text.str.replace(rf"0{{1,{places - padding}}}$", "").str.strip_suffix(".")
    is_exact = (text.cast(values.dtype) == values).fill_null(False)
    return text.zip_with(is_exact, shortest)


def format_styled(text: pl.Series, group: str, mark: str, affix: str) -> pl.Series:
    """Plain numbers with the given marks, and a currency or percent sign."""
    if (group, mark, affix) == ("", ".", "|"):
        return text
    prefix, suffix = affix.split("|")
    sign, whole, rest = text.str.extract_groups("^(-?)([0-9]*)(.*)$").struct.unnest()
    if group:
        backwards = whole.str.reverse().str.replace_all("([0-9]{3})", "${1}" + group)
        whole = backwards.str.strip_suffix(group).str.reverse()
    styled = sign + prefix + whole + rest.str.replace(".", mark, literal=True) + suffix
    return styled.zip_with(whole != "", text)
