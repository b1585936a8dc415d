"""A real release, replayed from neighbouring files with the same answers from every mechanism.

Either a file is refused before anything is spent, or each exact statistic is within its stated
sensitivity of the first run's and all that is written is identical. Otherwise something depends on
the rows by some way other than a mechanism. `TEST_SEED` draws other tables and other odd rows.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.codec.cells import NumberCells
from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.errors import InputError
from synthgate.generators.events import irregular
from synthgate.privacy.curator import Account, Curator
from synthgate.privacy.units import Coins
from synthgate.spec import load_spec
from synthgate.spec.policy import LINK_METRICS
from tests.privacy.file_formats import FORMATS
from tests.privacy.odd_rows import (
    DECLARED,
    PLACES,
    UNIT_COLUMN,
    every_odd_cell,
    odd_row,
    odd_unit,
    ordinary_table,
    pick,
    place_in,
)
from tests.privacy.replay import (
    LeakError,
    Reading,
    Recording,
    published,
    require,
    shrink_partitions,
)
from tests.seeded_noise import stream

ROWS = 1_000
# It is meant to pass, so that there are rows to compare, but to name the worst pair on the way.
POLICY = {
    "tolerances": {
        "tv": 1,
        "w1": 10,
        "pair_tv": 0.01,
        "mmd": 2,
        "impossible": 1,
        "ties": 9,
        "covg": 0,
        "n_eff": 0,
    }
    | dict.fromkeys(LINK_METRICS, 9),
    "severity": {"pair_tv": "info"},
    "input": {"rows_are_data": True},
}


@dataclass
class Replay:
    """A release of one table, which others are then held to."""

    form: object
    table: object
    folder: object
    settings: dict = field(default_factory=dict)

    def __post_init__(self):
        declared = {name: DECLARED[name] for name in self.table.columns if name in DECLARED}
        self.by_unit = UNIT_COLUMN in self.table.columns
        privacy = {"unit": UNIT_COLUMN, "max_rows": 2} if self.by_unit else {"unit": "row"}
        self.spec = (
            POLICY | self.settings | {"columns": declared, "privacy": privacy | {"epsilon": 10}}
        )
        if {"job", "owner"} <= {*self.table.columns}:
            self.spec["rules"] = {"combinations": [{"columns": ["job", "owner"]}]}
            self.spec["tolerances"] = POLICY["tolerances"] | {"strata": {"owner": {"tv": 1}}}
        self.coins, self.first = Coins.seeded(0), Recording()
        path = self.form.saved(self.table, self.folder)
        self.reading = Reading.of(path, load_spec(self.spec))
        self.expected = self._published(path, self.reading, None, self.first)
        assert any(name.startswith("synthetic.") for name in self.expected)

    def _published(self, path, reading, added, recording):
        with reading.coupled(self.coins, added):
            return published(path, self.folder, recording, spec=self.spec, rows=200)

    def of(self, table, units=1):
        """Which of the fit and the gate moved. It raises InputError if the table is refused."""
        path, recording = self.form.saved(table, self.folder), Recording(self.first, units)
        reading = Reading.of(path, load_spec(self.spec))
        added = reading.added_to(self.reading, len(table.rows) - len(self.table.rows))
        found = self._published(path, reading, added, recording)
        differing = {name for name, _ in found.items() ^ self.expected.items()}
        require(not differing, f"these files differ: {differing}")
        return {"gate" if each.startswith("gate") else "fit" for each in recording.moved}

    def with_odd_unit(self, rng, kind, where):
        rows = (
            odd_unit(rng, self.table, kind, 7) if self.by_unit else [odd_row(rng, self.table, kind)]
        )
        places = [place_in(rng, self.table, where, self.reading.heights) for _ in rows]
        return self.table.with_rows(rows, places)


STORED = "age pay owner joined seen born"
CASES = [
    ("csv", "row", "job owner age pay"),
    ("spaced", "person", "job owner colour income"),
    ("tsv", "person", "age joined ticket"),
    ("gzip", "row", "pay seen stay sender"),
    ("utf-16", "row", "town income stay born"),
    ("json lines", "row", "dose sender seen_by"),
    ("parquet", "row", STORED),
    ("parquet folder", "person", STORED),
    ("workbook", "row", "dose joined born"),
]


def replay_odd_rows(folder, name, unit, columns, **settings):
    rng, form = stream(f"{name} {columns}"), FORMATS[name]
    rows_per_unit = 2 if unit == UNIT_COLUMN else None
    table = ordinary_table(rng, columns.split(), ROWS, rows_per_unit=rows_per_unit)
    replay = Replay(form, table, folder, settings)

    def moved(kind):
        with suppress(InputError):
            return replay.of(replay.with_odd_unit(rng, kind, pick(rng, PLACES)))

    assert next(filter(None, map(moved, rng.permutation(form.kinds))), None)

    odd = every_odd_cell(table, is_typed="extreme" in form.kinds)
    assert replay.of(table.with_rows(odd, rng.integers(ROWS, size=len(odd))), len(odd)) == {
        "fit",
        "gate",
    }
    return replay


@pytest.mark.parametrize(("name", "unit", "columns"), CASES)
def test_odd_rows_move_each_statistic_within_its_sensitivity_and_nothing_else(
    tmp_path, monkeypatch, name, unit, columns
):
    shrink_partitions(monkeypatch, 3_000)
    replay = replay_odd_rows(tmp_path, name, unit, columns, generator={"histories": name == "tsv"})
    events = json.loads(replay.expected["manifest.synth.json"])["privacy"]["events"]
    assert len(events) == len(replay.first.calls)
    assert len({event["mechanism"] for event in events}) >= 4
    assert sg.privacy_accounting(events, delta=1e-9).eps_total <= 10


def test_an_odd_event_moves_the_gaps_within_their_sensitivity(tmp_path, monkeypatch):
    """Each event is placed within its tick by a draw of its own. Here all draws are equal."""
    gaps, dither = irregular.rescaled_gaps, SimpleNamespace(random=partial(np.full, fill_value=0.5))
    monkeypatch.setattr(irregular, "rescaled_gaps", lambda *a: gaps(*a[:-2], dither, a[-1]))
    case = "parquet", "row", "seen job"
    replay = replay_odd_rows(tmp_path, *case, time={"column": "seen"})
    assert any("gaps" in event.purpose for event, _, _ in replay.first.calls)


def replay_copies(folder, copies=9_000):
    """Copies of a row use up the whole bound, so any other row that they move exceeds it."""
    rng = stream("copies")
    table = ordinary_table(rng, ["dose", "job", "pay", "seen"], ROWS)
    replay = Replay(FORMATS["csv"], table, folder)
    row = [300.0, *table.rows[0][1:]]
    return replay.of(table.with_rows([row] * copies, [ROWS] * copies), copies)


def test_the_number_of_rows_decides_nothing(tmp_path):
    assert replay_copies(tmp_path) == {"fit", "gate"}


def test_the_replay_notices_rounding_that_the_number_of_rows_picks(tmp_path, monkeypatch):
    pieces = NumberCells.pieces

    def either(cells, numbers):
        is_nudged = numbers.size > 3_001 and numbers.dtype.kind == "f"
        return pieces(cells, numbers + 1e-9 if is_nudged else numbers)

    monkeypatch.setattr(NumberCells, "pieces", either)
    with pytest.raises(LeakError, match="a statistic moved"):
        replay_copies(tmp_path)


def test_the_replay_notices_a_crash_on_a_timestamp_off_the_calendar(tmp_path, monkeypatch):
    monkeypatch.setattr("synthgate.data.types.null_outside_calendar", lambda values: values)
    with pytest.raises(LeakError, match="broke after the spend: Panic"):
        replay_odd_rows(tmp_path, "parquet", "row", "age seen")


def test_the_replay_notices_a_sensitivity_that_is_understated():
    def measured(rows, recording):
        source = Source.of(pl.DataFrame({"row": range(rows)}), {})
        curator = Curator(Dataset.of(source), Account("training", rho=1.0))
        measure = recording.listening_to("measure")
        measure(curator, curator.tabulate(len), lambda m: [m, m], sensitivity=1, rho=1, purpose="")
        return recording

    with pytest.raises(LeakError, match=r"moved by 1\.41"):
        measured(11, Recording(measured(10, Recording())))
