import math
from dataclasses import replace

import numpy as np
import pytest

import synthgate as sg
from synthgate.gate.evidence import Evidence, Spend
from synthgate.gate.verdict import judge
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate
from synthgate.uncertainty.weights import evaluate_weight_effective
from tests.support import people, shuffled, unmet


def between(low, high, u=0.001, **budget):
    budget = ErrorBudget(sampling=Component("analytic", u), **budget)
    return Estimate.between(low, high, raw=low, err_budget=budget, n_eff=1_000)


GOOD = {name: between(0.0, 0.02) for name in ("tv", "w1", "pair_tv", "mmd", "impossible", "ties")}
GOOD["covg"] = between(0.97, 1.0)
SPEND = Spend(3.0, 1e-9, 3.0, 1e-9, 10.0, 1e-6, "simple composition")
PASSING = Evidence(GOOD, is_release=True, held_out=True, spend=SPEND)


@pytest.mark.parametrize(
    ("estimate", "is_floor", "result"),
    [
        (between(0.05, 0.10), False, "pass"),
        (between(0.05, 0.11), False, "inconclusive"),
        (between(0.11, 0.12), False, "fail"),
        (between(0.10, 0.20), True, "pass"),
        (between(0.09, 0.20), True, "inconclusive"),
        (between(0.01, 0.09), True, "fail"),
        (between(0.0, math.nan), False, "inconclusive"),
        (Estimate.invalid("did not converge", raw=0.0), False, "inconclusive"),
        (replace(between(0.0, 0.01), problem="erred"), False, "inconclusive"),
    ],
)
def test_only_a_whole_valid_interval_decides(estimate, is_floor, result):
    assert judge(estimate, 0.1, is_floor=is_floor, among=1) == result


def test_of_twenty_contracts_at_their_tolerance_one_fails_in_under_five_runs_in_a_hundred():
    centres = np.random.default_rng(0).normal(0.1, 0.01, (400, 20))

    def fails(centre):
        estimate = between(centre - 0.0196, centre + 0.0196, u=0.01)
        return judge(estimate, 0.1, is_floor=False, among=20) == "fail"

    assert np.mean([any(map(fails, run)) for run in centres]) < 0.05


def test_passing_evidence_is_signed_and_every_contract_is_on_record():
    decision = sg.assert_synth_contract(PASSING)
    assert decision.verdict.passed
    expected = {f"C40-20{n}" for n in range(1, 9)} | {f"C40E-{n}" for n in range(1, 7)}
    assert expected <= {contract.id for contract in decision.contracts}
    skipped = [each for each in decision.contracts if each.result == "not_applicable"]
    assert all(each.finding.startswith("Does not apply: ") for each in skipped)


def with_metric(name, estimate):
    return {"metrics": GOOD | {name: estimate}}


@pytest.mark.parametrize(
    ("identifier", "change", "spec"),
    [
        ("C40-205", {}, {"tolerances": {"delta_total": 1e-12}}),
        ("C40-206", {}, {"columns": {"x": {"unit": "m", "synthetic_unit": "s"}}}),
        ("C40-207", {"weights": evaluate_weight_effective([2.0, 2.0])}, {}),
        ("C40E-1", with_metric("tv", replace(GOOD["tv"], coverage=0.68)), {}),
        ("C40E-5", with_metric("tv", between(0, 0.02, eval=Component("bootstrap", 0.01))), {}),
        ("C40E-5", with_metric("tv", replace(GOOD["tv"], method="eyeballed")), {}),
        (
            "C40E-6",
            with_metric("w1", between(0, 0.02, align=Component("analytic", 0.01, {"unit": "s"}))),
            {},
        ),
    ],
)
def test_faulty_evidence_fails_its_contract_alone(identifier, change, spec):
    decision = sg.assert_synth_contract(replace(PASSING, **change), spec)
    assert {each.id for each in decision.contracts if each.blocks} == {identifier}
    assert (decision.result, decision.verdict.manifest_signed) == ("fail", False)


def test_a_missing_metric_or_missing_privacy_evidence_never_passes_a_release():
    without_mmd = {name: each for name, each in GOOD.items() if name != "mmd"}
    for change in ({"metrics": without_mmd}, {"spend": None}):
        assert sg.assert_synth_contract(replace(PASSING, **change)).result == "inconclusive"


@pytest.mark.parametrize(
    ("charged", "spec", "blocking"),
    [(6, {}, set()), (11, {}, {"cap"}), (6, {"tolerances": {"eps_total": 9}}, {"budget"})],
)
def test_runs_on_another_unit_count_against_the_cap_and_meet_no_budget(charged, spec, blocking):
    spend = replace(SPEND, eps_total=math.inf, eps_charged=charged)
    assert unmet(sg.assert_synth_contract(replace(PASSING, spend=spend), spec)) == blocking


def test_a_warning_is_recorded_but_does_not_block():
    evidence = replace(PASSING, **with_metric("mmd", between(0.2, 0.3)))
    decision = sg.assert_synth_contract(evidence, {"severity": {"mmd": "warn"}})
    assert (decision["mmd"].result, decision.result) == ("fail", "pass")
    with pytest.raises(sg.InputError, match="Did you mean 'C40-208'"):
        sg.assert_synth_contract(evidence, {"severity": {"c40-2088": "warn"}})


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("tv < 0.03 and epsilon <= 3", "pass"),
        ("tv < 0.015", "inconclusive"),
        ("tv.value < 0.015", "pass"),
        ("tv - w1 < 0.01", "inconclusive"),
        ("covg < 0.9 or epsilon < 1", "fail"),
        ("js < 1", "inconclusive"),
    ],
)
def test_own_contracts_must_hold_across_whole_intervals(expression, result):
    spec = {"contracts": [{"id": "ours", "expression": expression}]}
    assert sg.assert_synth_contract(PASSING, spec).result == result


def test_the_result_of_measure_fidelity_can_be_judged():
    real = people(4_000, 1)
    assert sg.assert_synth_contract(sg.measure_fidelity(real, people(4_000, 2)))
    broken = sg.measure_fidelity(real, shuffled(people(4_000, 2)))
    assert unmet(sg.assert_synth_contract(broken)) == {"pair_tv"}
    stated = sg.assert_synth_contract(broken, {"tolerances": {"pair_tv": 1, "detection": 0.6}})
    assert (unmet(stated), stated.result) == ({"detection"}, "inconclusive")
