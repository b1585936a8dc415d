"""A weighted release, replayed from tables that have one more row of any weight."""

import numpy as np
import polars as pl
import pytest

from synthgate.privacy.units import Coins
from synthgate.spec import load_spec
from tests.privacy.replay import LeakError, Reading, Recording, published
from tests.support import people

# Some of these are left unsettled by the first look.
SPEC = {
    "evaluation": {"weights": "w", "strata": ["sex"]},
    "privacy": {"unit": "row", "epsilon": 10},
    "tolerances": {"w1": 0.3, "mmd": 0.1},
}


def replayer(folder, monkeypatch):
    """Privacy must not need the checks, which would refuse most of these rows."""
    monkeypatch.setattr("synthgate.workflow.checks.run.check_weights", lambda run: None)
    # So that the joint look is always taken, and replayed.
    monkeypatch.setattr("synthgate.metrics.looks.Look.may_pass", True)
    real = people(1_500).with_columns(w=np.random.default_rng(0).lognormal(3, 1, 1_500))
    coins = Coins.seeded(0)

    def run(frame, recording):
        frame.write_parquet(path := folder / "survey.parquet")
        added = np.arange(frame.height) >= real.height
        with Reading.of(path, load_spec(SPEC)).coupled(coins, added):
            return published(path, folder, recording, spec=SPEC)

    expected = run(real, first := Recording())

    def replay(weight):
        row = real[:1].with_columns(height=9.0, w=pl.lit(weight, pl.Float64))
        recording = Recording(first)
        assert run(pl.concat([real, row]), recording) == expected
        assert any("unsettled" in event.purpose for event, _, _ in recording.calls)
        return recording.moved

    return replay


def test_a_row_of_any_weight_moves_each_statistic_within_its_sensitivity(tmp_path, monkeypatch):
    replay = replayer(tmp_path, monkeypatch)
    moved = replay(1e300)
    assert moved >= {
        "weights: their bound",
        "weights: rows of each weight",
        "gate: rows by sex",
        "gate: w1",
    }
    for weight in (-5.0, None):
        replay(weight)


def test_the_replay_notices_a_weight_that_is_not_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "synthgate.privacy.weights.NoisyWeights.bounded",
        lambda self, frame: frame["w"].to_numpy() / self.bound,
    )
    with pytest.raises(LeakError, match="moved by"):
        replayer(tmp_path, monkeypatch)(1e4)
