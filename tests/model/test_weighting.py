"""A model's survey weights: its weighted shares, its total, and when the heaviest are pooled."""

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.data.binning import binning_of
from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.model.weighting import noisy_shares, pooling_for
from synthgate.privacy.curator import Account, Curator
from synthgate.privacy.weights import measure_weights
from synthgate.reweighting.calibration import Pooling
from tests.support import people

WEIGHTED = {"evaluation": {"weights": "w"}}


def survey(rows, tie=1.0):
    frame = people(rows)
    is_senior = (frame["grade"] == "senior").to_numpy()
    return frame.with_columns(w=np.random.default_rng(1).lognormal(4 + tie * is_senior, 1.2))


def grades(frame):
    sums = frame.group_by("grade").agg(pl.col("w").sum()).sort("grade")["w"]
    return sums.to_numpy()


def curator_of(frame, rho=float("inf")):
    return Curator(Dataset.of(Source.of(frame, {})), Account("training", rho))


def test_a_private_release_has_the_weighted_totals_from_one_measurement_of_the_weights(tmp_path):
    real = survey(30_000)
    release = sg.release(real, tmp_path / "out", spec=WEIGHTED, rows=20_000)
    rows = pl.read_parquet(next(release.folder.glob("synthetic.*")))
    assert grades(rows) == pytest.approx(grades(real), rel=0.12)
    purposes = [event.purpose for event in release.manifest.privacy.events]
    assert purposes.count("weights: their bound") == 1


def test_the_measurement_corrects_a_model_that_lacks_the_tie_to_the_weights():
    real, pilot = survey(20_000), survey(20_000, tie=0)
    pooling, cells = Pooling("w", 1_000, 1_500), {"grade": binning_of(real["grade"].sort())}
    pilot, total = pilot.with_columns(w=pooling.of(pilot["w"].to_numpy())), real["w"].sum()
    found = noisy_shares(cells, curator_of(real, 0.02), pilot, pooling, total, real.height)
    wanted = np.bincount(cells["grade"].codes(real["grade"]), real["w"], cells["grade"].size)
    assert found.means * real.height / total == pytest.approx(wanted / total, abs=0.04)


@pytest.mark.parametrize(
    ("weights", "noise", "is_pooled"),
    [
        (pl.col("w"), 10, True),
        (pl.col("w"), 0.1, False),
        (pl.when(pl.col("pay") > 66_000).then(20).otherwise(1), 10, False),
    ],
)
def test_weights_are_pooled_only_where_that_lessens_the_error(weights, noise, is_pooled):
    pilot = survey(20_000).with_columns(w=weights)
    cells = {name: binning_of(pilot[name]) for name in ("grade", "pay")}
    pooling = pooling_for(pilot, cells, measure_weights(curator_of(pilot), "w", 0.01), noise)
    pooled = pooling.of(pilot["w"].to_numpy())
    assert (pooled.max() < pilot["w"].max()) == is_pooled
    assert pooled.sum() == pytest.approx(pilot["w"].sum())
