import numpy as np
import polars as pl
import pytest

import synthgate as sg
from tests.support import contract, people, shuffled, unmet


def test_fresh_rows_pass_but_privacy_is_judged_only_with_a_holdout():
    real, fresh = people(5_000), people(5_000, 1)
    alone, held = sg.evaluate(real, fresh), sg.evaluate(real, fresh, holdout=people(2_500, 2))
    assert (alone.result, alone.verdict.privacy_ok) == ("pass", False)
    assert (held.result, held.verdict.privacy_ok, held.verdict.passed) == ("pass", True, False)


@pytest.mark.parametrize("holdout", [None, people(1_500, 2)], ids=["alone", "held-out"])
def test_a_verbatim_copy_fails_on_privacy(holdout):
    evaluation = sg.evaluate(people(4_000), people(4_000), holdout=holdout)
    assert (evaluation.result, evaluation.verdict.privacy_ok) == ("fail", False)
    assert evaluation.disclosure["exact_copies"].interval[0] > 0.9


def test_fidelity_is_measured_against_the_holdout_when_there_is_one():
    moved = people(3_000, 2).with_columns(pl.col("height") + 0.1)
    evaluation = sg.evaluate(people(3_000), people(3_000, 1), holdout=moved, metrics="w1")
    assert contract(evaluation.assessment, "w1").evidence["worst"] == "height"
    assert evaluation["w1"].raw == pytest.approx(0.1 / moved["height"].std(), rel=0.1)


def test_a_stated_tolerance_is_measured_whatever_metrics_are_asked_for():
    real, broken = people(3_000), shuffled(people(3_000, 1))
    assert sg.evaluate(real, broken, metrics="w1").result == "pass"
    assert sg.evaluate(real, broken, metrics="js").result == "inconclusive"
    stated = sg.evaluate(real, broken, metrics="w1", spec={"tolerances": {"detection": 0.6}})
    assert unmet(stated.assessment) == {"detection"}


def test_tolerances_by_stratum_and_by_column():
    taller = pl.col("height") + 0.04 * (pl.col("grade") == "senior")
    real, synthetic = people(15_000), people(15_000, 1).with_columns(taller)
    spec = {"tolerances": {"strata": {"grade": {"w1": 0.2}}, "columns": {"height": {"w1": 0.03}}}}
    found = sg.evaluate(real, synthetic, metrics="w1", spec=spec).assessment
    assert unmet(found) == {"w1 by grade", "w1[height]"}
    assert contract(found, "w1 by grade").evidence["worst"] == "height where grade = senior"


def test_weights_in_the_synthetic_table_alone_are_honoured():
    skewed = people(12_000, 1).filter((pl.col("sex") == "F") | (pl.int_range(12_000) % 3 == 0))
    weighted = skewed.with_columns(w=pl.when(pl.col("sex") == "M").then(3.0).otherwise(1.0))
    assert sg.evaluate(people(6_000), skewed).result == "fail"
    assert (
        sg.evaluate(people(6_000), weighted, spec={"evaluation": {"weights": "w"}}).result == "pass"
    )


def test_a_table_of_categories_passes_with_w1_on_record_as_not_applying():
    found = sg.evaluate(people(3_000)["sex", "grade"], people(3_000, 1)["sex", "grade"]).assessment
    assert (found.verdict.result, contract(found, "w1").result) == ("pass", "not_applicable")


def test_embeddings_are_gated_on_a_stated_fid(tmp_path):
    rng = np.random.default_rng(0)
    for name, shift in (("real", 0), ("near", 0), ("far", 0.5)):
        np.save(tmp_path / f"{name}.npy", rng.normal(shift, 1, (2_000, 8)))
    results = [
        sg.evaluate(
            tmp_path / "real.npy", tmp_path / f"{name}.npy", spec={"tolerances": {"fid": 0.5}}
        )
        for name in ("near", "far")
    ]
    assert [contract(each.assessment, "fid").result for each in results] == ["pass", "fail"]
    assert [each.result for each in results] == ["pass", "fail"]


def test_the_synthetic_table_may_lack_identifiers_and_dropped_columns_but_no_other():
    real, synthetic = people(3_000).with_row_index("order_id"), people(3_000, 1).drop("pay")
    with pytest.raises(sg.InputError, match="'pay'"):
        sg.evaluate(real, synthetic)
    evaluation = sg.evaluate(real, synthetic, drop="pay")
    assert (evaluation.result, list(evaluation.assessment.left_out)) == ("pass", ["order_id"])


def column(values):
    return pl.DataFrame({"x": values, "coin": np.arange(len(values)) % 2})


def test_values_that_the_real_column_never_takes_do_not_pass_for_its_own():
    rng = np.random.default_rng(0)
    whole = rng.integers(15, size=10_000)
    blurred = sg.evaluate(column(whole), column(whole + rng.uniform(-0.5, 0.5, 10_000)))
    assert blurred["tv"].raw > 0.9
    amounts, is_zero = rng.lognormal(3, 1, 10_000), rng.random(10_000) < 0.12
    smeared = np.where(is_zero, rng.uniform(-2, 2, 10_000), amounts)
    lost = sg.evaluate(column(amounts * ~is_zero), column(smeared))
    assert lost["covg"].raw == pytest.approx(1 - is_zero.mean(), abs=0.005)


@pytest.mark.parametrize("metric", ["tv", "covg"])
@pytest.mark.parametrize("kind", [int, str])
def test_a_stratum_that_is_missing_never_passes(metric, kind):
    levels = np.random.default_rng(0).choice([1, 2, 3, 4], 10_000, p=[0.3, 0.04, 0.36, 0.3])
    real, merged = (
        column(each.astype(kind)) for each in (levels, np.where(levels == 2, 3, levels))
    )
    spec = {"evaluation": {"strata": ["x"]}}
    found = sg.evaluate(real, merged, metrics=[metric], spec=spec)
    assert contract(found.assessment, f"{metric} by x").is_unmet


def test_a_table_in_single_precision_equals_the_real_one():
    real = column(np.random.default_rng(0).choice([0.1, 0.2, 0.3, 0.7], 5_000))
    assert sg.evaluate(real, real.cast({"x": pl.Float32}), metrics=["tv"])["tv"].raw == 0
