import json
import math
import re
from pathlib import Path

import jsonschema
import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.artifacts.manifest import Manifest, manifest_schema
from synthgate.privacy import noise
from synthgate.privacy.cost import Cost, Total
from synthgate.privacy.zcdp import zcdp_epsilon
from synthgate.workflow import publishing
from tests.support import COPULA, OPEN, contract, people, readable, shuffled

SCHEMA = json.loads((Path(__file__).parents[2] / "docs" / "manifest.schema.json").read_text())
REJECTED = {"manifest.synth.json", "report.html"}
SIGNED = REJECTED | {"synthetic.csv", "README.html", "dictionary.json", "attestation.dsse.json"}


def files(release):
    return {path.name for path in release.folder.iterdir()}


def saved_manifest(release):
    text = (release.folder / "manifest.synth.json").read_text(encoding="utf-8")
    manifest = json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))
    jsonschema.validate(manifest, SCHEMA)
    assert Manifest.model_validate_json(text).verdict == release.verdict
    return manifest


def spent():
    return sum(standing.eps_total for standing in sg.Ledger().standings())


def test_the_published_schema_is_the_current_one():
    assert manifest_schema() == SCHEMA


def test_a_private_release_passes_verifies_and_spends_no_more_than_it_says(tmp_path):
    real = people(30_000)
    real.write_csv(tmp_path / "real.csv")
    release = sg.release(tmp_path / "real.csv", tmp_path / "out")
    assert (release.result, files(release)) == ("pass", SIGNED | {"model.synthgate"})
    assert sg.verify(release.folder)
    assert release.manifest.dataset.formula_escape == "'"
    synthetic = sg.read_table(release.folder / "synthetic.csv")
    assert synthetic.schema == real.schema
    assert synthetic.height == pytest.approx(30_000, rel=0.03)

    privacy = saved_manifest(release)["privacy"]
    assert (privacy["epsilon"], privacy["delta"], spent()) == (3, 1e-9, 3)
    assert (
        2.9 < sg.privacy_accounting(privacy["events"], accountant="zcdp", delta=1e-9).eps_total <= 3
    )
    gate = sum(event["rho"] for event in privacy["events"] if event["purpose"].startswith("gate"))
    assert gate / sum(event["rho"] for event in privacy["events"]) == pytest.approx(0.16, abs=0.03)


def test_the_spend_is_on_the_ledger_before_any_noise_is_drawn(tmp_path, monkeypatch):
    def first_noise(*_):
        raise KeyboardInterrupt(spent())

    for mechanism in ("add_laplace", "add_gaussian", "noisy_argmax"):
        monkeypatch.setattr(noise, mechanism, first_noise)
    with pytest.raises(KeyboardInterrupt, match="3"):
        sg.release(people(9_000), tmp_path / "out")
    assert (spent(), (tmp_path / "out").exists()) == (3, False)


def test_a_rejected_release_keeps_its_spend_and_its_model_but_no_data(tmp_path):
    strict = {"tolerances": {"columns": {"sex": {"covg": 1.0}}}}
    first = sg.release(people(12_000), tmp_path / "one", spec=strict, seed=4)
    second = sg.release(people(12_000), tmp_path / "two", spec=strict, seed=4)
    assert (files(first), first.verdict.passed, spent()) == (REJECTED, False, 4.35)
    assert not sg.verify(first.folder)
    assert sg.load_model(first.model_path).sample(5, seed=0).height == 5
    assert saved_manifest(second)["trace"]["attempt"] == 2
    assert first.manifest.engine.theta_ref != second.manifest.engine.theta_ref


def test_too_few_rows_stop_the_run_at_the_noisy_count(tmp_path, caplog):
    spec = {"columns": {"height": {"bounds": [1, 2.5]}, "pay": {"bounds": [0, 100_000]}}}
    release = sg.release(people(500), tmp_path / "out", spec=spec)
    assert (release.result, files(release), release.model_path) == ("inconclusive", REJECTED, None)
    assert spent() == pytest.approx(0.06)
    assert [event["purpose"] for event in saved_manifest(release)["privacy"]["events"]] == [
        "row count"
    ]
    assert "too few rows" in caplog.text
    assert "more rows" in contract(release.manifest, "w1").next_step


def test_a_handful_of_floats_asks_for_bounds_and_spends_nothing(tmp_path):
    with pytest.raises(sg.InputError, match=r"(?s)height.*bounds|bounds.*height"):
        sg.release(people(60)[["height"]], tmp_path / "out", epsilon=2)
    assert (spent(), (tmp_path / "out").exists()) == (0, False)


def planted(rows):
    loner = pl.DataFrame({"sex": "F", "height": 1.7, "grade": "falconer", "pay": 7_654_321})
    return pl.concat([people(rows), loner]).sample(fraction=1, shuffle=True, seed=0)


@pytest.mark.parametrize("options", [{}, OPEN], ids=["private", "no-dp"])
@pytest.mark.parametrize("name", ["real.csv", "real.parquet"])
def test_a_lone_label_and_an_extreme_value_appear_in_no_file(tmp_path, name, options):
    real, path = planted(12_000), tmp_path / name
    if path.suffix == ".csv":
        real.write_csv(path)
    else:
        levels = pl.Enum(["falconer", "junior", "middle", "senior", "unused-level"])
        real.cast({"grade": levels}).write_parquet(path, metadata={"note": "falconer"})
    lenient = {
        "evaluation": {"strata": ["grade"]},
        "severity": {"C40-201": "info", "C40-202": "info", "C40E-2": "info"},
    }
    release = sg.release(path, tmp_path / "out", spec=lenient, **options)
    sg.fit(path, tmp_path / "model", **options)
    assert release.result == "pass"
    for file in [*release.folder.iterdir(), release.model_path, tmp_path / "model"]:
        text = readable(file)
        for secret in ("falconer", "unused-level", r"(?<![\d.])7,?654,?321", r"7\.654\d*e\+?0?6"):
            assert not re.search(secret, text), (file.name, secret)


def test_a_copy_given_as_synthetic_fails_and_its_folder_shows_no_lone_value(tmp_path):
    real = planted(4_000)
    spec = {"evaluation": {"strata": ["grade"]}}
    release = sg.release(
        real, tmp_path / "out", synthetic=real, holdout=planted(2_000), spec=spec, **OPEN
    )
    assert (release.result, release.verdict.privacy_ok, files(release)) == ("fail", False, REJECTED)
    for file in release.folder.iterdir():
        assert not re.search(r"falconer|(?<![\d.])7,?654,?321", readable(file))


@pytest.mark.parametrize(
    ("fault", "result"),
    [
        (lambda frame: frame, "pass"),
        (shuffled, "fail"),
        (lambda frame: frame.with_columns(pay=None), "fail"),
        (lambda frame: frame.with_columns(pl.col("height") * 100), "fail"),
        (
            lambda frame: frame.with_columns(
                pl.col("pay") * (1 + 999 * (pl.col("pay") % 100 == 0))
            ),
            None,
        ),
    ],
)
def test_another_tools_table_is_gated(tmp_path, fault, result):
    given = {"synthetic": fault(people(8_000, 1)), "holdout": people(4_000, 2)}
    release = sg.release(people(8_000), tmp_path / "out", **given, **OPEN)
    assert release.result == result if result else release.result != "pass"
    assert saved_manifest(release)["privacy"]["epsilon"] == "Infinity"
    assert sg.Ledger().standings()[0].runs_without_dp == 1


def test_another_tools_table_is_at_best_inconclusive_without_a_holdout(tmp_path):
    release = sg.release(people(8_000), tmp_path / "out", synthetic=people(8_000, 1), **OPEN)
    assert (release.result, release.verdict.fidelity_ok) == ("inconclusive", True)
    assert "--holdout" in contract(release.manifest, "exact_copies").next_step


def test_only_judged_columns_in_the_real_units_are_released(tmp_path):
    synthetic = people(8_000, 1).with_columns(pl.col("height") * 100, smuggled=pl.lit("secret"))
    spec = {"columns": {"height": {"unit": "m", "synthetic_unit": "cm"}}}
    given = {"synthetic": synthetic, "holdout": people(4_000, 2), "drop": "sex", "spec": spec}
    release = sg.release(people(8_000), tmp_path / "out", **given, **OPEN)
    written = pl.read_parquet(release.folder / "synthetic.parquet")
    assert written.columns == ["height", "grade", "pay"]
    assert written["height"].to_list() == people(8_000, 1)["height"].to_list()
    assert release.manifest.dataset.conversions[0]["scale"] == 0.01


def test_a_saved_model_is_gated_as_a_new_spend_on_any_ledger(tmp_path):
    real, holdout = people(20_000), people(6_000, 1)
    sg.fit(real, tmp_path / "model", epsilon=2)
    # Only the ledger that paid for the model knows its ρ. Another has to add the two ε.
    with_rho = Total.of([Cost.of_run(2, 1e-9), Cost.of_run(1, 1e-9)]).epsilon
    for name, home, total in (("here", None, with_rho), ("elsewhere", tmp_path / "other-home", 3)):
        given = {"model": tmp_path / "model", "holdout": holdout, "home": home}
        release = sg.release(real, tmp_path / name, epsilon=1, rows=9_000, **given)
        privacy = release.manifest.privacy
        assert release.result == "pass"
        assert 2 < privacy.epsilon == privacy.eps_total == pytest.approx(float(total))
        assert release.manifest.dataset.rows == 9_000


def test_a_given_holdout_shares_one_budget_with_the_fit(tmp_path):
    events = sg.release(
        people(9_000), tmp_path / "out", holdout=people(3_000, 1)
    ).manifest.privacy.events
    rho, epsilon, delta = (
        sum(getattr(e, cost) for e in events) for cost in ("rho", "epsilon", "delta")
    )
    # The two counts are ε-DP, which gives ε²/2-zCDP each.
    assert 2.5 < zcdp_epsilon(rho + 2 * (epsilon / 2) ** 2 / 2, 1e-9 - delta) <= 3 + 1e-9


def test_a_model_without_dp_cannot_pass_for_a_private_one(tmp_path):
    model = sg.fit(people(2_000), spec=COPULA, **OPEN)
    assert math.isinf(model.provenance.epsilon)
    with pytest.raises(sg.InputError, match="--no-dp"):
        sg.release(people(2_000), tmp_path / "out", model=model, holdout=people(2_000, 1))


def test_a_unit_scales_every_sensitivity_and_its_identifiers_are_replaced(tmp_path):
    real = people(45_000).with_columns(patient_id=pl.format("P{}", pl.int_range(45_000) // 3))
    for options in ({}, {"drop": "patient_id"}, {"no_dp": True}):
        with pytest.raises(sg.InputError, match="--unit patient_id"):
            sg.release(real, tmp_path / "out", **options)
    assert not sg.Ledger().standings()
    apart = {"generator": {"histories": False}}
    release = sg.release(real, tmp_path / "out", unit="patient_id", max_rows=2, spec=apart)
    privacy = release.manifest.privacy
    assert (privacy.unit, privacy.max_rows) == ("patient_id", 2)
    assert min(event.sensitivity for event in privacy.events) == 2
    assert release.manifest.dataset.rows == pytest.approx(30_000, rel=0.04)
    fresh = sg.load_model(release.model_path).sample(2_000, seed=0)["patient_id"]
    assert not set(fresh) & set(real["patient_id"])


def test_one_seed_gives_one_release_without_dp(tmp_path):
    first, second = (sg.release(people(15_000), tmp_path / name, **OPEN) for name in "ab")
    assert (first.result, second.last_pass) == ("pass", first.folder)
    assert readable(first.folder / "synthetic.parquet") == readable(
        second.folder / "synthetic.parquet"
    )


def test_a_folder_is_never_replaced_nor_left_half_written(tmp_path, monkeypatch):
    real, given = people(3_000), {"synthetic": people(3_000, 1), **OPEN}
    (tmp_path / "out").mkdir()
    sg.release(real, tmp_path / "out", **given)
    with pytest.raises(sg.InputError, match="already exists"):
        sg.release(real, tmp_path / "out", **given)

    def disk_full(_, **_options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(publishing, "render", disk_full)
    with pytest.raises(sg.InputError, match="No space left"):
        sg.release(real, tmp_path / "parent" / "next", **given)
    assert not (tmp_path / "parent").exists()


@pytest.mark.parametrize(
    ("spec", "error", "message"),
    [
        ({"tolerances": {"eps_total": 2}}, sg.BudgetExceededError, "C40-205"),
        ({"tolerances": {"detection": 0.6}}, sg.InputError, "without noise"),
        ({"contracts": [{"id": "a", "expression": "tvv < 1"}]}, sg.InputError, "tvv"),
        ({"columns": {"hieght": {"bounds": [0, 3]}}}, sg.InputError, "Did you mean 'height'"),
        ({"columns": {"pay": {"unit": "m", "synthetic_unit": "s"}}}, sg.InputError, "converted"),
        ({"rules": {"checks": ["pay > 5", "pay < 2"]}}, sg.InputError, "pay"),
        ({"rules": {"checks": ["pay < 0"]}}, sg.InputError, "No real row obeys"),
        ({"rules": {"unique": [["sex", "grade"]]}}, sg.InputError, "too few values"),
        ({"rules": {"combinations": [{"columns": ["pay", "sex"]}]}}, sg.InputError, "`values`"),
        ({"reweight": {"totals": {"sex": {"X": 5, "F": 5}}}}, sg.InputError, "No real row has"),
        ({"reweight": {"totals": {"sex": {"M": 0, "F": 0}}}}, sg.InputError, "all zero"),
        ({"reweight": {"totals": {"pay": {"high": 1}}}}, sg.InputError, "cannot be compared"),
        ({"contracts": [{"id": "low", "expression": "epsilon < 1"}]}, sg.InputError, "meet low"),
    ],
)
def test_a_run_that_cannot_succeed_is_refused_before_spending(tmp_path, spec, error, message):
    with pytest.raises(error, match=message):
        sg.release(people(9_000), tmp_path / "out", spec=spec)
    assert not sg.Ledger().standings()


def test_real_identifiers_hidden_in_another_tools_table_never_go_out(tmp_path):
    def with_notes(rows, seed, prefix=""):
        first = seed % 2 * 100_000
        note = pl.format(prefix + "seen by case {}", pl.int_range(first, first + rows))
        return people(rows, seed).with_columns(notes=pl.when(pl.col("sex") == "F").then(note))

    given = {"synthetic": with_notes(6_000, 2, "re: "), "holdout": with_notes(3_000, 1)}
    release = sg.release(with_notes(6_000, 0), tmp_path / "out", **given, **OPEN)
    written = pl.read_parquet(release.folder / "synthetic.parquet")
    assert not written["notes"].str.contains("seen by case").any()
    assert written["notes"].is_null().equals(written["sex"] == "M")


def test_a_column_of_many_levels_stays_gated_on_the_smaller_holdout(tmp_path):
    def with_stores(rows, seed):
        return people(rows, seed).with_columns(
            store_id=np.random.default_rng(seed).integers(199, size=rows)
        )

    real, holdout = with_stores(6_000, 0), with_stores(2_500, 2)
    constant = with_stores(6_000, 1).with_columns(store_id=7)
    assert sg.evaluate(real, constant, holdout=holdout).result == "fail"
    assert (
        sg.release(real, tmp_path / "out", synthetic=constant, holdout=holdout, **OPEN).result
        == "fail"
    )


def test_declared_bounds_levels_and_nulls_bind_another_tools_table():
    columns = {"pay": {"bounds": [0, 99_000], "nullable": False}, "sex": {"levels": ["F", "M"]}}
    odd = pl.DataFrame({"sex": ["X", "F"], "height": 1.7, "grade": "junior", "pay": [-5, None]})
    found = sg.evaluate(
        people(3_000), pl.concat([people(3_000, 1), odd]), spec={"columns": columns}
    )
    assert found.result == "fail"
    assert list(contract(found.assessment, "rules").evidence["violations"].values()) == [1, 1, 1]


def test_a_holdout_that_was_seen_is_refused_before_spending(tmp_path):
    real = people(9_000)
    with pytest.raises(sg.InputError, match="repeats rows"):
        sg.release(real, tmp_path / "out", holdout=real[:3_000])
    first, second = (people(3_000, seed).with_row_index("patient_id") for seed in (0, 1))
    with pytest.raises(sg.InputError, match="in both"):
        sg.release(first, tmp_path / "out", holdout=second, unit="patient_id", **OPEN)
    assert not sg.Ledger().standings()
    few_kinds = [people(9_000, seed)["sex", "grade"] for seed in (0, 1)]
    assert sg.release(few_kinds[0], tmp_path / "out", holdout=few_kinds[1]).result == "pass"


def test_a_stated_tolerance_that_the_private_gate_cannot_measure_does_not_pass(tmp_path):
    spec = {"tolerances": {"columns": {"grade": {"w1": 0.3}}}}
    release = sg.release(people(9_000).rename({"sex": "^a$"}), tmp_path / "out", spec=spec)
    assert contract(release.manifest, "w1[grade]").result == "inconclusive"


def test_a_holdout_of_a_few_rows_stops_the_run_before_the_model(tmp_path):
    release = sg.release(people(9_000), tmp_path / "out", holdout=people(5, 1))
    assert (release.result, release.model_path, spent()) == ("inconclusive", None, 0.06)


@pytest.mark.parametrize("options", [{}, OPEN], ids=["private", "no-dp"])
def test_a_dry_run_on_a_dozen_rows_recommends_no_vacuous_tolerance(options):
    forecast = sg.release(people(12), dry_run=True, **options)
    assert "pass" not in {each.result for each in forecast.expected}
    assert "tv =" not in forecast.recommended_spec


@pytest.mark.parametrize("options", [{}, OPEN], ids=["private", "no-dp"])
def test_infinite_values_come_out_as_nulls_and_pass(tmp_path, options):
    ratio = pl.when(pl.col("pay") % 7 == 0).then(math.inf).otherwise("height")
    real = people(25_000).select("sex", ratio.alias("*"))
    release = sg.release(real, tmp_path / "out", **options)
    written = pl.read_parquet(release.folder / "synthetic.parquet").to_series(1)
    assert written.null_count() / len(written) == pytest.approx(1 / 7, abs=0.03)


def test_a_time_column_named_like_a_pattern_is_released_and_evaluated(tmp_path):
    seconds = np.random.default_rng(0).integers(30 * 86_400, size=4_000)
    real = people(4_000).with_columns(pl.from_epoch(pl.Series(seconds)).alias("^t$"))
    spec = {"time": {"column": "^t$"}}
    rows = sg.load_model(sg.release(real, tmp_path / "out", spec=spec).model_path).sample(2_000)
    assert np.all(np.diff(rows.get_column("^t$").to_numpy()).astype(int) >= 0)
    assert sg.evaluate(real, rows, spec=spec)["w1_interarrival"].problem is None
