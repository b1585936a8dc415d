"""Writes files of each stored format into a new folder, for later versions to open."""

import hashlib
import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path, PurePosixPath

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

import synthgate as sg
from synthgate.artifacts.signing import public_pem, signing_key
from synthgate.ledger.file import editing_entries
from synthgate.storage.home import KEY_FILE, LEDGER_FILE, REAL_TABLES_FILE, RUNS_FOLDER
from tests.formats.tables import calls, invoices, staff, stream, write_survey
from tests.related.tables import BANK, bank, school, series, visits
from tests.seeded_noise import seed_this_process
from tests.support import people, unmet

STORED_PLACE = PurePosixPath("/example")
"""Stands in the stored files for the folder in which they were made."""

SPEC = """\
version = 2
name = "staff"

[privacy]
unit = "row"

[columns.grade]
levels = ["junior", "middle", "senior"]

[rules]
checks = ["pay > 0"]
unique = ["email"]
combinations = [{ columns = ["sex", "grade"] }]

[tolerances]
pair_tv = 0.25
"""

SURVEY_SPEC = """\
version = 2
name = "survey"
cohort = "spring"

[input]
rows_are_data = true

[privacy]
unit = "row"

[structure]
off = ["age"]

[evaluation]
weights = "weight"

[[analyses]]
name = "returns"
formula = "wage ~ age"

[[analyses]]
name = "wages"
mean = "wage"
by = "region"

[severity]
mmd = "warn"

[[contracts]]
id = "board"
expression = "epsilon <= 8"
"""

SCHOOL_SPEC = """\
version = 2
name = "school"

[tables.students]
key = "student"

[tables.courses]
key = ["subject", "term"]
public = true

[tables.exams]
key = "exam"
references = { courses = ["subject", "term"] }
public = true

[tables.enrolments]
key = ["student", "subject", "term"]
references = { students = "student", courses = ["subject", "term"] }

[tables.results]
references = { enrolments = ["student", "subject", "term"], exams = "exam" }
order = "day"
rules = { checks = ["day <= exams.due"] }
columns.mark.bounds = [0, 100]

[[analyses]]
name = "marks"
formula = "mark ~ passed"
"""

BANK_SPEC = {"name": "bank", "tables": BANK}


def put_throwaway_key(home):
    """Anyone can work this key out, so no set needs to hold it. Never sign real rows with it."""
    key = Ed25519PrivateKey.from_private_bytes(hashlib.sha256(b"a throwaway test key").digest())
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (home / KEY_FILE).write_bytes(pem)


def freeze(folder):
    folder.mkdir()
    for name, text in {"spec": SPEC, "survey": SURVEY_SPEC, "school": SCHOOL_SPEC}.items():
        (folder / f"{name}.toml").write_text(text)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch).resolve()
        (home := work / "home").mkdir()
        put_throwaway_key(home)
        _fit_single_tables(folder, work, home)
        _fit_people(folder, home)
        _release(folder, work, home)
        _amend_ledger(sg.Ledger(home))
        _copy_data_folder(folder, work, home)
        _watch(folder, work)


def _fit_single_tables(folder, work, home):
    spec, real = sg.load_spec(folder / "spec.toml"), staff(8_000)
    copula = spec.overridden("generator", kind="copula")
    events = copula.overridden("time", column="joined")
    for name, own in {"copula": copula, "events": events}.items():
        sg.fit(real, folder / f"{name}.model", spec=own, no_dp=True, seed=0, home=home)
    for name, table in {"invoices": invoices(10_000), "calls": calls(20_000)}.items():
        own = {"name": name, "privacy": {"unit": "row"}}
        sg.fit(table, folder / f"{name}.model", spec=own, epsilon=5, home=home)
    readings = {"name": "readings", "time": {"column": "at"}}
    sg.fit(series(5_000), folder / "series.model", spec=readings, home=home)
    spec = sg.load_spec(folder / "survey.toml").model_copy(update={"cohort": "autumn"})
    real = write_survey(work / "autumn.sav", 2_000)
    sg.fit(real, folder / "survey.model", spec=spec, no_dp=True, seed=0, home=home)


def _fit_people(folder, home):
    histories = {"name": "visits", "privacy": {"unit": "patient", "order": "day"}}
    private, exact = {"epsilon": 6}, {"no_dp": True, "seed": 0}
    for name, real, spec, options in [
        ("histories-private", visits(5_000).drop("weight", "paid"), histories, private),
        ("histories-exact", visits(120).drop("weight", "paid"), histories, exact),
        ("related-private", school(5_000), folder / "school.toml", private),
        ("related-exact", bank(400), BANK_SPEC, exact),
    ]:
        sg.fit(real, folder / f"{name}.model", spec=spec, home=home, **options)


def _release(folder, work, home):
    """A pass, a refusal, and the pass that it becomes when it is judged again."""
    spring, options = write_survey(work / "spring.dta", 12_000), {"epsilon": 8, "home": home}
    assert sg.release(spring, work / "release", spec=folder / "survey.toml", rows=2_000, **options)
    strict = BANK_SPEC | {"contracts": [{"id": "board", "expression": "pair_tv > 0.9"}]}
    refused = sg.release(bank(6_000), work / "refused", spec=strict, rows=1_000, **options)
    assert unmet(refused.manifest) == {"board"}
    waived = {"tolerances": {"pair_tv": 0.3}}
    again = sg.rejudge(refused.folder, work / "related-release", spec=waived, home=home)
    assert again
    (home / RUNS_FOLDER / f"{again.manifest.trace.id}.json").unlink()  # To keep the set small.
    for name in ("release", "refused", "related-release"):
        shutil.copytree(work / name, folder / name)


def _amend_ledger(ledger):
    ledger.spend("poll", ["region", "vote"], 3.5, 1e-9, "external", "by another tool")
    ledger.spend("poll", ["region", "vote"], float("inf"), 0, "fit", unit="row")
    ledger.set_cap("poll", epsilon=12)
    ledger.rename("poll", "census")
    ledger.restate_unit("census", [], "unknown", "row")
    ledger.stop_early(ledger.spend("pilot", ["x"], 2, 1e-9, "release", is_zcdp=True), 0.04)


def _copy_data_folder(folder, work, home):
    def moved(path):
        return path and str(STORED_PLACE / Path(path).name)

    with editing_entries(home / LEDGER_FILE) as entries:
        entries[:] = [
            replace(
                each,
                folder=moved(each.folder),
                model=moved(each.model),
                files=tuple((moved(path), written) for path, written in each.files),
            )
            for each in entries
        ]
    # A plain copy would keep the old paths in the file's free pages.
    with closing(sqlite3.connect(home / LEDGER_FILE)) as database:
        database.execute("VACUUM INTO ?", [str(folder / LEDGER_FILE)])
    listed = (home / REAL_TABLES_FILE).read_text().split("\0")
    (folder / REAL_TABLES_FILE).write_text("\0".join(map(moved, listed)))
    shutil.copytree(home / RUNS_FOLDER, folder / RUNS_FOLDER)
    (folder / "public-key.pem").write_text(public_pem(signing_key(home).public_key()))


def _watch(folder, work):
    reference, windows = folder / "reference.parquet", folder / "windows.jsonl"
    people(1_000).write_parquet(reference)
    (work / "stream.csv").write_text(stream(1_200))
    sg.watch(reference, work / "stream.csv", windows, checkpoint=work / "checkpoint.json")
    own, stored = json.dumps(str(windows.resolve())), json.dumps(str(STORED_PLACE / windows.name))
    text = (work / "checkpoint.json").read_text()
    (folder / "checkpoint.json").write_text(text.replace(own, stored))


if __name__ == "__main__":
    seed_this_process("freeze")
    freeze(Path(sys.argv[1]))
