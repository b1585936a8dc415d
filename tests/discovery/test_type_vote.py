"""The noisy vote finds the exact types, and no one row can change what it finds."""

import math
from collections import Counter

import numpy as np
import polars as pl
import pytest

from synthgate.data.dataset import Dataset
from synthgate.data.parsing import parse_frame
from synthgate.data.source import Source
from synthgate.data.text.dates import CODINGS
from synthgate.data.types import ColumnType
from synthgate.discovery.types import evidence
from synthgate.discovery.types.evidence import ANSWERS, ROWS, count_answers
from synthgate.discovery.types.exact import check_readable, parse_exactly, vote_noise
from synthgate.discovery.types.inference import discover_types
from synthgate.errors import InputError
from synthgate.io.reading import open_table
from synthgate.privacy.curator import Account, Curator, Frequent
from synthgate.spec.document import load_spec

RHO = 0.004
SPEC = load_spec(None)
ODD_CELLS = [
    *("N/A", "", " 7 ", "007", "1.234", "1,234", "1.234,56", "$5", "1e-30", "9" * 30, "inf", "x"),
    *("3.14159", "03/04/2030", "13/04/2030", "2030-02-30", "9999-12-31", "4 May 30", "20300131"),
    *("2030-01-01T10:00:00.123456789+05:30", "1/2/2030 1:05 pm", "10:00", "Y", "TRUE", "１２"),
    *("25:10:00", "-1 days +23:00:00", "99999999:59", "9" * 400, "+30", "V58", "'=1", "3/14/55"),
    *("01312030", "20300131.0", "20300100", "203001", "20300131235959", "0", "\x1f12", "\x1c5:10"),
]


def cells(rows=6_000):
    rng = np.random.default_rng(0)
    days = pl.Series(rng.integers(0, 20_000, rows), dtype=pl.Int32).cast(pl.Date)
    minutes = pl.Series(rng.integers(0, 10**7, rows) * 60 * 10**6).cast(pl.Datetime("us"))
    return pl.DataFrame(
        {f"count{i}": rng.integers(0, 100, rows).astype(str) for i in range(5)}
        | {f"level{i}": rng.choice(["a", "b", "NA"], rows) for i in range(4)}
        | {
            "price": [f"{x:.2f}" for x in rng.random(rows) * 100],
            "code": [f"{x:05}" for x in rng.integers(0, 30_000, rows)],
            "paid": rng.choice(["Yes", "No", ""], rows),
            "rare": np.where(rng.random(rows) < 0.15, "5", ""),
            "day": days.dt.to_string("%d/%m/%Y"),
            "at": minutes.dt.to_string("%Y-%m-%d %H:%M:%S"),
        }
    )


def opened(frame, tmp_path, spec=SPEC):
    frame.write_csv(tmp_path / "t.csv")
    return open_table(tmp_path / "t.csv", spec, strict=True)


def vote(source, spec=SPEC, budget=1.0):
    curator = Curator(Dataset.of(source), Account("training", budget))
    return discover_types(curator, spec, RHO), curator.account.events


def test_the_vote_finds_the_exact_types_whatever_one_row_holds(tmp_path):
    table = cells()
    exact = parse_exactly(opened(table, tmp_path)).types
    odd = dict.fromkeys(table.columns, "0.123") | {
        "count0": "007",
        "count1": "unknown",
        "day": "04/13/2030",
        "at": "2030-01-01T10:00:01.5+01:00",
    }
    types, events = vote(opened(pl.concat([pl.DataFrame([odd]), table]), tmp_path))
    assert types == exact
    assert 0 < math.fsum(event.rho for event in events) <= RHO * (1 + 1e-12)


def test_without_privacy_the_vote_is_exact(tmp_path):
    source = opened(cells(30), tmp_path)
    assert vote(source, budget=math.inf) == (parse_exactly(source).types, [])


def test_stored_floats_and_timestamps_vote_on_their_precision():
    rng = np.random.default_rng(1)
    table = pl.DataFrame(
        {
            "cents": np.append(rng.random(3_000).round(2), 0.123456),
            "whole": rng.integers(0, 90, 3_001).astype(float),
            "free": rng.random(3_001),
            "at": pl.Series(np.append(np.arange(3_000) * 3_600_000, 1)).cast(pl.Datetime("ms")),
        }
    )
    types, _ = vote(open_table(table))
    assert (types["cents"].decimals, types["free"].decimals) == (2, None)
    assert (types["whole"].dtype, types["whole"].decimals) == (pl.Float64, 0)
    assert types["at"].resolution == 3_600


def test_nothing_is_spent_on_types_that_are_stored_or_declared(tmp_path):
    stored = pl.DataFrame({"a": [1], "b": ["x"], "c": [True]})
    assert vote(open_table(stored.cast({"a": pl.Int16, "b": pl.Categorical})))[1] == []
    declared = {"a": {"type": "integer"}, "b": {"levels": ["x"]}, "c": {"format": "%Y%m%d"}}
    spec = load_spec({"columns": declared})
    table = pl.DataFrame({"a": [1], "b": ["x"], "c": [20300131]})
    assert vote(opened(table, tmp_path, spec), spec)[1] == []


def random_cells(rng, rows):
    return pl.DataFrame({"x": rng.choice(ODD_CELLS, rows).tolist()}, schema={"x": pl.String})


def test_a_cell_gives_at_most_one_listed_answer_to_a_question_whatever_its_neighbours():
    alone = {cell: count_answers(pl.DataFrame({"x": [cell]}), {"x": None}) for cell in ODD_CELLS}
    for counts in alone.values():
        answers = [key for key in counts.elements() if key != ROWS]
        assert all(answer in ANSWERS[question] for _, question, answer in answers)
        assert len({question for _, question, _ in answers}) == len(answers)
    for seed in range(10):
        frame = random_cells(np.random.default_rng(seed), 30)
        assert count_answers(frame, {"x": None}) == sum(
            (alone[cell] for cell in frame["x"]), Counter()
        )


def test_a_cell_parses_the_same_whatever_its_neighbours(tmp_path):
    frame = pl.DataFrame({"x": ODD_CELLS})
    others = [
        ColumnType("duration"),
        ColumnType("date").with_spelling(format="%m/%d/%y", latest_year=2000),
    ]
    others += [ColumnType("datetime").with_spelling(format=coding) for coding in CODINGS]
    for column in [*set(parse_exactly(opened(cells(50), tmp_path)).types.values()), *others]:
        alone = [parse_frame(row, {"x": column}) for row in frame.iter_slices(1)]
        assert parse_frame(frame, {"x": column}).equals(pl.concat(alone))


def test_a_row_adds_at_most_one_to_each_search_for_codes(monkeypatch):
    """Its words in several columns must not all count in the one search that those share."""
    asked = []

    def frequent(self, sealed, key_counts, **cost):
        asked.append(key_counts(sealed._summary)["count"].sum())
        return Frequent({}, 1.0)

    monkeypatch.setattr(Curator, "frequent", frequent)
    numbers = [str(n) for n in range(1_000, 4_000)]
    rows = pl.DataFrame({name: [*numbers, "word"] for name in "abc"})
    curator = Curator(
        Dataset.of(Source.of(rows, dict.fromkeys("abc"))), Account("training", 1.0, 1e-9)
    )
    discover_types(curator, SPEC, RHO)
    assert asked == [1]


@pytest.mark.parametrize(
    "days",
    [
        ["01/04/2030"] * 3_000 + ["13/04/2030"],
        ["13/04/2030"] * 50,
    ],
)
def test_a_date_order_that_the_vote_would_miss_is_refused_before_the_spend(tmp_path, days):
    table = pl.DataFrame({"day": days, "k": "a"})
    source = opened(table, tmp_path)
    check_readable(source)
    with pytest.raises(InputError, match="day_first"):
        check_readable(source, noise=vote_noise(2, RHO))
    check_readable(source, load_spec({"input": {"day_first": True}}), noise=1)


@pytest.mark.parametrize("most_waiting", [20, 10**6])
def test_answers_over_partitions_add_up(monkeypatch, most_waiting):
    monkeypatch.setattr(evidence, "_MOST_WAITING", most_waiting)
    frame, types = pl.DataFrame({"x": [*ODD_CELLS, *ODD_CELLS[::2]]}), {"x": None}
    first, *others = (evidence.CellTally.of(part, types) for part in frame.iter_slices(15))
    assert sum(others, first).answers() == count_answers(frame, types)
