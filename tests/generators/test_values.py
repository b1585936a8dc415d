"""Values that are easy to get nearly right: sentinels, thin edges, rare levels, extreme sizes."""

from datetime import UTC, date, datetime
from functools import cache

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.data.binning import POOLED
from synthgate.data.dataset import Dataset
from synthgate.data.magnitudes import mean_and_spread, sentinels_of
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import type_of
from synthgate.discovery.cells.exact.cells import number_cells
from synthgate.discovery.cells.noisy.few_values import frequent_among, likely_values
from synthgate.discovery.cells.noisy.sample import SealedSample
from synthgate.discovery.cells.noisy.variables import variables_of
from synthgate.gate.noisy import noisy_results
from synthgate.gate.scopes import scopes_of
from synthgate.io.reading import open_table
from synthgate.metrics.request import Request
from synthgate.privacy.curator import Account, Curator
from synthgate.reweighting.adjustment import QuantileMap
from synthgate.spec import load_spec
from synthgate.spec.policy import GATED_METRICS
from tests.generators.fitted import GENERATORS, curator_of, fit
from tests.support import COPULA, OPEN, people

ROWS, DAY, FIRST_DAY = 6_000, 86_400, 19_970
RHO = 0.11
"""About what ε = 3 leaves for the generator."""
SENTINELS = {
    "valid_to": (date(9999, 12, 31), 0.3),
    "born": (date(1, 1, 1), 0.05),
    "closed": (datetime(9999, 12, 31, 23, 59, 59, 999_999), 0.3),
    "opened": (datetime(1900, 1, 1, tzinfo=UTC), 0.05),
    "celsius": (-999.0, 0.05),
    "salary": (99_999_999, 0.05),
    "grade": (2_147_483_647, 0.05),
}


def dates(days):
    return pl.Series(days).cast(pl.Int32).cast(pl.Date)


def moments(seconds, zone=None):
    return pl.Series(seconds * 10**6).cast(pl.Datetime("us", zone))


def planted(values, sentinel, share, rng):
    values = pl.Series(values)
    return values.scatter(np.flatnonzero(rng.random(len(values)) < share), sentinel)


@cache
def with_sentinels():
    rng = np.random.default_rng(0)
    days = rng.integers(18_000, 20_000, (4, ROWS))
    office_hours = days * DAY + rng.integers(9 * 3600, 17 * 3600, (4, ROWS))
    ordinary = {
        "valid_to": dates(days[0]),
        "born": dates(days[1]),
        "closed": moments(office_hours[2]),
        "opened": moments(office_hours[3], "UTC"),
        "celsius": rng.uniform(10, 40, ROWS).round(1),
        "salary": rng.integers(300, 900, ROWS) * 100,
        "grade": rng.integers(1, 6, ROWS),
    }
    return pl.DataFrame({n: planted(ordinary[n], *SENTINELS[n], rng) for n in SENTINELS})


def private(table, rho=RHO, **spec):
    return fit(table, "marginal", curator=curator_of(table, rho), **spec)


@pytest.mark.parametrize("kind", GENERATORS)
def test_sentinels_survive_exactly_with_nothing_beside_them_or_in_the_gap(kind, tmp_path):
    real = with_sentinels()
    (private(real, 1.0) if kind == "marginal" else fit(real, kind)).save(tmp_path / "model")
    model = sg.load_model(tmp_path / "model")
    rows = model.sample(20_000, seed=0)
    for name, (sentinel, _) in SENTINELS.items():
        share = (real[name] == sentinel).mean()
        assert (rows[name] == sentinel).mean() == pytest.approx(share, abs=0.025), name
        ours, theirs = (t[name].filter(t[name] != sentinel).to_physical() for t in (rows, real))
        slack = (theirs.max() - theirs.min()) / 2
        assert theirs.min() - slack <= ours.min() < ours.max() <= theirs.max() + slack, name
    ordinary = rows["closed"].filter(rows["closed"].dt.year() < 9999)
    assert ordinary.dt.hour().is_between(8, 17).mean() > 0.98
    assert (ordinary.dt.weekday() == 5).mean() == pytest.approx(1 / 7, abs=0.05)
    asked = model.sample(50, seed=0, where="closed > '9999-12-31 23:00:00'")
    assert set(asked["closed"]) == {SENTINELS["closed"][0]}
    if kind != "marginal":
        assert set(rows["salary"] % 100) == {0, 99}


@pytest.mark.parametrize("kind", ["copula", "marginal"])
@pytest.mark.parametrize("last", [datetime(2199, 1, 1), datetime(9999, 12, 31, 23, 59, 59)])
def test_a_sentinel_obeys_declared_bounds(kind, last):
    columns = {"closed": {"bounds": [datetime(2000, 1, 1), last]}}
    rows = fit(with_sentinels()[["closed"]], kind, columns=columns).sample(4000, seed=0)["closed"]
    assert (rows == last).mean() == pytest.approx(0.3, abs=0.04)
    assert rows.filter(rows != last).dt.year().is_between(2018, 2025).all()


def test_round_values_are_found_below_the_threshold_for_unknown_ones():
    common, rare = [15_000, 25_000, 45_000, 125_000, 250_000], [3_750, 8_750, 62_500, 87_500]
    real = pl.DataFrame({"town": np.repeat([*common, *rare], [500] * 5 + [50] * 4)})
    table = Table.declared({"town": type_of(pl.Int64())}, load_spec(None))
    curator = Curator(Dataset.of(Source.of(real, table.types), table), Account("training", 1, 1e-9))
    sample, (town,) = SealedSample.take(curator, real.height), variables_of(table)
    assert curator.threshold(0.01, 1e-10) > 47
    found = frequent_among(sample, town, likely_values(town, common), 0.01)
    assert sorted(found.counts) == sorted(common + rare)


def test_a_sentinel_too_rare_for_a_threshold_still_keeps_its_time_of_day():
    never = datetime(9999, 12, 31, 23, 59, 59)
    seconds = np.random.default_rng(0).integers(18_000 * DAY, 20_000 * DAY, 3000)
    real = pl.DataFrame({"closed": moments(seconds).scatter(range(150), never)})
    # With so small a δ the threshold is some twenty standard deviations.
    curator = Curator(Dataset.of(open_table(real)), Account("training", 0.05, 1e-100))
    rows = fit(real, "marginal", curator=curator).sample(3000, seed=0)["closed"]
    assert set(rows.filter(rows.dt.year() > 2030)) == {never}


def test_a_sum_holds_for_the_rows_without_its_sentinel():
    rng, never = np.random.default_rng(0), date(9999, 12, 31)
    start = rng.integers(18_000, 20_000, 2000)
    end = planted(dates(start + rng.integers(1, 9, 2000)), never, 0.3, rng)
    rows = fit(pl.DataFrame({"start": dates(start), "end": end}), "autoregressive").sample(4000, 0)
    ended = rows.filter(pl.col("end") != never)
    assert ended.height / rows.height == pytest.approx(0.7, abs=0.05)
    assert (ended["end"] - ended["start"]).dt.total_days().is_between(1, 8).mean() > 0.98


def test_a_sentinel_is_no_event_and_does_not_move_with_one():
    rng = np.random.default_rng(0)
    seconds = rng.integers(FIRST_DAY * DAY, (FIRST_DAY + 90) * DAY, 3000)
    unknown, never = datetime(1900, 1, 1), datetime(9999, 12, 31, 23, 59, 59)
    at = planted(moments(seconds), unknown, 0.1, rng)
    real = pl.DataFrame({"at": at, "end": planted(moments(seconds + 600), never, 0.1, rng)})
    rows = fit(real, time={"column": "at"}).sample(3000, seed=0)
    for name, sentinel in (("at", unknown), ("end", never)):
        assert (rows[name] == sentinel).mean() == pytest.approx(0.1, abs=0.03)
        assert set(rows[name].filter(rows[name] != sentinel).dt.year()) == {2024}


def test_only_a_repeated_value_far_from_the_others_is_a_sentinel():
    rng = np.random.default_rng(0)
    ages = rng.integers(18, 90, 1000).astype(float)
    assert sentinels_of(np.r_[ages, [997] * 9, [999] * 9, [-999] * 9, 2000]).tolist() == [
        -999,
        997,
        999,
    ]
    for plain in (ages, np.r_[ages, [0] * 5000], rng.pareto(1, 5000).round(), np.empty(0)):
        assert not sentinels_of(plain).size


def test_a_thin_edge_stays_beside_the_rest_of_a_column_far_from_zero():
    rng, rows = np.random.default_rng(0), 12_000

    def thin(first, steps, share):
        return np.where(rng.random(rows) < share, first, first + rng.integers(1, steps, rows))

    real = pl.DataFrame(
        {
            "at": moments(thin(FIRST_DAY, 43, 0.008) * DAY + rng.integers(0, DAY, rows)),
            "day": dates(thin(FIRST_DAY, 43, 0.005)),
            "last day": dates(-thin(-FIRST_DAY, 43, 0.007)),
            "year": thin(2009, 16, 0.007),
            "pascals": thin(101_300, 50, 0.007),
            "latitude": thin(40_700, 40, 0.007) / 1000,
        }
    )
    for _ in range(2):
        drawn = private(real).sample(rows, seed=0)
        for ours, theirs in zip(drawn, real, strict=True):
            ours, theirs = ours.to_physical(), theirs.to_physical()
            slack = (theirs.max() - theirs.min()) / 4
            assert theirs.min() - slack <= ours.min() < ours.max() <= theirs.max() + slack


SIZES = (1e-300, 1e-18, 1e30, 1e300)


@pytest.mark.parametrize("kind", GENERATORS)
def test_very_small_and_very_large_values_keep_their_spread(kind):
    normal = np.random.default_rng(0).normal(5, 1, (len(SIZES), 3000))
    real = pl.DataFrame({str(size): z * size for size, z in zip(SIZES, normal, strict=True)})
    rows = (private(real, 2.0) if kind == "marginal" else fit(real, kind)).sample(20_000, seed=0)
    for size, values in zip(SIZES, rows, strict=True):
        assert ((values / size).mean(), (values / size).std()) == pytest.approx((5, 1), abs=0.15)
        assert not values.is_in(real[values.name].implode()).any()


@pytest.mark.parametrize("size", SIZES)
def test_the_mean_and_spread_of_any_size_of_number(size):
    assert mean_and_spread(np.array([1.0, 3.0]) * size) == pytest.approx(
        (2 * size, size), rel=1e-12, abs=0
    )


@pytest.mark.parametrize("rho", [0.013, 0.001])
def test_a_level_that_the_noise_hides_is_kept_pooled_or_listed(rho):
    rng = np.random.default_rng(0)
    codes = rng.permutation(np.repeat([1, 2, 7], [9000, 5700, 300]))
    others = {f"other {n}": rng.choice(["x", "y"], codes.size) for n in range(4)}
    real = pl.DataFrame({"word": [f"w{code}" for code in codes], "code": codes, **others})
    model = private(real, rho)
    rows, hidden = model.sample(seed=0), model.generator.hidden
    for name, shown in (("word", ["w7", POOLED]), ("code", [7])):
        is_listed = hidden.get(name, 0) >= 0.015 and name in model.hidden
        assert is_listed or rows[name].is_in(shown).mean() > 0.005


def test_a_release_lists_where_the_noise_may_hide_a_level(tmp_path):
    real = pl.DataFrame({f"word {n}": ["a"] * 9000 + ["b"] * 5700 + ["c"] * 300 for n in range(4)})
    real.write_csv(tmp_path / "real.csv")
    released = sg.release(tmp_path / "real.csv", tmp_path / "out", epsilon=0.3)
    columns = released.manifest.dataset.columns
    assert all(column.pooled or column.hidden for column in columns)
    assert any(column.hidden for column in columns)


def test_one_person_with_many_rows_does_not_put_a_value_into_mapped_quantiles(tmp_path):
    real = people(6000).with_columns(person=np.r_[np.zeros(24, int), np.arange(1, 5977)])
    real = real.with_columns(pay=pl.when(pl.col("person") == 0).then(123_457).otherwise("pay"))
    lenient = dict.fromkeys(["tv", "w1", "pair_tv"], 0.5)
    spec = COPULA | {"reweight": {"quantiles": ["pay"]}, "tolerances": lenient}
    real.write_csv(tmp_path / "real.csv")
    assert sg.release(tmp_path / "real.csv", tmp_path / "out", spec=spec, unit="person", **OPEN)
    assert pl.read_csv(tmp_path / "out" / "synthetic.csv")["pay"].max() <= real["pay"][24:].max()


@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_no_knot_is_a_value_of_fewer_than_ten_units(place):
    rng = np.random.default_rng(0)
    theirs = np.r_[rng.random(300), [place] * 200, [-999] * 50]
    units = np.r_[np.arange(300), [300] * 200, 301 + np.arange(50)]
    ours = pl.Series(np.r_[rng.random(900), [-999] * 100])
    quantiles = QuantileMap.between(ours, pl.Series(theirs), type_of(ours.dtype), units)
    moved = quantiles.apply(ours, rng).to_numpy()
    assert not np.isin(moved[:900], theirs).any()
    assert (moved[:900] > 0).all()
    assert (moved[900:] == -999).all()


def test_the_middle_of_a_few_units_is_not_the_value_of_the_one_with_most_rows():
    values = pl.Series([*np.arange(12) * 20_011, *[123_457] * 100])
    cells = number_cells(values, type_of(values.dtype), np.minimum(np.arange(112), 12), 128)
    assert not np.isin(values, [cells.lows, cells.highs]).any()


@pytest.mark.filterwarnings("error")
def test_no_odd_value_breaks_a_private_fit_or_gate():
    counts, top = np.arange(1500) * 7, np.finfo(float).max
    ordinary = {"tenths": counts / 10, "tiny": counts / 7e20, "n": counts, "at": moments(counts)}
    odd = {
        "tenths": [top, -np.inf, None],
        "tiny": [-top, np.inf, None],
        "n": [2**63 - 1, -(2**63), None],
        "at": [datetime.max, datetime.min, None],
    }
    real = pl.concat([pl.DataFrame(ordinary), pl.DataFrame(odd)])
    rows = private(real, 2.0).sample(500, seed=0)
    assert rows["tenths"].max() < 2000
    for held in (real, real.tail(1), real.clear()):
        holdout = Curator(Dataset.of(Source.of(held, {})), Account("holdout", RHO))
        readings = noisy_results(holdout, rows, scopes_of(load_spec({})), Request(load_spec({}), 0))
        assert set(readings.estimates) == set(GATED_METRICS)
