"""Durations as people write them: 25:10:00, -0:45, or 1 days 01:10:00 as pandas does."""

import polars as pl

DAYS = "%-d days "
CLOCKS = (":%M", ":%M:%S", ":%M:%S%.3f", ":%M:%S%.6f", ":%M:%S%.9f")
"""What follows the hours, from coarse to fine."""

_DURATION = (
    r"^(?<sign>-?)(?:(?<days>[0-9]{1,7}) days?,? \+?)?(?<hours>[0-9]{1,8}):(?<minutes>[0-5][0-9])"
    r"(?::(?<seconds>[0-5][0-9])(?:\.(?<fraction>[0-9]{1,9}))?)?$"
)
_SECONDS = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}


def duration_parts(cells: pl.Series) -> pl.DataFrame:
    """The fields of each cell as text. `hours` is null where the cell is no duration."""
    return cells.str.extract_groups(_DURATION).struct.unnest()


def seconds_of(parts: pl.DataFrame) -> pl.Series:
    """A sign before days is theirs alone: `-1 days +23:00:00` is an hour below zero."""
    days, *clock = (pl.col(field).cast(pl.Float64) * size for field, size in _SECONDS.items())
    time = pl.sum_horizontal(*clock, ("0." + pl.col("fraction")).cast(pl.Float64))
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    seconds = pl.coalesce(sign * days + time, sign * time)
    return parts.select(pl.when(pl.col("hours").is_not_null()).then(seconds)).to_series()


def clocks_of(parts: pl.DataFrame) -> pl.Series:
    """For each duration, DAYS if it counts them, and then its one of CLOCKS."""
    digits = pl.col("fraction").str.len_bytes().fill_null(0)
    place = pl.col("seconds").is_not_null().cast(pl.UInt32) + (digits + 2) // 3
    lead = pl.when(pl.col("days").is_not_null()).then(pl.lit(DAYS)).otherwise(pl.lit(""))
    return parts.select(lead + place.replace_strict(dict(enumerate(CLOCKS)))).to_series()


def format_durations(ticks: pl.Series, per_second: int, pattern: str) -> pl.Series:
    """Durations in a pattern of perhaps DAYS, then `%H` or `%-H`, then one of CLOCKS."""
    signed = pl.col("ticks")
    if pattern.startswith(DAYS):
        day = _SECONDS["days"] * per_second
        gap = pl.when(signed < 0).then(pl.lit(" days +")).otherwise(pl.lit(" days "))
        lead, rest = (signed // day).cast(pl.String) + gap, signed % day
    else:
        lead, rest = pl.when(signed < 0).then(pl.lit("-")).otherwise(pl.lit("")), signed.abs()
    hour = _SECONDS["hours"] * per_second
    hours = (rest // hour).cast(pl.String).str.zfill(2 if "%H" in pattern else 1)
    within = (rest % hour * (10**9 // per_second)).cast(pl.Time)
    text = lead + hours + within.dt.to_string(pattern.partition("H")[2])
    return pl.DataFrame({"ticks": ticks}).select(text).to_series()
