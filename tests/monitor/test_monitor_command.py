import json
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from synthgate.cli.main import main

COMMAND = [str(Path(sys.executable).with_name("synthgate")), "monitor"]
START = datetime(2031, 3, 1, tzinfo=UTC)


def events(seed, count, shift=0.0):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "at": pl.Series(int(START.timestamp()) * 1000 + np.arange(count) * 100).cast(
                pl.Datetime("ms", "UTC")
            ),
            "x": rng.normal(shift, 1, count).round(3),
            "site": rng.choice(["north", "south, east", 'the "hill"'], count),
        }
    )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    events(0, 2000).write_csv("reference.csv")
    events(1, 2000).write_csv("stream.csv")


def monitor(capfd, *words):
    status = main(["monitor", "reference.csv", *words])
    out, err = capfd.readouterr()
    return status, [json.loads(line) for line in out.splitlines()], err


def wait_for_lines(process, path, count):
    deadline = time.monotonic() + 120
    while not (path.exists() and path.read_bytes().count(b"\n") >= count):
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_the_exit_status_is_the_verdict(capfd):
    events(1, 2000, shift=1).write_csv("shifted.csv")
    events(1, 100).write_csv("short.csv")
    statuses = [monitor(capfd, name)[0] for name in ("stream.csv", "shifted.csv", "short.csv")]
    assert statuses == [0, 1, 3]


def test_every_spelling_of_a_stream_gives_the_same_reports(capfd):
    stream = events(1, 2000)
    stream.write_ndjson("a")
    stream.select("site", "at", X="x").write_csv(
        "b",
        separator=";",
        line_terminator="\r\n",
        include_bom=True,
        decimal_comma=True,
        quote_style="always",
    )
    stream.with_columns(extra=1).write_csv("c", separator="\t", line_terminator="\r")
    Path("d").write_text(Path("stream.csv").read_text().replace("\n", "\n\n").strip())
    options = ("--time", "at", "--span", "60")
    _, expected, _ = monitor(capfd, "stream.csv", *options)
    assert [report["rows"] for report in expected] == [600, 600, 600, 200]
    assert datetime.fromisoformat(expected[0]["start"]) == START
    for name in "abcd":
        assert monitor(capfd, name, *options)[1] == expected, name


@pytest.mark.parametrize(
    ("writer", "bad"),
    [
        (
            "write_csv",
            [b"a,b", b"a,1,2,3", b'a,1,"open', b"a,one,north", b"a,1,\xff", b"x" * 9_000_000],
        ),
        ("write_ndjson", [b'{"x": 1', b"[1]", b'{"x": }', b'{"x": "one"}', b'{"x": 1}{"x": 2}']),
        ("write_ndjson", [b'{"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}", b'{"site": "\xff"}']),
    ],
    ids=["csv", "json", "deep"],
)
def test_malformed_lines_are_counted_and_change_nothing_else(capfd, writer, bad):
    lines = getattr(events(1, 2000), writer)().encode().splitlines()
    Path("dirty").write_bytes(b"\n".join(lines[:700] + bad + lines[700:]) + b"\n")
    status, reports, err = monitor(capfd, "dirty")
    assert [report["malformed"] for report in reports] == [0, len(bad), 0, 0]
    assert [report | {"malformed": 0} for report in reports] == monitor(capfd, "stream.csv")[1]
    assert status == 0
    assert f"{len(bad)} malformed" in err


def test_a_stream_that_is_mostly_unread_does_not_pass(capfd):
    Path("dirty").write_text(Path("stream.csv").read_text() + "garbage\n" * 1000)
    assert monitor(capfd, "dirty")[0] == 3


def test_a_pipe_is_answered_before_it_ends():
    lines = Path("stream.csv").read_bytes().splitlines(keepends=True)
    with subprocess.Popen(
        [*COMMAND, "reference.csv"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        for window, chunk in enumerate((lines[:501], lines[501:1001])):
            process.stdin.write(b"".join(chunk))
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["window"] == window
    assert process.returncode == 0


def test_killing_and_resuming_loses_no_window_and_repeats_none():
    data, output = events(2, 30_000).write_csv().encode(), Path("windows.jsonl")
    words = ["reference.csv", "growing.csv", "--time", "at", "--span", "60", "--step", "20"]
    saving = [*words, "-o", str(output), "--checkpoint", "saved.json"]
    with Path("growing.csv").open("wb", buffering=0) as growing:
        for quarter in range(3):
            process = subprocess.Popen([*COMMAND, *saving, "--follow"])
            try:
                for eighth in (2 * quarter + 1, 2 * quarter + 2):
                    growing.write(data[growing.tell() : len(data) * eighth // 8])
                    wait_for_lines(process, output, 150 * eighth // 8 - 5)
            finally:
                process.kill()
                process.wait()
            with output.open("ab") as torn:
                torn.write(b'{"window":')
        growing.write(data[growing.tell() :])
    assert main(["monitor", *saving]) == main(["monitor", *words, "-o", "whole.jsonl"]) == 0
    assert output.read_text() == Path("whole.jsonl").read_text()
    assert output.read_text().count("\n") == 148


def test_a_later_run_replaces_the_partial_window(capfd):
    data = Path("stream.csv").read_bytes()
    words = ("growing.csv", "-o", "out", "--checkpoint", "saved")
    for length in (len(data) * 2 // 5, len(data), len(data)):
        Path("growing.csv").write_bytes(data[:length])
        monitor(capfd, *words)
    written = [json.loads(line) for line in Path("out").read_text().splitlines()]
    assert written == monitor(capfd, "stream.csv")[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: events(5, 2000).write_csv("stream.csv"), "a stream other than"),
        (lambda: events(5, 2000).write_csv("reference.csv"), "another reference"),
        (lambda: Path("saved").write_text("[1"), "not a readable checkpoint"),
        (lambda: Path("saved").write_text('{"version": 99}'), "version 99"),
        (lambda: Path("out").write_text(""), "lacks windows"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(capfd, change, message):
    words = ("stream.csv", "-o", "out", "--checkpoint", "saved")
    monitor(capfd, *words)
    change()
    before = Path("out").read_bytes()
    status, _, err = monitor(capfd, *words)
    assert (status, Path("out").read_bytes()) == (2, before)
    assert message in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.csv"], "Cannot read absent.csv"),
        (["empty"], "nothing to read"),
        (["narrow.csv", "-o", "out"], "no column 'site'"),
        (["stream.csv", "-o", "stream.csv"], "this run reads it"),
        (["stream.csv", "--drop", "sight"], "Did you mean 'site'"),
        (["stream.csv", "--alpha", "2"], "alpha"),
        (["stream.csv", "--weights", "site"], "not numbers"),
        (["stream.csv", "--time", "site"], "holds text"),
        (["stream.csv", "-o", ""], "not the name of a file"),
        (["stream.csv", "--checkpoint", "/dev/null"], "a file of its own"),
        (["stream.csv", "-o", "out", "--checkpoint", "out"], "a file of its own"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(capfd, words, message):
    Path("empty").touch()
    events(1, 10).drop("site").write_csv("narrow.csv")
    status, reports, err = monitor(capfd, *words)
    assert (status, reports, Path("out").exists()) == (2, [], False)
    assert message in err


def test_an_output_is_replaced_only_on_request(capfd):
    Path("out").write_text("notes")
    for words in ([], ["--checkpoint", "saved"]):
        status, _, err = monitor(capfd, "stream.csv", "-o", "out", *words)
        assert (status, Path("out").read_text(), "--force" in err) == (2, "notes", True)
    assert monitor(capfd, "stream.csv", "-o", "out", "--checkpoint", "saved", "--force")[0] == 0
    assert Path("out").read_text().count('{"window":') == 4
    assert {Path(name).stat().st_mode & 0o777 for name in ("out", "saved")} == {0o600}


@pytest.mark.parametrize("first", [["-o", "out"], []], ids=["file", "standard output"])
def test_a_checkpoint_claims_no_output_but_its_own(capfd, first):
    monitor(capfd, "stream.csv", *first, "--checkpoint", "saved")
    Path("other").write_text(notes := "notes\n" * 9_000)
    assert monitor(capfd, "stream.csv", "-o", "other", "--checkpoint", "saved")[0] == 2
    assert Path("other").read_text() == notes


def test_a_run_that_stopped_before_any_whole_window_resumes(capfd):
    data, words = Path("stream.csv").read_bytes(), ("growing.csv", "-o", "out", "--checkpoint", "c")
    for length in (len(data) // 8, len(data)):
        Path("growing.csv").write_bytes(data[:length])
        status, _, _ = monitor(capfd, *words)
    assert (status, Path("out").read_text().count("\n")) == (0, 4)


@pytest.mark.parametrize("option", ["-o", "--checkpoint"])
@pytest.mark.parametrize("name", ["reference.csv", "stream.csv", "spec.toml"])
def test_no_input_is_replaced_even_by_force(capfd, option, name):
    Path("spec.toml").write_text("[input]\n")
    before = Path(name).read_bytes()
    assert monitor(capfd, "stream.csv", "--spec", "spec.toml", option, name, "--force")[0] == 2
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("text", ["", "notes", '{"version": 2, "name": "an app"}'])
def test_another_file_is_never_taken_for_a_checkpoint(capfd, text):
    Path("saved").write_text(text)
    assert monitor(capfd, "stream.csv", "--checkpoint", "saved", "--force")[0] == 2
    assert Path("saved").read_text() == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_with_a_mark_is_read_and_resumed(capfd, encoding):
    # Side by side, these hold the bytes of a line end in either byte order.
    text = events(1, 2000).with_columns(note=pl.lit("\u0a15\u4e00\u0a15")).write_csv()
    data = ("\ufeff" + text).encode(encoding)
    for length in (len(data) // 2 | 1, len(data)):
        Path("growing").write_bytes(data[:length])
        monitor(capfd, "growing", "-o", "out", "--checkpoint", "saved")
    written = [json.loads(line) for line in Path("out").read_text().splitlines()]
    assert written == monitor(capfd, "stream.csv")[1]


@pytest.mark.parametrize(
    ("separator", "odd"),
    [
        (",", '{"x": 1}'),
        (",", 'a,1,"open'),
        (";", "a;1.000.000,5;b;c"),
        (";", " ; ; "),
        (",", ",,"),
    ],
)
def test_an_odd_first_line_changes_no_other(capfd, separator, odd):
    text = events(1, 2000).write_csv(separator=separator, decimal_comma=separator == ";")
    Path("odd").write_text(text.replace("\n", f"\n{odd}\n", 1))
    reports = monitor(capfd, "odd")[1]
    assert reports[0]["malformed"] == bool(odd.strip(" ;,"))
    assert [report | {"malformed": 0} for report in reports] == monitor(capfd, "stream.csv")[1]


def test_the_first_rows_do_not_choose_the_decimal_mark(capfd):
    for first in ("0.5", "0,5"):
        Path("odd").write_text(f"x;site\n{first};north\n" + "1,250;north\n" * 499)
        mean = monitor(capfd, "odd")[1][0]["columns"]["x"]["mean"]
        assert mean == pytest.approx((0.5 + 499 * 1.25) / 500)


def test_a_bad_json_line_does_not_respell_its_neighbours(capfd):
    pl.DataFrame({"dose": ["1.5", "none"] * 500, "x": [0.5, 1.5] * 500}).write_csv("reference.csv")
    good = '{"dose": 1.50, "x": 0.5}\n{"dose": "none", "x": NaN}\n' * 250
    Path("clean").write_text(good)
    Path("dirty").write_text('e": 1}\n{"dose": }\n' + good)
    assert monitor(capfd, "dirty")[1] == [monitor(capfd, "clean")[1][0] | {"malformed": 2}]


def test_a_word_among_numbers_is_no_malformed_cell(capfd):
    for seed, name in enumerate(("reference.csv", "stream.csv")):
        events(seed, 2000).cast({"x": pl.String}).with_columns(
            x=pl.when(pl.col("x").str.starts_with("1.5")).then(pl.lit("unknown")).otherwise("x")
        ).write_csv(name)
    status, reports, _ = monitor(capfd, "stream.csv")
    assert (status, [report["malformed"] for report in reports]) == (0, [0] * 4)
    assert abs(reports[0]["columns"]["x"]["mean"]) < 0.2


@pytest.mark.parametrize("writer", ["write_csv", "write_ndjson"])
def test_a_stream_with_names_like_patterns_is_read_and_resumed(capfd, writer):
    names, plain = {"x": "*", "site": "^a$"}, monitor(capfd, "stream.csv")[1]
    for seed, name, write in ((0, "reference.csv", "write_csv"), (1, "odd", writer)):
        text = getattr(events(seed, 2000).rename({"x": "X1", "site": "X2"}), write)()
        Path(name).write_text(text.replace("X1", "*").replace("X2", "^a$"))
    data = Path("odd").read_bytes()
    for length in (len(data) * 2 // 5, len(data)):
        Path("growing").write_bytes(data[:length])
        monitor(capfd, "growing", "-o", "out", "--checkpoint", "saved")
    written = [json.loads(line)["columns"] for line in Path("out").read_text().splitlines()]
    assert written == [{names[n]: c for n, c in report["columns"].items()} for report in plain]
    assert list(json.loads(Path("saved").read_text())["layout"]["places"]) == ["*", "^a$"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved["layout"].pop("separator"),
        lambda saved: saved.update(written=-1),
        lambda saved: saved["monitor"]["totals"].pop("alarms"),
        lambda saved: saved["monitor"]["totals"].update(rows="many"),
        lambda saved: saved["monitor"]["last_codes"].pop(),
        lambda saved: saved["monitor"]["wealth"].pop(),
        lambda saved: saved["monitor"]["wealth"][0].__setitem__(0, None),
        lambda saved: saved["monitor"]["windows"].pop("open"),
        lambda saved: saved["monitor"]["windows"].update(step=0),
        lambda saved: saved["monitor"]["windows"]["recent"]["3"][3].pop(),
    ],
)
def test_a_damaged_checkpoint_is_refused(capfd, damage):
    words = ("stream.csv", "-o", "out", "--checkpoint", "saved")
    monitor(capfd, *words)
    saved = json.loads(Path("saved").read_text())
    damage(saved)
    Path("saved").write_text(json.dumps(saved))
    status, _, err = monitor(capfd, *words)
    assert (status, "not a readable checkpoint" in err) == (2, True)
