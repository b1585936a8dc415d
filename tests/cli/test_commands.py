import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

import synthgate as sg
from synthgate.column_names import safe_name
from synthgate.workflow import evaluate
from tests.support import people, shuffled

COMMAND = [sys.executable, "-m", "synthgate"]


def test_the_demo_releases_verifies_and_leaves_the_users_ledger_alone(cli, home):
    status, output, _ = cli("demo", "-o", "demo")
    assert (status, output.startswith("PASS."), home.exists()) == (0, True, False)
    assert str(Path("demo", "release", "report.html")) in output
    assert cli("verify", "demo/release", "--key", "demo/public-key.pem")[0] == 0
    Path("mine.pem").write_text(cli("key")[1])
    assert (
        cli("verify", "demo/release")[0]
        == cli("verify", "demo/release", "--key", "mine.pem")[0]
        == 1
    )


def test_a_messy_spreadsheet_export_becomes_a_verified_release_in_its_own_dialect(cli):
    body = people(20_000).write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
    Path("staff.csv").write_text(f"\ufeffStaff list;;;\r\n\r\n{body};;;\r\n", newline="")
    status, output, _ = cli("release", "staff.csv", "-o", "out", "--json")
    assert (status, json.loads(output)["verdict"]["passed"]) == (0, True)
    assert cli("verify", "out")[0] == 0
    assert Path("out/synthetic.csv").read_text().startswith("sex;height;grade;pay")
    assert sg.read_table("out/synthetic.csv")["height"].mean() == pytest.approx(1.69, abs=0.01)


def test_evaluate_exits_by_its_verdict(cli):
    for name, frame in {
        "real": people(3_000),
        "good": people(3_000, 1),
        "few": people(150, 1),
    }.items():
        frame.write_csv(f"{name}.csv")
    shuffled(people(3_000, 1)).write_csv("bad.csv")
    statuses = [cli("evaluate", "real.csv", f"{name}.csv")[0] for name in ("good", "bad", "few")]
    assert statuses == [0, 1, 3]
    _, output, _ = cli(
        "evaluate", "real.csv", "bad.csv", "--json", "--metrics", "tv", "--html", "r.html"
    )
    assert json.loads(output)["metrics"]["tv"]["worst"] == "grade × pay"
    assert "Confidential" in Path("r.html").read_text(encoding="utf-8")


def test_fit_then_sample_with_conditions_and_shares(cli):
    people(8_000).write_parquet("real.parquet")
    assert cli("fit", "real.parquet", "-o", "m", "--epsilon", "6", "--drop", "height")[0] == 0
    asked = ["--rows", 400, "--where", "pay > 40000", "--share", "sex=F:0.75"]
    assert cli("sample", "m", "-o", "rows.tsv", *asked)[0] == 0
    rows = pl.read_csv("rows.tsv", separator="\t")
    assert (rows.columns, rows["pay"].min() > 40_000) == (["sex", "grade", "pay"], True)
    assert (rows.height, (rows["sex"] == "F").sum()) == (400, 300)
    status, _, message = cli("fit", "real.parquet", "-o", "again", "--epsilon", "9")
    assert (status, "--epsilon 7." in message, Path("again").exists()) == (1, True, False)


def test_an_endless_stream_ends_quietly_when_its_pipe_closes(tmp_path):
    sg.fit(people(1_000), tmp_path / "m", no_dp=True, spec={"generator": {"kind": "copula"}})
    command = [*COMMAND, "sample", tmp_path / "m", "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        lines = [process.stdout.readline() for _ in range(3_000)]
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (0, b"")
    assert lines[0] == b"sex,height,grade,pay\n"
    assert lines[-1].count(b",") == 3


def test_init_writes_a_valid_spec_with_no_value_from_the_rows(cli):
    frame = people(50).with_columns(pl.col("grade").cast(pl.Categorical), customer_id=pl.lit("c1"))
    frame.rename({"pay": 'pay "net"\n.é'}).write_parquet("real.parquet")
    assert cli("init", "real.parquet", "-o", "spec.toml")[0] == 0
    text = Path("spec.toml").read_text(encoding="utf-8")
    assert list(tomllib.loads(text)["columns"]) == [
        "sex",
        "height",
        "grade",
        'pay "net"\n.é',
        "customer_id",
    ]
    assert sg.load_spec("spec.toml").privacy.unit == "customer_id"
    assert not any(str(value) in text for value in ["junior", "c1", *frame["pay"]])
    assert cli("init", "real.parquet", "-o", "spec.toml")[0] == 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("release missing.csv -o out", "missing.csv"),
        ("release empty.csv -o out", "empty.csv"),
        ("release header.csv -o out", "no rows"),
        ("release broken.parquet -o out", "broken.parquet"),
        ("release twice.csv -o out", "price"),
        ("release real.csv", "-o"),
        ("release real.csv -o real.csv/out", "not a folder"),
        ("release real.csv -o out --epsilon 0", "epsilon"),
        ("release real.csv -o out --epsilon nan", "epsilon"),
        ("release real.csv -o out --epsilon lots", "--epsilon"),
        ("release real.csv -o out --delta 1", "delta"),
        ("release real.csv -o out --epsilon 1 --no-dp", "--no-dp"),
        ("release real.csv -o out --rows 0", "--rows"),
        ("release real.csv -o out --rows 20", "too few"),
        (f"release real.csv -o out --no-dp --seed {2**70}", "seed"),
        ("release real.csv -o out --seed -1", "--seed"),
        ("release real.csv -o out --drop hieght", "'height'"),
        ("release real.csv -o out --drop sex,height,grade,pay", "Every column"),
        ("release real.csv -o out --max-rows 3", "--unit"),
        ("release real.csv -o out --model real.csv", "--holdout"),
        ("release real.csv -o out --model real.csv --holdout header.csv", "model"),
        ("release real.csv -o out --synthetic real.csv", "--no-dp"),
        ("release real.csv -o out --holdout real.csv", "same"),
        ("release real.csv -o out --spec none.toml", "none.toml"),
        ("release real.csv -o out --frobnicate", "--frobnicate"),
        ("fit real.csv -o real.csv --force", "reads it"),
        ("sample real.csv -o rows.csv", "model"),
        ("evaluate real.csv real.csv --metrics w2", "'w2'"),
        ("evaluate real.csv real.csv --html real.csv", ".html"),
        ("verify nowhere", "nowhere"),
        ("verify . --key real.csv", "PEM"),
        ("", "COMMAND"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_writes_nothing(cli, home, words, cause):
    people(5_000).write_csv("real.csv")
    contents = {
        "empty.csv": "",
        "header.csv": "a,b\n",
        "broken.parquet": "PAR1",
        "twice.csv": "price,qty,price\n1,2,3\n",
    }
    for name, content in contents.items():
        Path(name).write_text(content)
    status, output, message = cli(*words.split())
    assert (status, output, message.count("\n")) == (2, "", 1)
    assert cause in message
    assert {path.name for path in Path().iterdir()} == {"real.csv", *contents}
    assert not home.exists()


def test_a_fault_of_ours_exits_70_without_a_traceback(cli, monkeypatch):
    monkeypatch.delenv("SYNTHGATE_DEBUG", raising=False)
    monkeypatch.setattr(evaluate, "check_policy", lambda spec: 1 / 0)
    status, _, message = cli("evaluate", "a.csv", "b.csv")
    assert (status, message.count("\n"), "ZeroDivisionError" in message) == (70, 1, True)


def test_terminal_codes_in_a_name_are_shown_and_not_obeyed(cli):
    people(2_000).rename({"pay": "\x1b[2Jpay"}).write_parquet("real.parquet")
    people(2_000, 1).with_columns(pl.col("pay") * 2).rename({"pay": "\x1b[2Jpay"}).write_parquet(
        "syn.parquet"
    )
    _, output, message = cli("evaluate", "real.parquet", "syn.parquet")
    assert "\\x1b[2Jpay" in output
    assert "\x1b" not in output + message


def test_a_name_like_a_pattern_is_printed_as_given(cli):
    people(2_000).rename({"pay": "^pay$"}).write_parquet("real.parquet")
    doubled = people(2_000, 1).with_columns(pl.col("pay") * 2)
    doubled.rename({"pay": "^pay$"}).write_parquet("syn.parquet")
    words = ("evaluate", "real.parquet", "syn.parquet", "--metrics", "w1")
    assert json.loads(cli(*words, "--json")[1])["metrics"]["w1"]["worst"] == "^pay$"
    for more in ([], ["--json"], ["--drop", "*"]):
        _, output, message = cli(*words, *more)
        assert "^pay$" in output or "'*'" in message
        assert safe_name("*")[-1] not in output + message


@pytest.mark.parametrize(
    "words", [["--help"], ["release", "--help"], ["monitor", "--help"], ["budget", "--help"]]
)
def test_help_imports_no_heavy_library(words):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *words], capture_output=True, text=True
    )
    assert result.stdout.startswith("usage: synthgate")
    assert not any(name in result.stderr for name in ("numpy", "polars", "pydantic"))


def test_output_is_utf8_in_any_locale():
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = subprocess.run([*COMMAND, "fit", "--help"], capture_output=True, env=ascii_only)
    assert (result.returncode, "δ" in result.stdout.decode()) == (0, True)


def test_every_public_name_can_be_imported():
    assert all(callable(getattr(sg, name)) for name in sg.__all__)
