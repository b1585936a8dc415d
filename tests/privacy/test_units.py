import pickle
from itertools import combinations
from typing import get_args

import numpy as np
import polars as pl
import pytest
from scipy import stats

from synthgate.data.dataset import UNIT, Dataset
from synthgate.data.schema import Column, Schema, Table
from synthgate.data.shuffle import regrouped
from synthgate.data.source import Source
from synthgate.privacy.curator import Account, Curator
from synthgate.privacy.units import Coins, Stage, thinned
from synthgate.spec.sections import PrivacySpec
from tests.support import sides, with_units_of


def in_partitions(frame, size):
    return Source(dict.fromkeys(frame.columns), tuple(s.clone for s in frame.iter_slices(size)))


def numbered(rows):
    return pl.DataFrame({"row": np.arange(rows)})


def test_every_row_lands_on_exactly_one_side_however_often_it_is_loaded():
    training, holdout = sides(in_partitions(numbered(5_000), 700), Coins.secret())
    first = training.collect()["row"].to_list()
    assert first == training.collect()["row"].to_list()
    assert sorted(first + holdout.collect()["row"].to_list()) == list(range(5_000))


def test_the_holdout_size_is_binomial_and_not_an_exact_share():
    source = in_partitions(numbered(1_000), 250)
    sizes = [sides(source, Coins.seeded(seed))[1].collect().height for seed in range(300)]
    expected = stats.binom(1_000, 0.2)
    assert abs(np.mean(sizes) - expected.mean()) < 4 * expected.std() / np.sqrt(300)
    assert 0.8 < np.std(sizes) / expected.std() < 1.2


@pytest.mark.real_noise
def test_secret_coins_differ_between_runs_and_seeded_ones_do_not():
    source = in_partitions(numbered(500), 500)

    def held_out(coins):
        return sides(source, coins)[1].collect()["row"].to_list()

    assert held_out(Coins.secret()) != held_out(Coins.secret())
    assert held_out(Coins.seeded(3)) == held_out(Coins.seeded(3))


def test_a_unit_keeps_at_most_its_limit_across_partitions_and_stays_on_one_side():
    person = np.random.default_rng(0).integers(300, size=2_000)
    coins = Coins.secret()
    source = in_partitions(pl.DataFrame({"person": person}), 130)
    training, holdout = (
        side.collect()["person"] for side in sides(with_units_of(source, "person", coins, 4), coins)
    )
    assert not set(training) & set(holdout)
    kept = np.bincount(pl.concat([training, holdout]), minlength=300)
    assert kept.tolist() == np.minimum(np.bincount(person, minlength=300), 4).tolist()


@pytest.mark.parametrize(
    ("spelling", "expected"), [("loose", [0, 0, 0, 1, 1, 2]), ("exact", [0, 1, 1, 2, 3, 4])]
)
def test_which_spellings_are_one_unit(spelling, expected):
    frame = pl.DataFrame({"id": ["007", "7", " 7.0", "A1", "a1 ", "70", None, ""]}).with_row_index(
        "row"
    )
    privacy = PrivacySpec(unit_spelling=spelling, drop_rows_without_unit=True)
    units = with_units_of(in_partitions(frame, 3), "id", Coins.secret(), None, privacy)
    assert units.collect().sort("row")[UNIT].rle_id().to_list() == expected


@pytest.mark.parametrize("memory", [2**30, 8])
def test_a_persons_rows_share_a_partition_in_every_table_and_are_bounded_in_each(
    memory, monkeypatch
):
    monkeypatch.setattr("synthgate.data.shuffle.CACHE_BYTES", memory)
    visitors = np.r_[np.random.default_rng(0).integers(200, size=1_500), [7] * 5_000]
    frames = {"people": {"id": np.arange(200)}, "visits": {"who": visitors}}
    sources = {name: in_partitions(pl.DataFrame(rows), 700) for name, rows in frames.items()}
    tables = {name: Table({unit: Column(None)}, unit) for name, (unit,) in frames.items()}
    curator = Curator.over(Dataset(Schema(tables), sources), Coins.secret(), 3, PrivacySpec())

    people, visits = (list(curator.on(name).open().frames()) for name in frames)
    assert len(people) == len(visits) == 10
    for persons, their_visits in zip(people, visits, strict=True):
        assert set(their_visits["who"]) <= set(persons["id"])
    kept = np.bincount(pl.concat(visits)["who"], minlength=200)
    assert kept.tolist() == np.minimum(np.bincount(visitors, minlength=200), 3).tolist()

    held = curator.split(Coins.secret(), 0.2)[1]
    assert set(held.on("visits").open().collect()["who"]) <= set(held.open().collect()["id"])
    private = curator.spending(Account("training", 1.0, epsilon=1.0))
    private.on("visits").count(0.5)
    assert [event.sensitivity for event in private.account.events] == [3]


def test_regrouped_rows_reach_another_process_with_their_task():
    source = in_partitions(pl.DataFrame({"person": np.arange(1_000) % 90}), 300)
    rows = with_units_of(source, "person", Coins.secret(), 2)
    sent = [pickle.loads(pickle.dumps(load))() for load in rows.partitions]  # noqa: S301
    assert pl.concat(sent).equals(rows.collect())


def test_rows_that_spill_to_disk_cannot_be_read_there(monkeypatch):
    monkeypatch.setattr("synthgate.data.shuffle.CACHE_BYTES", 8)
    frame = pl.DataFrame({"person": [1, 2], "note": ["first-secret", "other-secret"]})
    rows = regrouped(in_partitions(frame, 1), "person", 2)
    file = rows.partitions[0].store._file
    file.seek(0)
    assert file._rolled
    assert b"secret" not in file.read()
    assert rows.collect().sort("person").equals(frame)


def test_a_sample_of_a_sample_of_people_has_the_product_of_their_rates():
    rows = pl.DataFrame({UNIT: Coins.seeded(0).row_draws(200_000, 0)})
    for first, second in combinations(get_args(Stage), 2):
        assert thinned(thinned(rows, 0.3, first), 0.5, second).height == pytest.approx(
            30_000, rel=0.03
        )
