"""A workbook gives the values that its sheet shows."""

import tempfile
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import polars as pl
import pytest
from openpyxl.utils.datetime import MAC_EPOCH
from polars.testing import assert_frame_equal

from synthgate.discovery.types.exact import parse_exactly, read_table
from synthgate.errors import InputError
from synthgate.io.reading import open_table
from synthgate.io.writing import write_table
from tests.io.samples import TABLE


def test_a_workbook_with_a_title_an_empty_row_and_a_margin(tmp_path):
    book = openpyxl.Workbook()
    first, second = TABLE.with_columns(tiny=1.25e-12, at=time(9, 30)).rows()
    for row in (["Customers"], [], [*TABLE.columns, "tiny", "at"], first, [], second):
        book.active.append([None, *row])
    book.create_sheet("other").append(["a", "b"])
    book["other"].append([1, "007"])
    book.save(path := tmp_path / "table.xlsx")

    assert_frame_equal(read_table(path), TABLE.with_columns(tiny=1.25e-12, at=time(9, 30)))
    assert read_table(path)["tiny"][0] == 1.25e-12
    assert read_table(path, {"input": {"sheet": "other"}}).rows() == [(1, "007")]
    with pytest.raises(InputError, match="Did you mean 'other'"):
        read_table(path, {"input": {"sheet": "others"}})


def test_a_note_beside_one_column_is_not_a_header(tmp_path):
    book = openpyxl.Workbook()
    for row in (["job"], ["cook"], ["falconer", "retired"], ["cook"], ["nurse"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert open_table(tmp_path / "t.xlsx", strict=True).names == ["job"]


@pytest.fixture
def book(tmp_path):
    def save(*sheets, change=lambda sheet: None):
        made = openpyxl.Workbook()
        for number, rows in enumerate(sheets):
            sheet = made.create_sheet(f"s{number}") if number else made.active
            for row in rows:
                sheet.append(row)
        change(made.active)
        made.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return save


def cells(path, spec=None):
    return open_table(path, spec, strict=True).collect()


JOBS = [["job", "town"], *([["cook", "Ulm"], ["nurse", "Linz"], ["clerk", "Bern"]] * 10)]


@pytest.mark.parametrize("margin", [0, 2])
@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("note", [(32, 60), (32, 1), (900, 60)])
def test_a_note_changes_no_other_row(book, margin, width, note):
    rows = [[None] * margin + row[:width] for row in JOBS]
    plain = cells(book(rows))
    noted = cells(book(rows, change=lambda sheet: sheet.cell(*note, "checked")))
    assert plain.columns == JOBS[0][:width]
    assert_frame_equal(noted[:30], plain)
    assert noted.height == 30 + (note[1] == margin + 1)


def test_a_column_with_no_name_is_refused_unless_it_numbers_the_rows(book):
    with pytest.raises(InputError, match=r"Column C .* 15 cells but no name"):
        read_table(book([[*row, "x" if n % 2 else None] for n, row in enumerate(JOBS)], []))
    with pytest.raises(InputError, match=r"Column A .* 30 cells but no name"):
        read_table(book([[n % 7 + 1 if n else None, *row] for n, row in enumerate(JOBS)]))
    numbered = book([[n or None, *row] for n, row in enumerate(JOBS)])
    assert read_table(numbered).rows() == [*map(tuple, JOBS[1:])]


@pytest.mark.parametrize("sheets", [(JOBS, JOBS[:9]), ([["key", "means"], ["job", "work"]], JOBS)])
def test_a_sheet_that_may_hold_the_table_is_not_passed_over(book, sheets):
    with pytest.raises(InputError, match="The sheet 's1'"):
        read_table(path := book(*sheets))
    assert read_table(path, {"input": {"sheet": "s1"}}).height == len(sheets[1]) - 1


def test_the_only_sheet_of_a_second_table_is_read_whatever_its_name(book):
    assert read_table(book(JOBS), {"input": {"sheet": "data"}}).height == 30


def test_cells_merged_downward_give_the_value_shown(book):
    def merge(sheet):
        for cells in ("A2:A4", "A5:A6", "B5:B6", "A7:A9"):
            sheet.merge_cells(cells)

    rows = [["ward", "n"], ["a", 1], [None, 2], [None, 3], ["b", 4], [], ["c", 5]]
    expected = [("a", 1), ("a", 2), ("a", 3), ("b", 4), ("c", 5)]
    assert read_table(book(rows, change=merge)).rows() == expected


@pytest.mark.parametrize("is_1904", [False, True])
def test_dates_times_and_durations_in_either_epoch(book, is_1904):
    def set_epoch(sheet):
        if is_1904:
            sheet.parent.epoch = MAC_EPOCH

    short, long = timedelta(minutes=70), timedelta(hours=25, minutes=10)
    rows = [
        (date(2030, 3, 4), datetime(2030, 3, 4, 5, 6, 7, 250_000), time(9, 30), short, long),
        (date(1904, 1, 2), datetime(2030, 3, 5), time(0, 0), timedelta(0), -short),
    ]
    path = book([["day", "at", "clock", "short", "long"], *rows], change=set_epoch)
    assert read_table(path).rows() == rows


def test_durations_and_codes_are_written_as_cells_of_their_kind(book, tmp_path):
    rows = [(timedelta(minutes=50 * n), n + 100 if n % 3 else "N") for n in range(60)]
    path = book([("took", "income"), *rows])
    write_table(
        [read_table(path)], out := tmp_path / "o.xlsx", parse_exactly(open_table(path)).types
    )
    assert list(openpyxl.load_workbook(out).active.values)[1:] == rows


def test_an_impossible_duration_is_refused(book):
    def spoil(sheet):
        sheet.cell(2, 2, 1e12).number_format = "[h]:mm"

    with pytest.raises(InputError, match="formatted as a duration"):
        read_table(book(JOBS, change=spoil))


def ods(path, *rows):
    spaces = "".join(
        f' xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table")
    )
    body = "".join(f"<table:table-row><table:table-cell {row}/></table:table-row>" for row in rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content{spaces}><table:table table:name="s">{body}</table:table>'
            "</office:document-content>",
        )
    return path


def test_an_open_document_gives_durations_and_refuses_merges(tmp_path):
    header = 'office:value-type="string" office:string-value="took"'
    rows = [f'office:value-type="time" office:time-value="PT{h}H10M00S"' for h in ("25", "05")]
    took = read_table(ods(tmp_path / "t.ods", header, *rows))["took"]
    assert took.to_list() == [timedelta(hours=hours, minutes=10) for hours in (25, 5)]
    with pytest.raises(InputError, match="merged downward"):
        read_table(ods(tmp_path / "t.ods", header, rows[0] + ' table:number-rows-spanned="2"'))


def test_no_rows_stay_in_the_temporary_folder_when_writing_stops(tmp_path, monkeypatch):
    def frames():
        yield pl.DataFrame({"job": ["cook"]})
        raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        write_table(frames(), tmp_path / "t.xlsx", {})
    assert not list(tmp_path.iterdir())


def test_behind_a_sheet_of_notes_the_advice_names_the_table(book):
    with pytest.raises(InputError, match='sheet = "s1"'):
        read_table(book([["Read me"], ["Exported on Monday"]], JOBS))
