"""What users stored with any released version opens whole. The numbered folders never change."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import synthgate as sg
from synthgate.artifacts.manifest import Manifest
from tests.formats.freeze import staff, stream

pytestmark = pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name
)


@pytest.mark.parametrize("name", ["marginal", "autoregressive", "copula", "events"])
def test_a_model_still_gives_its_population(stored, name):
    rows, real = sg.load_model(stored / f"{name}.model").sample(6_000, seed=0), staff(8_000)
    assert rows.schema == real.schema
    assert rows["pay"].mean() == pytest.approx(real["pay"].mean(), rel=0.03)
    assert rows["bonus"].null_count() / 6_000 == pytest.approx(0.8, abs=0.03)
    assert rows.select(pl.corr(pl.col("sex") == "M", "height")).item() > 0.5
    assert rows["joined"].is_sorted() == (name == "events")


def test_a_release_still_verifies_and_its_manifest_loads(stored):
    assert sg.verify(stored / "release", stored / "public-key.pem")
    manifest = Manifest.model_validate_json((stored / "release/manifest.synth.json").read_bytes())
    assert (manifest.verdict.passed, manifest.privacy.eps_total) == (True, 7)


def test_a_spec_still_loads(stored):
    assert sg.load_spec(stored / "spec.toml").tolerances.pair_tv == 0.25


def test_a_ledger_keeps_its_totals_and_takes_a_new_spend(stored, home):
    home.mkdir()
    shutil.copy(stored / "ledger.sqlite", sg.Ledger().path)
    receipt = sg.Ledger().spend("census", [], 1, 1e-9, "release")
    assert (receipt.eps_total, receipt.eps_cap, receipt.runs_without_dp) == (4.5, 12, 1)


def test_a_monitor_resumes_from_its_checkpoint(stored, tmp_path):
    work = shutil.copytree(stored, tmp_path / "work")
    (work / "stream.csv").write_text(stream(2_000))
    files = (work / name for name in ("reference.parquet", "stream.csv", "windows.jsonl"))
    sg.watch(*files, checkpoint=work / "checkpoint.json")
    windows = [json.loads(line) for line in (work / "windows.jsonl").read_text().splitlines()]
    assert [window["end"] for window in windows] == [500, 1_000, 1_500, 2_000]


def test_a_seed_still_gives_the_rows_that_version_1_drew(stored):
    """The sums are those of the release that wrote the files."""
    drawn = {"autoregressive": 12_503_570, "copula": 12_645_543, "marginal": 12_813_068}
    for name, pay in drawn.items():
        model = sg.load_model(stored.with_name("1") / f"{name}.model")
        assert pl.concat(model.batches(300, seed=0))["pay"].sum() == pay
