"""Of two files that differ by one unit, one is refused, or all other rows are read alike.

This is the part of the promise that needs no model, so it is tried on many more files than
test_neighbours.py can release. `TEST_SEED` draws other ones.
"""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl
import pytest

from synthgate.data.parsing import parse_frame
from synthgate.discovery.types.exact import check_readable
from synthgate.errors import InputError
from synthgate.io import dialect
from synthgate.io.formats import delimited, workbook
from synthgate.privacy.units import Coins
from synthgate.spec import load_spec
from synthgate.workflow.checks.units import require_distinct_units
from tests.privacy import odd_rows
from tests.privacy.file_formats import FORMATS
from tests.privacy.odd_rows import ODD_UNIT, PLACES, UNIT_COLUMN, pick
from tests.privacy.replay import LeakError, Reading, added_rows, shrink_partitions
from tests.seeded_noise import stream
from tests.support import sides, with_units_of

MAX_ROWS = 2
# For each `unit_spelling`, the ways in which one more person may be written. p0 is in the table.
SPELLINGS = {
    None: [[ODD_UNIT, f" {ODD_UNIT}"], ["P0"], [None]],
    "exact": [["P0"], ["7", "7.0"], [None]],
    "loose": [[ODD_UNIT, ODD_UNIT.upper()], ["007", "7"], [None]],
}


def drawn_table(rng, layout, is_words):
    choices, width = (odd_rows.WORDS, 4) if is_words else (odd_rows.COLUMNS, rng.integers(1, 5))
    table = odd_rows.ordinary_table(
        rng,
        rng.choice(list(choices), width, replace=False).tolist(),
        pick(rng, [3, 8, 70]),
        rows_per_unit=None if is_words else pick(rng, [None, 3]),
        empty_share=pick(rng, [0, 0.2]),
    )
    return odd_rows.LAYOUTS[layout](table)


@dataclass
class Base:
    """A table that was accepted, and what became of its rows."""

    form: object
    table: object
    folder: object
    rng: np.random.Generator

    def __post_init__(self):
        self.by_unit = UNIT_COLUMN in self.table.columns
        privacy = {
            "unit": UNIT_COLUMN,
            "unit_spelling": pick(self.rng, list(SPELLINGS)),
            "drop_rows_without_unit": pick(self.rng, [True, True, False]),
        }
        self.spec = load_spec(
            {"input": self.table.settings, "privacy": privacy if self.by_unit else {}}
        )
        self.coins = Coins(self.rng.bytes(32))
        self.reading = Reading.of(self.form.saved(self.table, self.folder), self.spec)
        self.types = self._checked(self.reading)
        self.sides = self._sides(self.reading)

    def _checked(self, reading):
        """The exact checks that a run makes before it spends."""
        if self.by_unit:
            if UNIT_COLUMN not in reading.source.names:
                raise InputError("--unit names no column")
            require_distinct_units(reading.source, UNIT_COLUMN, self.spec.privacy)
        return check_readable(reading.source, self.spec, noise=1)

    def _sides(self, reading, added=None):
        """The parsed rows that each curator would hold."""
        source = replace(reading.source, partitions=tuple(frame.clone for frame in reading.frames))
        with reading.coupled(self.coins, added, pick(self.rng, [0, 2**63])):
            if self.by_unit:
                limits = self.coins, MAX_ROWS, self.spec.privacy
                source = with_units_of(source, UNIT_COLUMN, *limits)
            found = [parse_frame(side.collect(), self.types) for side in sides(source, self.coins)]
        # Units are regrouped into as many partitions as the file has. No statistic sees an order.
        return [rows.sort(pl.all()) for rows in found] if self.by_unit else found

    def odd_unit(self, kind):
        if not self.by_unit:
            return [odd_rows.odd_row(self.rng, self.table, kind)]
        # One person may fill all the rows that a reader looks at first.
        rows = 3 if kind == "huge" else pick(self.rng, [3, 3, 3, 3, 3, 300])
        spellings = pick(self.rng, SPELLINGS[self.spec.privacy.unit_spelling])
        return odd_rows.odd_unit(self.rng, self.table, kind, rows, spellings)

    def compare(self, rows, where):
        """Raises InputError if the neighbour is refused, and LeakError if it is read otherwise."""
        place = odd_rows.place_in(self.rng, self.table, where, self.reading.heights)
        neighbour = self.table.with_rows(rows, [place] * len(rows))
        other = Reading.of(self.form.saved(neighbour, self.folder), self.spec)
        try:
            sides = self._sides(other, other.added_to(self.reading, most=len(rows)))
            most = min(len(rows), MAX_ROWS)
            moved = [added_rows(*pair, most).any() for pair in zip(self.sides, sides, strict=True)]
            if all(moved):
                raise LeakError("one unit is on both sides")
        except LeakError as leak:
            self._checked(other)
            leak.add_note(
                f"{len(rows)} × {rows[0]!r:.200} before row {place} of {len(self.table.rows)}, "
                f"under {self.table.above}"
            )
            raise


def accepted_tables(rng, form, folder):
    """At most one in each layout. A header with gaps is hardest to tell from rows of words."""
    for layout in form.layouts:
        has_gaps = layout in ("merged header", "unnamed index")
        for is_words in (has_gaps or rng.random() < 0.1, False):
            try:
                yield Base(form, drawn_table(rng, layout, is_words), folder, rng)
                break
            except InputError:
                continue


def outcomes(name, folder):
    """How many tables and neighbours were accepted and refused."""
    rng, form, seen = stream(name), FORMATS[name], Counter()
    for base in accepted_tables(rng, form, folder):
        seen["tables"] += 1
        is_words = {*base.table.columns} <= {*odd_rows.WORDS}
        choices = [PLACES[:1], PLACES[1:]] if is_words else [PLACES]
        for kind, places in product(form.kinds, choices):
            try:
                base.compare(base.odd_unit(kind), pick(rng, places))
                seen["accepted"] += 1
            except InputError:
                seen["refused"] += 1
    return seen


@pytest.fixture(autouse=True)
def _several_partitions(monkeypatch):
    shrink_partitions(monkeypatch, 150)


@pytest.mark.parametrize("name", FORMATS)
def test_one_unit_changes_no_other_row(name, tmp_path):
    seen = outcomes(name, tmp_path)
    assert seen["tables"] >= 2
    assert seen["accepted"] > seen["refused"]


def test_a_quote_left_open_does_not_turn_a_title_into_the_header(tmp_path):
    head, rows = "Staff list\n\nname,age\n", "".join(f"Ann,{age}\n" for age in range(20, 60))
    (path := tmp_path / "real.csv").write_text(head + rows)
    assert Reading.of(path, load_spec({})).source.names == ["name", "age"]
    path.write_text(head + 'Ben,"40\n' + rows)
    with pytest.raises(InputError, match=r"Row 3 .* may be the header"):
        Reading.of(path, load_spec({}))


def first_full_row_is_the_header(patch):
    def find_header(rows, *_):
        return next((number for number, row in enumerate(rows) if len(row) > 1 and all(row)), 0)

    patch.setattr(dialect, "find_header", find_header)


def a_far_note_moves_the_header(patch):
    find = workbook.find_header

    def find_header(rows, settings, *others):
        index = find(rows, settings, *others)
        if settings.names or not any(any(row[20:]) for row in rows):
            return index
        return next(later for later in range(index + 1, len(rows)) if any(rows[later]))

    patch.setattr(workbook, "find_header", find_header)
    patch.setattr("synthgate.io.header._looks_like_data", lambda *_: False)


def a_quote_switches_the_parser(patch):
    parse = delimited.parse

    def either(text, *settings):
        return parse(text.replace(", ", ",") if '"' in text else text, *settings)

    patch.setattr(delimited, "parse", either)


@pytest.mark.parametrize(
    ("plant", "names", "finding"),
    [
        (first_full_row_is_the_header, ["csv", "tsv", "gzip"], "the columns changed"),
        (a_far_note_moves_the_header, ["workbook", "indented workbook"], "the columns changed"),
        (a_quote_switches_the_parser, ["spaced"], "other rows changed"),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, tmp_path, plant, names, finding):
    plant(monkeypatch)
    with pytest.raises(LeakError, match=finding):
        [outcomes(name, tmp_path) for name in names]
