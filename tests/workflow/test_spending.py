"""What a run checks before it spends, what it says of the ledger, and what it keeps afterwards."""

import json
import math
import re
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.io.registry import formats
from synthgate.workflow import pipeline
from tests.support import contract, readable

LOOSE = {"tolerances": {"tv": 1, "pair_tv": 1, "mmd": 2, "impossible": 1, "ties": 9, "covg": 0}}
PATIENT = {"unit": "patient_id", "max_rows": 1}


def coins(names="xy", rows=3_000, seed=0):
    return pl.DataFrame(np.random.default_rng(seed).choice(["a", "b"], (rows, 2)), list(names))


def patients(names="xy"):
    return coins(names).with_columns(patient_id=pl.format("P{}", pl.int_range(3_000)))


def spent():
    return [standing.eps_total for standing in sg.Ledger().standings()]


def during_the_gate(monkeypatch, mishap):
    measure = pipeline.noisy_results

    def after_mishap(*arguments, **options):
        mishap()
        return measure(*arguments, **options)

    monkeypatch.setattr(pipeline, "noisy_results", after_mishap)


def test_two_extracts_by_patient_share_one_total(tmp_path):
    sg.fit(patients("xy"), **PATIENT)
    release = sg.release(patients("vw"), tmp_path / "out", spec=LOOSE, **PATIENT)
    assert (release.manifest.privacy.eps_total, spent()) == (4.35, [4.35])


def test_a_release_by_patient_after_a_fit_by_row_claims_no_total(tmp_path):
    sg.fit(patients(), unit="row")
    budgeted = {"tolerances": LOOSE["tolerances"] | {"eps_total": 10}}
    with pytest.raises(sg.BudgetExceededError, match=r"C40-205.*--restate-unit row patient_id"):
        sg.release(patients(), tmp_path / "out", spec=budgeted, **PATIENT)
    release = sg.release(patients(), tmp_path / "out", spec=LOOSE, **PATIENT)
    privacy = release.manifest.privacy
    assert (privacy.epsilon, privacy.eps_total, privacy.eps_charged) == (3, math.inf, 4.35)
    results = [contract(release.manifest, name).result for name in ("budget", "cap")]
    assert (results, bool(sg.verify(release.folder))) == (["not_applicable", "pass"], True)

    sg.Ledger().restate_unit("unnamed-1", (), "row", "patient_id")
    privacy = sg.release(patients(), tmp_path / "next", spec=budgeted, **PATIENT).manifest.privacy
    assert (privacy.eps_total, privacy.eps_charged) == (5.42, None)


def test_leaving_out_the_unit_column_does_not_drop_the_protection():
    sg.fit(patients(), **PATIENT)
    forecast = sg.release(coins(), dry_run=True)
    assert (forecast.affordable, "--unit patient_id" in forecast.refusal) == (False, True)
    with pytest.raises(sg.BudgetExceededError, match="--unit patient_id"):
        sg.fit(coins())
    assert spent() == [3]


def test_a_model_from_another_ledger_adds_to_the_tables_history_here(tmp_path):
    model = sg.fit(coins(), spec={"name": "there"}, epsilon=2, home=tmp_path / "other")
    sg.Ledger().spend("here", "xy", 4, 0, "external")
    given = {"model": model, "holdout": coins(seed=1), "spec": LOOSE}
    privacy = sg.release(coins(), tmp_path / "out", **given).manifest.privacy
    assert (privacy.epsilon, privacy.eps_total, spent()) == (5, 9, [9])


@pytest.mark.parametrize(
    "words",
    [["fit", "-o", "model"], ["release", "-o", "out"], ["release", "--dry-run"]],
    ids=["fit", "release", "dry run"],
)
def test_the_summary_says_when_a_new_budget_opens_beside_others(cli, words, tmp_path):
    sg.Ledger().spend("census", ["age", "job"], 1, 0, "external")
    coins("xy").write_csv("first.csv")
    output = cli(words[0], "first.csv", *words[1:])[1]
    assert "Ledger    'unnamed-2' starts a new budget beside 'census'." in output
    coins("vw").write_csv("second.csv")
    again = [f"{word}2" if word in ("model", "out") else word for word in words[1:]]
    charge = json.loads(cli(words[0], "second.csv", *again, "--json")[1])["ledger"]
    assert charge["opens_beside"][0] == "census"
    for file in (tmp_path / "work").glob("out*/*"):
        assert "census" not in readable(file)


def test_a_dry_run_says_that_a_column_would_stop_the_run():
    real = coins().with_columns(by=pl.Series(["desk"] * 2_700 + ["clerk@example.org"] * 300))
    with pytest.raises(sg.InputError, match="'by'") as refusal:
        sg.fit(real, unit="row")
    assert str(refusal.value) in sg.release(real, dry_run=True, unit="row").shortfall


def test_a_lost_ledger_stops_a_release_and_a_dry_run(tmp_path):
    sg.fit(coins())
    sg.Ledger().path.unlink()
    for dry_run in (False, True):
        with pytest.raises(sg.InputError, match="is missing"):
            sg.release(coins(), tmp_path / "out", spec=LOOSE, dry_run=dry_run)
    assert not sg.Ledger().path.exists()


def test_kept_models_are_their_owners_even_in_a_folder_that_was_open(home):
    (home / "models").mkdir(0o755, parents=True)
    sg.fit(coins())
    (model,) = (home / "models").iterdir()
    modes = [path.stat().st_mode & 0o777 for path in (model.parent, model, sg.Ledger().path)]
    assert modes == [0o700, 0o600, 0o600]


def test_a_models_folder_that_cannot_be_written_is_refused_first(tmp_path, home, not_root):
    home.mkdir()
    (home / "models").mkdir(0o500)
    for run in (sg.fit, sg.release):
        with pytest.raises(sg.InputError, match=r"models.*not writable"):
            run(coins(), tmp_path / "out", spec=LOOSE)
    assert spent() == []


def test_rows_that_cannot_be_written_are_refused_first(tmp_path):
    coins().write_excel(tmp_path / "real.xlsx")
    with pytest.raises(sg.InputError, match="xlsx holds 1,048,575 rows"):
        sg.release(tmp_path / "real.xlsx", tmp_path / "out", rows=formats()[".xlsx"].max_rows + 1)
    with pytest.raises(sg.InputError, match="no room"):
        sg.release(coins(), tmp_path / "out", rows=10**18)
    assert spent() == []


def test_a_noisy_row_count_past_a_sheets_limit_fills_the_sheet(tmp_path, monkeypatch):
    known = formats(writable=True)
    monkeypatch.setitem(known, ".xlsx", replace(known[".xlsx"], max_rows=1_000))
    coins().write_excel(tmp_path / "real.xlsx")
    release = sg.release(tmp_path / "real.xlsx", tmp_path / "out", spec=LOOSE)
    assert (release.result, release.manifest.dataset.rows) == ("pass", 1_000)


def test_a_time_column_with_no_times_is_refused_first():
    real = coins().with_columns(at=pl.lit(None, pl.Datetime))
    with pytest.raises(sg.InputError, match="no times"):
        sg.fit(real, spec={"time": {"column": "at"}})
    assert spent() == []


def test_a_given_model_that_cannot_pass_costs_nothing_more(tmp_path):
    given = {"model": sg.fit(coins()), "holdout": coins(seed=1)}
    for spec, message in [
        ({"rules": {"checks": ["x = y"]}}, "could not meet rules"),
        ({"reweight": {"totals": {"x": {"c": 1}}}}, "No synthetic row"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            sg.release(coins(), tmp_path / "out", spec=LOOSE | spec, **given)
    assert spent() == [3]


def test_numbers_with_a_code_are_one_column_of_a_given_models_release(tmp_path):
    def incomes(seed):
        pay = pl.Series(np.random.default_rng(seed).integers(50, size=3_000)).cast(pl.String)
        income = pl.when(pl.col("x") == "a").then(pay).otherwise(pl.lit("N"))
        coins(seed=seed).with_columns(income=income).write_csv(path := tmp_path / f"{seed}.csv")
        return path

    spec = {"tolerances": LOOSE["tolerances"] | {"w1": 1}, "rules": {"checks": ["income >= 0"]}}
    given = {"model": sg.fit(incomes(0), spec=spec), "holdout": incomes(1), "spec": spec}
    release = sg.release(incomes(0), tmp_path / "out", **given)
    written = pl.read_csv(release.folder / "synthetic.csv", infer_schema=False)
    assert [column.name for column in release.manifest.dataset.columns] == written.columns
    assert (written.columns, "N" in written["income"]) == (["x", "y", "income"], True)


def test_a_clock_outside_its_limit_is_refused_first(tmp_path):
    time = {"clock": {"offset": 0.5, "skew": 1e-4, "J": 0.01}, "J_max": 0.001}
    with pytest.raises(sg.InputError, match="C40-204"):
        sg.release(coins(), tmp_path / "out", spec=LOOSE | {"time": time})
    assert spent() == []


def test_a_release_whose_folder_is_lost_goes_to_the_data_folder(tmp_path, monkeypatch, home):
    during_the_gate(monkeypatch, (tmp_path / "out").touch)
    with pytest.raises(sg.InputError, match=r"The release \(pass\) is in") as error:
        sg.release(coins(), tmp_path / "out", spec=LOOSE)
    (kept,) = (home / "releases").iterdir()
    assert str(kept) in str(error.value)
    assert sg.verify(kept)
    assert sg.Ledger().standings()[0].last_pass.folder == str(kept)


def test_a_release_outlives_its_data_folder(tmp_path, monkeypatch, home, caplog):
    def lose_it():
        shutil.rmtree(home)
        home.write_text("no longer a folder")

    during_the_gate(monkeypatch, lose_it)
    release = sg.release(coins(), tmp_path / "out", spec=LOOSE)
    assert (release.result, release.manifest.privacy.eps_total) == ("pass", 3)
    assert (release.folder / "attestation.dsse.json").exists()
    assert "stays unfinished" in caplog.text


@pytest.mark.parametrize("blocked", ["model", "synthgate-home/models"])
def test_a_fit_is_kept_in_whichever_place_can_still_be_written(tmp_path, monkeypatch, blocked):
    spend = sg.Ledger.spend

    def then_block(*arguments, **options):
        receipt = spend(*arguments, **options)
        (tmp_path / blocked).write_text("in the way")
        return receipt

    monkeypatch.setattr(sg.Ledger, "spend", then_block)
    if blocked == "model":
        with pytest.raises(sg.InputError, match="The model is kept as"):
            sg.fit(coins(), tmp_path / "model")
    else:
        sg.fit(coins(), tmp_path / "model")
    path = sg.Ledger().standings()[0].last_model or tmp_path / "model"
    assert sg.load_model(path).sample(5).height == 5


def test_a_release_at_the_advised_epsilon_is_accepted_and_its_events_confirm_it(tmp_path):
    spec = {"tolerances": LOOSE["tolerances"] | {"eps_total": 4}}
    given = {"model": sg.fit(coins()), "holdout": coins(seed=1), "spec": spec}
    with pytest.raises(sg.BudgetExceededError, match="C40-205") as refusal:
        sg.release(coins(), tmp_path / "out", **given)
    advised = float(re.findall(r"--epsilon ([\d.]+)", str(refusal.value))[0])
    for larger in (advised + 0.01, 11):
        with pytest.raises(sg.BudgetExceededError, match=f"at most --epsilon {advised}"):
            sg.release(coins(), tmp_path / "out", epsilon=larger, **given)
    privacy = sg.release(coins(), tmp_path / "out", epsilon=advised, **given).manifest.privacy
    assert 3.99 < privacy.epsilon == privacy.eps_total <= 4
    assert privacy.largest_epsilon < 0.3
    confirmed = sg.privacy_accounting(privacy.events, delta=privacy.delta).eps_total
    assert 3 < confirmed <= privacy.epsilon


def test_a_cohort_reaches_the_manifest_and_the_report_and_its_file_is_no_other(tmp_path):
    march, april = tmp_path / "march.csv", tmp_path / "april.csv"
    coins().write_csv(march), coins(seed=1).write_csv(april)
    sg.fit(march, spec={"cohort": "March"})
    spec = LOOSE | {"cohort": "April"}
    for real, holdout in ((march, None), (april, march)):
        with pytest.raises(sg.BudgetExceededError, match="used as cohort 'March'"):
            sg.release(real, tmp_path / "out", spec=spec, holdout=holdout)
    privacy = sg.release(april, tmp_path / "out", spec=spec).manifest.privacy
    assert (privacy.eps_total, privacy.cohort, privacy.cohorts) == (3, "April", 2)
    assert 2.5 < sg.privacy_accounting(privacy.events, delta=1e-9).eps_total <= 3
    report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert ("word that nobody is in two" in report, "March" in report) == (True, False)
