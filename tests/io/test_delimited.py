"""One parser reads delimited text, and no row changes the header or another row."""

import csv
import gzip
import io
import random

import pytest

from synthgate.discovery.types.exact import read_table
from synthgate.errors import InputError
from synthgate.io import blocks
from synthgate.io.header import find_header
from synthgate.io.reading import open_table
from synthgate.spec.document import load_spec

both_ways = pytest.mark.parametrize("strict", [True, False])


def cells(path, strict=False, **settings):
    table = open_table(path, load_spec({"input": settings}), strict=strict).collect()
    return table.columns, [tuple(cell and cell.strip() for cell in row) for row in table.rows()]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 300)
    monkeypatch.setattr(blocks, "_PIECE_CHARS", 50)


@pytest.mark.parametrize(
    ("name", "encoding", "ending"),
    [("t.csv", "utf-8", "\n"), ("t.csv", "utf-16", "\r\n"), ("t.csv.gz", "utf-8-sig", "\r")],
)
def test_any_cells_are_read_as_python_wrote_them(saved, small_blocks, name, encoding, ending):
    rng, text = random.Random(0), io.StringIO(newline=ending)
    signs = 'abcdefgh ,,""\n\0é😀\ufeff'
    rows = [
        ["x" + "".join(rng.choices(signs, k=rng.randint(0, 40))) for _ in range(rng.randint(1, 3))]
        for _ in range(300)
    ]
    csv.writer(text, lineterminator="\n").writerows([["a", "b", "c"], *rows])
    data = text.getvalue().encode(encoding)
    path = saved(gzip.compress(data) if name.endswith("gz") else data, name)
    source = open_table(path, load_spec({"input": {"line_breaks": True}}))
    assert len(source.partitions) > 20
    assert source.collect().rows() == [(*row, None, None)[:3] for row in rows]


def test_a_pass_over_gzip_unpacks_it_once(saved, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 40_000)
    text = "a,b\n" + "".join(f"{n},é\n" for n in range(100_000))
    source = open_table(saved(gzip.compress(text.encode(), 1), "t.csv.gz"))
    tell, places = gzip.GzipFile.tell, []
    monkeypatch.setattr(gzip.GzipFile, "tell", lambda file: places.append(tell(file)) or places[-1])
    assert sum(load().height for load in source.partitions) == 100_000
    assert len(source.partitions) > 15
    assert places == sorted(places)
    assert places[-1] == len(text.encode())


def test_an_empty_row_means_the_same_beside_a_quoted_cell(saved):
    text = "age, job, region\n" + "30, nurse, south\n, , \n,,\n\n" * 50
    assert cells(saved(text))[1] == [("30", "nurse", "south")] * 50
    rows = cells(saved(text + '40, "cook, head", north\n"",,\n'))[1]
    assert rows == [("30", "nurse", "south")] * 50 + [
        ("40", "cook, head", "north"),
        ("", None, None),
    ]


def test_spaces_before_a_quote_are_skipped_only_outside_a_cell(saved):
    rows = cells(saved('a,b,c\n1, "x, y"\n2,"said, ""no"", """,3\n'))[1]
    assert rows == [("1", "x, y", None), ("2", 'said, "no", "', "3")]


def test_short_rows_keep_their_place_in_a_long_block(saved):
    rows = [(str(n), None if n % 50_000 == 7 else "x") for n in range(150_000)]
    assert (
        cells(saved("a,b\n" + "".join(",".join(filter(None, r)) + "\n" for r in rows)))[1] == rows
    )


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("1,2,3,4", "Line 103 .* 4 cells"),
        ('1,"open,3\n4,"x",6', "Line 103 .* quote"),
        ('1,"5" pipe,3', "Line 103 .* quote"),
        ('1,2,"open', "Line 103 .* quote"),
    ],
)
def test_a_fault_names_its_line_below_cells_of_several_lines(saved, small_blocks, last, message):
    with pytest.raises(InputError, match=message):
        cells(saved("a,b,c\n\n" + '1,"two\nlines",3\n' * 50 + last + "\n"))


def test_two_stray_quotes_do_not_take_in_the_rows_between(saved):
    path = saved('n,size,m\n1,"5 pipe,2\n3,bolt,4\n5,6",7\n')
    with pytest.raises(InputError, match=r"lines 2 to 4 .* line_breaks = true"):
        cells(path)
    assert cells(path, line_breaks=True)[1] == [("1", "5 pipe,2\n3,bolt,4\n5,6", "7")]
    with pytest.raises(InputError, match="lines 1 to 2"):
        cells(saved('who,"size\nAnn,tall"\nBo,short\n'))
    assert cells(saved('who,"mass\n(kg)"\nAnn,60\n'))[0] == ["who", "mass\n(kg)"]


def test_a_footer_is_counted_in_records_across_blocks(saved, small_blocks):
    footer = '"Note\non two lines"\n' + "\n" * 400 + "Source: us, 2030, table 3\n,\n"
    assert cells(saved("a,b\n" + "1,2\n" * 99 + footer), skip_footer=2)[1] == [("1", "2")] * 99
    assert cells(saved("a,b\n1,2\n"), skip_footer=3)[1] == []


PEOPLE = [("34", "head cook", "1.5"), ("7", "NA", "20.25"), ("51", "nurse", "3")]


@pytest.mark.parametrize(
    "text",
    [
        'age job pay\n34 "head cook" 1.5\n7 NA 20.25\n51 nurse 3\n',
        '"age" "job" "pay"\n34 "head cook" 1.5\n7 NA 20.25\n51 "nurse" 3\n',
        ' age         job   pay\n  34 "head cook"   1.5\n   7       NA 20.25\n  51 nurse     3 \n',
    ],
)
def test_a_txt_file_may_be_separated_by_spaces(saved, text):
    assert cells(saved(text, "t.txt"), strict=True) == (["age", "job", "pay"], PEOPLE)


def test_a_missing_cell_moves_no_other_between_spaces(saved):
    text = "a b c\n" + "1 2 3\n" * 9
    assert cells(saved(text + "4  6\n", "t.txt"))[1][-1] == ("4", None, "6")
    with pytest.raises(InputError, match=r"Line 11 .* NA"):
        cells(saved(text + "4     6\n", "t.txt"))


def test_the_row_names_of_r_are_refused_with_a_remedy(saved):
    path = saved('"a" "b"\n"1" 5 "x"\n"2" 6 "y"\n', "t.txt")
    with pytest.raises(InputError, match="row names"):
        cells(path)
    rows = cells(path, separator=" ", skip_rows=1, names=["row", "a", "b"])[1]
    assert rows == [("1", "5", "x"), ("2", "6", "y")]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("blood pressure", "120"),
        ("full name", "Ann Lee"),
        ("dose given", "5 mg"),
        ("seen at", "2030-01-02 10:30"),
        ("date of birth", "4 March 2030"),
    ],
)
def test_one_name_with_a_space_is_never_cut(saved, name, value):
    table, body = ([name], [(value,)] * 4), f"\n{value}" * 4
    assert cells(saved(name + body)) == cells(saved(f'"{name}"' + body, "t.txt")) == table
    with pytest.raises(InputError, match="double quotes"):
        cells(saved(name + body, "t.txt"))


@pytest.mark.parametrize(
    ("text", "name"), [("a b c\n1 x 3\n4 y 6\n", "t.csv"), ("Survey\na b\n1 2\n3 4\n", "t.txt")]
)
def test_a_table_of_spaces_is_not_taken_for_one_column(saved, text, name):
    with pytest.raises(InputError, match='separator = " "'):
        cells(saved(text, name))


@both_ways
@pytest.mark.parametrize("header", ["Who,,,Age", "Who,,Age,", "Who,,,"])
def test_a_row_of_words_below_merged_cells_names_nothing(saved, strict, header):
    path = saved(f"{header}\nAnn,Lee,Paris,old\nBo,Chan,Rome,young\nCy,Roe,Oslo,old\n")
    with pytest.raises(InputError, match=r"merged cells|may be the header"):
        cells(path, strict)


def test_the_padding_of_a_sheet_does_not_move_the_header():
    rows = [["a", "b", "", "c"], ["w", "x", "y", "z"], ["1", "2", "3", "4"]]
    noted = [row + [""] * 8 for row in rows] + [["1", *[""] * 10, "note"]]
    settings = load_spec(None).input
    assert find_header(rows, settings, "") == find_header(noted, settings, "") == 0


def test_a_column_of_decimal_commas_takes_no_row_for_its_header(saved):
    assert cells(saved("dose\n1,5\n \n \n2,5\n"))[0] == ["dose"]
    with pytest.raises(InputError, match="may be the header"):
        cells(saved("dose\nnot,given\n1,5\n \n \n2,5\n"))


def test_with_no_header_no_row_tips_the_separator(saved):
    assert read_table(saved("x;1\ny;2\n"), {"input": {"names": ["a", "b"]}})["b"].sum() == 3
    with pytest.raises(InputError, match="set separator"):
        cells(saved("x;1\ny;2\nz;3\nx,1\ny,2\n"), names=["a", "b"])


HEADS = ["a,b", "a;b;c", "who", "who", "Title\na,b", "Title\n\na;b", "# Note, x\na,b,c", "a b"]
ROWS = [
    *("Ann", "7", "", " ", ",", ";;", '"",', "x,y", "x,1", "1,5", "x;y", "x;1", "x;1,5", "x;y;2"),
    *(
        "x,y,z",
        "x,y,3",
        '"x,y"',
        '"x',
        '5" x',
        'x, "y, z"',
        "x y",
        "1 2",
        "# x",
        "x|y",
        "\ufeffx,1",
    ),
]


@both_ways
def test_accepted_neighbours_have_the_same_names_and_other_rows(saved, strict):
    def read(head, rows):
        try:
            return cells(saved("".join(f"{line}\n" for line in [head, *rows]), name), strict)
        except InputError:
            return None

    rng, compared = random.Random(strict), 0
    for _ in range(120):
        head, name = rng.choice(HEADS), rng.choice(["t.csv", "t.txt"])
        rows = rng.choices(rng.sample(ROWS, 2), k=rng.randint(1, 6))
        at = rng.choice([0, len(rows), rng.randrange(len(rows))])
        more = [*rows[:at], rng.choice(ROWS), *rows[at:]]
        if (before := read(head, rows)) and (after := read(head, more)):
            assert after[0] == before[0], (head, rows, more)
            fewer = [after[1][:i] + after[1][i + 1 :] for i in range(len(after[1]) + 1)]
            assert before[1] in fewer, (head, rows, more)
            compared += 1
    assert compared > 25
