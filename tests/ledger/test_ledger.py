import json
import math
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from synthgate.cli.main import main
from synthgate.column_names import safe_name
from synthgate.errors import BudgetExceededError, InputError
from synthgate.ledger import file as ledger_file
from synthgate.ledger.ledger import Ledger

COLUMNS = ["Age", "Home Town", "job", "income"]
SPENDER = """
import sys
from synthgate.errors import BudgetExceededError
from synthgate.ledger.ledger import Ledger

print("ready", flush=True)
sys.stdin.readline()
try:
    while True:
        print(Ledger().spend(None, ["a", "b"], float(sys.argv[1]), 0, "release").entry, flush=True)
except BudgetExceededError:
    pass
"""


def spend(epsilon, columns=COLUMNS, name=None, delta=1e-9):
    return Ledger().spend(name, columns, epsilon, delta, "release")


def start_spenders(count, epsilon):
    """Processes that spend until they are refused, printing each entry that was committed."""
    command = [sys.executable, "-c", SPENDER, str(epsilon)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(command, **pipes) for _ in range(count)]
    for process in processes:
        assert process.stdout.readline() == "ready\n"
    for process in processes:
        process.stdin.close()
    return processes


def entries_printed_by(process):
    with process:
        return [int(line) for line in process.stdout]


def test_tenths_reach_the_cap_exactly_and_no_further():
    receipts = [spend(0.1, delta=1e-8) for _ in range(100)]
    assert receipts[2].eps_total == 0.3
    assert (receipts[-1].eps_total, receipts[-1].delta_total, receipts[-1].attempts) == (
        10,
        1e-6,
        100,
    )
    with pytest.raises(BudgetExceededError):
        spend(1e-15, delta=0)


def test_all_that_is_left_can_be_spent():
    left = spend(1 / 30).eps_left
    assert spend(left).eps_total <= 10


def test_a_refusal_says_what_is_left_and_the_choices_and_spends_nothing(tmp_path):
    Ledger().conclude(spend(9, name="census"), "fail", model_path=tmp_path / "kept.model")
    with pytest.raises(BudgetExceededError) as refusal:
        spend(3, name="census")
    for part in ("ε = 12,", "--epsilon 1)", "kept.model", "budget census --cap-epsilon 12"):
        assert part in str(refusal.value)
    assert Ledger().standing("census").eps_total == 9


def test_delta_has_its_own_cap():
    with pytest.raises(BudgetExceededError, match="--table FILE --cap-delta 1e-05"):
        spend(1, delta=1e-5)


@pytest.mark.parametrize(("epsilon", "delta"), [(-1, 0), (math.nan, 0), (1, -1e-9), (1, math.nan)])
def test_a_spend_that_would_refund_or_spoil_the_totals_is_refused(epsilon, delta):
    with pytest.raises(InputError):
        spend(epsilon, delta=delta)


@pytest.mark.parametrize(
    "columns",
    [
        COLUMNS[::-1],
        ["AGE", "home_town", " Job", "Income "],
        COLUMNS[:1],
        [*COLUMNS[:3], "pay"],
        [*COLUMNS, *"abcdefgh"],
    ],
    ids=["reordered", "respelt", "dropped", "renamed", "widened"],
)
def test_editing_a_table_resets_nothing(columns):
    spend(3)
    assert spend(3, columns).eps_total == 6


def test_a_table_that_shares_only_half_its_columns_is_another_data_set():
    spend(3)
    assert spend(3, [*COLUMNS[:2], "x", "y"]).eps_total == 3


def test_a_table_that_drifts_column_by_column_stays_one_data_set():
    totals = [spend(1, "abcdefgh"[start : start + 3]).eps_total for start in range(6)]
    assert totals == [1, 2, 3, 4, 5, 6]


def test_a_declared_name_is_the_data_set_whatever_its_columns(caplog):
    spend(3, name="Wave 1")
    assert spend(3, ["other"], name="wave_1").eps_total == 6
    assert spend(3, name="Wave 2").eps_total == 3
    assert "starts a new budget" in caplog.text


def test_naming_a_table_or_ceasing_to_resets_nothing():
    Ledger().set_cap("census", epsilon=20)
    spend(3)
    assert spend(3, name="census").eps_total == 6
    receipt = spend(3)
    assert (receipt.dataset, receipt.eps_total, receipt.eps_cap) == ("census", 9, 20)
    assert len(Ledger().standings()) == 1


def test_a_release_without_dp_is_listed_and_never_refused():
    spend(10)
    receipt = spend(math.inf)
    assert (receipt.eps_total, receipt.runs_without_dp, receipt.attempts) == (10, 1, 2)


def test_a_run_that_stops_early_pays_only_what_it_used_and_only_once():
    reserved = spend(3)
    settled = Ledger().stop_early(reserved, 0.05)
    assert (settled.eps_total, settled.delta_total, settled.attempts) == (0.05, 0, 0)
    assert "reserved ε = 3" in settled.history[0].note
    with pytest.raises(AssertionError):
        Ledger().stop_early(reserved, 0)


def test_the_last_passing_release_is_the_point_to_roll_back_to(tmp_path):
    for outcome in ("pass", "fail"):
        Ledger().conclude(spend(1), outcome, tmp_path / outcome)
    assert Ledger().standing(None, COLUMNS).last_pass.folder == str(tmp_path / "pass")


def test_reading_creates_and_changes_nothing(home):
    assert Ledger().require_room(None, COLUMNS, 10, 1e-6).eps_left == 10
    assert not home.exists()
    spend(3)
    before = Ledger().path.read_bytes()
    assert [Ledger().standing("new name", COLUMNS).eps_total for _ in range(2)] == [3, 3]
    assert [path.read_bytes() for path in home.iterdir()] == [before]


def test_any_text_stays_text():
    name = "x'); DROP TABLE entries; --"
    spend(1, ["\udcff", '"'], name)
    assert Ledger().standing(name).history[0].columns == ("\udcff", '"')


def test_eight_processes_racing_for_a_new_ledger_spend_exactly_the_cap():
    processes = start_spenders(8, 0.25)
    entries = [entry for process in processes for entry in entries_printed_by(process)]
    assert [process.returncode for process in processes] == [0] * 8
    assert sorted(entries) == list(range(1, 41))
    assert [balance.eps_total for balance in Ledger().standings()] == [10]


def test_a_killed_process_loses_no_spend_that_it_was_granted():
    for pause in range(6):
        (process,) = start_spenders(1, 1e-6)
        granted = [int(process.stdout.readline())]
        time.sleep(pause / 700)
        process.kill()
        granted += entries_printed_by(process)
        assert Ledger().standing(None, "ab").attempts - granted[-1] in (0, 1)


def edit(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_bytes(b"not a database" * 100),
        lambda path: path.write_bytes(path.read_bytes().replace(b"unnamed-1", b"unnamed-7")),
        lambda path: path.write_bytes(path.read_bytes().replace(b"unnamed-1", b"unnamed\xff1")),
        lambda path: edit(path, "DELETE FROM entries WHERE number = 2"),
        lambda path: edit(path, "UPDATE entries SET fields = replace(fields, '3.0', '0.0')"),
        lambda path: edit(path, "DROP TABLE entries"),
        lambda path: edit(path, "PRAGMA user_version = 3"),
        lambda path: edit(path, "PRAGMA user_version = 1"),
    ],
    ids=["emptied", "cut", "junk", "digit", "byte", "row", "value", "table", "newer", "older"],
)
def test_a_damaged_ledger_is_refused_and_left_as_it_is(damage):
    spend(3), spend(3)
    path = Ledger().path
    damage(path)
    damaged = path.read_bytes()
    for use in (lambda: spend(1), lambda: spend(math.inf), Ledger().standings):
        with pytest.raises(InputError, match="privacy ledger"):
            use()
    assert path.read_bytes() == damaged


def test_a_ledger_that_is_replaced_during_a_run_is_not_written_into():
    receipt = Ledger().spend(None, COLUMNS, 3, 0, "release", "one run")
    Ledger().path.unlink()
    Ledger().spend(None, "xy", 1, 0, "fit", "another run")
    with pytest.raises(InputError, match="replaced during the run"):
        Ledger().stop_early(receipt, 0.06)
    assert Ledger().standing(None, "xy").eps_total == 1


def with_a_kept_model(home):
    (home / "models").mkdir(parents=True)
    (home / "models" / "0123.synthgate").touch()


def with_a_journal(home):
    home.mkdir()
    (home / "ledger.sqlite-journal").touch()


def closed(path):
    spend(3)
    path.chmod(0)


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (closed, "Permission denied"),
        (lambda home: closed(home / "ledger.sqlite"), "must be able to read"),
        (lambda home: home.write_text("a file"), "Not a directory"),
        (lambda home: home.symlink_to(home.with_name("unmounted")), "Mount or restore"),
        (with_a_kept_model, "is missing"),
        (with_a_journal, "is missing"),
    ],
    ids=["folder", "file", "no folder", "link", "models", "journal"],
)
def test_a_ledger_that_cannot_be_seen_is_never_taken_for_empty(prepare, cause, home, cli, not_root):
    prepare(home)
    for words in (["budget"], ["budget", "--json"], ["budget", "census", "--spend-epsilon", 1]):
        status, output, message = cli(*words)
        assert (status, output) == (2, "")
        assert cause in message
        assert "damaged" not in message
    with pytest.raises(InputError, match=cause):
        spend(1)
    if home.is_dir():
        home.chmod(0o700)


def test_moving_the_models_away_is_the_way_to_a_new_ledger(home):
    with_a_kept_model(home)
    with pytest.raises(InputError, match=f"move {home / 'models'} elsewhere"):
        spend(1)
    (home / "models").rename(home.with_name("old models"))
    assert spend(1).eps_total == 1


def test_a_key_or_other_programs_files_are_no_sign_of_a_lost_ledger(cli, home):
    assert cli("key")[0] == 0
    (home / "models").mkdir()
    (home / "models" / "churn.onnx").touch()
    assert "Nothing has been spent" in cli("budget")[1]


def test_a_read_only_ledger_is_shown_but_takes_no_spend(home, not_root):
    spend(3)
    home.chmod(0o500)
    with pytest.raises(InputError, match="must be able to read and write"):
        spend(1)
    assert Ledger().standing(None, COLUMNS).eps_total == 3
    home.chmod(0o700)


def test_the_ledger_needs_no_hard_link_nor_a_plain_path_and_is_its_owners(tmp_path, monkeypatch):
    def no_links(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "link", no_links)
    ledger = Ledger(f"/{tmp_path}/50% of #1?mode=ro")
    ledger.path.parent.mkdir(mode=0o755)
    assert ledger.spend(None, COLUMNS, 3, 0, "fit").eps_total == 3
    assert list(ledger.path.parent.iterdir()) == [ledger.path]
    assert ledger.path.stat().st_mode & 0o777 == 0o600


def test_a_lock_that_cannot_be_had_is_not_called_damage(monkeypatch):
    spend(3)
    monkeypatch.setattr(ledger_file, "_LOCK_WAIT_SECONDS", 0)
    with closing(sqlite3.connect(Ledger().path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(InputError, match="no working locks") as refusal:
            spend(1)
    assert "damaged" not in str(refusal.value)
    assert spend(1).eps_total == 4


@pytest.fixture
def version_1(home):
    home.mkdir()
    return Path(shutil.copy(Path(__file__).parents[1] / "formats/1/ledger.sqlite", home))


def test_version_1_is_read_in_place_and_migrated_whole_by_the_first_change(version_1):
    stored = version_1.read_bytes()
    (before,) = Ledger().standings()
    assert version_1.read_bytes() == stored
    assert [entry.epsilon for entry in before.history] == [3, 0, 12, 0.5, math.inf]
    assert (before.last_pass.folder, before.units) == ("/releases/first", [None])
    spend(1)
    assert Ledger().recorded("census").history[:-1] == before.history
    with closing(sqlite3.connect(version_1)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
    edit(version_1, "DELETE FROM entries WHERE number = 1")
    with pytest.raises(InputError, match="checksum"):
        Ledger().standings()


@pytest.mark.parametrize("statement", ["UPDATE entries SET epsilon = 0", "PRAGMA user_version = 2"])
def test_an_altered_version_1_is_not_migrated(version_1, statement):
    edit(version_1, statement)
    altered = version_1.read_bytes()
    with pytest.raises(InputError, match="damaged"):
        spend(1)
    assert version_1.read_bytes() == altered


def test_a_migration_that_is_killed_leaves_version_1(version_1):
    before = Ledger().standings()
    script = (
        "import os; from synthgate.ledger import ledger, file;"
        "file._row = lambda entry: os._exit(9); ledger.Ledger().set_cap('census', epsilon=5)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert Ledger().standings() == before
    assert spend(1).eps_total == 4.5


def test_version_1_counts_as_by_row_until_its_unit_is_restated(version_1, cli):
    balance = Ledger().standing("census", unit="patient_id")
    assert (balance.eps_total, balance.eps_total_for("row")) == (3.5, 3.5)
    assert balance.eps_total_for("patient_id") == math.inf
    assert "`synthgate budget census --restate-unit unknown patient_id`" in balance.notes[-1]
    assert cli("budget", "census", "--restate-unit", "unknown", "patient_id")[0] == 0
    assert Ledger().recorded("census").eps_total_for("patient_id") == 3.5


def test_a_column_named_like_a_pattern_is_stored_and_matched_as_given(cli):
    Ledger().spend(None, ["*", "^a$"], 3, 0, "fit", unit="*")
    Path("odd.csv").write_text("*,^a$\n1,2\n")
    status, output, _ = cli("budget", "--table", "odd.csv", "--unit", "*", "--json")
    assert (status, json.loads(output)["datasets"][0]["eps_total_by_unit"]) == (0, {"*": 3})
    marked = [safe_name("*"), safe_name("^a$")]
    receipt = Ledger().spend(None, marked, 1, 0, "fit", unit=marked[0])
    assert receipt.eps_total_for(marked[0]) == 4
    with closing(sqlite3.connect(Ledger().path)) as database:
        stored = [json.loads(row[0]) for row in database.execute("SELECT fields FROM entries")]
    assert [(each["columns"], each["unit"]) for each in stored] == [(["*", "^a$"], "*")] * 2


@pytest.mark.parametrize("fields", ['{"epsilon": "much"}', '{"sigma": 1}', '{"datasets": null}'])
def test_an_entry_of_the_wrong_shape_is_refused_despite_its_checksum(fields):
    spend(3)
    with closing(sqlite3.connect(Ledger().path)) as database, database:
        database.row_factory = sqlite3.Row
        database.execute("UPDATE entries SET fields = json_patch(fields, ?)", [fields])
        checksum = ledger_file._checksum(ledger_file._rows(database))
        database.execute("UPDATE checksum SET sha256 = ?", [checksum])
    with pytest.raises(InputError, match="not those of version 2"):
        spend(1)


def budget(capsys, *arguments):
    assert main(["budget", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)["datasets"]


def test_the_command_sets_caps_and_records_outside_spends(capsys, tmp_path):
    table = tmp_path / "people.csv"
    table.write_text(",".join(COLUMNS) + "\n31,Leeds,cook,100\n")
    assert budget(capsys) == []
    budget(capsys, "--table", str(table), "--cap-epsilon", "15", "--note", "board approval")
    spend(12)
    budget(capsys, "unnamed-1", "--rename", "census")
    (shown,) = budget(capsys, "census", "--spend-epsilon", "4", "--spend-delta", "1e-7")
    assert (shown["eps_total"], shown["eps_left"], shown["delta_cap"]) == (16, 0, 1e-6)
    assert [entry["kind"] for entry in shown["history"]] == ["cap", "release", "naming", "external"]
    assert budget(capsys) == [shown]


def test_a_folder_whose_name_is_not_unicode_is_shown_in_json(capsys):
    Ledger().conclude(spend(math.inf), "pass", "/releases/caf\udce9")
    (entry,) = budget(capsys)[0]["history"]
    assert (entry["folder"], entry["epsilon"]) == ("/releases/caf\udce9", "Infinity")


def test_the_command_shows_the_history(capsys):
    spend(3), spend(math.inf)
    assert main(["budget"]) == 0
    shown = capsys.readouterr().out
    for part in ("spent ε = 3 of 10", "without differential privacy: 1", "∞", "not finished"):
        assert part in shown


@pytest.mark.parametrize(
    "arguments",
    [
        ["--cap-epsilon", "20"],
        ["unknown"],
        ["--unit", "patient_id"],
        ["census", "--unit", "", "--spend-epsilon", "1"],
        ["census", "--restate-unit", "row", "unknown"],
        ["census", "--cap-epsilon", "nan"],
        ["census", "--cap-epsilon", "inf"],
        ["census", "--spend-epsilon", "-1"],
        ["census", "--spend-delta", "1e-9"],
        ["census", "--spend-epsilon", "1", "--cap-epsilon", "20"],
    ],
)
def test_the_command_refuses_bad_options_and_writes_nothing(arguments, home):
    assert main(["budget", *arguments]) == 2
    assert not home.exists()
