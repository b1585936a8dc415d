"""The private gate and the exact one measure the same thing, and a new metric reaches both."""

import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.gate.noisy import noisy_results
from synthgate.gate.scopes import scopes_of
from synthgate.metrics.request import Request
from synthgate.privacy.curator import Account, Curator
from tests.seeded_noise import seeded_environment
from tests.support import people, shuffled

SPEC = {
    "evaluation": {"strata": ["sex"]},
    "tolerances": {"columns": {"pay": {"tv": 0.2, "w1": 0.3}}},
    "columns": {"height": {"bins": [1.5, 1.6, 1.7, 1.8]}},
}


def table(rows, seed, spread=1.0, filled=0.3):
    """With a heavy tail, nulls, a sentinel, dates and a few values."""
    rng = np.random.default_rng([seed, 1])
    dose = np.where(rng.random(rows) < filled, rng.normal(9, spread, rows), np.nan)
    return people(rows, seed).with_columns(
        pl.Series("claim", rng.lognormal(0, spread, rows)),
        pl.Series("dose", dose, nan_to_null=True),
        pl.Series("score", np.where(rng.random(rows) < 0.1, -999, rng.normal(0, spread, rows))),
        pl.Series("seen", rng.integers(18_000, 19_000, rows)).cast(pl.Date),
        pl.Series("children", rng.poisson(spread, rows)),
    )


SYNTHETIC = {
    "faithful": lambda: table(4_000, 2),
    "too wide": lambda: table(4_000, 2, spread=1.3, filled=0.4),
    "too narrow": lambda: table(4_000, 2, spread=0.6),
    "shuffled": lambda: shuffled(table(4_000, 2)),
    "a lost level": lambda: table(4_000, 2).filter(pl.col("grade") != "senior"),
}


def private_gate(real, synthetic, spec, rho):
    spec = sg.load_spec(spec)
    curator = Curator(Dataset.of(Source.of(real, {})), Account("holdout", rho))
    return noisy_results(curator, synthetic, scopes_of(spec), Request(spec, 0)).estimates


@pytest.mark.parametrize("spec", [None, SPEC], ids=["default", "parts"])
@pytest.mark.parametrize("fault", SYNTHETIC)
def test_with_its_noise_off_the_private_gate_gives_the_exact_gates_numbers(fault, spec):
    real, synthetic = table(1_500, 1), SYNTHETIC[fault]()
    exact = sg.evaluate(real, synthetic, spec=spec).evidence.metrics
    private = private_gate(real, synthetic, spec, math.inf)
    assert set(private) == {scope.name for scope in scopes_of(sg.load_spec(spec))}
    for name, estimate in private.items():
        # Scores are rounded to a hundredth of a row, and a stratum has over 700. W1 is summed on a
        # grid of 0.005 standard deviations, which loses far less than a step.
        slack = 2e-4 if name.startswith("w1") else 0.01 / 700
        assert estimate.raw == pytest.approx(exact[name].raw, abs=slack), name


def test_where_the_two_tables_give_the_same_cells_slight_noise_gives_the_same_numbers():
    names = ["sex", "grade"]
    real, synthetic = people(1_500, 1)[names], shuffled(people(4_000, 2))[names]
    exact = sg.evaluate(real, synthetic).evidence.metrics
    private = private_gate(real, synthetic, None, 1e8)
    for name in ("tv", "pair_tv", "covg"):
        assert private[name].raw == pytest.approx(exact[name].raw, abs=1e-5)


def test_the_private_w1_nears_the_exact_one_as_the_noise_falls():
    real, synthetic = table(1_500, 1), SYNTHETIC["too narrow"]()
    exact = sg.evaluate(real, synthetic)["w1"].raw
    gaps = [abs(private_gate(real, synthetic, None, rho)["w1"].raw - exact) for rho in (1, 1e8)]
    assert gaps[0] > 0.05
    assert gaps[1] < 0.002


NULL_GAP = """
import numpy as np
from synthgate.data.target import Target
from synthgate.metrics.batches import BatchSums
from synthgate.metrics.definition import Metric, Statistic


class NullGap(Statistic):
    features = 2

    def __init__(self, name):
        self.targets, self.name = [Target((name,))], name

    def sums(self, frame, rows):
        return BatchSums.of_cells(frame[self.name].is_null().to_numpy(), 2, rows)

    def distance(self, real, syn):
        return np.abs(real - syn)[..., 1]

    def witness(self, real, syn):
        signs = np.where(syn.means >= real.means, 1.0, -1.0) * [0, 1]
        return -signs, signs


METRIC = Metric("null_gap", "Nulls", lambda rows: list(map(NullGap, rows.frame.columns)))
"""
USE = """
import polars as pl
import synthgate as sg
from tests.support import contract, people

real = people(20_000)
holes = real.with_columns(pl.when(pl.int_range(pl.len()) % 10 > 0).then("pay"))
found = sg.evaluate(real, holes)
assert (found["null_gap"].worst, round(found["null_gap"].raw, 9)) == ("pay", 0.1)
assert contract(found.assessment, "null_gap").result == "fail"
manifest = sg.release(real, "out", home="home").manifest
assert contract(manifest, "null_gap").result == "pass"
assert "gate: null_gap" in [event.purpose for event in manifest.privacy.events]
"""


def test_a_new_gated_metric_is_one_file_and_one_line(tmp_path):
    package = shutil.copytree(Path(sg.__file__).parent, tmp_path / "synthgate")
    (package / "metrics" / "gated" / "null_gap.py").write_text(NULL_GAP)
    policy, line = package / "spec" / "policy.py", "    tv: Share = 0.10\n"
    text = policy.read_text(encoding="utf-8")
    policy.write_text(text.replace(line, f"{line}    null_gap: Share = 0.05\n"), encoding="utf-8")
    environment = seeded_environment(tmp_path, "a new metric")
    subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, env=environment, check=True)
