"""What users stored with any released version opens whole. The numbered folders never change."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.artifacts.manifest import Manifest
from synthgate.storage.home import real_tables
from tests.formats.freeze import STORED_PLACE, put_throwaway_key
from tests.formats.tables import REGIONS, STATES, staff, stream
from tests.related.tables import school
from tests.support import unmet

HERE = Path(__file__).parent
SETS = sorted(HERE.glob("[0-9]*"), key=lambda path: int(path.name))


def each(*patterns):
    """Runs a test on every stored file or folder that matches, in whichever sets have it."""
    found = [sorted(HERE.glob(f"[0-9]*/{pattern}")) for pattern in patterns]
    assert all(found)
    paths = [path for group in found for path in group]
    return pytest.mark.parametrize(
        "path", paths, ids=lambda path: path.relative_to(HERE).as_posix()
    )


def restore_data_folder(stored, home):
    home.mkdir()
    shutil.copy(stored / "ledger.sqlite", home)
    if (stored / "runs").exists():
        shutil.copytree(stored / "runs", home / "runs")
    put_throwaway_key(home)
    return sg.Ledger()


def manifest_of(folder):
    return Manifest.model_validate_json((folder / "manifest.synth.json").read_bytes())


def sampled(path, rows=2_000):
    return sg.load_model(path).sample(rows, seed=0)


def broken(rows, **rules):
    """The names of the rules that some row does not obey."""
    assert rows.height
    return [name for name, rule in rules.items() if not rows.select(rule.all()).item()]


def joined(children, parents, key):
    rows = children.join(parents, key, validate="m:1")
    assert rows.height == children.height > 0
    return rows


def assert_is_the_survey(rows):
    age, weight = rows["age"].to_numpy(), rows["weight"].to_numpy()
    slope = np.polyfit(age, rows["wage"].to_numpy(), 1, w=np.sqrt(weight))[0]
    assert slope == pytest.approx(300, rel=0.15)
    assert weight[age < 40].mean() / weight[age >= 40].mean() == pytest.approx(1.5, abs=0.05)
    assert set(rows["region"]) == set(REGIONS.values())
    assert (rows["hours"] == "Refused").mean() == pytest.approx(0.1, abs=0.03)


def assert_is_the_bank(tables):
    loans = joined(tables["loans"], tables["customers"], "customer")
    assert loans["loan"].is_unique().all()
    assert loans.height / tables["customers"].height == pytest.approx(1.4, abs=0.25)
    assert loans.select(pl.corr(pl.col("kind") == "firm", "amount")).item() > 0.75


@each("marginal.model", "autoregressive.model", "copula.model", "events.model")
def test_a_model_still_gives_its_population(path):
    rows, real = sampled(path, 6_000), staff(8_000)
    assert rows.schema == real.schema
    assert rows["pay"].mean() == pytest.approx(real["pay"].mean(), rel=0.03)
    assert rows["bonus"].null_count() / 6_000 == pytest.approx(0.8, abs=0.03)
    assert rows.select(pl.corr(pl.col("sex") == "M", "height")).item() > 0.5
    assert rows["joined"].is_sorted() == (path.stem == "events")


def test_a_seed_still_gives_the_rows_that_version_1_drew():
    """The sums are those of the release that wrote the files."""
    drawn = {"autoregressive": 12_503_570, "copula": 12_645_543, "marginal": 12_813_068}
    for name, pay in drawn.items():
        model = sg.load_model(HERE / f"1/{name}.model")
        assert pl.concat(model.batches(300, seed=0))["pay"].sum() == pay


@each("invoices.model")
def test_a_model_keeps_its_relations_between_numbers(path):
    assert not broken(
        sampled(path),
        equation=(pl.col("net") - pl.col("price") * pl.col("qty")).abs() < 0.006,
        gap=(pl.col("paid") - pl.col("issued")).dt.total_days().is_between(0, 30),
        order=pl.col("part") <= pl.col("whole"),
        grid=pl.col("loan") % 25 == 0,
    )


@each("calls.model")
def test_a_model_keeps_what_its_categories_decide(path):
    assert not broken(
        sampled(path),
        lookup=pl.col("town").replace_strict(STATES) == pl.col("state"),
        calendar=pl.col("at").dt.hour() == pl.col("hour"),
        bands=pl.col("rich") == (pl.col("income") >= 50_000),
        one_hot=pl.sum_horizontal("^line_.$") == 1,
        ranges=(pl.col("lat") - pl.col("ward").replace_strict([*"pqrs"], [0, 10, 20, 30])).abs()
        < 2,
        exclusion=(pl.col("age") >= 13) | (pl.col("spend") == 0),
    )


@each("series.model")
def test_a_series_keeps_its_step_and_its_autocorrelation(path):
    rows = sampled(path, 5_000)
    assert rows["at"].diff().dt.total_minutes().median() == 10
    assert rows.select(pl.corr("level", pl.col("level").shift())).item() > 0.75


@each("survey.model", "release/model.synthgate")
def test_a_model_keeps_its_weights_and_analyses(path):
    model = sg.load_model(path)
    assert (model.weights, bool(model.calibration)) == ("weight", True)
    assert bool(model.measurements) == bool(model.real_weights) == (path.stem == "model")
    assert_is_the_survey(model.sample(2_000, seed=0))


@each("survey.model", "release/model.synthgate")
def test_a_model_writes_its_labels_again(path, cli):
    pyreadstat = pytest.importorskip("pyreadstat")
    name, read = "rows.dta", pyreadstat.read_dta
    if is_spss := path.stem == "survey":
        name, read = "rows.sav", pyreadstat.read_sav
    assert cli("sample", path, "-o", name, "--rows", 300)[0] == 0
    _, written = read(name, user_missing=True, output_format="polars")
    assert written.variable_value_labels == {"region": REGIONS, "hours": {-9: "Refused"}}
    assert written.column_names_to_labels["wage"] == "Yearly wage"
    assert list(written.missing_ranges) == (["hours"] if is_spss else [])


@each("histories-*.model")
def test_histories_keep_their_courses(path):
    rows = sampled(path)
    assert rows.height / rows["patient"].n_unique() == pytest.approx(3.5, abs=0.4)
    assert not broken(
        rows,
        constant=pl.col("sex").n_unique().over("patient") == 1,
        counter=pl.col("visit").diff().over("patient") == 1,
        rising=pl.col("day").diff().over("patient").dt.total_days() > 0,
        last=pl.col("state").shift().over("patient") != "dead",
    )


@each("related-private.model")
def test_related_tables_join_and_keep_their_public_ones(path):
    tables, real = sampled(path, 1_000), school(10)
    assert all(tables[name].equals(real[name]) for name in ("courses", "exams"))
    enrolments = joined(tables["enrolments"], tables["students"], "student")
    joined(enrolments, tables["courses"], ["subject", "term"])
    results = joined(tables["results"], enrolments, ["student", "subject", "term"])
    results = joined(results, tables["exams"], ["exam", "subject", "term"])
    assert not broken(results, rule=pl.col("day") <= pl.col("due"))
    marks = dict(results.group_by("passed").agg(pl.col("mark").mean()).iter_rows())
    assert marks[True] - marks[False] == pytest.approx(25, abs=3)


@each("related-exact.model", "related-release/model.synthgate")
def test_children_still_follow_their_parents(path):
    assert_is_the_bank(sampled(path, 1_000))


@each("*release")
def test_a_release_still_verifies_and_its_manifest_loads(path):
    assert sg.verify(path, path.parent / "public-key.pem")
    manifest = manifest_of(path)
    assert (manifest.verdict.passed, manifest.version) == (True, int(path.parent.name))
    assert manifest.privacy.eps_total == (7 if manifest.version == 1 else 8)
    for model in path.glob("model.synthgate"):
        assert sg.load_model(model).theta_ref == manifest.engine.theta_ref


@each("release/synthetic.dta")
def test_a_release_gives_its_labelled_rows_and_its_analyses(path):
    pytest.importorskip("pyreadstat")
    assert_is_the_survey(sg.read_release(path.parent, path.parents[1] / "public-key.pem"))
    assert [each.name for each in manifest_of(path.parent).analyses] == ["returns", "wages"]


@each("related-release")
def test_a_release_gives_its_related_tables_and_says_how_it_was_judged(path, home):
    restore_data_folder(path.parent, home)
    assert_is_the_bank(sg.read_release(path))
    found = sg.verify(path)
    assert {waiver.tolerance for waiver in found.waivers} == {0.3}
    assert (found.rejudged.first.unmet, found.rejudged.count) == (("board",), 1)


@each("runs")
@pytest.mark.parametrize(("name", "failing"), [("release", set()), ("refused", {"board"})])
def test_a_kept_run_gets_the_same_verdict_under_its_own_spec(path, name, failing, home, tmp_path):
    restore_data_folder(path.parent, home)
    old = manifest_of(path.with_name(name))
    new = sg.rejudge(path.with_name(name), tmp_path / "again", spec=old.trace.spec).manifest
    assert (new.verdict, unmet(new)) == (old.verdict, failing)
    before, after = ([(c.name, c.result) for c in each.contracts] for each in (old, new))
    assert after == before


@each("refused")
def test_a_kept_run_gives_up_the_files_that_were_measured(path, home, tmp_path):
    ledger, signed = restore_data_folder(path.parent, home), path.with_name("related-release")
    new = sg.rejudge(path, tmp_path / "again", spec={}).folder
    assert sg.verify(new, path.parent / "public-key.pem").rejudged.count == 2
    for name in ("synthetic/loans.parquet", "dictionary.json", "model.synthgate"):
        assert (new / name).read_bytes() == (signed / name).read_bytes()
    assert ledger.recorded("bank").eps_total == 8


@each("spec.toml")
def test_a_spec_still_loads(path):
    spec = sg.load_spec(path)
    assert (spec.tolerances.pair_tv, spec.rules.checks) == (0.25, ("pay > 0",))


@each("survey.toml")
def test_a_spec_keeps_its_analyses_and_its_policy(path):
    spec = sg.load_spec(path)
    assert (spec.cohort, spec.structure.off, spec.severity) == ("spring", ("age",), {"mmd": "warn"})
    assert (spec.analyses[0].formula, spec.analyses[1].by) == ("wage ~ age", ("region",))


@each("school.toml")
def test_a_spec_keeps_its_tables(path):
    tables = sg.load_spec(path).tables
    assert [name for name, table in tables.items() if table.public] == ["courses", "exams"]
    results = tables["results"]
    assert (results.references["exams"], results.columns["mark"].bounds) == (("exam",), (0, 100))


@each("ledger.sqlite")
def test_a_ledger_keeps_its_totals_and_takes_a_new_spend(path, home):
    receipt = restore_data_folder(path.parent, home).spend("census", [], 1, 1e-9, "release")
    assert (receipt.eps_total, receipt.eps_cap, receipt.runs_without_dp) == (4.5, 12, 1)


@each("runs")
def test_a_ledger_keeps_its_units_cohorts_and_rejudgings(path, home):
    ledger = restore_data_folder(path.parent, home)
    totals = {each.dataset: each.eps_total for each in ledger.standings()}
    fitted = {"staff": 0, "invoices": 5, "calls": 5, "readings": 3, "visits": 6, "school": 6}
    assert totals == fitted | {"survey": 8, "bank": 8, "census": 3.5, "pilot": 0.04}
    assert ledger.recorded("survey").cohorts == ["spring"]
    assert ledger.recorded("visits").units == ["patient"]
    last = ledger.recorded("bank").last_pass
    assert (last.kind, last.folder) == ("rejudge", f"{STORED_PLACE}/related-release")
    # Two runs of ε = 5 add up to less than 10 only if the first one's ρ is known.
    again = ledger.spend("calls", [], 5, 1e-9, "fit", unit="row", is_zcdp=True)
    assert 7 < again.eps_total < 7.5


@each("real-tables-*")
def test_the_real_tables_are_still_known(path):
    assert real_tables(path.parent) == {Path(STORED_PLACE, n) for n in ("autumn.sav", "spring.dta")}


@each("checkpoint.json")
def test_a_monitor_resumes_from_its_checkpoint(path, tmp_path):
    names = ("reference.parquet", "windows.jsonl", path.name)
    reference, output, checkpoint = (shutil.copy(path.with_name(name), tmp_path) for name in names)
    (tmp_path / "stream.csv").write_text(stream(2_000))
    sg.watch(reference, tmp_path / "stream.csv", output, checkpoint=checkpoint)
    before, after = (
        Path(file).read_text().splitlines() for file in (path.with_name(names[1]), output)
    )
    assert after[:2] == before[:2]
    assert [json.loads(line)["end"] for line in after] == [500, 1_000, 1_500, 2_000]


@pytest.mark.parametrize("pattern", ["refused/manifest.synth.json", "*/runs/*.json"])
def test_a_run_of_a_later_version_is_not_taken_for_damage(pattern, home, tmp_path):
    restore_data_folder(SETS[-1], home)
    folder = shutil.copytree(SETS[-1] / "refused", tmp_path / "refused")
    for path in tmp_path.glob(pattern):
        path.write_text(json.dumps({"version": 99, "laid out": "otherwise"}))
    with pytest.raises(sg.InputError, match=r"format version 99.*upgrade synthgate"):
        sg.rejudge(folder, tmp_path / "again", spec={})


def test_a_spec_of_a_later_version_is_not_taken_for_a_slip():
    with pytest.raises(sg.InputError, match=r"format version 99.*upgrade synthgate"):
        sg.load_spec({"version": 99, "a new section": {}})


def test_no_stored_file_names_a_place_on_a_machine_or_holds_a_key():
    for path in (path for stored in SETS for path in stored.rglob("*") if path.is_file()):
        text = path.read_bytes().decode("latin-1")
        if zipfile.is_zipfile(path) and path.parent.name != "runs":
            with zipfile.ZipFile(path) as archive:
                text = archive.read("model.json").decode()
        assert not re.search(r"/(tmp|home|root|var|Users)/|PRIVATE KEY", text), path
