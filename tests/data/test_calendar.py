"""Durations, the ends of the calendar, and values beyond them."""

import io
from datetime import date, datetime, time, timedelta

import numpy as np
import polars as pl
import pytest

from synthgate.data.text.cells import DURATION
from synthgate.data.text.dates import CODINGS
from synthgate.data.types import ColumnType, to_numbers, type_of
from synthgate.discovery.types.exact import parse_exactly
from synthgate.errors import InputError
from synthgate.io.output_frames import to_input_form
from synthgate.io.reading import open_table
from synthgate.io.writing import write_stream


def rewritten(path):
    table, stream = parse_exactly(open_table(path)), io.BytesIO()
    write_stream([table.collect()], stream, table.types, table.origin)
    return stream.getvalue().decode()


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["25:10:00", "03:00:07", "123:59:59"], [90_600, 10_807, 446_399]),
        (["25:10", "3:05", "-0:45"], [90_600, 11_100, -2_700]),
        (["24:00:00.250", "0:00:01.000"], [86_400.25, 1]),
        (["1 days 01:10:00", "-1 days +23:00:00", "0 days 00:00:05"], [90_600, -3_600, 5]),
    ],
)
def test_durations_are_read_and_keep_their_spelling(column, saved, cells, seconds):
    assert column(cells).to_list() == [timedelta(seconds=each) for each in seconds]
    text = "x,k\n" + "".join(f"{cell},a\n" for cell in cells)
    assert rewritten(saved(text)) == text


def test_a_short_duration_needs_a_marker_or_a_declaration(column):
    assert column(["5:10:00"]).to_list() == [time(5, 10)]
    assert column([f"{DURATION}5:10:00"]).to_list() == [timedelta(seconds=18_600)]
    declared = column(["5:10:00", "90"], columns={"x": {"type": "duration"}})
    assert declared.to_list() == [timedelta(seconds=18_600), timedelta(seconds=90)]


@pytest.mark.parametrize(
    "dtype",
    [
        *(
            pl.Datetime(unit, zone)
            for unit in ("ms", "us", "ns")
            for zone in (None, "Europe/Paris")
        ),
        *(pl.Duration(unit) for unit in ("ms", "us", "ns")),
        pl.Date(),
    ],
    ids=str,
)
def test_a_value_off_the_calendar_is_null(dtype):
    end = 2**31 if dtype == pl.Date else 2**63
    values = pl.Series("x", [-end, 0, end - 1]).cast(dtype)
    table = parse_exactly(open_table(values.to_frame()))
    assert table.collect()["x"].to_physical().to_list() == [None, 0, None]
    assert table.types == parse_exactly(open_table(values[1:2].to_frame())).types
    assert ColumnType("text").parse(values).is_null().to_list() == [True, False, True]


def test_many_values_off_the_calendar_are_refused():
    table = pl.DataFrame({"x": pl.Series([0, 2**63 - 1] * 20).cast(pl.Datetime("ns"))})
    with pytest.raises(InputError, match=r"20 cells of column 'x'.*microseconds"):
        parse_exactly(open_table(table))
    assert parse_exactly(open_table(table.cast(pl.Datetime("us")))).collect()["x"].count() == 40


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/Paris", "America/New_York"])
@pytest.mark.parametrize("unit", ["ms", "us"])
def test_the_ends_of_the_calendar_survive(unit, zone):
    walls = [datetime.min, datetime(9999, 12, 31), datetime(9999, 12, 31, 23, 59, 59), datetime.max]
    values = pl.Series(walls).cast(pl.Datetime(unit)).dt.replace_time_zone(zone)
    stored = type_of(values.dtype)
    assert stored.parse(values).equals(values)
    assert stored.from_numbers(to_numbers(values)).equals(values)
    assert stored.spell(values)[2].startswith("9999-12-31T23:59:59")
    assert stored.spell(values)[0].startswith("0001-01-01T00:00:00")
    assert stored.parse(stored.spell(values))[1:].equals(values[1:])


@pytest.mark.parametrize(
    "cells",
    [
        ["0001-01-01", "9999-12-31", "2030-05-06"],
        ["01/01/0001", "31/12/9999", "06/05/2030"],
        ["0001-01-01 00:00:00", "9999-12-31 23:59:59", "2030-05-06 10:00:01"],
        ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"],
        ["9999-12-31 23:59:59.999999000", "2030-05-06 10:00:01.123456000"],
    ],
)
def test_sentinels_in_text_survive(saved, cells):
    text = "x,k\n" + "".join(f"{cell},a\n" for cell in cells)
    assert rewritten(saved(text)) == text


def test_sentinel_dates_survive_the_number_line():
    days = pl.Series([date.min, date.max])
    assert type_of(pl.Date()).from_numbers(np.array(to_numbers(days))).equals(days)


DAYS = pl.date_range(date(2019, 1, 1), date(2021, 12, 31), "13d", eager=True)


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("stored", [pl.Int64, pl.Float64, pl.String, "file"], ids=str)
def test_dates_coded_as_integers_are_dates_and_come_back_so(saved, coding, stored):
    cells = (DAYS.cast(pl.Datetime) + timedelta(seconds=45_296)).dt.to_string(coding)
    table = pl.DataFrame({"x": [*cells, "0", "99999999"], "k": "a"})
    if stored == "file":
        assert rewritten(given := saved(table.write_csv())) == table.write_csv()
    else:
        given = table.cast({"x": stored})
    source = parse_exactly(open_table(given))
    rows = source.collect()
    assert rows["x"].to_list()[-2:] == [None, None]
    assert rows["x"][:-2].dt.to_string(coding).equals(cells)
    assert stored == "file" or to_input_form(rows, source.types, source.origin).equals(given)


@pytest.mark.parametrize(
    "numbers",
    [
        np.random.default_rng(0).integers(19_000_000, 21_000_000, 500),
        np.arange(20_200_101, 20_200_601),
        np.arange(200_001, 200_013),
        np.append(np.zeros(500, int), 20_200_131),
        np.arange(202_001, 202_053),
    ],
    ids=["amounts", "serial numbers", "a few serial numbers", "one outlier", "weeks"],
)
def test_other_long_numbers_are_not_dates(column, numbers):
    assert column(numbers).to_list() == numbers.tolist()


@pytest.mark.parametrize(
    "years",
    [range(-95, 1), range(-72, -71), range(-80, -18), range(-3, 9), range(-2, 16), range(-55, 2)],
    ids=["births", "one birth", "adults", "expiries", "long expiries", "hires"],
)
def test_two_digit_years_fall_in_the_century_that_the_column_suggests(column, years):
    days = [date(date.today().year + year, 3, 14) for year in years]
    assert column([day.strftime("3/14/%y") for day in days]).to_list() == days


def test_two_digit_years_that_may_be_in_either_century_need_a_setting(column):
    days = [date(date.today().year + year, 3, 14) for year in range(1, 30)]
    cells = [day.strftime("3/14/%y") for day in days]
    with pytest.raises(InputError, match="latest_year"):
        column(cells)
    assert column(cells, columns={"x": {"latest_year": days[-1].year}}).to_list() == days


@pytest.mark.parametrize(
    ("zone", "moment"),
    [("Europe/Paris", datetime(9999, 12, 31, 23, 59, 59)), ("America/New_York", datetime.min)],
)
def test_an_instant_beyond_the_calendar_of_its_zone_is_written_in_utc(saved, zone, moment):
    instants = pl.Series("x", [moment, datetime(2030, 1, 1), None]).dt.replace_time_zone("UTC")
    table, stream = instants.dt.convert_time_zone(zone).to_frame(), io.BytesIO()
    stored = type_of(table["x"].dtype)
    write_stream([table.with_columns(k=pl.lit("a"))], stream, {"x": stored})
    written = pl.read_csv(stream.getvalue(), infer_schema=False)["x"]
    assert written[0] == f"{moment.isoformat()}+00:00"
    assert not written[1].endswith("+00:00")
    assert stored.parse(written).equals(table["x"])
    read = parse_exactly(open_table(saved(stream.getvalue()))).collect()["x"]
    assert read.to_physical().equals(instants.to_physical())
