"""Related tables and histories, from the real files to what the recipient reads."""

import json
import os
import re
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import polars as pl
import pytest
from distributed import Client, LocalCluster

import synthgate as sg
from synthgate.cli.main import main
from synthgate.data.target import Target
from synthgate.gate.advice import droppable
from tests.related.tables import BANK, SCHOOL, bank, school, visits
from tests.workflow.test_cluster import LOOPBACK

# These tests are about the way there, and their tables are too small for a fair verdict.
LENIENT = {"severity": {"C40-201": "warn", "C40-202": "warn", "links": "warn"}}
RULE = "amount <= 3 * customers.age"


def orphans(child, parent, key):
    return child.drop_nulls(key).join(parent, key, "anti").height


def read(folder, extension):
    reader = pl.read_csv if extension == "csv" else pl.read_parquet
    return {path.stem: reader(path) for path in Path(folder).glob(f"*.{extension}")}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A folder of three generations and two public tables, released by the spec of `init`."""
    base = tmp_path_factory.mktemp("school")
    (base / "real").mkdir()
    for name, frame in school(1_000).items():
        frame.rename({"mark": "<i>mark"}, strict=False).write_csv(base / "real" / f"{name}.csv")
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(StringIO()) as printed:
        patch.chdir(base)
        patch.setitem(os.environ, "SYNTHGATE_HOME", str(base / "home"))
        assert main(["init", "real", "-o", "spec.toml"]) == 0
        waivers = "".join(f'{name} = "warn"\n' for name in LENIENT["severity"])
        with Path("spec.toml").open("a", encoding="utf-8") as spec:
            spec.write(f"[severity]\n{waivers}")
        assert main(["release", "real", "-o", "out", "--spec", "spec.toml", "--epsilon", "9"]) == 0
    (base / "summary.txt").write_text(printed.getvalue(), encoding="utf-8")
    return base


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Of pandas frames, with a rule on a parent's column and a tenth of loans that are no one's."""
    real, home = bank(800), tmp_path_factory.mktemp("home")
    real["loans"] = real["loans"].with_columns(pl.when(pl.col("loan") % 10 > 0).then("customer"))
    spec = {"tables": BANK, "rules": {"checks": [RULE]}}
    frames = {name: frame.to_pandas() for name, frame in real.items()}
    return sg.fit(frames, spec=spec, epsilon=10, home=home)


def sampled(model, rows, **wanted):
    return {n: pl.from_pandas(each) for n, each in model.sample(rows, seed=0, **wanted).items()}


def test_the_release_has_a_file_for_each_table_and_every_key_holds(base):
    real, made = read(base / "real", "csv"), read(base / "out" / "synthetic", "csv")
    assert {n: each.schema for n, each in made.items()} == {n: e.schema for n, e in real.items()}
    for name, table in SCHOOL.items():
        assert "key" not in table or made[name].select(table["key"]).is_unique().all()
        assert made[name].equals(real[name]) == table.get("public", False)
        for parent, key in table.get("references", {}).items():
            assert orphans(made[name], made[parent], key) == 0
    assert orphans(made["results"], made["exams"], ["exam", "subject", "term"]) == 0
    assert {*made["students"]["student"]}.isdisjoint(real["students"]["student"])


def test_the_summary_and_both_pages_say_what_is_public_and_show_a_whole_person(base):
    summary = (base / "summary.txt").read_text(encoding="utf-8")
    assert "with no protection: courses, exams" in summary
    assert "for each row of students" in summary
    made = read(base / "out" / "synthetic", "csv")
    examples = json.loads((base / "out" / "dictionary.json").read_bytes())["examples"]
    student = int(examples[0][0]["rows"][0][0])
    for each in examples[0]:
        own = made[each["table"]].filter(student=student)
        assert [tuple(row) for row in each["rows"]] == own.cast(pl.String).rows()
    for name in ("report.html", "README.html"):
        page = (base / "out" / name).read_text(encoding="utf-8")
        assert "Each row belongs to one of enrolments, by student, subject, term." in page
        assert "real rows of courses, exams" in page
        assert f"<td>{student}</td>" in page
        assert "<i>mark" not in page


def test_the_ledger_has_one_entry_for_all_tables(base, cli, monkeypatch):
    monkeypatch.setenv("SYNTHGATE_HOME", str(base / "home"))
    _, printed, _ = cli("budget", "--table", base / "real", "--spec", base / "spec.toml")
    assert "spent ε = 9 of 10" in printed
    assert re.findall(r"^ +\d+ .* release .* (student) ", printed, re.M) == ["student"]


def test_judging_again_signs_the_same_files_and_verify_covers_each(base, tmp_path):
    home, new = base / "home", tmp_path / "new"
    assert sg.rejudge(base / "out", new, spec=LENIENT, home=home)
    first = read(base / "out" / "synthetic", "csv")
    assert all(first.pop(n).equals(e) for n, e in read(new / "synthetic", "csv").items())
    assert not first
    assert sg.verify(new, home=home)
    (new / "synthetic" / "exams.csv").write_text("exam\n1\n", encoding="utf-8")
    assert "synthetic/exams.csv" in " ".join(sg.verify(new, home=home).problems)


def test_a_refused_release_shows_no_synthetic_row(base, tmp_path):
    strict = {"tolerances": {"next_row": 0.0001}}
    found = sg.rejudge(base / "out", tmp_path / "new", spec=strict, home=base / "home")
    assert not found
    assert not (found.folder / "synthetic").exists()
    page = (found.folder / "report.html").read_text(encoding="utf-8")
    assert "The tables and their links" in page
    assert "Person 1" not in page


def test_sample_writes_a_folder_and_counts_the_root(base, cli):
    saved = base / "out" / "model.synthgate"
    assert cli("sample", saved, "-o", "more/", "--rows", 50, "--where", "exams.due > 95")[0] == 0
    made = read("more", "parquet")
    assert made.keys() == SCHOOL.keys()
    assert made["students"].height == 50
    assert {*made["results"]["exam"]} == {*made["exams"].filter(pl.col("due") > 95)["exam"]}
    assert orphans(made["students"], made["results"], "student") == 0
    assert orphans(made["results"], made["enrolments"], ["student", "subject", "term"]) == 0
    assert "end the output with /" in cli("sample", saved, "-o", "more.csv")[2]


def test_a_rule_on_a_parents_column_holds_and_null_references_keep_their_share(model):
    made = sampled(model, 3_000)
    loans = made["loans"].with_columns(pl.col("customer").cast(pl.Int64))
    joined = loans.join(made["customers"], "customer")
    assert joined.height == loans["customer"].count()
    assert (joined["amount"] <= 3 * joined["age"]).all()
    assert loans["customer"].is_null().mean() == pytest.approx(0.1, abs=0.05)


def test_conditions_and_shares_pick_people(model):
    customers = sampled(model, 200, where="age > 50", shares={"customers.kind": {"firm": 0.9}})
    customers = customers["customers"]
    assert customers["age"].min() > 50
    assert (customers["kind"] == "firm").sum() == 180
    made = sampled(model, 200, where="customers.age > 50 and amount > 60")
    assert made["customers"].height == made["loans"]["customer"].n_unique() == 200
    assert made["customers"]["age"].min() > 50
    assert made["loans"]["amount"].min() > 60


@pytest.mark.parametrize(
    ("wanted", "reason"),
    [
        ({"shares": {"rate": {"fixed": 0.5}}}, "need a column of customers"),
        ({"shares": {"kind": {"firm": 0.5}}, "where": "amount > 50"}, "only the own columns"),
        ({"where": "amount > 1e9"}, "met the condition"),
        ({"where": "agee > 3"}, "Did you mean 'age'"),
    ],
)
def test_a_condition_that_cannot_be_met(model, wanted, reason):
    with pytest.raises(sg.InputError, match=reason):
        model.sample(10, **wanted)


def test_evaluate_fails_orphans_and_a_broken_rule_on_a_parent():
    real, other = bank(400), bank(400, seed=1)
    spec = {"tables": BANK, "rules": {"checks": [RULE]}}
    joined = other["loans"].join(other["customers"], "customer")
    found = sg.evaluate(real, other, spec=spec, metrics=["tv"])
    results = {each.name: each for each in found.assessment.contracts}
    assert results["keys"].result == "pass"
    broken = (joined["amount"] > 3 * joined["age"]).sum()
    (rule,) = (each for each in results.values() if RULE in each.finding)
    assert rule.result == "fail"
    assert f"{broken} " in rule.finding
    other["loans"] = other["loans"].with_columns(pl.col("customer") + 10**7)
    found = sg.evaluate(real, other, spec={"tables": BANK}, metrics=["tv"])
    keys = next(each for each in found.assessment.contracts if each.name == "keys")
    assert found.result == keys.result == "fail"
    assert keys.finding.startswith(f"{other['loans'].height} rows of loans")


def test_a_workbook_with_a_holdout_and_a_child_of_nothing_but_keys(tmp_path):
    from xlsxwriter import Workbook

    with Workbook(tmp_path / "bank.xlsx") as book:
        for name, frame in bank(600).items():
            frame.write_excel(book, name.title())
    options = {"holdout": bank(1_500, seed=1), "drop": ["rate", "loans.amount"], "epsilon": 10}
    spec = {"tables": BANK, **LENIENT}
    found = sg.release(tmp_path / "bank.xlsx", tmp_path / "out", spec=spec, **options)
    assert found.manifest.against == "population"
    made = {name: sg.read_table(found.folder / "synthetic" / f"{name}.xlsx") for name in BANK}
    assert made["loans"].columns == ["loan", "customer"]
    assert made["loans"].height
    assert not orphans(made["loans"], made["customers"], "customer")


def test_a_cluster_gives_the_tables_that_one_process_does(tmp_path):
    for name, frame in bank(300).items():
        (tmp_path / "real" / name).mkdir(parents=True)
        for number, part in enumerate(frame.iter_slices(200)):
            part.write_parquet(tmp_path / "real" / name / f"{number}.parquet")
    options = {"spec": {"tables": BANK}, "no_dp": True, "seed": 1}
    here = sg.fit(tmp_path / "real", **options).sample(seed=0)
    with (
        LocalCluster(
            1, processes=False, protocol="tcp", local_directory=tmp_path, **LOOPBACK
        ) as cluster,
        Client(cluster) as client,
    ):
        there = sg.fit(tmp_path / "real", scheduler=client, **options).sample(seed=0)
    assert all(here[name].equals(there[name]) for name in BANK)


def test_the_dry_run_counts_people_and_spends_nothing():
    found = sg.release(bank(700), None, spec={"tables": BANK, **LENIENT}, epsilon=9, dry_run=True)
    assert (found.rows, found.counted, found.chance > 0.5) == (700, "people", True)
    assert {"children", "siblings"} <= {each.name for each in found.expected}
    assert not sg.Ledger().standings()


def test_a_history_is_shown_in_order_and_its_findings_can_be_turned_off(tmp_path):
    real, rising = visits(700).select("patient", "visit", "paid"), "paid > the previous paid"
    options = {"unit": "patient", "order": "visit", "epsilon": 30}
    sg.Ledger().set_cap("visits", epsilon=100)
    spec = {"name": "visits", **LENIENT}
    found = sg.release(real, tmp_path / "out", spec=spec, **options)
    assert rising in [each.rule for each in found.manifest.engine.structure]
    for (excerpt,) in json.loads((found.folder / "dictionary.json").read_bytes())["examples"]:
        patients, counter, _ = zip(*excerpt["rows"], strict=True)
        assert len({*patients}) == 1
        assert [*map(int, counter)] == [*range(1, len(counter) + 1)]
    with pytest.raises(sg.InputError, match="would take rows out of histories"):
        sg.load_model(found.model_path).sample(shares={"visit": {1: 0.5}})
    model = sg.fit(real, spec=spec | {"structure": {"off": [rising]}}, **options)
    assert not [each for each in model.findings if "previous paid" in each.rule]


def test_a_finding_of_a_child_is_turned_off_by_its_listed_text():
    rows = visits(400).select("patient", "visit", "paid")
    real = {"patients": rows.select("patient").unique(maintain_order=True), "visits": rows}
    tables = {
        "patients": {"key": "patient"},
        "visits": {"references": {"patients": "patient"}, "order": "visit"},
    }
    spec = {"tables": tables, "structure": {"off": ["visits: paid > the previous paid"]}}
    rules = [each.rule for each in sg.fit(real, spec=spec, no_dp=True, seed=0).findings]
    assert "visits: visit > the previous visit" in rules
    assert not [rule for rule in rules if "previous paid" in rule]
    with pytest.raises(sg.InputError, match="is no column and no finding"):
        sg.fit(real, spec=spec | {"structure": {"off": ["patients.paid"]}})


@pytest.mark.parametrize(
    ("target", "columns"),
    [
        (Target(("the previous mark", "day"), table="results"), ["results.mark"]),
        (
            Target(("enrolments.passed", "exams.due", "exam"), table="results"),
            ["enrolments.passed"],
        ),
        (Target(("students.keen", "rows of results"), table="enrolments"), ["students.keen"]),
    ],
)
def test_advice_drops_only_what_can_be_dropped(target, columns):
    assert droppable(target, sg.load_spec({"tables": SCHOOL})) == columns
