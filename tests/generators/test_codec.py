from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from synthgate.codec.cells import LevelCells, NumberCells
from synthgate.codec.declared import declared_bounds, declared_levels
from synthgate.codec.parts import ColumnPart
from synthgate.codec.stored import State, dump, load
from synthgate.codec.table import Codec
from synthgate.data.binning import POOLED
from synthgate.data.schema import Domain
from synthgate.data.types import SECONDS_PER_DAY, ColumnType, to_numbers
from synthgate.errors import InputError
from synthgate.expressions.regions import Region

INTEGER, TEXT = ColumnType("integer", "Int64"), ColumnType("text")
CENTS = ColumnType("float", "Float64", 2)
PARIS = ColumnType("datetime", "Datetime", 0, time_zone="Europe/Paris")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pieces(*ends, step=1, nullable=False):
    lows, highs = np.array(ends).T
    return NumberCells.of(lows, highs, step, nullable)


def uniform_draw(codec, rows, rng, within=None):
    """Rows of the model that gives every combination of cells the same probability."""
    condition = codec.given(within)

    def draw_codes(count):
        weights = (condition.weights.get(i, np.ones(size)) for i, size in enumerate(codec.sizes))
        return np.array([rng.choice(w.size, count, p=w / w.sum()) for w in weights])

    return condition.draw(rows, rng, draw_codes)


def spring_codec():
    first = float((date(2031, 3, 17) - date(1970, 1, 1)).days)
    return Codec(
        {"at": PARIS},
        {
            ColumnPart("at", "day"): pieces((first, first + 20)),
            ColumnPart("at", "weekday"): pieces(*((day, day) for day in range(7))),
            ColumnPart("at", "clock"): pieces((0.0, 3599.0), (3600.0, SECONDS_PER_DAY - 1.0)),
        },
    )


def test_unknown_levels_are_pooled_and_nulls_kept(rng):
    cells = LevelCells.of(("a", POOLED), nullable=True)
    codes = cells.encode(pl.Series(["a", "falconer", None]))
    assert cells.decode(codes, TEXT, rng).to_list() == ["a", POOLED, None]


def test_integers_keep_every_digit(rng):
    values = pl.Series([7, None, 2**53 + 1, 2**53 + 2])
    cells = pieces((7, 7), (2**53 + 1,) * 2, (2**53 + 2,) * 2, nullable=True)
    assert cells.decode(cells.encode(values), INTEGER, rng).equals(values)


@pytest.mark.parametrize("rows", [5, 5000])
def test_numbers_count_in_their_piece_or_the_nearest_end(rows, rng):
    values = rng.integers(-20, 120, rows) / 100
    codes = pieces((0.0, 0.29), (0.3, 0.3), (0.31, 1.0), step=0.01).encode(pl.Series(values))
    assert codes.tolist() == [(value >= 0.3) + (value > 0.3) for value in values.tolist()]


def test_masses_shape_a_cell(rng):
    lows, highs = np.array([0, 10]), np.array([9, 19])
    cells = NumberCells(
        lows=lows,
        highs=highs,
        step=1,
        cell=np.zeros(2, int),
        mass=np.array([3.0, 1]),
        nullable=False,
    )
    drawn = cells.draw_numbers(np.zeros(40_000, np.int32), rng)
    assert np.bincount(drawn) / drawn.size == pytest.approx([0.075] * 10 + [0.025] * 10, abs=0.005)


def test_a_narrow_region_is_decoded_exactly(rng):
    codec = Codec({"x": CENTS}, {ColumnPart("x"): pieces((0.1, 0.39), (0.4, 100.39), step=0.01)})
    region = Region(intervals=((np.nextafter(0.3, 1), 0.32), (7.77, 7.77)))
    assert codec.given({"x": region}).weights[0] == pytest.approx([2 / 30, 1 / 10_000])
    assert set(uniform_draw(codec, 20_000, rng, {"x": region})["x"]) == {0.31, 0.32, 7.77}


def test_a_region_between_grid_points_is_refused(rng):
    codec = Codec({"x": INTEGER}, {ColumnPart("x"): pieces((0, 9))})
    with pytest.raises(InputError, match="'x'"):
        uniform_draw(codec, 1, rng, {"x": Region(intervals=((2.2, 2.8),))})


def test_timestamps_come_back_in_their_cells_across_a_clock_change(rng):
    codec = spring_codec()
    codes = np.array([rng.integers(size, size=5000) for size in codec.sizes])
    frame = codec.decode(codes, rng)
    assert frame.schema["at"] == PARIS.dtype
    assert (codec.encode(frame) == codes).all()
    assert frame["at"].dt.date().n_unique() == 21


def test_a_condition_on_a_timestamp_agrees_with_filtering(rng):
    codec = spring_codec()
    start = datetime.fromisoformat("2031-03-20T22:00+01:00")
    low, high = start.timestamp(), (start + timedelta(hours=3)).timestamp()
    drawn = to_numbers(
        uniform_draw(codec, 3000, rng, {"at": Region(intervals=((low, high),))})["at"]
    )
    assert ((low <= drawn) & (drawn <= high)).all()
    # The first hour of a day holds half its mass, and each other hour 1/46.
    assert np.mean(drawn >= low + 7200) == pytest.approx(0.5 / (0.5 + 2 / 46), abs=0.02)


def test_a_stored_codec_decodes_the_same_and_a_damaged_one_is_refused():
    codec = spring_codec()
    state = dump(Codec, codec)
    frames = [
        uniform_draw(each, 50, np.random.default_rng(1)) for each in (codec, load(Codec, state))
    ]
    assert frames[0].equals(frames[1])
    _, cells = state.fields["cells"][1]
    damaged = State(state.fields, state.arrays | {cells["cell"]: np.arange(7) * 10**9})
    with pytest.raises(ValueError, match="in order"):
        load(Codec, damaged)


@pytest.mark.parametrize(
    ("column_type", "bounds", "expected"),
    [
        (ColumnType("integer", "UInt8"), (0.5, 1000), [1, 255]),
        (PARIS, ("2030-01-01",) * 2, [datetime.fromisoformat("2030-01-01T00:00+01:00")] * 2),
        (CENTS, (0.001, 2.999), [0.01, 2.99]),
        (
            ColumnType("date", "Date"),
            ("2030-01-01", 20301231),
            [date(2030, 1, 1), date(2030, 12, 31)],
        ),
    ],
)
def test_declared_bounds_move_inwards_to_values_of_the_column(column_type, bounds, expected):
    assert declared_bounds("a", column_type, Domain(bounds=bounds)).to_list() == expected


def test_declared_levels_of_another_type_are_refused():
    with pytest.raises(InputError, match="levels of 'x'"):
        declared_levels("x", INTEGER, Domain(levels=(1, "two")))


@pytest.mark.parametrize("step", [0.1, 0.01, 0.001])
def test_the_number_of_rows_never_decides_how_a_value_is_rounded(step):
    lows = np.round(np.r_[np.arange(40) * step, 300], 3)
    cells = NumberCells.of(lows, lows, step, nullable=False)
    halfway = np.round((np.arange(40) + 0.5) * step, 4)
    alone = [cells.encode(pl.Series([value]))[0] for value in halfway]
    for rows in (3_001, 3_002, 30_002, 300_002):
        codes = cells.encode(pl.Series(np.resize(halfway, rows)))
        assert np.array_equal(codes, np.resize(alone, rows))
