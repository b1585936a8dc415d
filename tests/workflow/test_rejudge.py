"""Stored measurements under another policy: the same rows, at no cost, and never in secret."""

import base64
import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import synthgate as sg
from synthgate.privacy.curator import Curator
from tests.support import COPULA, OPEN, contract, people, unmet

STRICT = {"tolerances": {"pair_tv": 0.001}}
NOTICE = "The policy was chosen after the result was seen."


@pytest.fixture(scope="module")
def spent(tmp_path_factory):
    """A private release that failed a contract of its own, with its data folder."""
    base = tmp_path_factory.mktemp("spent")
    people(6_000).write_csv(base / "real.csv")
    spec = {"tolerances": {"pair_tv": 0.19, "columns": {"pay": {"w1": 0.2}}}}
    spec |= {"contracts": [{"id": "board", "expression": "pair_tv > 0.9"}]}
    release = sg.release(base / "real.csv", base / "first", spec=spec, seed=3, home=base / "home")
    assert unmet(release.manifest) == {"board"}
    (base / "real.csv").unlink()
    return base, release


@pytest.fixture
def first(spent, tmp_path, home, monkeypatch):
    shutil.copytree(spent[0] / "home", home)
    monkeypatch.delattr(Curator, "over")
    return shutil.copytree(spent[0] / "first", tmp_path / "first")


def foreign(folder, spec, synthetic=None):
    synthetic = people(3_000, 1) if synthetic is None else synthetic
    given = {"synthetic": synthetic, "holdout": people(3_000, 2)}
    return sg.release(people(3_000), folder, spec=spec, **given, **OPEN)


def test_a_pass_signs_the_rows_that_were_measured_and_spends_nothing(spent, first, tmp_path):
    old, new = spent[1], sg.rejudge(first, tmp_path / "new", spec={})
    assert sg.verify(new.folder)
    drawn = sg.load_model(old.model_path).sample(old.manifest.dataset.rows, seed=3)
    assert pl.read_csv(new.folder / "synthetic.csv").equals(drawn)
    intervals = [{k: m.interval for k, m in each.manifest.metrics.items()} for each in (old, new)]
    assert intervals[0] == intervals[1]
    (balance,) = sg.Ledger().standings()
    assert (balance.eps_total, balance.attempts) == (old.manifest.privacy.eps_total, 1)
    assert (balance.last_pass.kind, balance.last_pass.folder) == ("rejudge", str(new.folder))
    # The column that was measured apart is now held to the default.
    assert contract(new.manifest, "w1[pay]").tolerance == 0.15


def test_the_same_policy_gives_the_same_contracts(spent, first, tmp_path):
    old = spent[1].manifest
    new = sg.rejudge(first, tmp_path / "new", spec=old.trace.spec)
    assert (new.verdict, new.manifest.contracts) == (old.verdict, old.contracts)
    assert sorted(path.name for path in new.folder.iterdir()) == sorted(
        path.name for path in first.iterdir()
    )


def test_every_account_of_a_second_rejudging_names_the_first_policy(first, cli):
    Path("strict.toml").write_text("[tolerances]\ntv = 0.001\n")
    Path("loose.toml").write_text('[tolerances]\ntv = 0.3\n[severity]\nmmd = "warn"\n')
    assert cli("rejudge", first, "-o", "second", "--spec", "strict.toml")[0] in (1, 3)
    status, summary, _ = cli("rejudge", "second", "-o", "third", "--spec", "loose.toml")
    assert status == 0
    verified = cli("verify", "third")[1]
    for text in (summary, verified, Path("third/report.html").read_text(encoding="utf-8")):
        assert f"{NOTICE} The first verdict was fail (board not met)" in text
        assert "0.19" in text
        assert "2 policies" in text
        assert "has the tolerance 0.3 in place of 0.1" in text
    envelope = json.loads(Path("third/attestation.dsse.json").read_text())
    for record in (
        json.loads(cli("verify", "third", "--json")[1]),
        json.loads(Path("third/manifest.synth.json").read_bytes()),
        json.loads(base64.b64decode(envelope["payload"]))["predicate"],
    ):
        said = record["rejudged"]
        assert (said["notice"], said["count"], said["first"]["result"]) == (NOTICE, 2, "fail")
        assert said["first"]["policy"]["tolerances"]["pair_tv"] == 0.19
    assert "rejudge" in cli("budget")[1]


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"tolerances": {"detection": 0.9}}, "did not measure detection"),
        ({"tolerances": {"columns": {"height": {"tv": 0.5}}}}, r"did not measure tv\[height\]"),
        ({"tolerances": {"strata": {"sex": {"tv": 0.5}}}}, "did not measure tv by sex"),
        ({"contracts": [{"id": "a", "expression": "kl.upper < 1"}]}, "did not measure kl"),
        ({"privacy": {"epsilon": 1}}, "`privacy.epsilon` is not what the run had"),
        ({"drop": ["pay"]}, "`drop` is not"),
        ({"columns": {"pay": {"bounds": [0, 1]}}}, "`columns.pay.bounds` is not"),
        ({"rules": {"checks": ["pay > 0"]}}, "`rules.checks` is not"),
        ({"severity": {"C40E-3": "warn"}}, "privacy cannot be waived"),
        ({"tolerances": {"disclosure": {"exact_copies": 0.5}}}, "privacy cannot be waived"),
    ],
)
def test_a_spec_that_is_more_than_a_policy_is_refused(first, tmp_path, spec, reason):
    with pytest.raises(sg.InputError, match=reason):
        sg.rejudge(first, tmp_path / "new", spec=spec)
    assert not (tmp_path / "new").exists()
    assert len(sg.Ledger().standings()[0].history) == 1


def test_an_edited_or_unknown_folder_is_refused(first, tmp_path):
    def refused(folder, reason, **options):
        with pytest.raises(sg.InputError, match=reason):
            sg.rejudge(folder, tmp_path / "new", spec=STRICT, **options)

    refused(first, "has no record of the run", home=tmp_path / "elsewhere")
    refused(tmp_path / "nothing", "Name a folder that `release` wrote")
    refused(Path(__file__).parents[1] / "formats/1/release", "an earlier synthgate")
    path = first / "manifest.synth.json"
    manifest = json.loads(path.read_bytes())
    manifest["metrics"]["pair_tv"]["interval"] = [0, 0]
    path.write_text(json.dumps(manifest))
    refused(first, "not as its run wrote it")
    path.write_text("{")
    refused(first, "not a manifest")


def test_other_rows_are_never_signed(first, tmp_path, home):
    people(100).write_csv(first / "synthetic.csv")
    (kept,) = home.glob("runs/*.rows")
    kept.write_bytes(kept.read_bytes()[:-1])
    with pytest.raises(sg.InputError, match="the rows that were measured are not in"):
        sg.rejudge(first, tmp_path / "new", spec={})
    assert not (tmp_path / "new").exists()


def test_the_model_and_the_recipients_page_go_with_the_rows(spent, first, tmp_path, home):
    new = sg.rejudge(first, tmp_path / "new", spec={})
    assert {"model.synthgate", "dictionary.json", "README.html"} <= {*sg.verify(new.folder).files}
    assert (new.folder / "model.synthgate").read_bytes() == spent[1].model_path.read_bytes()
    assert "chosen after the result" in (new.folder / "README.html").read_text(encoding="utf-8")
    (kept,) = home.glob("runs/*.model")
    kept.write_bytes(kept.read_bytes()[:-1])
    with pytest.raises(sg.InputError, match=r"its model\.synthgate is not in"):
        sg.rejudge(first, tmp_path / "other", spec={})
    assert sg.rejudge(new.folder, tmp_path / "other", spec={})


def test_the_budget_is_judged_as_it_stands_now(spent, first, tmp_path):
    name = spent[1].manifest.dataset.name
    sg.Ledger().spend(name, [], 9, 0, "external", unit="row")
    new = sg.rejudge(first, tmp_path / "new", spec={})
    assert unmet(new.manifest) == {"budget", "cap"}
    totals = new.manifest.privacy.eps_total, new.manifest.baseline["privacy"]["eps_total"].value
    assert totals == pytest.approx((12, 12), abs=1e-6)


def test_another_tools_rows_are_kept_unreadable_and_come_back_whole(tmp_path, home):
    clock = {"tau_mono": [0, 60, 120, 180], "ts": [5.0001, 65.0005, 125.0013, 185.0017]}
    assert not foreign(tmp_path / "first", {"time": {"clock": clock, "J_max": 1e-9}})
    (kept,) = home.glob("runs/*.rows")
    assert b"PAR1" not in kept.read_bytes()
    assert not kept.stat().st_mode & 0o077
    spec = {"time": {"clock": clock, "J_max": 1}}
    assert sg.rejudge(tmp_path / "first", tmp_path / "second", spec=spec)
    assert pl.read_parquet(tmp_path / "second/synthetic.parquet").equals(people(3_000, 1))
    # A pass that is held to a stricter policy gives its rows to the next.
    kept.unlink()
    assert not sg.rejudge(tmp_path / "second", tmp_path / "third", spec=STRICT)
    shutil.rmtree(tmp_path / "second")
    assert sg.rejudge(tmp_path / "third", tmp_path / "fourth", spec={})


def test_copies_of_real_rows_are_not_kept_and_pass_no_policy(tmp_path, home):
    assert not foreign(tmp_path / "first", {}, pl.concat([people(2_500, 1), people(3_000)[:500]]))
    assert [path.suffix for path in home.glob("runs/*")] == [".json"]
    lenient = {"severity": {"C40-201": "info"}, "tolerances": {"disclosure": {"linkability": 0.25}}}
    assert sg.rejudge(tmp_path / "first", tmp_path / "new", spec=lenient).result == "fail"


def test_reweighted_rows_come_back_as_they_were_measured(tmp_path):
    spec = COPULA | {"reweight": {"totals": {"sex": {"F": 0.8, "M": 0.2}}}}
    assert not sg.release(people(4_000), tmp_path / "first", spec=spec, **OPEN)
    policy = {"severity": {"C40-201": "warn"}}
    assert sg.rejudge(tmp_path / "first", tmp_path / "new", spec=spec | policy)
    rows = pl.read_parquet(tmp_path / "new/synthetic.parquet")
    assert (rows["sex"] == "F").mean() == pytest.approx(0.8, abs=0.03)


def test_a_run_that_stopped_early_has_nothing_to_judge(tmp_path):
    sg.release(people(3_000), tmp_path / "first", spec=STRICT)
    with pytest.raises(sg.InputError, match="stopped before"):
        sg.rejudge(tmp_path / "first", tmp_path / "new", spec={})
