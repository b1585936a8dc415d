"""What a refused release and a dry run advise is followed, and must lead to a signature."""

import json
import re
import shlex
import tomllib

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.jsonable import as_json
from synthgate.workflow.advice import Advice
from tests.support import COPULA, OPEN, people, shuffled

TOWNS = [f"town {number}" for number in range(150)]


def with_towns(rows=5_000, name="town"):
    """Three rows in ten are in towns that are too small to be discovered."""
    rng = np.random.default_rng(0)
    town = np.where(rng.random(rows) < 0.3, rng.choice(TOWNS[1:], rows), TOWNS[0])
    return people(rows).select("sex", "grade", pl.Series(name, town))


def answers(rows):
    rng = np.random.default_rng(0)
    return pl.DataFrame({name: rng.choice(["yes", "no"], rows) for name in "ab"})


def test_the_command_that_the_summary_gives_is_signed(cli):
    with_towns(name="home town").write_csv("real.csv")
    status, printed, _ = cli("release", "real.csv", "-o", "first")
    (words,) = re.findall(r"Next +Run it with (.*)", printed)
    assert (status, "--drop 'home town'" in words, "--dry-run" in printed) == (1, True, True)
    assert "rejudge" not in printed
    status, printed, _ = cli("release", "real.csv", "-o", "second", "--json", *shlex.split(words))
    assert (status, json.loads(printed)["advice"]) == (0, None)


def test_a_column_that_the_spec_needs_is_not_to_be_dropped(tmp_path):
    spec = {"rules": {"checks": ["town != 'nowhere'"]}}
    advice = sg.release(with_towns(), tmp_path / "out", spec=spec).advice
    assert "drop" not in (advice.options or {})


def test_too_few_rows_are_told_the_epsilon_that_signs_them(tmp_path):
    real, spec = answers(900), {"columns": {name: {"levels": ["yes", "no"]} for name in "ab"}}
    first = sg.release(real, tmp_path / "first", spec=spec, epsilon=0.5)
    assert first.model_path is None
    assert sg.release(real, tmp_path / "second", spec=spec, **first.advice.options)


@pytest.mark.parametrize("limit", ["cap", "spec", "contract"])
def test_advice_names_no_epsilon_that_would_be_refused(tmp_path, limit):
    spec = {"name": "towns"} | {
        "cap": {},
        "spec": {"tolerances": {"eps_total": 5}},
        "contract": {"contracts": [{"id": "board", "expression": "epsilon <= 3.6"}]},
    }[limit]
    if limit == "cap":
        sg.Ledger().set_cap("towns", with_towns().columns, epsilon=5)
    options = sg.release(with_towns(), tmp_path / "first", spec=spec).advice.options
    assert options["epsilon"] < 4.5
    assert sg.release(with_towns(), tmp_path / "second", spec=spec, **options)


def test_with_no_budget_left_it_says_at_once_that_no_option_will_do(tmp_path):
    advice = sg.release(with_towns(), tmp_path / "out", epsilon=10).advice
    assert (advice.options, "no ε is left" in advice.text) == (None, True)


@pytest.mark.parametrize(
    ("name", "words"),
    [("-x", "--drop=-x"), ("a,b", '`drop = ["a,b"]` in the spec'), ("$x", "--drop '$x'")],
)
def test_any_name_can_be_typed(name, words):
    assert Advice.to_run_with({"drop": [name]}).text == f"Run it with {words}"


def test_a_dry_run_rehearses_its_changes_and_gives_no_level_away(home, tmp_path):
    forecast = sg.release(with_towns(), dry_run=True)
    assert not home.exists()
    covg = next(each for each in forecast.expected if each.name == "covg")
    assert (forecast.chance < 0.1, covg.result, covg.worst) == (True, "fail", "town")
    assert (covg.recommended, forecast.pooled["town"]) == (None, pytest.approx(0.3, abs=0.02))
    assert '`levels` under [columns."town"]' in forecast.changes[0].text
    assert (forecast.changes[0].options, "town 1" in as_json(forecast.changes)) == (None, False)
    assert (forecast.advice.options["drop"], forecast.advice.is_likely) == (["town"], True)
    assert "epsilon" not in forecast.advice.options
    assert sg.release(with_towns(), tmp_path / "out", **forecast.advice.options)


def test_a_clear_pass_stops_early_and_changes_nothing(cli):
    answers(20_000).write_csv("real.csv")
    found = json.loads(cli("release", "real.csv", "--dry-run", "--json")[1])
    assert (found["chance"] > 0.9, found["rehearsals"], found["changes"]) == (True, 3, [])
    assert tomllib.loads(found["recommended_spec"]) == {"tolerances": {}}


def test_recommended_tolerances_are_only_ever_wider_and_pass(tmp_path):
    real, tight = people(8_000), {"tolerances": {"pair_tv": 0.02}}
    forecast = sg.release(real, dry_run=True, spec=tight)
    spec = tomllib.loads(forecast.recommended_spec)
    assert list(spec["tolerances"]) == ["pair_tv"]
    assert spec["tolerances"]["pair_tv"] > 0.02
    assert sg.release(real, tmp_path / "out", spec=spec)


@pytest.mark.parametrize(("fault", "is_likely"), [(pl.DataFrame.clone, True), (shuffled, False)])
def test_a_dry_run_judges_the_table_of_another_tool(fault, is_likely):
    given = {"synthetic": fault(people(4_000, 1)), "holdout": people(4_000, 2)}
    assert sg.release(people(4_000), dry_run=True, **given, **OPEN).is_likely == is_likely


def test_a_dry_run_of_a_saved_model_spends_nothing_more():
    model = sg.fit(answers(9_000))
    forecast = sg.release(answers(9_000), dry_run=True, model=model, holdout=answers(9_001)[::-1])
    assert forecast.is_likely
    assert [each.eps_total for each in sg.Ledger().standings()] == [3]


def test_without_noise_the_first_rehearsal_is_the_run_itself(tmp_path, monkeypatch):
    monkeypatch.setattr("synthgate.workflow.dry_run._MOST_RUNS", 1)
    real, options = people(6_000), OPEN | {"spec": COPULA}
    forecast = sg.release(real, dry_run=True, **options)
    contracts = sg.release(real, tmp_path / "out", **options).manifest.contracts
    intervals = {c.name: c.evidence["interval"] for c in contracts if "interval" in c.evidence}
    assert {each.name: each.interval for each in forecast.expected} == intervals
