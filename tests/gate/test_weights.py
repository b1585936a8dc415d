"""Survey weights in both gates: what only weighted contracts can see, and what is refused."""

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.gate.noisy import noisy_results, remeasurer
from synthgate.gate.panels import synthetic_panels
from synthgate.gate.scopes import scopes_of
from synthgate.gate.total_weight import total_weight
from synthgate.gate.verdict import judge
from synthgate.metrics.request import Request
from synthgate.privacy.budget import BudgetPlan
from synthgate.privacy.curator import Account, Curator
from synthgate.privacy.weights import measure_weights
from synthgate.spec import load_spec
from tests.support import OPEN, contract, people, unmet

WEIGHTED = {"evaluation": {"weights": "w"}}
SPEC = load_spec(WEIGHTED)
SCOPES = [each for each in scopes_of(SPEC) if each.is_gated]
PLAN = BudgetPlan.of(3, 1e-9, fits=True, has_holdout=False).suiting(
    load_spec({"evaluation": {"weights": "w"}})
)


def survey(rows, seed=0):
    """Seniors are undersampled, and one row in fifty has no weight."""
    frame, rng = people(rows, seed), np.random.default_rng(seed + 100)
    weights = rng.lognormal(4 + 1.5 * (frame["grade"] == "senior").to_numpy(), 0.7)
    return frame.with_columns(w=weights.round(2) * (rng.random(rows) > 0.02))


def gated(real, synthetic, spec=SPEC):
    curator = Curator(
        Dataset.of(Source.of(real, {})), Account("training", PLAN.gate_rho + PLAN.weights_rho)
    )
    weights = measure_weights(curator, "w", PLAN.weights_rho)
    request = Request(spec, 0, "table")
    return noisy_results(curator, synthetic, scopes_of(spec), request, weights=weights), weights


def outcomes(results):
    return {
        each.name: judge(
            results.estimates[each.name], each.tolerance, is_floor=each.is_floor, among=1
        )
        for each in SCOPES
    }


def test_shuffled_weights_fail_both_gates_and_true_ones_pass():
    real, faithful = survey(12_000), survey(12_000, 1)
    shuffled = faithful.with_columns(pl.col("w").shuffle(0))
    assert set(outcomes(gated(real, faithful)[0]).values()) == {"pass"}
    found = outcomes(gated(real, shuffled)[0])
    assert {found[name] for name in ("tv", "w1", "pair_tv", "mmd")} == {"fail"}
    assert sg.evaluate(real, faithful, spec=WEIGHTED)
    assert unmet(sg.evaluate(real, shuffled, spec=WEIGHTED).assessment) >= {"tv", "w1", "mmd"}
    assert sg.evaluate(real, shuffled, drop="w")


def test_a_weight_counts_as_that_many_copies_of_its_row():
    rng = np.random.default_rng(0)
    real = people(1_500).with_columns(w=rng.integers(0, 4, 1_500))
    copies = real[np.repeat(np.arange(1_500), real["w"])].drop("w")
    synthetic = survey(2_000, 1).with_columns(pl.col("height") + 0.2)
    remeasure = remeasurer(synthetic, SCOPES, Request(SPEC, 0, "table"))
    assert remeasure(real) == pytest.approx(remeasure(copies), rel=1e-5)
    assert min(remeasure(real).values()) > 0.01
    assert max(remeasure(synthetic)[each.name] for each in SCOPES if not each.is_floor) < 1e-6


def test_intervals_cover_with_heavy_weights():
    real = survey(6_000).with_columns(pl.col("w") ** 1.3)
    synthetic = survey(6_000, 1).with_columns(pl.col("w") ** 1.3, pl.col("pay") * 1.02)
    held = []
    for _ in range(6):
        results, weights = gated(real, synthetic)
        total = total_weight(lambda: Source.of(synthetic, {"w": None}), weights, None, SPEC)
        truths = results.remeasure(real) | {
            "total": abs(synthetic["w"].sum() / real["w"].sum() - 1)
        }
        for name, estimate in (results.estimates | {"total": total}).items():
            held.append(estimate.interval[0] <= truths[name] <= estimate.interval[1])
    assert np.mean(held) >= 0.9
    kish = real["w"].sum() ** 2 / (real["w"] ** 2).sum()
    assert results.estimates["tv"].n_eff == pytest.approx(kish, rel=0.3)


def test_weights_that_are_wrong_in_one_stratum_fail_there():
    spec = load_spec({"evaluation": {"weights": "w", "strata": ["sex"]}})
    real = survey(30_000)
    wrong = pl.when(pl.col("sex") == "F").then(pl.col("w").shuffle(0)).otherwise("w")
    estimate = gated(real, survey(30_000, 1).with_columns(w=wrong), spec)[0].estimates["tv by sex"]
    assert estimate.interval[0] > 0.2
    assert estimate.target.stratum.level == "F"


@pytest.mark.parametrize(("factor", "result"), [(1.05, "pass"), (1.2, "fail"), (0.5, "fail")])
def test_weights_must_add_up_to_the_population(factor, result):
    real = survey(3_000)
    synthetic = real.with_columns(pl.col("w") * factor)
    found = contract(
        sg.evaluate(real, synthetic, spec=WEIGHTED, metrics="tv").assessment, "total_weight"
    )
    assert (found.result, found.evidence["raw"]) == (result, pytest.approx(abs(factor - 1)))


def test_a_total_may_be_off_by_three_standard_errors():
    real = survey(300)
    found = sg.evaluate(real, real, spec=WEIGHTED, metrics="tv").assessment
    error = real["w"].std(ddof=0) * 300**0.5 / real["w"].sum()
    assert contract(found, "total_weight").tolerance == pytest.approx(3 * error, rel=0.01)


def test_another_tools_table_with_the_wrong_total_is_not_signed(tmp_path):
    synthetic = survey(3_000, 1).with_columns(pl.col("w") * 2)
    found = sg.release(survey(3_000), tmp_path / "out", spec=WEIGHTED, synthetic=synthetic, **OPEN)
    assert contract(found.manifest, "total_weight").result == "fail"
    assert not found


def test_a_private_total_is_that_of_the_table_and_not_of_the_holdout(tmp_path):
    found = sg.release(survey(12_000), tmp_path / "out", spec=WEIGHTED, holdout=survey(7_000, 1))
    assert contract(found.manifest, "total_weight").evidence["raw"] < 0.2


def test_panels_show_weighted_shares():
    frame = pl.DataFrame({"kind": ["a", "b", "b", "c"], "w": [6, 1, 1, 0]})
    (cells,) = synthetic_panels(frame, "w").distributions.values()
    assert {cell.label: cell.synthetic for cell in cells} == {"a": 0.75, "b": 0.25}


def first_is(value):
    return pl.when(pl.int_range(pl.len()) == 0).then(value).otherwise("w")


@pytest.mark.parametrize("no_dp", [False, True])
@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        (first_is(None), {}, "null or no number in 1 of"),
        (first_is(float("nan")), {}, "null or no number in 1 of"),
        (first_is(-1.0), {}, "negative in 1 of"),
        (first_is(1e300), {}, "over 1e100 in 1 of"),
        (pl.col("w") * 0, {}, "all zero"),
        (pl.col("grade"), {}, "must be numbers"),
        (pl.col("w"), {"drop": "w"}, "which is dropped"),
        (pl.col("w"), {"spec": {"evaluation": {"weights": "wt"}}}, "no column 'wt'"),
        (pl.col("w"), {"spec": {"evaluation": {"weights": "w", "strata": ["w"]}}}, "a stratum"),
    ],
)
def test_bad_weights_are_refused_before_the_spend(tmp_path, no_dp, weights, options, message):
    real, options = survey(2_000).with_columns(w=weights), {"spec": WEIGHTED} | options
    with pytest.raises(sg.InputError, match=message):
        sg.release(real, tmp_path / "out", no_dp=no_dp, home=tmp_path / "home", **options)
    assert not list(tmp_path.rglob("*.sqlite"))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (first_is(pl.col("w").sum() / 4), "count as 25 "),
        (pl.when(pl.int_range(pl.len()) < 20).then(6_000).otherwise(100), "move total_weight"),
        (pl.when(pl.col("pay").rank() <= 40).then(3_000).otherwise(100), "too uneven"),
    ],
)
def test_heavy_rows_that_noise_would_hide_are_refused(tmp_path, weights, message):
    with pytest.raises(sg.InputError, match=message):
        sg.release(survey(8_000).with_columns(w=weights), tmp_path / "out", spec=WEIGHTED)


def test_a_limit_on_each_units_rows_may_not_shrink_the_population(tmp_path):
    real = survey(8_000).with_columns(home=pl.int_range(pl.len()) // 4)
    with pytest.raises(sg.InputError, match=r"leave out hold \d\d% of the weight"):
        sg.release(real, tmp_path / "out", spec=WEIGHTED, unit="home", max_rows=3)


def test_rows_are_counted_by_their_weights(tmp_path):
    with pytest.raises(sg.InputError, match=r"1,100 rows to be judged against count as \d{3} "):
        sg.release(survey(1_100), tmp_path / "out", spec=WEIGHTED)
