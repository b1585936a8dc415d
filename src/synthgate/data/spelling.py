"""How a column's values are written as text: the concern of readers, writers and type discovery."""

from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from synthgate.data.text.cells import (
    parse_booleans,
    parse_remaining,
    per_distinct,
    tidy_cells,
    unescape_formulas,
)
from synthgate.data.text.dates import format_dates, parse_dates
from synthgate.data.text.durations import duration_parts, format_durations, seconds_of
from synthgate.data.text.numerals import format_plain, format_styled, parse_numbers


@dataclass(frozen=True)
class Spelling:
    """What is None is not known. By default, the cells were stored as values and not as text."""

    from_text: bool = False
    """Whether the cells were text that had to be read."""
    format: str | None = None
    """The strftime pattern of a date, time or duration."""
    day_first: bool | None = None
    truth: str | None = None
    """The words for true and false, as in `Yes/No`."""
    mark: str | None = None
    """The decimal mark."""
    group: str = ""
    """The mark between thousands."""
    affix: str = "|"
    """What stands before and after a number, on either side of the bar: `$|` or `|%`."""
    padding: int | None = None
    """The fewest decimal places that a number is written with."""
    latest_year: int | None = None
    """The last year that a two-digit year stands for."""

    @property
    def says_true_and_false(self) -> bool:
        """Whether a format's own booleans would keep its words for them."""
        return (self.truth or "true").lower().startswith("true")

    def parse(self, text: pl.Series, dtype: pl.DataType) -> pl.Series:
        """Values of any `dtype` but a duration. A cell that does not parse is null."""
        if dtype == pl.String:
            return tidy_cells(unescape_formulas(text)) if self.from_text else text
        if dtype == pl.Boolean:
            return per_distinct(text, parse_booleans)
        if dtype.is_temporal():
            return parse_dates(text, dtype, self.format, self.day_first, self.latest_year)
        return parse_numbers(text, dtype, self.mark or ".")

    def parse_seconds(self, text: pl.Series) -> pl.Series:
        """The seconds of durations, which are written as on a clock or as a number of seconds."""
        seconds = self.parse(text, pl.Float64())
        return parse_remaining(seconds, text, lambda rest: seconds_of(duration_parts(rest)))

    def write(self, values: pl.Series, decimals: int | None = None) -> pl.Series:
        """Values as text, from which they parse again."""
        if values.dtype == pl.Boolean:
            words = pl.Series((self.truth or "true/false").split("/"))
            return words.gather((~values).cast(pl.UInt32))
        if values.dtype == pl.Duration:
            per_second = pl.Series([timedelta(seconds=1)]).cast(values.dtype).to_physical().item()
            ticks = values.to_physical()
            if self.format:
                return format_durations(ticks, per_second, self.format)
            values = pl.Series(ticks.cast(pl.Float64).to_numpy() / per_second, nan_to_null=True)
        if values.dtype.is_temporal():
            return format_dates(values, self.format)
        if values.dtype.is_numeric():
            plain = format_plain(values, decimals, self.padding)
            values = format_styled(plain, self.group, self.mark or ".", self.affix)
        return values.cast(pl.String)
