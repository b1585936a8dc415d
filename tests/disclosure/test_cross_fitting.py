"""Refits make every row a control, and excuse no leak of the table under test."""

from functools import partial

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.disclosure.assess import assess_disclosure
from synthgate.disclosure.cross_fitting import Refit, cross_fitted, needs_more_controls
from synthgate.disclosure.risk import attack_risk, risk_between
from synthgate.disclosure.rows import RowSplit
from synthgate.disclosure.tolerances import ATTACKS
from synthgate.privacy.curator import Curator
from synthgate.privacy.units import Coins
from tests.disclosure.test_disclosure import failed, passes, people, perturbed
from tests.support import OPEN

REAL = people(1_500, 1)
FOLDS = list(REAL.iter_slices(300))
HOLDOUT, TRAIN = FOLDS[0], REAL[300:]


def both_looks(generate):
    """`generate` takes the fold's number and the rows outside it."""
    tables = [generate(k, pl.concat(FOLDS[:k] + FOLDS[k + 1 :])) for k in range(5)]
    assess = partial(assess_disclosure, holdout=HOLDOUT, synthetic=tables[0])
    first = assess(TRAIN)
    return first, cross_fitted(first, list(map(Refit, FOLDS[1:], tables[1:])), assess)


def fresh(fold, _rows):
    return people(1_500, 10 + fold)


def overfitted(fold, rows):
    """Too noisy to be near copies."""
    return pl.concat([perturbed(rows[:450], 0.3), perturbed(fresh(fold, rows)[450:], 0.3)])


def test_refits_settle_fresh_rows_and_leave_the_tests_of_copies_alone():
    first, second = both_looks(fresh)
    assert needs_more_controls(first)
    assert passes(second)
    assert {test for test in first if second[test] != first[test]} == set(ATTACKS)
    assert second["membership_inference"].n_eff == REAL.height


def test_an_overfitted_generator_fails():
    assert "membership_inference" in failed(both_looks(overfitted)[1])


def test_honest_refits_do_not_dilute_a_leak_of_the_table_under_test():
    _, second = both_looks(lambda fold, rows: (fresh if fold else overfitted)(fold, rows))
    assert not passes({"membership_inference": second["membership_inference"]})


def scored(rng, advantage, rows_each=1, handicap=0.0, units=500):
    """The risk of an attack whose success depends on the unit, and on whether it was seen."""
    unit = np.repeat(np.arange(units), rows_each)
    fold, train = (unit * 5 // units + 1) % 5, units * rows_each * 4 // 5
    sides = RowSplit(unit, train, train, left_out=[fold[:train] == k for k in range(1, 5)])
    chance = rng.uniform(0.2, 0.7, units)[unit] + advantage * ~sides.is_control
    chance[0] -= handicap
    luck = np.where(rng.random((5, units)) < 0.7, rng.random(units), rng.random((5, units)))
    return attack_risk(luck[:, unit] < chance, np.arange(len(unit)), sides)


@pytest.mark.parametrize(("rows_each", "handicap"), [(1, 0), (4, 0), (1, 0.15), (1, -0.08)])
def test_the_interval_holds_a_known_advantage_even_of_a_table_unlike_its_refits(
    rows_each, handicap
):
    rng = np.random.default_rng(0)
    ends = np.array([scored(rng, 0.2, rows_each, handicap).interval for _ in range(500)])
    assert np.mean((ends[:, 0] <= 0.2) & (ends[:, 1] >= 0.2)) >= 0.93


def test_the_paired_standard_error_is_the_spread_of_the_estimates():
    rng = np.random.default_rng(0)
    risks = [scored(rng, 0.1) for _ in range(500)]
    errors = [r.err_budget.sampling.value for r in risks]
    assert np.mean(errors) == pytest.approx(np.std([r.raw for r in risks]), rel=0.1)


def membership(low, high):
    risk = risk_between(low, high, raw=low, u=(high - low) / 4, units=400, details={})
    return {"membership_inference": risk}


def test_a_second_look_is_taken_only_in_doubt_and_cannot_overrule_the_first():
    looks = [(0, 0.06), (0, 0.099), (0.05, 0.15), (0.11, 0.2)]
    assert [needs_more_controls(membership(*ends)) for ends in looks] == [False, True, True, False]
    first = membership(0.09, 0.2)
    assert cross_fitted(first, [Refit(TRAIN, TRAIN)], lambda *_, **__: membership(0, 0.05)) == first


def test_the_folds_hold_out_each_row_once_and_train_on_the_rest():
    whole = Curator(Dataset.of(Source.of(REAL.with_row_index("row"), {})))
    held = []
    for fold in range(5):
        sides = whole.split(Coins.seeded(0), 0.2, fold)
        seen, unseen = (pl.concat(side.open().frames())["row"].to_list() for side in sides)
        assert sorted(seen + unseen) == list(range(REAL.height))
        held += unseen
    assert sorted(held) == list(range(REAL.height))


@pytest.mark.parametrize("unit", [None, "person"])
def test_a_small_table_is_released_with_every_unit_as_a_control(tmp_path, unit):
    real = people(1_200, 1)["age", "region", "height", "joined"]
    if unit:
        real = real.with_columns(person=pl.int_range(pl.len()) // 4)
    release = sg.release(real, tmp_path / "out", unit=unit, **OPEN)
    risk = release.evidence.disclosure["membership_inference"]
    assert (risk.details["folds"], risk.n_eff) == (5, 300 if unit else 1_200)
    assert release.verdict.privacy_ok
