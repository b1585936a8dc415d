"""Cells become the values that they were typed as."""

from datetime import UTC, date, datetime, time

import polars as pl
import pytest

from synthgate.discovery.types.exact import read_table
from synthgate.errors import InputError

INSTANT = datetime(2031, 3, 9, 9, tzinfo=UTC)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["7", "", str(2**53 + 1)], [7, None, 2**53 + 1]),
        (["7", "NA", "None", " 8 ", "#DIV/0!"], [7, None, None, 8, None]),
        (["UK", "NA", "None", ""], ["UK", "NA", "None", None]),
        (["00471", "08830", "51200"], ["00471", "08830", "51200"]),
        (["1", str(2**64)], ["1", str(2**64)]),
        (["+4915112345678"], ["+4915112345678"]),
        (["1"] * 200 + ["1.5"], [1.0] * 200 + [1.5]),
        (["1.5E+03", "inf", ".5", "NaN"], [1500.0, float("inf"), 0.5, None]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["1,234", "12"], [1234, 12]),
        (["12,34,567", "1,000"], [1234567, 1000]),
        (["1.234.567", "2.000"], [1234567, 2000]),
        (["1\u00a0234,5", "2,125"], [1234.5, 2.125]),
        (["1'234.5"], [1234.5]),
        (["$1,200.50", "-$3", "($4.10)"], [1200.5, -3.0, -4.1]),
        (["$1", "€1"], ["$1", "€1"]),
        (["12%", "−3%", "4%-"], [12, -3, -4]),
        (["Yes", "NO", "", "yes"], [True, False, None, True]),
        (["Y", "N"], [True, False]),
        (["F", "F"], ["F", "F"]),
        (["1.2.10", "3.4.11"], ["1.2.10", "3.4.11"]),
        (["2030-02-30", "2030-02-03"], ["2030-02-30", "2030-02-03"]),
        (["1492-08-03", "9999-12-31"], [date(1492, 8, 3), date(9999, 12, 31)]),
        (["13/01/2030", "02/01/30"], [date(2030, 1, 13), date(2030, 1, 2)]),
        (["Mar 4, 2030", "May 5, 2030"], [date(2030, 3, 4), date(2030, 5, 5)]),
        (["2031-03-09 10:00+01:00", "2031-03-09 04:00-05:00"], [INSTANT, INSTANT]),
        (["2031-03-09T09:00:00Z", "2031-03-09 10:00:00.0 +0100"], [INSTANT, INSTANT]),
        (
            ["1/13/2030 2:05 PM", "1/2/2030"],
            [datetime(2030, 1, 13, 14, 5), datetime(2030, 1, 2)],
        ),
        (["9:30", "23:59:01.5"], [time(9, 30), time(23, 59, 1, 500_000)]),
    ],
)
def test_cells_become_values(column, cells, values):
    read = column(cells).to_list()
    assert read == values
    assert list(map(type, read)) == list(map(type, values))


def test_an_ambiguous_date_needs_a_setting_or_another_column(column, saved):
    with pytest.raises(InputError, match=r"'x'.*day_first"):
        column(["03/04/2030", "05/06/2030"])
    with pytest.raises(InputError, match="some rows"):
        column(["13/04/2030", "04/13/2030"])
    assert column(["03/04/2030"], input={"day_first": False})[0] == date(2030, 3, 4)
    assert column(["03/04/2030"], columns={"x": {"format": "%d/%m/%Y"}})[0] == date(2030, 4, 3)
    assert read_table(saved("a,b\n03/04/2030,25/04/2030\n"))["a"][0] == date(2030, 4, 3)


def test_an_ambiguous_number_needs_a_setting_or_another_column(column, saved):
    with pytest.raises(InputError, match=r"'x'.*decimal ="):
        column(["1.234", "12"], ";")
    assert column(["1.234"], ";", input={"decimal": ","}).to_list() == [1234]
    assert column(["1.234"], ";", input={"decimal": "."}).to_list() == [1.234]
    assert read_table(saved("a;b\n1.234;0,5\n")).row(0) == (1234, 0.5)
    assert read_table(saved("a;b\n1.234;0.5\n")).row(0) == (1.234, 0.5)


def test_declared_types(column, caplog):
    assert column(["20280115"], columns={"x": {"format": "%Y%m%d"}})[0] == date(2028, 1, 15)
    assert column(["", ""], columns={"x": {"type": "date"}}).dtype == pl.Date
    assert column(["1", "2"], columns={"x": {"levels": ["1", "2"]}}).to_list() == ["1", "2"]
    assert column(["1", "2"], columns={"x": {"levels": [1, 2.5]}}).dtype == pl.Float64
    assert column(["0", "1"], columns={"x": {"type": "boolean"}}).to_list() == [False, True]
    assert str(column(["1.10"], columns={"x": {"type": "decimal"}})[0]) == "1.10"
    assert not caplog.text
    assert column(["1", "about 2"], columns={"x": {"type": "integer"}}).to_list() == [1, None]
    assert "'about 2'" in caplog.text
    with pytest.raises(InputError, match="None of the cells"):
        column(["red"], columns={"x": {"type": "integer"}})
    with pytest.raises(InputError, match="strftime"):
        column(["2030"], columns={"x": {"format": "DD/MM/YYYY"}})


def test_serial_dates_stay_numbers_and_are_reported(saved, caplog):
    table = read_table(saved("Order Date,day,candidates\n45691,3,45000\n45700,9,46000\n,4,47000\n"))
    assert table["Order Date"].to_list() == [45691, 45700, None]
    assert len(caplog.messages) == 1
    assert "'Order Date' seems to hold dates as serial numbers" in caplog.text
