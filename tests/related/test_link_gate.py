"""Real rows with their links spoiled fail, and fresh ones pass."""

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from benchmarks.link_faults import FAULTS, exact_links, patients, private_links, whole_links
from synthgate.spec.policy import Tolerances
from tests.related.tables import BANK, CLINIC, bank, clinic


def failing(evaluation):
    return {each.name for each in evaluation.assessment.contracts if each.blocks}


@pytest.mark.parametrize("gate", [exact_links, private_links])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_spoiled_link_fails(fault, gate):
    link, spoil = FAULTS[fault]
    real = patients(3_000, np.random.default_rng(0))
    estimate = gate(real, spoil(real, np.random.default_rng(1)), [link])[link]
    assert estimate.interval[0] > getattr(Tolerances(), link)


@pytest.mark.parametrize("gate", [exact_links, private_links])
def test_fresh_people_pass_every_link(gate):
    rng = np.random.default_rng(0)
    estimates = gate(patients(6_000, rng), patients(6_000, rng))
    assert set(estimates) == {"children", "next_row", "first_last", "siblings"}
    for name, estimate in estimates.items():
        assert estimate.interval[1] < getattr(Tolerances(), name), name


def test_links_of_some_of_the_synthetic_people_keep_their_sampling_error():
    rng = np.random.default_rng(0)
    tables = patients(1_000, rng), patients(1_000, rng), ["next_row"]
    whole, some = (whole_links(*tables, is_sample=each)["next_row"] for each in (False, True))
    assert whole.interval[0] == whole.interval[1] < some.interval[1]


def test_loans_that_are_dealt_to_other_customers_fail_on_their_links_alone():
    real = bank(2_000)
    loans = real["loans"].with_columns(pl.col("customer").shuffle(seed=0))
    found = sg.evaluate(real, real | {"loans": loans}, spec={"tables": BANK})
    assert {"parent_child", "siblings"} <= failing(found)
    assert not failing(found) & {"tv", "w1", "pair_tv", "children"}
    assert "amount" in found["parent_child"].target.columns


def test_drugs_that_are_dealt_to_patients_with_other_diagnoses_fail():
    real, fresh = clinic(1_000), clinic(1_000, seed=1)
    options = {"spec": {"tables": CLINIC}, "metrics": "tv"}
    assert "parent_child" not in failing(sg.evaluate(real, fresh, **options))
    found = sg.evaluate(real, fresh | {"drugs": real["drugs"]}, **options)
    assert found["parent_child"].interval[0] > Tolerances().parent_child
    assert {*found["parent_child"].target.columns} == {"the sibling diagnoses.code", "drug"}


def test_a_child_table_of_orphans_fails():
    real = bank(500)
    loans = real["loans"].with_columns(pl.col("customer") + 10**7)
    found = sg.evaluate(real, real | {"loans": loans}, spec={"tables": BANK})
    assert found.result == "fail"
    findings = [each.finding for each in found.assessment.contracts if each.result == "fail"]
    assert any("customers" in each and "loans" in each for each in findings)


def test_a_copied_person_is_caught_though_none_of_their_rows_is_rare():
    """Each row is one of 27 common ones. Only the mix of a person's forty is their own."""

    def people(seed):
        rng, whose = np.random.default_rng(seed), np.repeat(np.arange(600), 40)
        columns = {name: rng.integers(0, 3, whose.size) for name in "abc"}
        return pl.DataFrame({"person": 1_000 * seed + whose, **columns})

    real, held, fresh = map(people, range(3))
    copied = pl.concat([fresh[:12_000], real[:12_000]])
    options = {"holdout": held, "unit": "person", "metrics": "tv"}
    assert sg.evaluate(real, fresh, **options).disclosure["exact_copies"].interval[0] == 0
    caught = sg.evaluate(real, copied, **options)
    assert caught.result == "fail"
    assert caught.disclosure["exact_copies"].target.table == "whole people"


@pytest.mark.parametrize(("tolerance", "passes"), [(0.6, True), (0.001, False)])
def test_a_private_release_judges_the_links_of_some_people_in_a_long_table(
    tolerance, passes, monkeypatch, tmp_path
):
    """Such links keep nothing for a second look, while those of a shorter table do."""
    monkeypatch.setattr("synthgate.gate.links._MOST_ROWS", 9_000)
    real = bank(8_000)
    assert real["customers"].height < 9_000 < real["loans"].height
    spec = {"tables": BANK, "tolerances": {"parent_child": tolerance, "siblings": 0.6}}
    contracts = sg.release(real, tmp_path / "out", spec=spec).manifest.contracts
    results = {each.name: each.result for each in contracts}
    assert results["children"] == "pass"
    assert (results["parent_child"] == "pass") == passes
