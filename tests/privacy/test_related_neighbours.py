"""A release of three related tables, replayed with and without a person of 10,000 rows."""

import json

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.generators.linked import tally
from synthgate.privacy.units import Coins
from tests.privacy.replay import LeakError, Recording, published, shrink_partitions
from tests.privacy.test_neighbours import POLICY
from tests.related.tables import SCHOOL, school

PEOPLE, HEAVY = 1_000, 10_000
SPEC = POLICY | {"tables": SCHOOL, "privacy": {"epsilon": 10}}


def with_heavy_person(tables):
    """They take every course, and have days and marks that nobody else has."""
    rng, student = np.random.default_rng(0), pl.lit(PEOPLE, pl.Int64).alias("student")
    sat = tables["exams"].sample(HEAVY, with_replacement=True, seed=0)
    added = {
        "students": pl.select(student, keen=True),
        "enrolments": tables["courses"].select(student, pl.all(), passed=False),
        "results": sat.select(
            student,
            "subject",
            "term",
            "exam",
            day=rng.integers(-500, 5_000, HEAVY),
            mark=rng.choice([0, 50, 10**9], HEAVY),
        ),
    }
    return tables | {
        name: pl.concat([tables[name][:300], rows, tables[name][300:]])
        for name, rows in added.items()
    }


@pytest.fixture
def release(tmp_path, monkeypatch):
    monkeypatch.setattr(Coins, "secret", lambda: Coins.seeded(0))
    monkeypatch.setattr("synthgate.generators.linked.fitting._SIMULATED_ROWS", 3_000)
    shrink_partitions(monkeypatch, 20_000)

    def run(tables, earlier=None):
        (folder := tmp_path / "real").mkdir(exist_ok=True)
        for name, frame in tables.items():
            frame.write_csv(folder / f"{name}.csv")
        recording = Recording(earlier)
        return published(folder, tmp_path, recording, spec=SPEC, rows=200), recording

    return run


@pytest.mark.parametrize("way", [1, -1], ids=["added", "removed"])
def test_one_person_moves_each_statistic_within_its_sensitivity_and_nothing_else(release, way):
    before, after = [tables := school(PEOPLE), with_heavy_person(tables)][::way]
    expected, first = release(before)
    found, second = release(after, first)
    assert any(name.startswith("results") for name in expected)
    for name in found.keys() | expected.keys():
        assert found[name].splitlines() == expected[name].splitlines(), name
    assert {"gate: next_row of results", "gate: children of students"} <= second.moved
    assert any(each.startswith("counts of") and "mark" in each for each in second.moved)
    events = json.loads(expected["manifest.synth.json"])["privacy"]["events"]
    assert len(events) == len(first.calls)
    assert sg.privacy_accounting(events, delta=1e-9).eps_total <= 10


def test_the_replay_notices_a_person_whose_rows_are_not_scaled_down(release, monkeypatch):
    monkeypatch.setattr(tally, "scales", lambda norms, _: np.full(norms.shape, tally.FINENESS))
    _, first = release(tables := school(PEOPLE))
    with pytest.raises(LeakError, match="a statistic moved"):
        release(with_heavy_person(tables), first)
