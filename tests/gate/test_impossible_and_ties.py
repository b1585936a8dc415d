"""The two contracts that tell nonsense from a slightly different distribution."""

import datetime
import re
from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy.stats import spearmanr

import synthgate as sg
from benchmarks.faults import FAULTS, private_gate, stays, tables
from synthgate.gate.evidence import Circumstances, Evidence
from synthgate.metrics.noisy import GroupSums
from tests.metrics.test_gated import scorer
from tests.support import contract, people, shuffled, unmet

BOTH = ["impossible", "ties"]
WORDS = {
    "a tenth end before they start": "synthetic rows have discharged before admitted",
    "a tenth are in the wrong state": "synthetic rows have the wrong state for their town",
    "a sum is broken in a tenth": "synthetic rows break total = net + tax",
    "mortality is shuffled, half smoke": "The tie between smoker and died, about 0.",
    "a 6% level is lost": "real rows have a value of ward that synthetic rows hardly have",
    "a 5% level is invented": "synthetic rows have a value of ward that real rows hardly have",
}


def worst(name, real, synthetic, **settings):
    scoring = scorer(name, synthetic, len(real), **settings)
    scores = scoring.scores(scoring.sums(real)) / len(real)
    return scores.max(), scoring.targets[scores.argmax()]


@pytest.mark.parametrize("fault", ["none", *WORDS])
def test_a_planted_fault_fails_with_and_without_noise_and_is_put_in_words(fault):
    real, synthetic = tables(fault, 20_000, np.random.default_rng(7))
    noisy = Evidence(private_gate(real, synthetic, "table"))
    exact = sg.measure_fidelity(real, synthetic, FAULTS[fault][0] if fault in FAULTS else BOTH)
    for decision in map(sg.assert_synth_contract, (noisy, exact)):
        if fault in FAULTS:
            assert contract(decision, FAULTS[fault][0]).result == "fail"
        else:
            assert {contract(decision, name).result for name in BOTH} == {"pass"}
    if fault in FAULTS:
        assert WORDS[fault] in contract(decision, FAULTS[fault][0]).finding


@pytest.mark.parametrize("fault", [name for name in FAULTS if name not in WORDS])
def test_the_other_faults_are_beyond_the_tolerance_too(fault):
    name, (real, synthetic) = FAULTS[fault][0], tables(fault, 8_000, np.random.default_rng(7))
    limit = getattr(sg.load_spec(None).tolerances, name)
    assert sg.measure_fidelity(real, synthetic, name)[name].raw > limit


def test_fresh_rows_of_a_small_table_score_little():
    rng = np.random.default_rng(0)
    assert worst("impossible", stays(2_000, rng), stays(2_000, rng), noise=0.01)[0] < 0.02


def test_decimals_that_were_once_stored_in_32_bits_are_still_those_decimals():
    rng = np.random.default_rng(0)
    real, fresh = (pl.DataFrame({"x": rng.normal(50, 9, 5_000).round(2)}) for _ in range(2))
    widened = real.cast(pl.Float32).cast(pl.Float64)
    assert worst("impossible", widened, fresh)[0] < 0.02
    assert worst("impossible", widened, fresh + 0.003)[0] > 0.3


def test_impossible_rows_match_counting_by_hand():
    real = people(9_000, 1)[["sex", "grade"]].filter(
        (pl.col("sex") == "F") | (pl.col("grade") < "s")
    )
    synthetic = people(9_000, 2)[["sex", "grade"]]
    real = pl.concat([real, synthetic.head(400)])
    ours, theirs = Counter(real.iter_rows()), Counter(synthetic.iter_rows())
    expected = sum(max(0, n / 9_000 - 4 * ours[cell] / len(real)) for cell, n in theirs.items())
    assert expected > 0.05
    assert sg.measure_fidelity(real, synthetic, "impossible")["impossible"].raw == pytest.approx(
        expected
    )


def test_a_lost_tie_is_the_change_in_the_correlation_of_ranks():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4_000)
    real = pl.DataFrame({"x": np.exp(x), "y": x + rng.normal(size=4_000)})
    before, after = (spearmanr(each).statistic for each in (real, shuffled(real)))
    found = sg.measure_fidelity(real, shuffled(real), "ties")["ties"]
    assert found.raw == pytest.approx(before - after, abs=0.002)


def test_a_level_that_the_synthetic_column_lacks_does_not_hide_its_tie():
    real = people(8_000, 1)[["grade", "pay"]]
    synthetic = real.with_columns(grade=pl.lit("junior"))
    assert worst("ties", real, synthetic)[0] > 0.5


def test_a_pooled_level_is_not_lost_and_does_not_excuse_one_that_is():
    real = stays(12_000, np.random.default_rng(0))[["ward"]]
    real = real.with_columns(pl.when(pl.row_index() % 20 > 0).then("ward").otherwise(pl.lit("e")))
    pooled = real.with_columns(pl.col("ward").replace("e", "(other)"))
    assert worst("impossible", real, pooled)[0] == pytest.approx(0, abs=1e-9)
    score, target = worst("impossible", real, pooled.filter(pl.col("ward") != "d"))
    assert (score > 0.1, target.view.kind) == (True, "lost")


def test_a_sum_that_every_row_breaks_is_found_in_a_wide_table():
    rng = np.random.default_rng(0)
    real = pl.DataFrame({f"x{i}": rng.gamma(2 + i, 3, 3_000).round(2) for i in range(40)})
    real = real.with_columns(x22=(pl.col("x18") + pl.col("x20") + pl.col("x21")).round(2))
    score, target = worst("impossible", real, shuffled(real))
    assert (score > 0.9, target.columns) == (True, ("x22", "x18", "x20", "x21"))


@pytest.mark.parametrize("name", BOTH)
def test_no_odd_row_moves_a_view_by_more_than_the_sensitivity(name):
    rng = np.random.default_rng(0)
    at = pl.col("admitted").cast(pl.Datetime("us")).dt.replace_time_zone("Europe/Oslo")
    real, synthetic = (stays(rows, rng).with_columns(at=at) for rows in (30, 12_000))
    scoring = scorer(name, synthetic, noise=1e-5)
    odd = {
        "admitted": [datetime.date(1, 1, 1), datetime.date(9999, 12, 31), None],
        "ward": ["unseen", "(other)", None],
        "total": [np.inf, -1e308, None],
        "pulse": [1e308, 0.001, None],
    }
    for rows in (0, 1, 29):
        before = scoring.scores(GroupSums.of(scoring, real.head(rows)).sums)
        for number in range(3):
            row = real.tail(1).with_columns(
                pl.lit(values[number], real.schema[column]).alias(column)
                for column, values in odd.items()
            )
            after = scoring.scores(GroupSums.of(scoring, pl.concat([real.head(rows), row])).sums)
            assert 0 < abs(after - before).max() <= scoring.sensitivity + 1e-9


def test_strata_are_judged_only_where_the_spec_asks():
    real, fresh = people(12_000, 1), people(12_000, 2)
    is_senior = pl.col("grade") == "senior"
    synthetic = pl.concat([fresh.filter(~is_senior), shuffled(fresh.filter(is_senior))])
    spec = {"tolerances": {"strata": {"grade": {"ties": 0.2}}}}
    decision = sg.evaluate(real, synthetic, spec=spec, metrics=BOTH).assessment
    assert unmet(decision) == {"ties by grade"}
    assert contract(decision, "ties by grade").evidence["worst"].endswith("where grade = senior")
    assert "impossible by grade" not in [each.name for each in decision.contracts]


def test_the_rule_that_the_advice_names_mends_the_table():
    real, broken = tables("a tenth end before they start", 3_000, np.random.default_rng(0))
    real, broken = (
        each.select(pl.col("admitted").alias("came in"), "discharged") for each in (real, broken)
    )
    metrics = sg.evaluate(real, broken).evidence.metrics
    evidence = Evidence(metrics, circumstances=Circumstances("private"))
    step = contract(sg.assert_synth_contract(evidence), "impossible").next_step
    assert r'add "discharged >= \"came in\"" to `checks`' in step
    spec = {"rules": {"checks": ['discharged >= "came in"']}, "structure": {"find": False}}
    rows = sg.fit(real, spec=spec, no_dp=True).sample(1_000)
    assert (rows["discharged"] >= rows["came in"]).all()


def test_an_own_contract_named_ties_stays_valid_and_waives_nothing():
    spec = {"contracts": [{"id": "ties", "expression": "tv < 0.5", "severity": "info"}]}
    decision = sg.evaluate(people(3_000), shuffled(people(3_000, 1)), spec=spec).assessment
    assert contract(decision, "own ties").result == "pass"
    assert "ties" in unmet(decision)


def test_a_strong_tie_that_the_noise_would_hide_is_refused_until_it_would_show(tmp_path):
    rng = np.random.default_rng(0)
    is_child = pl.Series(rng.random(2_000) < 0.025)
    real = pl.DataFrame(rng.integers(1, 5, (2_000, 2)), ["school", "job"]).select(
        pl.when(~is_child).then(pl.all())
    )
    with pytest.raises(sg.InputError, match="between school and job is strong") as refusal:
        sg.release(real, tmp_path / "out")
    assert not sg.Ledger().standings()
    epsilon = float(re.search(r"--epsilon ([\d.]+\d|\d)", str(refusal.value))[1])
    assert sg.release(real, tmp_path / "out", epsilon=epsilon).metrics["ties"].problem is None
