"""Privacy cannot be waived, and whatever else was is named wherever the verdict is."""

import json
import shutil
from pathlib import Path

import pytest

import synthgate as sg
from synthgate.artifacts.attestation import attest, files_in
from synthgate.artifacts.manifest import Manifest
from synthgate.artifacts.signing import signing_key
from synthgate.disclosure.tolerances import TOLERANCES
from synthgate.gate.evidence import Evidence
from synthgate.uncertainty.estimate import ErrorBudget, Estimate
from tests.support import OPEN, people

FIRST_FORMAT = Path(__file__).parents[1] / "formats/1"
DODGES = [
    *({"severity": {label: "info"}} for label in ("P402-7", "C40-205", "C40E-3", "budget", "cap")),
    *({"severity": {test: "warn"}} for test in TOLERANCES),
    *({"tolerances": {"disclosure": {test: 1}}} for test in TOLERANCES),
    {"tolerances": {"disclosure": {"exact_copies": 0.003}}},
    {"severity": {"p402-7": "info"}},
    {"severity": {"privacy_ok": "info"}},
    *(
        {"contracts": [{"id": label, "expression": "1 < 2", "severity": "info"}]}
        for label in ("P402-7", "p402-7", "exact_copies", " Near_Copies")
    ),
]


@pytest.mark.parametrize("policy", DODGES, ids=str)
def test_a_policy_that_waives_privacy_loads_but_no_run_takes_it(tmp_path, home, policy):
    spec, real = sg.load_spec({"version": 1} | policy), people(300)
    runs = [
        lambda: sg.release(real, tmp_path / "out", synthetic=real, spec=spec, **OPEN),
        lambda: sg.release(real, tmp_path / "out", spec=spec),
        lambda: sg.evaluate(real, real, spec=spec),
        lambda: sg.assert_synth_contract({}, spec),
    ]
    for run in runs:
        with pytest.raises(sg.InputError, match=r"cannot be waived|no contract|another id"):
            run()
    assert (sg.Ledger().standings(), (tmp_path / "out").exists()) == ([], False)


@pytest.mark.parametrize(("low", "result"), [(0.0, "pass"), (0.11, "fail")])
def test_a_looser_tolerance_allows_a_wide_interval_but_no_proven_risk(low, result):
    risk = Estimate.between(low, 0.2, raw=0.15, err_budget=ErrorBudget())
    evidence = Evidence({}, held_out=True, disclosure={"linkability": risk})
    spec = {"tolerances": {"disclosure": {"linkability": 0.25}}}
    assert sg.assert_synth_contract(evidence, spec)["linkability"].result == result
    assert sg.assert_synth_contract(evidence)["linkability"].is_unmet


def test_asking_for_fewer_metrics_does_not_skip_the_disclosure_tests():
    real = people(2_000)
    for holdout in (None, people(500, 1)):
        found = sg.evaluate(real, real[:1_500], holdout=holdout, metrics="tv")
        assert (found.result, found.verdict.privacy_ok) == ("fail", False)


def test_verify_and_the_report_name_every_waiver_and_nothing_stricter(cli):
    spec = {
        "severity": {"w1": "warn", "C40-208": "info"},
        "tolerances": {
            "tv": 0.09,
            "mmd": 0.2,
            "pair_tv": 0.5,
            "n_eff": 10,
            "r_min": 0.6,
            "columns": {"pay": {"tv": 0.9, "covg": 0.5}},
            "disclosure": {"linkability": 0.2, "singling_out": 0.09},
        },
        "contracts": [{"id": "ours", "expression": "epsilon < 1", "severity": "info"}],
    }
    synthetic = people(4_000, 1).with_columns(pay=people(4_000, 1)["pay"] + 4_000)
    given = {"synthetic": synthetic, "holdout": people(3_000, 2), "spec": spec}
    release = sg.release(people(4_000), "out", **given, **OPEN)
    lines = [
        "tv[pay] (C40-201) has the tolerance 0.9 in place of 0.1. It was met.",
        "w1 (C40-201) is set to warn. It was NOT met.",
        "pair_tv (C40-201) has the tolerance 0.5 in place of 0.2. It was met.",
        "mmd (C40-201) has the tolerance 0.2 in place of 0.06. It was met.",
        "covg[pay] (C40-202) has the tolerance 0.5 in place of 0.9. It was met.",
        "linkability (P402-7) has the tolerance 0.2 in place of 0.1. It was met.",
        "reproducibility (C40-208) is set to info. It did not apply.",
        "n_eff (C40E-2) has the tolerance 10 in place of 128. It was met.",
        "ours is set to info. It was NOT met.",
    ]
    verified = sg.verify("out")
    assert (verified.ok, verified.privacy_waived) == (True, False)
    assert [str(waiver) for waiver in verified.waivers] == lines
    page = (release.folder / "report.html").read_text(encoding="utf-8")
    for text in (cli("verify", "out")[1], page):
        assert [line for line in lines if line not in text] == []
    saved = json.loads((release.folder / "manifest.synth.json").read_bytes())
    assert json.loads(cli("verify", "out", "--json")[1])["waivers"] == saved["waivers"]
    assert (saved["version"], len(saved["waivers"])) == (2, len(lines))


def signed_again(folder, change):
    """The stored release of the first format, as if its manifest had been written otherwise."""
    shutil.copytree(FIRST_FORMAT / "release", folder)
    path, envelope = folder / "manifest.synth.json", folder / "attestation.dsse.json"
    manifest = json.loads(path.read_bytes())
    change(manifest)
    path.write_text(json.dumps(manifest))
    envelope.unlink()
    envelope.write_text(attest(files_in(folder), {}, signing_key()))
    return folder


@pytest.mark.parametrize(
    "fields", [{"severity": "info", "result": "fail"}, {"tolerance": 1.0, "result": "pass"}]
)
def test_an_old_release_that_waived_privacy_verifies_and_says_so(tmp_path, cli, fields):
    def waived(manifest):
        next(c for c in manifest["contracts"] if c["name"] == "exact_copies").update(fields)

    folder = signed_again(tmp_path / "old", waived)
    status, text, _ = cli("verify", folder)
    assert (status, "PRIVACY WAS WAIVED" in text, "exact_copies (P402-7)" in text) == (
        0,
        True,
        True,
    )
    assert json.loads(cli("verify", folder, "--json")[1])["privacy_waived"]


def test_a_manifest_of_the_first_format_gains_its_waivers_on_loading():
    stored = FIRST_FORMAT / "release"
    manifest = Manifest.model_validate_json((stored / "manifest.synth.json").read_bytes())
    verified = sg.verify(stored, FIRST_FORMAT / "public-key.pem")
    assert (manifest.version, [each.name for each in manifest.waivers]) == (1, ["pair_tv"])
    assert (verified.waivers, verified.privacy_waived) == (manifest.waivers, False)


def test_a_manifest_of_a_later_format_is_not_verified(tmp_path):
    folder = signed_again(tmp_path / "new", lambda manifest: manifest.update(version=3))
    assert "upgrade" in sg.verify(folder).problems[0]
