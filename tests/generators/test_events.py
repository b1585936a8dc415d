import json
import math
from functools import partial

import numpy as np
import polars as pl
import pytest
from scipy.stats import ks_2samp

from synthgate.codec.stored import State, dump, load
from synthgate.data.dataset import Dataset
from synthgate.data.event_time import (
    DAY_US,
    HOUR_US,
    MINUTE_US,
    SECOND_US,
    EventAxis,
    check_event_column,
)
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import type_of
from synthgate.errors import InputError
from synthgate.generators.events import irregular, process, regular
from synthgate.generators.events import times as event_times
from synthgate.generators.events.intensity import Intensity
from synthgate.generators.events.process import ArrivalProcess, Timeline, generator_task
from synthgate.generators.interface import Task, generator_class
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import load_spec
from tests.generators.fitted import fit_generator

START = 1_925_000_000 // 86_400 * 86_400
SPEC = load_spec({"time": {"column": "at"}})
BY_HOUR = np.r_[np.zeros(5), np.linspace(0.2, 1, 9), np.linspace(1, 0.1, 10)]
BY_WEEKDAY = np.array([1, 1, 0.9, 0.9, 0.8, 0.3, 0.2])
privately = pytest.mark.parametrize("rho", [math.inf, 0.116], ids=["exact", "private"])


def table(seconds, zone=None, **columns):
    at = pl.Series(np.round(np.sort(seconds) * 1000).astype(np.int64) + START * 1000)
    at = at.cast(pl.Datetime("ms")).dt.replace_time_zone(zone, ambiguous="earliest")
    return pl.DataFrame({"at": at, **columns})


def shoppers(count, days=60, zone=None):
    rng = np.random.default_rng(0)
    frame = table(rng.uniform(0, days * 86_400, count * 4))
    hour, weekday = frame["at"].dt.hour().to_numpy(), frame["at"].dt.weekday().to_numpy() - 1
    frame = frame.filter(rng.random(frame.height) < BY_HOUR[hour] * BY_WEEKDAY[weekday])
    return frame.with_columns(pl.col("at").dt.replace_time_zone(zone))


def task_of(frame, rho=math.inf):
    types = {name: type_of(dtype) for name, dtype in frame.schema.items()}
    dataset = Dataset.of(Source.of(frame, types), Table.declared(types, SPEC))
    curator = Curator(dataset, Account("training", rho))
    return Task(curator, curator.table, frame.height, SPEC, np.random.default_rng(0))


def fitted(frame, rho=math.inf, kept=1.0, kind="copula"):
    """The rows are modelled exactly, so that only the arrival process's own noise is on trial."""
    frame = frame.filter(np.random.default_rng(1).random(frame.height) < kept)
    generator = fit_generator(generator_class(kind), task_of(frame))
    task = task_of(frame, rho * SHARES.events)
    arrivals = ArrivalProcess.fit(task, generator, kept)
    saved = json.loads(json.dumps(dump(ArrivalProcess, arrivals).fields))
    return load(ArrivalProcess, State(saved, {})), generator


def drawn(model, rows, fill=None, batches=1):
    timeline, rng = Timeline(*model, fill), np.random.default_rng(2)
    return pl.concat(timeline.draw(rows // batches, rng) for _ in range(batches))


def gaps(frame):
    return frame["at"].diff().drop_nulls().dt.total_milliseconds().to_numpy() / 1000


def tv(one, other):
    shares = [np.bincount(part.to_numpy(), minlength=24) / len(part) for part in (one, other)]
    return np.abs(shares[0] - shares[1]).sum() / 2


@privately
@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_events_keep_the_rate_by_hour_and_weekday(rho, zone):
    real = shoppers(40_000, days=120, zone=zone)
    syn = drawn(fitted(real, rho, kept=0.8), real.height)
    assert syn.schema == real.schema
    assert syn["at"].is_sorted()
    assert tv(real["at"].dt.hour(), syn["at"].dt.hour()) < 0.03
    assert tv(real["at"].dt.weekday(), syn["at"].dt.weekday()) < 0.03
    assert gaps(syn).mean() == pytest.approx(gaps(real).mean(), rel=0.06)
    assert ks_2samp(gaps(real), gaps(syn)).statistic < 0.05
    assert {syn["at"][0], syn["at"][-1]}.isdisjoint({real["at"][0], real["at"][-1]})


@privately
def test_bursts_survive(rho):
    rng = np.random.default_rng(3)
    waits = np.where(
        rng.random(50_000) < 0.9, rng.exponential(0.5, 50_000), rng.exponential(900, 50_000)
    )
    real = table(np.cumsum(waits))
    syn = drawn(fitted(real, rho, kept=0.8), real.height, fill=real.height)
    assert np.mean(gaps(syn) < 5) == pytest.approx(0.9, abs=0.03)
    assert ks_2samp(gaps(real), gaps(syn)).statistic < 0.1
    assert gaps(syn).sum() == pytest.approx(waits.sum(), rel=0.03)


def test_calm_spells_last_as_they_did():
    rng = np.random.default_rng(4)
    calm = np.cumsum(rng.random(40_000) < 0.05) % 2
    real = table(np.cumsum(rng.exponential(np.where(calm, 200, 5))))
    memory = [
        np.corrcoef(g[1:] > 100, g[:-1] > 100)[0, 1]
        for g in map(gaps, (real, drawn(fitted(real), 40_000)))
    ]
    assert memory[0] > 0.3
    assert memory[1] == pytest.approx(memory[0], abs=0.1)


@privately
@pytest.mark.parametrize("step", [0.02, 10, 900, 86_400])
def test_a_fixed_step_is_kept_though_rows_were_held_out(rho, step):
    real = table(9 * 3600 + np.arange(20_000) * step)
    syn = drawn(fitted(real, rho, kept=0.8), 30_000, batches=3)
    assert set(gaps(syn)) == {step}
    assert (syn["at"][0] - real["at"][0]).total_seconds() / step % 1 == pytest.approx(
        0, abs=1e-6
    ) or step < 1


def test_a_fixed_step_keeps_its_opening_hours_sensors_and_dropouts():
    rng = np.random.default_rng(5)
    ticks = table(np.arange(30_000) * 300.0).filter(
        pl.col("at").dt.hour().is_between(9, 16), pl.col("at").dt.weekday() < 6
    )
    real = ticks.filter(rng.random(ticks.height) < 0.9)
    real = pl.concat([real] * 3).sort("at")
    syn = drawn(fitted(real), 15_000)
    assert set(syn["at"].dt.hour()) == set(range(9, 17))
    assert set(syn["at"].dt.weekday()) == set(range(1, 6))
    assert set(syn["at"].unique_counts()) == {3}
    assert np.mean(gaps(syn) == 600) == pytest.approx(np.mean(gaps(real) == 600), rel=0.2)


@pytest.mark.parametrize(
    "column",
    [
        pl.col("at").dt.date(),
        pl.col("at").dt.truncate("1h").dt.cast_time_unit("ns"),
        pl.col("at").dt.epoch("s").cast(pl.UInt32),
        pl.col("at").dt.epoch("ms"),
        pl.col("at").dt.epoch("ms") / 1000,
    ],
    ids=["date", "hours", "seconds", "milliseconds", "float"],
)
def test_any_kind_of_time_column_keeps_its_type_grid_and_rate(column):
    real = shoppers(8000).select(column)
    syn = drawn(fitted(real), real.height)
    axis = EventAxis.of(real["at"], SPEC)
    ours, theirs = axis.micros(real["at"]), axis.micros(syn["at"])
    assert syn.schema == real.schema
    assert syn["at"].is_sorted()
    assert np.gcd.reduce(theirs) == np.gcd.reduce(ours)
    assert np.ptp(theirs) == pytest.approx(np.ptp(ours), rel=0.1)
    assert tv(*(pl.Series(micros // DAY_US % 7) for micros in (ours, theirs))) < 0.04


@pytest.mark.parametrize("batches", [1, 40])
def test_other_columns_stay_tied_to_the_time(batches):
    real = shoppers(10_000).with_columns(
        evening=pl.col("at").dt.hour() >= 15,
        day=(pl.col("at") - pl.col("at").min()).dt.total_days(),
    )
    syn = drawn(fitted(real, kind="autoregressive"), 12_000, batches=batches)
    assert syn["at"].is_sorted()
    assert (syn["evening"] == (syn["at"].dt.hour() >= 15)).mean() > 0.93
    assert np.corrcoef(syn["day"], syn["at"].to_physical())[0, 1] > 0.97


def test_an_end_time_moves_with_its_event_and_null_times_stay():
    real = shoppers(4000).with_columns(end=pl.col("at") + pl.duration(minutes=30, time_unit="ms"))
    real = real.with_columns(pl.when(pl.int_range(pl.len()) % 10 > 0).then("at"))
    syn = drawn(fitted(real), 4 * real.height)
    assert syn["at"].null_count() / syn.height == pytest.approx(0.1, abs=0.02)
    assert syn["at"].drop_nulls().is_sorted()
    assert (syn["end"] - syn["at"]).dt.total_days().abs().median() < 10


def test_a_small_table_can_fill_the_real_span():
    real = shoppers(8000)
    syn = drawn(fitted(real), 500, fill=500)
    assert ks_2samp(real["at"].to_physical(), syn["at"].to_physical()).statistic < 0.08


@pytest.mark.parametrize("seconds", [[0] * 30, [0, 1] * 15, np.arange(60) * 7.3, [0] * 50 + [4e9]])
@privately
def test_tiny_and_odd_tables_still_give_events_in_order(seconds, rho):
    syn = drawn(fitted(table(np.array(seconds, float)), rho), 100)
    assert syn["at"].count() == 100
    assert syn["at"].is_sorted()


def test_the_generator_cannot_spend_the_arrival_share():
    task = task_of(shoppers(100), 1.0)
    curator = generator_task(task).curator
    curator.measure(curator.tabulate(len), int, sensitivity=1, rho=curator.rho_left, purpose="all")
    assert task.curator.rho_left == pytest.approx(SHARES.events)


def test_each_statistic_keeps_to_its_stated_sensitivity():
    axis, rng = EventAxis("at", zone="Europe/Paris"), np.random.default_rng(6)
    intensity = Intensity.fit(np.array([0, 2 * DAY_US]), np.ones(1), rng.random(168))

    def gaps_of(times):
        class Fixed:
            """Each row keeps its own dither in both tables."""

            def random(self, _size):
                return times.instants * 0.618 % 1

        return irregular.rescaled_gaps(intensity, MINUTE_US, 30, 0.05, Fixed(), times)

    cuts, hours = 2.0 ** np.arange(-4, 5), rng.random(168) < 0.7
    claims = [
        (process.grid_counts, 2, event_times.ROW_SENSITIVITY),
        (process.hour_counts, 2, event_times.ROW_SENSITIVITY),
        (regular.step_scores, np.inf, regular.STEP_SENSITIVITY),
        (partial(regular.beat_counts, step=HOUR_US), 2, event_times.GAP_SENSITIVITY),
        (partial(regular.crowded_ticks, per_tick=1), 2, event_times.ROW_SENSITIVITY),
        (partial(regular.phase_counts, step=HOUR_US, unit=MINUTE_US), np.inf, 1),
        (
            partial(regular.skip_counts, step=HOUR_US, open_hours=hours),
            2,
            event_times.GAP_SENSITIVITY,
        ),
        (lambda t: irregular.gap_counts(gaps_of(t), cuts), 2, event_times.GAP_SENSITIVITY),
        (lambda t: irregular.gap_pair_counts(gaps_of(t)), 2, event_times.GAP_PAIR_SENSITIVITY),
    ]
    worst = np.zeros(len(claims))
    for _ in range(600):
        grid = rng.choice([SECOND_US, HOUR_US])
        micros = rng.integers(2 * DAY_US // grid, size=rng.integers(1, 50)) * grid
        one, other = (event_times.Times(axis, (part,)) for part in (micros, micros[1:]))
        changes = [np.linalg.norm(np.atleast_1d(f(one) - f(other)), norm) for f, norm, _ in claims]
        worst = np.maximum(worst, changes)
    assert np.all(worst <= np.array([claim for *_, claim in claims]) + 1e-9)
    assert np.all(worst >= 1)


@pytest.mark.parametrize(
    ("name", "message"), [("att", "Did you mean 'at'"), ("note", "holds text")]
)
def test_a_time_column_must_be_there_and_hold_times(name, message):
    types = task_of(table([0.0], note=["a"])).types
    with pytest.raises(InputError, match=message):
        check_event_column(types, load_spec({"time": {"column": name}}))


@pytest.mark.filterwarnings("error")
def test_the_largest_float_is_a_far_time_and_prints_no_warning():
    micros = EventAxis("at").micros(pl.Series([-1.7e308, 1.5, 1.7e308]))
    assert micros.tolist() == pytest.approx([-(2**61), 1_500_000, 2**61])
