"""Totals, notes and units are never read as records."""

import numpy as np
import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import synthgate as sg
from synthgate.data import source
from synthgate.discovery.types.exact import check_readable, read_table
from synthgate.errors import InputError
from synthgate.io.reading import open_table
from tests.io.samples import CLEAN, TABLE


@pytest.mark.parametrize(
    ("text", "message", "settings"),
    [
        (CLEAN + "Total,1232.25,\n", "skip_footer", {"skip_footer": 1}),
        (CLEAN + "Subtotal,1232.25,\n", "skip_footer = 1", {"skip_footer": 1}),
        (CLEAN + "Total (2 orders),1232.25,\n", "skip_footer = 1", {"skip_footer": 1}),
        (CLEAN + "Total,1232.25,\n,,\nSource: sales,,\n", "skip_footer = 2", {"skip_footer": 2}),
        (CLEAN + "\nSource: sales\nNot audited\n", "skip_footer = 2", {"skip_footer": 2}),
    ],
)
def test_a_footer_is_refused_with_the_setting_that_leaves_it_out(saved, text, message, settings):
    with pytest.raises(InputError, match=message):
        read_table(saved(text))
    assert_frame_equal(read_table(saved(text), {"input": settings}), TABLE)


def test_a_row_of_units_can_be_skipped(saved):
    path = saved(CLEAN.replace("day\n", "day\n,$,\n"))
    assert_frame_equal(read_table(path, {"input": {"skip_after_header": 1}}), TABLE)


def test_a_row_of_units_is_not_taken_for_data(saved):
    rows = "".join(f"site {n},{n}.5,{n}\n" for n in range(9))
    with pytest.raises(InputError, match=r"Row 1 of .*'m, kg'.*skip_after_header = 1"):
        read_table(saved("place,depth,mass\n,m,kg\n" + rows))
    assert read_table(saved("place,depth,mass\n" + rows + ",m,kg\n")).height == 10


@pytest.mark.parametrize(
    "last", ["Total Fitness,5,2030-01-01\n", "Bo Chan,,\n", "\nBo,,\n", 'Bo,1,"a\n\nlong note"\n']
)
def test_a_last_record_is_no_footer(saved, last):
    assert read_table(saved(CLEAN + last)).height == 3


def test_notes_below_a_sheet_are_refused(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "notes.xlsx"
    for row in [TABLE.columns, *TABLE.rows(), [], ["Source: sales"]]:
        book.active.append(row)
    book.save(path)
    with pytest.raises(InputError, match="skip_footer = 1"):
        read_table(path)
    assert_frame_equal(read_table(path, {"input": {"skip_footer": 1}}), TABLE)


def sales(rows=300):
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "region": np.sort(rng.choice(["east", "north", "south"], rows)),
            "units": rng.integers(1, 9, rows),
            "amount": rng.lognormal(3, 1, rows).round(2),
        }
    )


SALES = sales()
HEADER, *LINES = SALES.write_csv().splitlines(keepends=True)


def totals(label, rows=SALES):
    return f"{label},{rows['units'].sum()},{rows['amount'].sum():.2f}\n"


def csv(*parts):
    return HEADER + "".join(line for part in parts for line in part)


@pytest.mark.parametrize(
    ("footer", "rows"),
    [
        (totals("Gesamt"), 1),
        (totals("合計"), 1),
        (totals(""), 1),
        (totals("south"), 1),
        (f",,{SALES['amount'].sum():.0f}\n", 1),
        (f',,"{SALES["amount"].sum():,.2f}"\n', 1),
        (f",{SALES['units'].sum()},\n", 1),
        (f"Moyenne,{SALES['units'].mean():.2f},{SALES['amount'].mean():.2f}\n", 1),
        (totals("Razem") + "Quelle: Amt\n", 2),
        ("Source: the survey\n", 1),
        ("Source: the survey, 2030\n", 1),
        ("资料来源：统计局,,\n", 1),
        ("Figures are provisional\n* rounded\n", 2),
        ("(300 rows)\n", 1),
        ("TRL,300\n", 1),
        ("T,000302,20300131\n", 1),
        ("\x1a", 1),
        (f"Gesamt,,{SALES['amount'].sum() + 77:.2f}\n", 1),
        ("n,300,300\n" + totals("S"), 2),
    ],
)
def test_a_closing_row_is_told_in_any_language(saved, footer, rows):
    path = saved(csv(LINES, footer))
    with pytest.raises(InputError, match=f"Row 301 of .*skip_footer = {rows} "):
        read_table(path)
    assert_frame_equal(read_table(path, {"input": {"skip_footer": rows}}), SALES)
    for kept in ({"rows_are_data": True}, {"skip_footer": 0}):
        assert read_table(path, {"input": kept}).height == 300 + rows


def test_a_footer_that_is_partly_skipped_is_refused_with_the_whole_count(saved):
    with pytest.raises(InputError, match="skip_footer = 2"):
        read_table(saved(csv(LINES, totals(""), "Source: x\n")), {"input": {"skip_footer": 1}})


@pytest.mark.parametrize(
    ("parts", "row"),
    [
        ((LINES[:120], totals("Zwischensumme", SALES[:120]), LINES[120:]), 121),
        ((LINES[:200], totals("", SALES[90:200]), LINES[200:]), 201),
        ((LINES[:40], "Subtotal,,\n", LINES[40:]), 41),
        ((LINES[:40], HEADER, LINES[40:]), 41),
        ((LINES[:40], "\ufeff" + HEADER, LINES[40:]), 41),
        ((LINES[:40], '\ufeff"region","units","amount"\n', LINES[40:]), 41),
    ],
)
def test_a_row_in_the_middle_is_named(saved, parts, row):
    with pytest.raises(InputError, match=f"Row {row} of the 301 .*Delete it"):
        read_table(saved(csv(*parts)))


def test_subtotals_of_small_counts_are_told_together(saved):
    counts = np.random.default_rng(1).integers(0, 6, (12, 20))
    groups = [
        "".join(f"g{n},{count}\n" for count in group) + f"all g{n},{group.sum()}\n"
        for n, group in enumerate(counts)
    ]
    with pytest.raises(InputError, match=r"'all g.*sums or means of other rows in 'count'"):
        read_table(saved("group,count\n" + "".join(groups)))


def test_levels_that_equal_the_names_are_no_second_header():
    for rows in ([("a", "b"), ("c", "d")] * 10, [("a", "b"), *[("a", "d"), ("c", "b")] * 10]):
        assert read_table(pl.DataFrame(rows, ["a", "b"], orient="row")).rows() == rows


def test_a_total_of_hours_is_refused(saved):
    hours = "".join(f"a,{5 + n % 4}:{n % 60:02}\n" for n in range(240))
    with pytest.raises(InputError, match="other rows in 'hours'"):
        read_table(saved(f"who,hours\n{hours},{240 * 13 // 2 + 4 * sum(range(60)) // 60}:00\n"))


@pytest.mark.parametrize("first", ["east,unknown,unknown\n", "Far west,NA,NA\n", "west,,\n"])
def test_an_incomplete_first_record_is_no_header(saved, first):
    assert read_table(saved(csv(first, LINES))).height == 301


def test_a_total_above_the_rows_can_be_skipped(saved):
    path = saved(csv(totals("Alle"), LINES))
    with pytest.raises(InputError, match=r"Row 1 of .*skip_after_header = 1"):
        read_table(path)
    assert_frame_equal(read_table(path, {"input": {"skip_after_header": 1}}), SALES)


@pytest.mark.parametrize("place", [0, 1_700, 3_000])
def test_totals_are_found_across_partitions_of_any_table(monkeypatch, place):
    monkeypatch.setattr(source, "PARTITION_CELLS", 2_500)  # 500 rows, so the last is alone
    rows = sales(3_000)
    total = (rows[:place] if place else rows).sum()
    opened = open_table(pl.concat([rows[:place], total, rows[place:]]))
    assert len(opened.partitions) == 7
    with pytest.raises(InputError, match=f"Row {place + 1:,} of the 3,001 .*Delete it"):
        check_readable(opened)


@pytest.mark.parametrize("extra", [1, 2])
def test_the_extra_headers_of_a_survey_of_words_are_refused(saved, extra):
    answers = np.random.default_rng(0).choice(["Agree", "Disagree", "Not sure"], (40, 3))
    headers = [
        "Do you like it?,Would you buy it?,Is it too dear?\n",
        ",".join(f'"{{""ImportId"":""QID{n}""}}"' for n in range(3)) + "\n",
    ]
    path = saved("Q1,Q2,Q3\n" + "".join(headers[:extra]) + "\n".join(map(",".join, answers)))
    with pytest.raises(InputError, match=f"Do you like it.*skip_after_header = {extra} "):
        read_table(path)
    assert read_table(path, {"input": {"skip_after_header": extra}}).rows() == [
        *map(tuple, answers)
    ]


@pytest.mark.parametrize("seed", range(12))
def test_ordinary_tables_are_not_refused(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([4, 12, 60, 500]))
    small, heavy = rng.poisson(1, rows), (rng.pareto(0.8, rows) * 10).round()
    table = pl.DataFrame(
        {
            "kind": np.resize(["a", "Total"], rows),
            "small": small,
            "running": small.cumsum(),
            "zeros": np.zeros(rows),
            "rare": rng.random(rows).round(1) * (rng.random(rows) < 0.05),
            "heavy": heavy,
            "cents": heavy * 100,
            "change": np.diff(rng.normal(size=rows + 1).round(1)),
            "doubling": 2.0 ** (np.arange(rows) % 40),
        }
    )
    sparse = pl.DataFrame({"kind": ["a"], "small": [1]})
    for given in (table, table.sort("heavy"), pl.concat([table, sparse], how="diagonal")):
        assert read_table(given.cast(pl.String).to_pandas()).height == given.height
        assert read_table(given).height == given.height


def test_a_total_is_refused_before_anything_is_spent(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("SYNTHGATE_HOME", str(tmp_path / "home"))
    with pytest.raises(InputError, match="skip_footer = 1"):
        sg.fit(saved(csv(LINES, totals("Summe"))))
    assert not list(tmp_path.glob("home/ledger*"))


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("above", "rows"),
    [
        ("Exported by,Ann Lee,Ward B\n\n", 2),
        ("Exported by,Ann Lee,Ward B\n", 1),
        ("Site,Leeds,draft\nExported by,Ann Lee,Ward B\n", 2),
        ("Exported by,Ann Lee,Ward B\nDate,2030-01-02,v2\n\n", 3),
        ("Site,Leeds,draft\nRows,300,1.5\nBy,Ann Lee,\n", 3),
        ("\nSite,Leeds,draft\n\n\n", 4),
        ("Site,Leeds,draft\nExported by,Ann Lee,Ward B\n\n", 3),
    ],
)
def test_a_wide_line_above_the_header_is_first_offered_skip_rows(saved, above, rows, extension):
    path = saved(above + csv(LINES), f"table.{extension}")
    if extension == "xlsx":
        book = openpyxl.Workbook()
        for line in path.read_text().splitlines():
            book.active.append(line.split(",") if line else [])
        book.save(path)
    offer = f"set skip_rows = {rows} if the column names are 'region, units, amount', or "
    with pytest.raises(InputError, match=offer + r"skip_after_header = \d if .* '(Exported|Site)"):
        read_table(path)
    assert_frame_equal(read_table(path, {"input": {"skip_rows": rows}}), SALES)


def test_a_row_of_units_is_first_offered_skip_after_header(saved):
    offer = (
        "set skip_after_header = 1 if .* 'region, units, amount', or skip_rows = 1 if .*'n, EUR'"
    )
    with pytest.raises(InputError, match=offer):
        read_table(saved(csv(",n,EUR\n", LINES)))


def test_skip_rows_is_offered_in_place_of_skip_after_header(saved):
    path = saved("Exported by,Ann Lee,Ward B\n\n" + csv(LINES))
    with pytest.raises(InputError, match="set skip_rows = 2 in place of skip_after_header"):
        read_table(path, {"input": {"skip_after_header": 1}})


def test_a_last_record_that_is_numbered_is_no_trailer(saved):
    rows = "".join(f"site,{number}\n" for number in range(1, 50))
    assert read_table(saved(f"place,number\n{rows}HQ,50\n")).height == 50
