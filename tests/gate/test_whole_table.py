"""Judging against the whole real table, with the distance to its population beside it."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import wasserstein_distance

import synthgate as sg
from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.gate.noisy import noisy_results, remeasurer
from synthgate.gate.scopes import scopes_of
from synthgate.gate.whole_table import to_population
from synthgate.metrics.request import Request
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import load_spec
from tests.support import COPULA, OPEN, people, shuffled

SPEC = load_spec(None)
SCOPES = [each for each in scopes_of(SPEC) if each.metric in ("tv", "pair_tv", "w1", "mmd")]
REQUEST = Request(SPEC, 0, "table")


def gated(real, synthetic, scopes=SCOPES):
    curator = Curator(Dataset.of(Source.of(real, {})), Account("training", 0.014))
    return noisy_results(curator, synthetic, scopes, REQUEST)


def test_an_interval_holds_only_the_noise_and_covers_the_distance_between_the_tables():
    real, synthetic = people(2_000, 1), people(2_000, 2).with_columns(pl.col("pay") * 1.04)
    truth = remeasurer(synthetic, SCOPES, REQUEST)(real)
    runs = [gated(real, synthetic).estimates for _ in range(40)]
    held = [
        e.interval[0] <= truth[name] <= e.interval[1] for run in runs for name, e in run.items()
    ]
    assert np.mean(held) >= 0.9
    runs = [gated(real, shuffled(real)).estimates for _ in range(25)]
    mmd = runs[0]["mmd"]
    assert (
        mmd.u
        == mmd.err_budget.dp.value
        == pytest.approx(np.std([r["mmd"].raw for r in runs]), rel=0.4)
    )


def test_a_second_look_passes_more_near_misses_and_no_more_misses(monkeypatch):
    real, fresh = people(2_000, 1), people(2_000, 2)
    synthetic = fresh.with_columns(pl.col("pay") * 1.04)
    truth = remeasurer(synthetic, SCOPES, REQUEST)(real)["tv"]

    def passes(tolerance):
        scopes = [replace(s, tolerance=tolerance if s.metric == "tv" else 1) for s in SCOPES]
        runs = (gated(real, synthetic, scopes).estimates["tv"] for _ in range(30))
        return sum(each.interval[1] <= tolerance for each in runs)

    twice, wrong = passes(truth + 0.017), passes(truth)
    monkeypatch.setattr("synthgate.gate.noisy.SHARES", replace(SHARES, second_look=0))
    assert twice >= passes(truth + 0.017) + 3
    assert wrong <= 4


def test_a_copy_is_close_to_the_table_but_not_to_the_population():
    population, real = people(200_000, 0), people(1_500, 1)
    truth = remeasurer(real, SCOPES, REQUEST)(population)
    results = gated(real, real)
    beside = to_population(results.estimates, real, results.remeasure, SPEC, 0)
    assert results.estimates["pair_tv"].interval[1] < truth["pair_tv"]
    assert all(each.interval[0] <= truth[name] <= each.interval[1] for name, each in beside.items())


def test_a_small_private_release_is_signed_and_names_its_worst_parts(tmp_path):
    manifest = sg.release(people(4_000), tmp_path / "out").manifest
    assert (manifest.verdict.passed, manifest.against) == (True, "table")
    assert {event.side for event in manifest.privacy.events} == {"training"}
    assert manifest.metrics["tv"].worst in ("sex", "height", "grade", "pay")
    assert " × " in manifest.metrics["pair_tv"].worst
    judged, beside = manifest.metrics["tv"], manifest.population["tv"]
    assert beside.interval[1] > judged.interval[1]
    assert judged.err_budget["model"].value is None
    assert all(beside.err_budget[name].value > 0 for name in ("model", "sampling", "dp"))


def test_without_noise_the_distance_is_that_to_every_real_row(tmp_path):
    real = people(9_000)
    release = sg.release(
        real, tmp_path / "out", spec=COPULA | {"severity": {"C40-201": "warn"}}, **OPEN
    )
    rows = pl.read_parquet(next(release.folder.glob("synthetic.*")))
    distances = [
        wasserstein_distance(real[name], rows[name]) / real[name].std()
        for name in ("height", "pay")
    ]
    assert release.metrics["w1"].interval == pytest.approx((max(distances),) * 2, rel=0.01)


def test_shuffled_columns_fail_against_the_table():
    real = people(2_000)
    assert gated(real, shuffled(real)).estimates["pair_tv"].interval[0] > 0.2


def test_a_plain_shift_between_groups_leaves_the_tails_of_a_small_table_alone():
    real = people(4_000)
    model = sg.fit(real)
    rows = model.sample(seed=0)
    assert not [each for each in model.findings if "sets the range" in each.rule]
    assert real["pay"].is_between(rows["pay"].min(), rows["pay"].max()).mean() > 0.98
