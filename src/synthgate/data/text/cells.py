"""What all cells of text have in common, and the words for null, true and false."""

from collections.abc import Callable

import polars as pl

LITERAL = "\x1f"
"""Leads a cell that is known to be a string, such as "12" in a pandas object column."""
DECIMAL = "\x1d"
"""Leads a cell that is known to be an exact decimal."""
DURATION = "\x1c"
"""Leads a cell that is known to be a duration, such as 5:10:00 in a workbook's [h]:mm:ss."""
MARKERS = LITERAL + DECIMAL + DURATION
ESCAPE = "'"
"""Before a cell of a delimited file, keeps a spreadsheet from running it as a formula."""
# A sign starts no formula before one number, as in +30 or -5.5 %, or before marks alone, as in +/-.
_FORMULA = r"^(?:[\t\r]|\s*[=@].|\s*[-+].*(?:[\p{L}(|!]|[0-9].*[-+*/^&=<>]))"

NULL_WORDS = (
    *("", "na", "n/a", "n.a.", "nan", "nat", "none", "null", "<na>", "\\n", "-", "--", "–", "—"),
    *("?", ".", "0000-00-00", "0000-00-00 00:00:00"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)
_GLANCE = 2_000
"""The cells that show whether a column repeats itself. A round number, not tuned."""
TRUTH_PAIRS = ("true/false", "yes/no", "t/f", "y/n")
_TRUTH = {"1": True, "0": False} | {
    word: not side for pair in TRUTH_PAIRS for side, word in enumerate(pair.split("/"))
}


def tidy_cells(cells: pl.Series) -> pl.Series:
    """Cells without padding, with plain spaces and composed accents. A blank cell is null."""
    if not cells.str.contains(r"^[^!-~]|[^ -~]| $|^$").any():
        return cells
    text = plain_characters(cells.str.strip_chars_end("\0").str.strip_chars())
    return text.set(text == "", None).str.strip_chars_start(MARKERS)


def plain_characters(text: pl.Series) -> pl.Series:
    """One form for the accents and spaces that look the same."""
    return text.str.normalize("NFC").str.replace_all("\N{NO-BREAK SPACE}", " ", literal=True)


def escape_formulas(cells: pl.Series) -> pl.Series:
    """Text with ESCAPE before each cell that a spreadsheet would run."""
    is_formula = cells.str.contains(f"(?s){_FORMULA}").fill_null(False)
    return (ESCAPE + cells).zip_with(is_formula, cells) if is_formula.any() else cells


def unescape_formulas(cells: pl.Series) -> pl.Series:
    """The inverse of `escape_formulas`."""
    if not cells.str.starts_with(ESCAPE).any():
        return cells
    bare = cells.str.strip_prefix(ESCAPE)
    return bare.zip_with(bare.str.contains(f"(?s){_FORMULA}").fill_null(False), cells)


def is_null_word(cells: pl.Series) -> pl.Series:
    """Which cells stand for null in a column that is not text."""
    return tidy_cells(cells).str.to_lowercase().is_in(NULL_WORDS).fill_null(True)


def often_repeat(cells: pl.Series) -> bool:
    """Whether a long column seems to have few distinct cells. It may decide speed, and no more."""
    if len(cells) < 2 * _GLANCE:
        return False
    some = cells.gather_every(len(cells) // _GLANCE)
    return some.n_unique() < 0.95 * len(some)


def dictionary_encoded(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The distinct cells that are not null, and the place of each cell among them."""
    encoded = cells.rechunk().to_arrow().dictionary_encode()
    return pl.Series(encoded.dictionary), pl.Series(encoded.indices).cast(pl.UInt32)


def per_distinct(cells: pl.Series, parse: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """`parse(cells)`, which takes each on its own, with no work repeated for common ones."""
    if not often_repeat(cells):
        return parse(cells)
    distinct, places = dictionary_encoded(cells)
    return parse(distinct).gather(places)


def parse_remaining(
    values: pl.Series, cells: pl.Series, parse: Callable[[pl.Series], pl.Series]
) -> pl.Series:
    """The values of a quick parse, with the cells that it missed given to a slower one."""
    if values.null_count() == cells.null_count():
        return values
    missed = (values.is_null() & cells.is_not_null()).arg_true()
    others = per_distinct(cells.gather(missed), lambda rest: parse(tidy_cells(rest)))
    return values.clone().scatter(missed, others)


def parse_booleans(cells: pl.Series) -> pl.Series:
    words = tidy_cells(cells).str.to_lowercase()
    return words.replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean)
