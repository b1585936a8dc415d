"""How runs add up, by ρ and by cohort, and how much one more may have."""

import json
import math
import os
import random
import re
from pathlib import Path

import dp_accounting
import numpy as np
import pytest
from dp_accounting.rdp import RdpAccountant

from synthgate.errors import BudgetExceededError, InputError
from synthgate.ledger.balance import BudgetBalance, Entry
from synthgate.ledger.ledger import Ledger
from synthgate.privacy.budget import BudgetPlan
from synthgate.privacy.cost import Cost, Total

COLUMNS = ["age", "town", "job"]


def run(epsilon=3, delta=1e-9, name="census", columns=COLUMNS, note="", **more):
    return Ledger().spend(name, columns, epsilon, delta, "release", note, is_zcdp=True, **more)


def by_dp_accounting(rho, delta):
    accountant = RdpAccountant(list(1 + np.geomspace(0.01, 10_000, 5_000)))
    return accountant.compose(dp_accounting.ZCDpEvent(rho)).get_epsilon(delta)


def test_default_runs_add_up_as_dp_accounting_says_and_only_epsilon_stops_the_tenth():
    receipts = [run() for _ in range(9)]
    rho = receipts[0].cost.rho
    assert by_dp_accounting(rho, 0.75e-9) == pytest.approx(3, abs=1e-4)
    for runs, receipt in enumerate(receipts[1:], 2):
        assert -1e-4 < receipt.eps_total - by_dp_accounting(runs * rho, 0.75e-9) <= 1e-3
    assert [receipts[n].eps_total for n in (0, 1, 2, 3, 8)] == [3, 4.35, 5.42, 6.343, 9.958]
    for runs, receipt in enumerate(receipts, 1):
        largest = receipt.largest_epsilon()
        most, more = (runs * rho + Cost.of_run(largest + x, 1e-9).rho for x in (0, 0.01))
        assert by_dp_accounting(most, 0.75e-9) <= 10 < by_dp_accounting(more, 0.75e-9)
    with pytest.raises(BudgetExceededError) as refusal:
        run()
    assert "-delta" not in str(refusal.value)
    Ledger().set_cap(
        "census", epsilon=float(re.findall(r"--cap-epsilon ([\d.]+)", str(refusal.value))[0])
    )
    assert run().delta_total == 1e-8


def test_a_spend_with_only_epsilon_and_delta_is_added_to_the_rest():
    Ledger().spend("census", COLUMNS, 2, 1e-7, "external")
    assert (run().eps_total, run().eps_total) == (5, 6.35)
    balance = Ledger().recorded("census")
    rho, delta, outside = balance.accountant_parameters.values()
    assert outside + by_dp_accounting(rho, delta) == pytest.approx(6.35, abs=1e-3)
    assert (balance.delta_total, balance.accountant[:4]) == (1.02e-7, "zCDP")


def test_runs_that_stop_after_the_count_cost_little_alone_and_among_others():
    totals = [Ledger().stop_early(run(), 0.06).eps_total for _ in range(2)]
    assert totals == [0.06, 0.12]
    receipt = run()
    expected = by_dp_accounting(receipt.cost.rho + 2 * 0.06**2 / 2, 0.75e-9)
    assert receipt.eps_total == pytest.approx(expected, abs=1e-3)


def random_cost(rng):
    epsilon, delta = 10 ** rng.uniform(-2, 0.6), 10 ** rng.uniform(-30, -6.8)
    stopped = Cost(epsilon / 50, 0.0, (epsilon / 50) ** 2 / 2)
    return rng.choice([Cost(epsilon, delta), stopped, *[Cost.of_run(epsilon, delta)] * 3])


def test_totals_stay_under_the_plain_sum_and_the_largest_epsilon_is_the_last_allowed():
    rng = random.Random(0)
    for _ in range(60):
        costs = [random_cost(rng) for _ in range(rng.randint(1, 5))]
        assert Total.of(costs).epsilon <= math.fsum(cost.epsilon for cost in costs) + 1e-12
        assert float(Total.of(costs[:1]).epsilon) == costs[0].epsilon
        balance = BudgetBalance("census", ())
        for cost in costs:
            balance = balance.after(cost)
        largest = balance.largest_epsilon(1e-9)
        assert not largest or balance.after(Cost.of_run(largest, 1e-9)).eps_total <= 10
        assert not balance.has_room(largest + 0.01, 1e-9)


@pytest.mark.parametrize("epsilon", [0.01, 3, 1_000])
@pytest.mark.parametrize("delta", [1e-100, 1e-9, 1e-2])
@pytest.mark.parametrize(("fits", "has_holdout"), [(True, False), (True, True), (False, True)])
def test_a_plan_spends_no_more_than_the_ledger_charges(epsilon, delta, fits, has_holdout):
    plan = BudgetPlan.of(epsilon, delta, fits=fits, has_holdout=has_holdout)
    cost, accounts = Cost.of_run(epsilon, delta), (plan.training, plan.holdout)
    rho = sum(account.rho + account.epsilon**2 / 2 for account in accounts)
    assert 0.98 * cost.rho <= rho <= cost.rho * (1 + 1e-15)
    assert sum(account.delta for account in accounts) + cost.conversion_delta <= delta * (1 + 1e-15)


@pytest.mark.parametrize(("first", "asked"), [((8, 1e-9), (8, 1e-9)), ((8, 9e-7), (9, 9e-7))])
@pytest.mark.parametrize("cohort", [None, "March"])
def test_a_refusal_advises_the_largest_budget_that_is_accepted(first, asked, cohort):
    run(*first, cohort=cohort)
    with pytest.raises(BudgetExceededError) as refusal:
        run(*asked, cohort=cohort)
    advice = dict(re.findall(r" ?--(epsilon|delta) ([\d.e-]+)", str(refusal.value)))
    epsilon, delta = float(advice["epsilon"]), float(advice.get("delta", asked[1]))
    with pytest.raises(BudgetExceededError):
        run(epsilon + 0.01, delta, cohort=cohort)
    assert 9.98 < run(epsilon, delta, cohort=cohort).eps_total <= 10


def test_no_epsilon_is_advised_once_either_cap_is_reached(cli):
    run(10, name="full"), run(1, 1e-6, name="no delta")
    for name in ("full", "no delta"):
        with pytest.raises(BudgetExceededError) as refusal:
            run(name=name)
        assert "smaller" not in str(refusal.value)
        assert "one more run would pass the cap" in cli("budget", name)[1]


def test_the_total_is_the_worst_cohorts_with_the_runs_that_named_none(cli):
    assert [run(cohort=f"2027-{month}").eps_total for month in range(1, 13)] == [3] * 12
    assert (run(cohort="2027-1").eps_total, run().eps_total) == (4.35, 5.42)
    room = [Ledger().standing("census", cohort=c).largest_epsilon() for c in (None, "2027-2", "x")]
    assert room == [7.98, 8.69, 9.36]
    (shown,) = json.loads(cli("budget", "--json")[1])["datasets"]
    assert (shown["eps_total_by_cohort"]["2027-2"], shown["delta_total"]) == (4.35, 3e-9)
    assert "steward's word" in shown["accountant"]
    assert "steward's word" in cli("budget")[1]


def test_a_full_cohort_stops_itself_and_runs_that_name_none_but_no_other():
    run(10, cohort="March")
    for cohort in ("March", None):
        with pytest.raises(BudgetExceededError):
            run(cohort=cohort)
    assert "on your word that nobody in it is in 'March'" in run(10, cohort="April").notes[0]


def test_spellings_of_a_cohort_are_one_cohort():
    totals = [run(cohort=name).eps_total for name in ("Wave 1", " WAVE1", "wave_1")]
    assert totals == [3, 4.35, 5.42]
    with pytest.raises(InputError, match="letter or a digit"):
        run(cohort=" ")


@pytest.mark.parametrize("given", ["people/part.csv", "people"])
def test_a_file_is_one_cohort_until_it_is_written_again(given, tmp_path):
    (file := tmp_path / "people/part.csv").parent.mkdir()
    file.touch()
    run(cohort="March", tables=[tmp_path / given])
    with pytest.raises(
        BudgetExceededError, match="not changed since it was used as cohort 'March'"
    ):
        run(cohort="April", tables=[None, f"{tmp_path}/people/../{given}"])
    os.utime(file, (0, file.stat().st_mtime + 60))
    assert run(cohort="April", tables=[tmp_path / given]).eps_total == 3


def test_a_model_stays_in_its_cohort():
    run(cohort="March", note="0123")
    model = Entry(0, "", "external", ("census",), epsilon=3, delta=1e-9, note="0123")
    with pytest.raises(BudgetExceededError, match="fitted on cohort 'March'"):
        run(cohort="April", model=model)
    assert run(cohort="march", model=model).eps_total == 4.35


def test_the_cohorts_of_two_data_sets_may_share_people():
    run(name="a", columns="abc", cohort="1"), run(name="b", columns="xyz", cohort="2")
    joined = run(name=None, columns="abcxyz", cohort="3")
    assert (joined.eps_total, joined.cohort) == (5.42, None)
    assert Ledger().recorded("a").eps_total == 4.35
    assert Ledger().rename("a", "b").eps_total == 5.42


def test_a_new_name_keeps_the_cohorts():
    run(name=None, cohort="1"), run(name=None, cohort="2"), run(cohort="3")
    assert [Ledger().rename("census", name).eps_total for name in ("Census", "new")] == [3, 3]


def test_another_tools_spend_is_recorded_in_the_specs_cohort(cli):
    run(cohort="March")
    Path("april.toml").write_text('name = "census"\ncohort = "April"')
    assert cli("budget", "--spec", "april.toml", "--spend-epsilon", 4)[0] == 0
    assert Ledger().recorded("census").eps_total == 4
