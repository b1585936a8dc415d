"""Which budget a table is charged to, and whom its total holds for."""

import json
import math
import re
import shlex
from pathlib import Path

import pytest

from synthgate.errors import BudgetExceededError, InputError
from synthgate.ledger.balance import Entry
from synthgate.ledger.ledger import Ledger

A, B = ["key", "age", "sex", "town"], ["key", "drug", "dose", "day"]
JOIN = [*A, *B[1:]]
VISITS, LABS = ["patient_id", "ward", "nights"], ["PatientID", "test", "value"]


def spend(epsilon, columns, name=None, unit="row", **more):
    return Ledger().spend(name, columns, epsilon, 1e-9, "release", unit=unit, **more)


def totals():
    return {balance.dataset: balance.eps_total for balance in Ledger().standings()}


def follow(cli, text, option, columns=()):
    """Run the first `synthgate budget` remedy in a message that has the option."""
    Path("FILE").with_suffix(".csv").write_text(f"{','.join(columns)}\n{'1,' * len(columns)}"[:-1])
    remedies = re.findall(r"[(`](synthgate budget [^()`]*)[)`]", str(text))
    for command in next(each for each in remedies if option in each).split(" && "):
        assert cli(*shlex.split(command.replace("FILE", "FILE.csv"))[1:])[0] == 0


@pytest.mark.parametrize("name", [None, "labs"])
def test_two_extracts_that_share_only_their_unit_are_one_budget(name):
    spend(3, VISITS, unit="patient_id", max_rows=5)
    receipt = spend(3, LABS, name, unit="PatientID", max_rows=2)
    assert (receipt.eps_total_for("patient_id"), list(totals().values())) == (6, [6])
    assert [e.max_rows for e in receipt.history if e.is_spend] == [5, 2]


def test_a_table_that_holds_anothers_unit_column_shares_its_budget():
    spend(3, VISITS)
    assert spend(3, LABS, unit="PatientID").eps_total == 6


def test_a_generic_unit_is_one_budget_unless_a_name_says_otherwise():
    spend(1, ["id", "a", "b"], unit="id")
    assert spend(2, ["id", "c", "d"], unit="id").eps_total == 3
    assert spend(4, ["id", "e", "f"]).eps_total == 4
    receipt = spend(5, ["id", "g", "h"], "shops", unit="id")
    assert receipt.eps_total == 5
    assert "budget unnamed-1 --rename shops" in receipt.notes[1]


def test_two_names_keep_one_unit_apart_until_they_are_joined(cli):
    spend(3, VISITS, "north", unit="patient_id")
    receipt = spend(4, LABS, "south", unit="PatientID")
    assert (receipt.eps_total, receipt.opens_beside) == (4, ("north",))
    follow(cli, receipt.notes[1], "--rename")
    assert totals() == {"south": 7}


def test_naming_one_extract_does_not_start_the_other_at_zero():
    spend(1, VISITS, unit="patient_id"), spend(2, LABS, unit="PatientID")
    Ledger().set_cap("unnamed-1", epsilon=8)
    assert spend(1, VISITS, "visits", unit="patient_id").eps_total == 4
    receipt = spend(1, LABS, "labs", unit="PatientID")
    assert (receipt.eps_total, receipt.eps_cap, totals()["visits"]) == (3, 8, 4)


def test_only_a_first_spend_beside_others_is_said_to_open_a_budget():
    opened = [spend(1, columns).opens_beside for columns in (A, B, B, JOIN)]
    assert opened == [(), ("unnamed-1",), (), ()]
    assert spend(1, A, "a").notes == ()


def test_a_run_by_row_gives_no_total_for_a_patient_but_uses_up_the_cap(cli):
    spend(6, VISITS)
    receipt = spend(3, VISITS, unit="patient_id", max_rows=5)
    assert (receipt.eps_total_for("patient_id"), receipt.eps_left) == (math.inf, 1)
    (shown,) = json.loads(cli("budget", "--json")[1])["datasets"]
    assert shown["eps_total_by_unit"] == {"row": "Infinity", "patient_id": "Infinity"}
    assert "does not hold for each row, nor for each patient_id" in cli("budget")[1]
    follow(cli, receipt.notes[-1], "--restate-unit")
    assert Ledger().standing(None, VISITS).eps_total_for("patient_id") == 9


@pytest.mark.parametrize("name", [None, "stays"])
@pytest.mark.parametrize("unit", ["row", "ward"])
def test_a_run_that_would_void_the_total_for_a_patient_is_refused(cli, unit, name):
    spend(3, VISITS, unit="patient_id")
    with pytest.raises(BudgetExceededError, match="--unit patient_id") as refusal:
        spend(3, VISITS, name, unit=unit)
    assert totals() == {"unnamed-1": 3}
    assert spend(math.inf, VISITS, unit=unit).eps_total_for("patient_id") == 3
    follow(cli, refusal.value, f"--restate-unit patient_id {unit}", VISITS)
    receipt = spend(3, VISITS, name, unit=unit)
    assert (receipt.eps_total_for(unit), receipt.eps_total_for("patient_id")) == (6, math.inf)


def test_a_restatement_covers_only_the_runs_before_it():
    spend(1, VISITS, "stays")
    with pytest.raises(InputError, match="its units are: row"):
        Ledger().restate_unit("stays", (), "patient", "row")
    Ledger().restate_unit("stays", (), "row", "patient_id")
    outside = Ledger().spend("stays", (), 1, 0, "external", unit="row")
    assert outside.eps_total_for("patient_id") == math.inf


@pytest.mark.parametrize("join_name", [None, "both", "a"])
def test_a_join_is_charged_to_both_counted_once_and_keeps_them_apart(join_name):
    if join_name == "a":
        Ledger().set_cap("a", A)
    spend(1, A), spend(2, B)
    assert spend(4, JOIN, join_name).eps_total == 7
    assert spend(0.5, A, "a").eps_total == 5.5
    assert spend(0.25, B).eps_total == 6.25
    assert spend(0.25, B, "b").eps_total == 6.5
    assert spend(1, JOIN, join_name).eps_total == 9
    assert (totals()["a"], totals()["b"]) == (6.5, 7.5)
    assert Ledger().rename("a", "b").eps_total == 9


def test_part_of_a_join_is_charged_to_each_table_that_it_draws_on():
    spend(1, A), spend(2, B), spend(1, JOIN)
    for columns in (["age", "drug"], [*A, "dose"]):
        assert Ledger().standing(None, columns).datasets == ("unnamed-1", "unnamed-2")


@pytest.mark.parametrize("name", [None, "both"])
def test_a_join_is_held_to_the_stricter_cap_until_that_is_raised(cli, name):
    spend(4, A), spend(4, B)
    Ledger().set_cap(None, A, epsilon=20)
    with pytest.raises(BudgetExceededError, match="at most --epsilon 2") as refusal:
        spend(3, JOIN, name)
    follow(cli, refusal.value, "--cap-epsilon 11", JOIN)
    assert spend(3, JOIN, name).eps_total == 11
    assert Ledger().standing(None, A).eps_total == 7


@pytest.mark.parametrize(("old", "new"), ["ab", "ba"])
@pytest.mark.parametrize(
    ("caps", "stricter"),
    [
        ({"a": (4, 1e-6), "b": (20, 1e-7)}, (4, 1e-7)),
        ({"a": (20, 1e-5)}, (10, 1e-6)),
        ({"a": (20, 1e-5), "b": (30, 1e-5)}, (20, 1e-5)),
    ],
)
def test_the_stricter_cap_holds_when_histories_merge(old, new, caps, stricter):
    spend(1, A, "a"), spend(1, B, "b")
    for name, cap in caps.items():
        Ledger().set_cap(name, (), *cap)
    merged = Ledger().rename(old, new)
    assert (merged.eps_cap, merged.delta_cap) == stricter


def test_a_name_cannot_lift_the_cap_of_the_history_that_it_takes_over(cli):
    spend(3, A)
    Ledger().set_cap("unnamed-1", epsilon=4)
    Ledger().set_cap("census", epsilon=20)
    with pytest.raises(BudgetExceededError, match="ε = 4,") as refusal:
        spend(3, A, "census")
    follow(cli, refusal.value, "--cap-epsilon", A)
    assert spend(3, A, "census").eps_cap == 6


def model_of(dataset):
    return Entry(0, "", "external", (dataset,), epsilon=2, note="run-1", unit="row")


def test_a_model_from_another_ledger_is_counted_once_with_the_tables_own_history():
    spend(3, A, "here")
    assert [spend(1, A, model=model_of("there")).eps_total for _ in range(2)] == [6, 7]
    assert totals() == {"here": 7}


def test_a_model_leads_to_its_data_set_under_any_later_name():
    spend(2, A, "first", note="run-1"), spend(3, A, "first")
    Ledger().rename("first", "second")
    assert spend(1, B, model=model_of("first")).eps_total == 6
    assert spend(1, B, "third", model=model_of("first")).eps_total == 7


def test_a_refused_run_does_not_record_its_model():
    with pytest.raises(BudgetExceededError, match="at most --epsilon 8"):
        spend(9, A, model=model_of("there"))
    assert totals() == {}
