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
        (["stream.csv", "-o", "stream.csv"], "uses it already"),
        (["stream.csv", "--drop", "sight"], "Did you mean 'site'"),
        (["stream.csv", "--alpha", "2"], "alpha"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(capfd, words, message):
    Path("empty").touch()
    events(1, 10).drop("site").write_csv("narrow.csv")
    status, reports, err = monitor(capfd, *words)
    assert (status, reports, Path("out").exists()) == (2, [], False)
    assert message in err
