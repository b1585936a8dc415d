"""What only the private generator must do. Its noise cannot be seeded, so margins are wide."""

import math
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from synthgate.codec.stored import State, dump, load
from synthgate.data.binning import POOLED
from synthgate.data.dataset import Dataset
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import type_of
from synthgate.discovery.cells.noisy.budget import missing_declarations, rows_to_discover_level
from synthgate.errors import InputError
from synthgate.generators.interface import Task
from synthgate.generators.marginal.generator import MarginalGenerator
from synthgate.model.file import digest
from synthgate.privacy import curator as curators
from synthgate.privacy.curator import Account, Curator, Sealed
from synthgate.spec import load_spec
from tests.generators import fitted as whole_model
from tests.generators.fitted import fit_generator

RHO, DELTA = 0.11, 5e-10
"""About what ε = 3 leaves for the generator."""


def types_of(table):
    return {name: type_of(dtype) for name, dtype in table.schema.items()}


def task_of(table, rho=RHO, **spec):
    curator = Curator(
        Dataset.of(Source.of(table, types_of(table))), Account("training", rho, DELTA)
    )
    spec = load_spec(spec)
    curator = curator.mapped(Table.declared(types_of(table), spec))
    return Task(curator, curator.table, table.height, spec, np.random.default_rng(0))


def fit(table, rho=RHO, **spec):
    return fit_generator(MarginalGenerator, task_of(table, rho, **spec))


def drawn(generator, rows=20_000):
    return generator.draw(rows, np.random.default_rng(0))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def mixed(rng, rows):
    x = rng.normal(size=rows)
    return pl.DataFrame(
        {
            "x": x,
            "y": np.exp(x + rng.normal(size=rows) / 2),
            "count": rng.poisson(1.1, rows),
            "kind": np.where(x > 0, "up", rng.choice(["down", "flat"], rows)),
        }
    )


def test_numbers_are_found_wherever_they_lie(rng):
    rows = 20_000
    table = pl.DataFrame(
        {
            "tiny": rng.normal(0, 1e-7, rows),
            "negative": -rng.gamma(2, 1e12, rows),
            "latitude": rng.normal(40.7, 0.05, rows),
            "epoch": 1_700_000_000 + rng.integers(0, 3 * 86_400, rows),
            "mostly zero": np.where(rng.random(rows) < 0.8, 0, rng.gamma(3, 100, rows)),
        }
    )
    output = drawn(fit(table, rho=1))
    for name in table.columns:
        ours, real = (np.quantile(each[name], [0.1, 0.5, 0.9]) for each in (output, table))
        assert ours == pytest.approx(real, abs=0.2 * table[name].std()), name


def test_a_faint_even_spread_does_not_collapse_onto_one_lucky_bin(rng):
    table = pl.DataFrame({f"x{number}": rng.integers(0, 1440, 3000) for number in range(20)})
    output = drawn(fit(table, columns={name: {"bounds": [0, 1439]} for name in table.columns}))
    assert min(output.std().row(0)) > 0.5 * 1440 / math.sqrt(12)


def test_a_far_cluster_does_not_stretch_the_tail_before_it(rng):
    far = rng.uniform(1e15, 2e15, 1000)
    table = pl.DataFrame({"x": np.r_[rng.lognormal(0, 1.5, 5000), far]})
    assert drawn(fit(table))["x"].is_between(1e4, 1e14).mean() < 0.002


def test_ties_of_two_and_of_three_columns_are_learnt(rng):
    a, b = rng.random((2, 20_000)) < 0.5
    table = mixed(rng, 20_000).with_columns(a=a, b=b, vote=a & b)
    output = drawn(fit(table, rho=1))
    assert (output["vote"] == (output["a"] & output["b"])).mean() > 0.97
    real, ours = (t.select(pl.corr("x", "y", method="spearman")).item() for t in (table, output))
    assert ours == pytest.approx(real, abs=0.05)


def test_large_integers_keep_every_digit_and_infinities_become_null():
    table = pl.DataFrame({"n": [7, None, 2**53 + 1] * 2000, "x": [1.5, 2.5, math.inf] * 2000})
    output = drawn(fit(table, rho=5))
    assert output["n"].is_in([7, 2**53 + 1]).fill_null(True).mean() > 0.99
    assert (output["n"] == 2**53 + 1).sum() == pytest.approx(20_000 / 3, rel=0.1)
    assert output["x"].null_count() == pytest.approx(20_000 / 3, rel=0.1)
    assert output["x"].max() < 10


@pytest.mark.parametrize("dtype", [pl.Time, pl.Duration("ns"), pl.Datetime("ns", "Europe/Paris")])
@pytest.mark.parametrize("resolution", [0.001, 1, 60, 3600])
def test_times_keep_their_size_and_resolution(rng, dtype, resolution):
    stride = round(resolution * 1e9)
    ticks = rng.integers(2 * 3600 * 10**9, 22 * 3600 * 10**9, 5000) // stride * stride
    table = pl.DataFrame({"t": pl.Series(ticks).cast(dtype)})
    types = {"t": replace(type_of(table["t"].dtype), resolution=resolution)}
    task = task_of(table, rho=5)
    curator = task.curator.mapped(Table.declared(types, task.spec))
    output = drawn(fit_generator(MarginalGenerator, replace(task, curator=curator)))
    ours = output["t"].drop_nulls().to_physical().to_numpy()
    assert not (ours % stride).any()
    assert np.median(ours) == pytest.approx(np.median(ticks), rel=0.1)


def test_a_timestamp_keeps_its_weekdays_and_hours(rng):
    weeks, days, minutes = (rng.integers(0, top, 10_000).tolist() for top in (40, 5, 480))
    monday = datetime(2031, 3, 3, 9)
    moments = [
        monday + timedelta(weeks=w, days=d, minutes=m)
        for w, d, m in zip(weeks, days, minutes, strict=True)
    ]
    output = drawn(fit(pl.DataFrame({"at": moments}), rho=1))["at"]
    assert ((output.dt.weekday() <= 5) & output.dt.hour().is_between(9, 16)).mean() > 0.93


def test_rare_levels_are_pooled(rng):
    labels = [f"person {number}" for number in range(10_000)]
    generator = fit(pl.DataFrame({"job": ["clerk"] * 7000 + labels[:3000], "note": labels}))
    assert generator.pooled == pytest.approx({"job": 0.3, "note": 1}, abs=0.02)
    assert set(drawn(generator)["job"]) == {"clerk", POOLED}


def test_levels_are_discovered_from_about_the_rows_promised():
    curator = task_of(pl.DataFrame({"s": [""]})).curator
    needed = rows_to_discover_level(curator.table, curator.account, 1)
    sizes = {"common": 5000, "above": 2 * needed, "below": needed // 5}
    values = [level for level, size in sizes.items() for _ in range(size)]
    table = pl.DataFrame({"s": values + [str(number) for number in range(1000)]})
    assert set(drawn(fit(table))["s"]) == {"common", "above", POOLED}


def test_declarations_hold_under_heavy_noise(rng):
    table = pl.DataFrame({"s": ["a", "z", None] * 10, "x": [None, 1e9, 3.0] * 10, "n": [1] * 30})
    columns = {
        "s": {"levels": ["a", "b"], "nullable": False},
        "x": {"bounds": [2, 5], "nullable": False},
        "n": {"levels": [1, 10, 100], "nullable": False},
    }
    output = drawn(fit(table, rho=1e-4, columns=columns))
    assert set(output["s"]) <= {"a", "b"}
    assert set(output["n"]) <= {1, 10, 100}
    assert output["x"].is_between(2, 5).all(ignore_nulls=False)


def test_too_few_rows_are_foreseen_until_bounds_are_declared():
    types = dict.fromkeys(["height", "mass"], type_of(pl.Float64()))
    table, account = Table.declared(types, load_spec({})), Account("training", 0.05, DELTA)
    assert "'height', 'mass'" in missing_declarations(table, account, 1, 48)
    assert missing_declarations(table, account, 1, 4800) is None
    assert missing_declarations(table, account, 100, 4800)
    spec = load_spec({"columns": {name: {"bounds": [0, 300]} for name in types}})
    assert missing_declarations(Table.declared(types, spec), account, 1, 48) is None


def test_values_that_cannot_be_located_are_never_invented(rng):
    scattered = {f"x{number}": 2.0 ** rng.uniform(-30, 60, 100) for number in range(4)}
    with pytest.raises(InputError, match="declare bounds for 'x"):
        fit(pl.DataFrame(scattered), rho=0.01)


def test_the_budget_is_spent(rng):
    task = task_of(mixed(rng, 5000))
    fit_generator(MarginalGenerator, task)
    assert -1e-12 < task.curator.rho_left < 0.05 * RHO


def test_a_table_too_long_to_hold_is_sampled_evenly(monkeypatch):
    monkeypatch.setattr(curators, "_SAMPLE_ROWS", 5000)
    generator = fit(pl.DataFrame({"late": np.arange(100_000) >= 70_000}))
    assert generator.measured()["late"][1] == pytest.approx([70_000, 30_000], abs=4000)


class Shadowed(Curator):
    """Answers from one table, and checks every statistic against that of its neighbour."""

    neighbour = None
    checked = 0

    def tabulate(self, summary, *merge):
        return super().tabulate(lambda frame: (summary(frame), summary(self.neighbour)))

    def _checking(self, statistic, distance, sensitivity):
        def checked(both):
            ours, theirs = map(statistic, both)
            assert distance(ours, theirs) <= sensitivity + 1e-9
            type(self).checked += 1
            return ours

        return checked

    def measure(self, sealed, statistic, **cost):
        checked = self._checking(statistic, lambda a, b: np.linalg.norm(a - b), cost["sensitivity"])
        return super().measure(sealed, checked, **cost)

    def select(self, sealed, scores, **cost):
        checked = self._checking(scores, lambda a, b: np.abs(a - b).max(), cost["sensitivity"])
        return super().select(sealed, checked, **cost)

    def frequent(self, sealed, key_counts, **cost):
        def distance(*tables):
            a, b = (dict(table.iter_rows()) for table in tables)
            return sum(abs(a.get(key, 0) - b.get(key, 0)) for key in a.keys() | b.keys())

        return super().frequent(sealed, self._checking(key_counts, distance, 1), **cost)


@pytest.mark.parametrize(
    "row", [(1e300, -math.inf, 2**62, "falconer"), (None,) * 4, (-0.0, 1.0, 1, "up")]
)
def test_one_more_row_moves_no_statistic_past_its_stated_sensitivity(rng, row, monkeypatch):
    table = mixed(rng, 3000)
    extra = pl.DataFrame([row], table.schema, orient="row")
    monkeypatch.setattr(Shadowed, "neighbour", pl.concat([extra, table]))
    monkeypatch.setattr(Shadowed, "checked", 0)
    monkeypatch.setattr(Sealed, "map", lambda both, f: Sealed(tuple(map(f, both._summary))))
    curator = Shadowed(
        Dataset.of(Source.of(table, types_of(table))), Account("training", RHO, DELTA)
    )
    fit_generator(MarginalGenerator, replace(task_of(table), curator=curator))
    assert Shadowed.checked == len(curator.account.events) > 10


@pytest.mark.parametrize(("delta", "searches"), [(DELTA, 1), (1e-100, 2)])
def test_the_search_for_a_sentinel_keeps_to_its_sensitivity(rng, delta, searches, monkeypatch):
    never = datetime(9999, 12, 31, 23, 59, 59)
    times = pl.Series(rng.integers(16 * 10**14, 17 * 10**14, 3000)).cast(pl.Datetime("us"))
    table = pl.DataFrame({"closed": times.scatter(range(250), never)})
    monkeypatch.setattr(Shadowed, "neighbour", pl.concat([table[:1], table]))
    monkeypatch.setattr(Shadowed, "checked", 0)
    account = Account("training", RHO / (2 * searches**2), delta)
    curator = Shadowed(Dataset.of(Source.of(table, types_of(table))), account)
    fit_generator(MarginalGenerator, replace(task_of(table), curator=curator))
    assert Shadowed.checked == len(account.events)
    assert sum(event.purpose == "sentinels of closed" for event in account.events) == searches


def test_replicates_cover_the_populations_means():
    truth, covered = {"x": 0, "y": math.exp(1.25 / 2), "count": 1.1}, []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        generator = fit(mixed(rng, 3000))
        fitted = drawn(generator)
        others = [drawn(each, 10_000) for each in generator.replicates(12, rng)]
        for name, mean in truth.items():
            u = np.std([each[name].mean() for each in others], ddof=1)
            covered.append(abs(fitted[name].mean() - mean) <= 2.2 * u)
            assert u < 0.25 * fitted[name].std()
    assert sum(covered) >= 22


def test_the_penalty_moves_the_fit_away_from_broken_rules(rng):
    table = pl.DataFrame({"flag": rng.random(5000) < 0.5})

    def broken_share(penalty):
        task = task_of(table, rho=5, generator={"penalty": penalty})
        task = replace(task, broken=lambda rows: rows["flag"].fill_null(False).to_numpy())
        return fit_generator(MarginalGenerator, task).objective.R

    for penalty in (0, 2):
        assert broken_share(penalty) == pytest.approx(1 / (1 + math.exp(penalty)), abs=0.03)


def test_what_it_cannot_do_is_refused(rng):
    table = mixed(rng, 1000)
    with pytest.raises(InputError, match="always differentially private"):
        whole_model.fit(table, "marginal", curator=whole_model.curator_of(table))
    with pytest.raises(InputError, match="minimises 'kl', not 'w1'"):
        whole_model.fit(table, "marginal", generator={"divergence": "w1"})


def test_a_stored_generator_is_stored_the_same_again(rng):
    task = task_of(
        pl.DataFrame({"t": pl.Series(rng.integers(24, size=3000) * 3600 * 10**9).cast(pl.Time)})
    )
    whole_seconds = {"t": replace(task.types["t"], resolution=3600)}
    task = replace(task, curator=task.curator.mapped(Table.declared(whole_seconds, task.spec)))
    state = dump(MarginalGenerator, fit_generator(MarginalGenerator, task))
    assert digest(dump(MarginalGenerator, load(MarginalGenerator, state))) == digest(state)


def test_a_damaged_state_is_refused(rng):
    fields, arrays = dump(MarginalGenerator, fit(mixed(rng, 3000), structure={"find": False}))
    (scope, name), *others = factors = fields["field"]["factors"]
    for stored, factor, message in [
        ([([*scope, 99], name), *others], arrays[name], "rising list"),
        ([], arrays[name], "needs a factor"),
        (factors, -arrays[name], "none below zero"),
        (factors, 0 * arrays[name], "some mass"),
        (factors, arrays[name][None], "match its scope"),
    ]:
        field = fields["field"] | {"factors": stored}
        with pytest.raises(ValueError, match=message):
            load(MarginalGenerator, State(fields | {"field": field}, arrays | {name: factor}))
