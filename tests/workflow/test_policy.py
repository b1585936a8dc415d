"""Each contract can fail a real release alone, and its advice turns the verdict."""

import re
from dataclasses import fields, replace

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.discovery.structure.relation import Finding
from synthgate.gate.contracts.dimensions import checked_formulas
from synthgate.workflow import candidate
from synthgate.workflow import pipeline as flow
from tests.support import COPULA, OPEN, contract, people, shuffled

CLOCK = {"offset": 0.5, "skew": 1e-4, "J": 0.01}
PATH = {"ell": [0, 500, 1000], "n_eff": 1.5, "c_ref": [3e8, 2e8, 1e8]}
UNLIKE = {"height": {"unit": "m"}, "pay": {"unit": "USD"}}
TOLERANT = {"tolerances": {"pair_tv": 0.5, "mmd": 0.3, "impossible": 1, "ties": 9}}


def blocking_ids(release):
    assert not release
    assert not (release.folder / "attestation.dsse.json").exists()
    return {each.id for each in release.manifest.contracts if each.blocks}


def gated(folder, spec=None, synthetic=None, real=None, holdout=None):
    given = {
        "synthetic": people(6_000, 1) if synthetic is None else synthetic,
        "holdout": people(3_000, 2) if holdout is None else holdout,
    }
    return sg.release(people(6_000) if real is None else real, folder, spec=spec, **given, **OPEN)


@pytest.mark.parametrize(
    ("identifier", "spec", "fault"),
    [
        ("C40-201", {}, shuffled),
        (
            "C40-202",
            {"severity": {"C40-201": "warn"}},
            lambda frame: frame.filter(pl.col("grade") != "senior"),
        ),
        (
            "C40-203",
            {"time": {"path": PATH, "tol_Tarr": 1e-9}, "severity": {"C40E-4": "info"}},
            None,
        ),
        ("C40-203", {"time": {"path": PATH}, "severity": {"C40E-4": "info"}}, None),
        ("C40E-4", {"time": {"path": PATH}, "severity": {"C40-203": "info"}}, None),
        ("C40E-6", {"columns": UNLIKE, "time": {"clock": CLOCK, "column": "pay"}}, None),
        ("C40-204", {"time": {"clock": CLOCK, "J_max": 0.001}}, None),
        ("C40-204", {"time": {"clock": CLOCK | {"offset": -0.5}, "off_max": 0.1}}, None),
        ("C40-204", {"time": {"clock": CLOCK, "skew_max": 1e-6}}, None),
        ("C40-205", {"tolerances": {"eps_total": 5}}, None),
        ("C40E-1", {"tolerances": {"U": 0.001}}, None),
        ("C40E-1", {"tolerances": {"js": 1e-9}}, None),
        ("C40E-2", {"tolerances": {"n_eff": 5_000}}, None),
        (
            "C40E-4",
            {"time": {"path": PATH, "tol_Tarr": 1e-9}, "severity": {"C40-203": "info"}},
            None,
        ),
        ("P402-7", {}, lambda frame: pl.concat([frame, people(6_000).head(600)])),
        ("S402-1", {"rules": {"checks": ["pay < 65000"]}}, None),
        ("ours", {"contracts": [{"id": "ours", "expression": "epsilon < 10"}]}, None),
    ],
)
def test_one_contract_alone_stops_a_release(tmp_path, identifier, spec, fault):
    synthetic = fault(people(6_000, 1)) if fault else None
    release = gated(tmp_path / "out", spec, synthetic)
    assert blocking_ids(release) == {identifier}
    assert all(each.next_step for each in release.manifest.contracts if each.is_unmet)


def test_uneven_weights_alone_stop_a_release(tmp_path):
    spec = COPULA | {"reweight": {"totals": {"sex": {"F": 0.53, "M": 0.47}}}}
    spec |= {"tolerances": TOLERANT["tolerances"] | {"r_min": 0.9999}}
    release = sg.release(people(15_000), tmp_path / "out", spec=spec, **OPEN)
    assert blocking_ids(release) == {"C40-207"}
    assert release.manifest.engine.W_norm == pytest.approx(1)


def test_a_model_that_changes_on_saving_alone_stops_a_release(tmp_path, monkeypatch):
    def altered(path):
        return sg.load_model(path).replicates(1, np.random.default_rng(0))[0]

    monkeypatch.setattr(candidate, "load_model", altered)
    release = sg.release(people(15_000), tmp_path / "out", spec=COPULA | TOLERANT, **OPEN)
    assert blocking_ids(release) == {"C40-208"}


def test_a_fault_beyond_the_first_rows_of_a_release_is_seen(tmp_path, monkeypatch):
    class Drifting(sg.Model):
        def draws(self, *arguments, **options):
            late = pl.col("pay") + (pl.int_range(pl.len()) >= 3_000)
            batches = super().draws(*arguments, **options)
            return (replace(each, frame=each.frame.with_columns(late)) for each in batches)

    def altered(path):
        model = sg.load_model(path)
        return Drifting(**{each.name: getattr(model, each.name) for each in fields(model)})

    monkeypatch.setattr(candidate, "load_model", altered)
    release = sg.release(people(2_000), tmp_path / "out", spec=COPULA, rows=4_000, **OPEN)
    found = contract(release.manifest, "reproducibility")
    assert (found.result, found.evidence) == ("fail", {"deviation": 0.25, "rows": 4_000})


@pytest.mark.parametrize(("unit", "result"), [("USD", "pass"), ("kg", "fail")])
def test_the_units_of_an_equation_that_the_fit_finds_are_checked(tmp_path, unit, result):
    rng = np.random.default_rng(0)
    real = pl.DataFrame(
        {"net": rng.integers(900, size=2_000), "tax": rng.integers(500, size=2_000)}
    )
    real = real.with_columns(gross=pl.col("net") + pl.col("tax"))
    columns = {"net": {"unit": "USD"}, "gross": {"unit": "USD"}, "tax": {"unit": unit}}
    found = contract(
        sg.release(real, tmp_path / "out", spec={"columns": columns}, epsilon=9).manifest, "units"
    )
    assert (found.result, len(found.evidence["formulas"])) == (result, 1)


@pytest.mark.parametrize(
    ("rule", "units"),
    [("a = b + 273.15", ("K", "degC", "1")), ("a = b * c", ("kWh", "kW", "h")), ("a <= b", "mgs")],
)
def test_a_sound_finding_does_not_clash(rule, units):
    spec = sg.load_spec({"columns": {n: {"unit": u} for n, u in zip("abc", units, strict=True)}})
    assert not any(checked_formulas(spec, list("abc"), [Finding(rule, ("a", "b"))]).values())


def test_a_rule_that_mixes_units_fails_an_evaluation():
    spec = {"columns": UNLIKE, "rules": {"checks": ["height < pay"]}}
    found = sg.evaluate(people(500), people(500, 1), metrics=["tv"], spec=spec).assessment
    assert contract(found, "units").result == "fail"


def test_a_scenario_in_days_cannot_move_a_column_in_hours():
    dated = people(500).with_columns(day=(pl.col("pay") % 300).cast(pl.Date))
    for unit, result in (("day", "pass"), ("h", "fail")):
        spec = {"columns": {"day": {"unit": unit}}, "uncertainty": {"scenario": {"day": 2}}}
        found = sg.evaluate(dated, dated, metrics=["tv"], spec=spec).assessment
        assert contract(found, "budget_units").result == result


def test_a_cap_lowered_during_the_run_alone_stops_it(tmp_path, monkeypatch):
    real, measure = people(20_000), flow.noisy_results

    def with_the_cap_lowered(*arguments, **options):
        sg.Ledger().set_cap(None, real.columns, epsilon=1)
        return measure(*arguments, **options)

    monkeypatch.setattr(flow, "noisy_results", with_the_cap_lowered)
    release = sg.release(real, tmp_path / "out", spec={"tolerances": {"eps_total": 5}})
    assert blocking_ids(release) == {"C40E-3"}


def test_a_time_base_within_its_limits_reaches_the_manifest(tmp_path):
    spec = {"time": {"clock": CLOCK, "path": PATH, "J_max": 0.1, "tol_Tarr": 1e-3}}
    release = gated(tmp_path / "out", spec)
    timing = release.manifest.timing
    assert release.result == "pass"
    assert [each.name for each in release.manifest.waivers] == ["delta_form"]
    assert (timing.offset, timing.skew, timing.J) == (0.5, 1e-4, 0.01)
    assert timing.delta_form == pytest.approx(abs(timing.T_arr_form1 - timing.T_arr_form2))


def followed(step, synthetic, real):
    """Run the call that a next step spells out."""
    function, columns = re.search(
        r'synthgate\.(\w+)\(synthetic, real, \w*=?\["(\w+)"\]', step
    ).groups()
    if function == "reweight":
        return sg.reweight(synthetic, real, columns=[columns]).resample()
    return sg.map_quantiles(synthetic, real, [columns])


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("w1", lambda frame: frame.with_columns(pl.col("pay") + 5_000)),
        ("tv", lambda frame: frame.filter((pl.col("sex") == "F") | (pl.col("pay") % 5 < 2))),
    ],
)
def test_mending_the_table_as_advised_turns_the_verdict(tmp_path, name, fault):
    synthetic = fault(people(12_000, 1))
    failed = gated(tmp_path / "first", synthetic=synthetic)
    assert contract(failed.manifest, name).result == "fail"
    mended = followed(contract(failed.manifest, name).next_step, synthetic, people(6_000))
    assert gated(tmp_path / "second", synthetic=mended).result == "pass"


def test_the_advised_number_of_rows_settles_an_inconclusive_contract():
    def evaluated(rows):
        return sg.evaluate(people(rows, 0), people(rows, 1), metrics=["tv", "w1"])

    first = evaluated(500)
    assert first.result == "inconclusive"
    steps = " ".join(each.next_step for each in first.assessment.contracts if each.blocks)
    advised = max(int(n.replace(",", "")) for n in re.findall(r"About ([\d,]+) real rows", steps))
    assert advised < 20_000
    assert evaluated(advised).result == "pass"


def test_declaring_the_pooled_levels_as_advised_turns_a_private_verdict(tmp_path):
    rng, towns = np.random.default_rng(0), [f"town {number}" for number in range(300)]
    town = np.where(rng.random(30_000) < 0.2, rng.choice(towns[1:], 30_000), towns[0])
    real = people(30_000).with_columns(town=town)
    failed = sg.release(real, tmp_path / "first")
    assert contract(failed.manifest, "covg").result == "fail"
    assert (
        '[columns."town"] declare its public `levels`'
        in contract(failed.manifest, "covg").next_step
    )
    spec = {"columns": {"town": {"levels": towns}}}
    assert sg.release(real, tmp_path / "second", spec=spec).result == "pass"
