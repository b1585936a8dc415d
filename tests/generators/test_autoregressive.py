import math
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from synthgate.codec.stored import State, dump, load
from synthgate.data.dataset import UNIT, Dataset
from synthgate.data.source import Source
from synthgate.data.types import type_of
from synthgate.errors import InputError
from synthgate.expressions.regions import Region
from synthgate.generators.autoregressive import generator as autoregressive
from synthgate.generators.autoregressive.generator import AutoregressiveGenerator
from synthgate.generators.copula.generator import CopulaGenerator
from synthgate.generators.interface import Task
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import load_spec
from tests.generators.fitted import fit, fit_generator

ROWS = 5000
WITHOUT_DP = [AutoregressiveGenerator, CopulaGenerator]


def fitted(table, kind=AutoregressiveGenerator, rho=math.inf, broken=None, fixed=(), **settings):
    types = {name: type_of(dtype) for name, dtype in table.schema.items() if name != UNIT}
    curator = Curator(Dataset.of(Source.of(table, types)), Account("training", rho, 1e-9))
    spec = load_spec({"generator": settings})
    return fit_generator(
        kind,
        Task(curator, curator.table, table.height, spec, np.random.default_rng(0), broken),
        fixed,
    )


def drawn(generator, rows=20_000, **within):
    return generator.draw(rows, np.random.default_rng(1), within)


@pytest.fixture(scope="module")
def orders():
    rng = np.random.default_rng(0)
    town = rng.integers(150, size=ROWS)
    net, tax = rng.lognormal(4, 1, ROWS).round(2), rng.integers(0, 900, ROWS) / 100
    days = 7 * rng.integers(50, size=ROWS) + rng.integers(5, size=ROWS)
    seconds = days * 86_400 + rng.integers(9 * 3600, 17 * 3600, ROWS)
    placed = [datetime(2031, 1, 6) + timedelta(seconds=int(second)) for second in seconds]
    waits = pl.Series(rng.integers(60, 600, ROWS) * 10**6).cast(pl.Duration("us"))
    shipped = pl.Series(rng.random(ROWS) < 0.8)
    return pl.DataFrame(
        {
            "total": (net + tax).round(2),
            "town": [f"t{code}" for code in town],
            "region": [f"r{code % 7}" for code in town],
            "net": net,
            "tax": tax,
            "placed": placed,
            "packed": pl.Series(placed) + waits,
            "kilos": rng.gamma(2, size=ROWS),
            "crates": rng.integers(1, 4, ROWS),
        }
    ).with_columns(pl.when(shipped).then(pl.col("kilos", "crates")))


@pytest.fixture(scope="module")
def generator(orders):
    return fitted(orders)


@pytest.fixture(scope="module")
def rows(generator):
    return drawn(generator)


def test_a_sum_between_columns_is_exact(rows):
    assert ((rows["total"] - rows["net"] - rows["tax"]).abs() < 1e-6).mean() > 0.999


def test_one_timestamp_follows_another_as_closely_as_in_the_input(rows):
    waits = (rows["packed"] - rows["placed"]).dt.total_seconds()
    assert waits.is_between(60, 600).mean() > 0.99


def test_timestamps_keep_their_working_days_and_hours(rows):
    assert (rows["placed"].dt.weekday() <= 5).mean() > 0.97
    assert rows["placed"].dt.hour().is_between(9, 17).all()


def test_a_column_that_determines_another_still_does(orders, rows):
    assert set(rows.select("town", "region").rows()) == set(orders.select("town", "region").rows())


def test_nulls_come_together(rows):
    assert rows["kilos"].is_null().equals(rows["crates"].is_null(), check_names=False)
    assert rows["kilos"].is_null().mean() == pytest.approx(0.2, abs=0.02)


def test_levels_that_share_a_cell_keep_their_strongest_tie(orders, monkeypatch):
    monkeypatch.setattr(autoregressive, "_MAX_LEVELS", 40)
    monkeypatch.setattr(autoregressive, "_MAX_GROUPS", 10)
    pairs = orders.select("town", "region")
    generator = fitted(pairs, fixed=pairs.columns)
    assert max(generator.codec.sizes) <= 40
    assert set(drawn(generator).rows()) == set(pairs.rows())


def test_a_condition_on_a_late_column_moves_the_earlier_ones(generator, rows):
    region = Region(intervals=((200, 300),))
    given, expected = (
        drawn(generator, 2000, total=region),
        rows.filter(rows["total"].is_between(200, 300)),
    )
    assert given["total"].is_between(200, 300).all()
    assert given["net"].mean() == pytest.approx(expected["net"].mean(), abs=4)
    chance = generator.probability({"total": region}, np.random.default_rng(0))
    assert chance == pytest.approx(expected.height / rows.height, rel=0.12)


def test_a_rare_condition_keeps_the_shares_of_what_leads_to_it(generator):
    within = {"region": Region(levels=frozenset({"r0"})), "tax": Region(intervals=((1.0, 1.0),))}
    towns = drawn(generator, 3000, **within)["town"]
    assert set(towns) == {f"t{code}" for code in range(0, 150, 7)}
    assert towns.value_counts()["count"].max() < 3 * 3000 / 22


def test_a_condition_that_the_columns_rule_out_together_is_refused(generator):
    with pytest.raises(InputError, match="'town', 'region'"):
        drawn(
            generator,
            town=Region(levels=frozenset({"t1"})),
            region=Region(levels=frozenset({"r0"})),
        )


def test_a_restored_generator_draws_the_same_and_a_damaged_one_is_refused(generator):
    generator = generator.inner
    state = dump(AutoregressiveGenerator, generator)
    assert drawn(load(AutoregressiveGenerator, state)).equals(drawn(generator))
    name = state.fields["network"]["weights"]
    for factor, message in [(np.nan, "finite"), (1e9, "out of range")]:
        damaged = State(state.fields, state.arrays | {name: state.arrays[name] * factor})
        with pytest.raises(ValueError, match=message):
            load(AutoregressiveGenerator, damaged)


def test_rows_of_pure_noise_are_not_memorised():
    noise = pl.DataFrame(np.random.default_rng(0).integers(12, size=(2000, 10)))
    seen, unseen = noise[:1000], noise[1000:]
    generator = fitted(seen)
    surprises = [
        generator.network.negative_log_likelihood(generator.codec.encode(part))
        for part in (unseen, seen)
    ]
    # Counting each column's values alone gives 10·11/1000 nats.
    assert surprises[0] - surprises[1] < 0.5


@pytest.mark.parametrize("kind", WITHOUT_DP)
@pytest.mark.parametrize("repeats", [1, 10])
def test_replicates_spread_as_a_mean_over_the_units_would(kind, repeats):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    table = pl.DataFrame({"x": x, "y": x + rng.normal(size=300), UNIT: range(300)})
    generator = fitted(pl.concat([table] * repeats), kind)
    means = [drawn(each, 5000)["y"].mean() for each in generator.replicates(40, rng)]
    assert 0.8 < np.std(means) / math.sqrt(2 / 300) < 2


@pytest.mark.parametrize("kind", WITHOUT_DP)
def test_the_penalty_lowers_the_share_of_broken_rows(kind):
    table = pl.DataFrame(np.random.default_rng(0).integers(4, size=(1000, 2)), ["a", "b"])

    def broken(frame):
        return (frame["a"] + frame["b"] > 4).to_numpy()

    free, penalised = (fitted(table, kind, broken=broken, penalty=weight) for weight in (0, 5))
    assert pytest.approx(3 / 16, abs=0.03) == free.objective.R
    assert pytest.approx(broken(drawn(penalised)).mean(), abs=0.02) == penalised.objective.R
    assert penalised.objective.R < 0.7 * free.objective.R
    assert penalised.objective.D > free.objective.D


@pytest.mark.parametrize("kind", WITHOUT_DP)
def test_a_private_curator_gives_it_no_rows(kind, orders):
    with pytest.raises(AssertionError, match="a private run asked for its rows"):
        fitted(orders.select("region"), kind, rho=1)


def test_another_divergence_is_refused_with_the_generator_that_has_it(orders):
    with pytest.raises(InputError, match=r"'w1'.*copula"):
        fit(orders, "autoregressive", generator={"divergence": "w1"})
