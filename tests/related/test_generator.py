"""What holds between the real rows of a person holds between the synthetic ones."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from tests.related.tables import (
    BANK,
    CLINIC,
    SCHOOL,
    bank,
    clinic,
    households,
    readings,
    school,
    stores,
    visits,
)

either = pytest.mark.parametrize("is_private", [True, False], ids=["private", "no DP"])


def synthetic(table, is_private, people=3_000, **options):
    """A network needs far fewer people than noise does."""
    model = sg.fit(table(people if is_private else 700), no_dp=not is_private, seed=0, **options)
    return model.sample(seed=0)


def share(frame, condition):
    return frame.select(condition.mean()).item()


@either
def test_customers_keep_their_mix_of_loans_and_what_those_depend_on(is_private):
    tables = synthetic(bank, is_private, spec={"tables": BANK})
    loans = tables["loans"].join(tables["customers"], "customer", validate="m:1")
    assert loans.height == tables["loans"].height == loans["loan"].n_unique()

    counts = loans["customer"].unique_counts().to_numpy()
    mix = np.bincount(counts, minlength=6) / tables["customers"].height
    assert mix[1:] == pytest.approx([0.3, 0.3, 0, 0, 0.1], abs=0.05)
    assert mix[3] == mix[4] == 0
    amounts = dict(loans.group_by("kind").agg(pl.mean("amount")).rows())
    assert amounts == pytest.approx({"person": 40, "firm": 80}, abs=5)
    # Each loan has its customer's usual rate with a chance of 0.95.
    agrees = pl.col("rate") == pl.col("rate").shift().over("customer")
    assert share(loans, agrees) == pytest.approx(0.95**2 + 0.05**2, abs=0.07)


@either
def test_a_result_agrees_with_its_enrolment_and_with_its_public_exam(is_private):
    tables, keys = synthetic(school, is_private, spec={"tables": SCHOOL}), ["subject", "term"]
    assert tables["exams"].equals(school(1)["exams"])
    enrolments = tables["enrolments"].join(tables["students"], "student", validate="m:1")
    results = tables["results"].join(enrolments, ["student", *keys], validate="m:1")
    results = results.join(tables["exams"], ["exam", *keys], validate="m:1")
    assert results.height == tables["results"].height

    assert share(results, (pl.col("due") - pl.col("day")).is_between(0, 3)) > 0.95
    marks = dict(results.group_by("passed").agg(pl.mean("mark")).rows())
    assert marks == pytest.approx({False: 45, True: 70}, abs=5)
    passing = dict(enrolments.group_by("keen").agg(pl.mean("passed")).rows())
    assert passing == pytest.approx({False: 0.4, True: 0.9}, abs=0.1)


@either
def test_constants_counters_totals_and_deaths_hold_along_a_history(is_private):
    rows = synthetic(visits, is_private, unit="patient", order="day")

    def before(name):
        return pl.col(name).shift().over("patient")

    assert share(rows, pl.col("sex") == before("sex")) == 1
    assert share(rows, pl.col("visit") == pl.int_range(1, pl.len() + 1).over("patient")) == 1
    assert share(rows, pl.col("paid") >= before("paid")) == 1
    assert share(rows, pl.col("day") > before("day")) == 1
    assert share(rows, before("state") == "dead") == 0
    dead = (rows["state"] == "dead").sum() / rows["patient"].n_unique()
    assert dead == pytest.approx(0.3, abs=0.08)
    # Weights vary by 12 between patients, and by 1 from one visit to the next.
    assert rows.select((pl.col("weight") - before("weight")).abs().median()).item() < 1.5


@either
def test_four_readings_stay_an_hour_apart(is_private):
    rows = synthetic(readings, is_private, unit="patient", order="at")
    assert set(rows["patient"].unique_counts()) == {4}
    steps = rows.select(pl.col("at").diff().over("patient"))["at"].drop_nulls()
    assert set(steps) == {timedelta(hours=1)}


def test_each_store_has_each_day_once():
    rows = sg.fit(stores(days=120), unit="store", order="day", no_dp=True, seed=0).sample(seed=0)
    assert rows.height == rows.n_unique(["store", "day"]) == 25 * 120
    assert rows["day"].n_unique() == 120


@either
def test_a_household_has_one_head_and_a_spouse_of_about_that_age(is_private):
    rows, role, age = (
        synthetic(households, is_private, unit="household"),
        *map(pl.col, ["role", "age"]),
    )
    each = rows.group_by("household").agg(
        heads=(role == "head").sum(),
        apart=age.filter(role == "head").first() - age.filter(role == "spouse").first(),
    )
    assert set(each["heads"]) == {1}
    # Two heads of different households are 16 years apart, in the median.
    assert each["apart"].abs().median() <= 5


@either
def test_people_who_move_stay_in_their_state_and_in_its_towns(is_private):
    def moves(people):
        rng, whose = np.random.default_rng(0), np.repeat(np.arange(people), 3)
        states = np.where(rng.random(whose.size) < 0.1, rng.integers(0, 4, whose.size), whose % 4)
        towns = 6 * states + rng.integers(0, 6, whose.size)
        columns = {"town": [f"town {n}" for n in towns], "state": [f"state {n}" for n in states]}
        return pl.DataFrame({"person": whose, **columns})

    rows = synthetic(moves, is_private, 6_000, unit="person").filter(pl.col("town") != "(other)")
    town, state = (pl.col(name).str.extract(r"(\d+)").cast(int) for name in ("town", "state"))
    assert share(rows, town // 6 == state) > 0.99
    # A row is in its person's own state with a chance of 0.925.
    stays = share(rows, state == state.shift().over("person"))
    assert stays == pytest.approx(0.925**2 + 0.075**2 / 3, abs=0.05)


def test_a_code_that_many_people_have_once_each_is_found():
    """Each of 40 codes is in one row of 200 people, who all have eight rows."""
    rng, whose = np.random.default_rng(0), np.repeat(np.arange(8_000), 8)
    codes = np.where(np.arange(whose.size) % 8 == 0, [f"rare {n % 40}" for n in whose], "none")
    real = pl.DataFrame({"person": whose, "code": codes, "cost": rng.integers(0, 50, whose.size)})
    rows = sg.fit(real, unit="person").sample(seed=0)
    assert rows["code"].str.starts_with("rare").mean() == pytest.approx(1 / 8, abs=0.02)
    assert rows["code"].n_unique() >= 39


@either
def test_an_amount_follows_from_a_public_price_and_a_fee_from_the_parent(is_private):
    def shop(people):
        rng = np.random.default_rng(0)
        goods = pl.DataFrame({"good": range(20), "price": rng.integers(150, 9_000, 20) / 100})
        buyers = pl.DataFrame({"buyer": range(people), "km": rng.integers(3, 400, people)})
        whose = np.repeat(np.arange(people), rng.integers(1, 4, people))
        lines = buyers[whose].hstack(goods[rng.integers(0, 20, whose.size)])
        lines = lines.with_columns(items=rng.integers(1, 9, whose.size))
        lines = lines.select("buyer", "good", "items", amount=amount.round(2), fee=fee)
        return {"buyers": buyers, "goods": goods, "lines": lines}

    amount, fee = pl.col("items") * pl.col("price"), 3 * pl.col("km")
    tables = {
        "buyers": {"key": "buyer"},
        "goods": {"key": "good", "public": True},
        "lines": {"references": {"buyers": "buyer", "goods": "good"}},
    }
    made = synthetic(shop, is_private, 6_000, spec={"tables": tables})
    lines = made["lines"].join(made["buyers"], "buyer").join(made["goods"], "good")
    assert share(lines, (pl.col("amount") - amount).abs() < 0.006) == 1
    assert share(lines, pl.col("fee") == fee) == 1


@either
def test_a_drug_goes_with_the_first_diagnosis_in_another_table(is_private):
    tables = synthetic(clinic, is_private, spec={"tables": CLINIC})
    first = tables["diagnoses"].filter(visit=1).join(tables["drugs"], "id")
    assert share(first, (pl.col("code") == "asthma") == (pl.col("drug") == "inhaler")) > 0.9


def test_a_balance_adds_up_where_it_nears_the_ends_of_its_range():
    amounts = np.random.default_rng(0).integers(-50, 51, 3_000)
    real = pl.DataFrame({"account": np.arange(3_000) // 6, "entry": np.arange(3_000) % 6})
    real = real.with_columns(amount=amounts).with_columns(
        balance=pl.col("amount").cum_sum().over("account")
    )
    drawn = sg.fit(real, unit="account", order="entry", no_dp=True, seed=0).sample(30_000, seed=0)
    assert share(drawn, pl.col("balance").diff().over("account") == pl.col("amount")) == 1
    assert share(drawn, pl.len().over("account") == 6) > 0.999


def test_rows_whose_public_row_agrees_with_their_parents_may_have_children():
    real = school(150)
    results = real["results"].with_row_index("result").drop("day", "mark")
    real |= {"results": results, "notes": results.select("result", late=pl.col("exam") % 3 == 0)}
    tables = SCHOOL | {
        "results": {"key": "result", "references": SCHOOL["results"]["references"]},
        "notes": {"references": {"results": "result"}},
    }
    drawn = sg.fit(real, spec={"tables": tables}, no_dp=True, seed=0).sample(seed=0)
    assert drawn["notes"]["result"].equals(drawn["results"]["result"])
