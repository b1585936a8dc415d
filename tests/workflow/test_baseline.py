"""What the method asks every manifest to hold, with privacy noise and without."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import norm

import synthgate as sg
from synthgate.artifacts.baseline import js_within
from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.metrics.support import coverage_by_count
from synthgate.privacy.curator import Account, Curator
from synthgate.uncertainty.estimate import FIXED, Estimate
from tests.support import COPULA, OPEN, contract, people, unmet

STOPS_EARLY = {"spec": {"tolerances": {"tv": 0.001}}}
FIELDS = {
    "metrics": {"W1", "MMD", "FID", "KID", "KL", "JS", "covg"},
    "uncertainty": {"U", "CI"},
    "timing": {"offset", "skew", "J"},
    "arrival": {"delta_form"},
    "privacy": {"eps_total", "delta_total"},
    "method": {"bins", "kernel", "bandwidth"},
}


@pytest.mark.parametrize("options", [{}, OPEN | {"spec": COPULA}, STOPS_EARLY])
def test_every_manifest_has_every_field_or_its_reason(tmp_path, options):
    sg.release(people(3_000), tmp_path / "out", **options)
    manifest = json.loads((tmp_path / "out/manifest.synth.json").read_bytes())
    panel = manifest["baseline"]
    assert {group: set(fields) for group, fields in panel.items()} == FIELDS
    for field in (field for group in panel.values() for field in group.values()):
        assert (field["value"] is None) == bool(field["reason"])
    if options is STOPS_EARLY:
        assert panel["metrics"]["JS"]["reason"] == "too few rows"
        return
    assert panel["method"]["kernel"]["value"] == "gaussian"
    assert panel["method"]["bandwidth"]["value"] > 0
    assert panel["metrics"]["JS"]["value"] == manifest["metrics"]["js"]["value"] > 0
    assert manifest["metrics"]["covg_count"]["interval"][1] > 0.95
    for kind in ("metrics", "population", "disclosure"):
        for each in (each for each in manifest[kind].values() if not each["problem"]):
            parts = [part["value"] or 0 for part in each["err_budget"].values()]
            assert each["k"] == pytest.approx(norm.ppf(0.975))
            assert each["U"] == pytest.approx(each["k"] * each["u"])
            assert each["u"] ** 2 == pytest.approx(np.dot(parts, parts) + 2 * each["covariance"])
            assert all(abs(end - each["value"]) <= each["U"] + 1e-8 for end in each["interval"])


def test_js_lies_within_the_bounds_that_tv_gives():
    for p, q in np.random.default_rng(0).dirichlet([0.3] * 4, size=(300, 2)):
        tv = np.abs(p - q).sum() / 2
        low, high = js_within(Estimate.between(tv, tv, raw=tv, err_budget=FIXED)).interval
        assert low - 1e-12 <= jensenshannon(p, q) ** 2 <= high + 1e-12


def towns(rows, seed):
    """Three large towns, and seven of 1% each."""
    shares = [0.31] * 3 + [0.01] * 7
    town = np.random.default_rng([seed, 5]).choice(list("abcdefghij"), rows, p=shares)
    return people(rows, seed).with_columns(town=town)


def test_coverage_by_count_is_the_share_of_levels_and_can_be_gated(tmp_path):
    given = {"synthetic": towns(6_000, 1).filter(pl.col("town") < "h"), "holdout": towns(3_000, 2)}
    spec = {"tolerances": {"covg_count": 0.8}}
    release = sg.release(towns(3_000, 0), tmp_path / "out", spec=spec, **given, **OPEN)
    found = release.metrics["covg_count"]
    assert (found.interval, found.worst) == (pytest.approx((0.7, 0.7)), "town")
    assert unmet(release.manifest) == {"covg_count"}
    assert contract(release.manifest, "covg_count").id == "C40-202"


def test_a_private_release_that_pools_its_rare_levels_fails_by_count_and_not_by_mass(tmp_path):
    rng, names = np.random.default_rng(0), [f"town {number}" for number in range(60)]
    town = np.where(rng.random(12_000) < 0.07, rng.choice(names[1:], 12_000), names[0])
    real, spec = people(12_000).with_columns(town=town), {"tolerances": {"covg_count": 0.9}}
    manifest = sg.release(real, tmp_path / "out", spec=spec).manifest
    assert [contract(manifest, name).result for name in ("covg", "covg_count")] == ["pass", "fail"]
    assert "counts in proportion to its rows" in contract(manifest, "covg_count").finding


def test_the_private_count_holds_its_weighted_share():
    real, synthetic = towns(8_000, 0)[["town"]], towns(8_000, 1).filter(pl.col("town") < "h")
    counts, held = real["town"].value_counts().sort("town")["count"].to_numpy(), []
    for _ in range(100):
        curator = Curator(Dataset.of(Source.of(real, {})), Account("training", 1e-3))
        found = coverage_by_count(curator, synthetic[["town"]], 8_000)
        weights = np.minimum(counts, found.details["full_weight_rows"]["town"])
        held.append(found.interval[0] <= weights[:7].sum() / weights.sum() <= found.interval[1])
    assert np.mean(held) >= 0.88
    assert pytest.approx(0.05, abs=0.002) == found.U
