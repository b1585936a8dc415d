"""The main job through the command line and Python: verdicts, times and peak memory."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import polars as pl

import synthgate as sg
from benchmarks.harness import AIRCRAFT, UnavailableError, print_table, seconds, synthgate, table

VERDICTS = {0: "pass", 1: "fail", 2: "refused", 3: "inconclusive"}
RUNS = {"adult": 10, "diamonds": 3, "flights": 1, "penguins": 1}
UNTUNED = ("AER/CPS1988", "AER/Fertility", "stevedata/gss_wages", "openintro/military")
FAULTS = {
    "none": lambda frame: frame,
    "columns shuffled": lambda frame: pl.DataFrame([c.shuffle(n) for n, c in enumerate(frame)]),
    "age all null": lambda frame: frame.with_columns(age=None),
    "age in months": lambda frame: frame.with_columns(pl.col("age") * 12),
}


def releases(name: str, runs: int, options: tuple[str, ...], folder: Path) -> list[object]:
    frame, real = table(name), folder / "real.csv"
    frame.write_csv(real)
    spec = folder / "spec.toml"
    spec.write_text(AIRCRAFT if name == "flights" else "")
    results = [
        synthgate(
            "release", real, "-o", tempfile.mkdtemp(dir=folder), "--spec", spec, "--json", *options
        )
        for _ in range(runs)
    ]
    verdicts = Counter(VERDICTS.get(result.status, "error") for result in results)
    contracts = [c for r in results if r.output for c in json.loads(r.output)["contracts"]]
    unmet = {c["name"] for c in contracts if c["result"] in ("fail", "inconclusive")}

    def from_python() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            sg.release(frame, Path(scratch, "out"), spec=spec, no_dp=bool(options), home=scratch)

    return [
        f"{name} ({frame.height:,} × {frame.width})",
        "no DP" if options else "ε = 3",
        ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()),
        ", ".join(sorted(unmet)),
        max(result.seconds for result in results),
        seconds(from_python, repeats=1) if "refused" not in verdicts else "",
        max(result.peak_mib for result in results),
    ]


def all_releases(folder: Path):
    for name, runs in (RUNS | dict.fromkeys(UNTUNED, 1)).items():
        try:
            yield releases(name, runs, (), folder)
            yield releases(name, 1, ("--no-dp",), folder)
        except UnavailableError as error:
            yield [name, f"skipped: {error}"]


def planted_faults(folder: Path):
    """Fresh rows of Adult with one fault, through the exact gate and the private one."""
    rows = table("adult").sample(fraction=1, shuffle=True, seed=0)
    real, holdout, fresh = rows[:20_000], rows[20_000:30_000], rows[30_000:]
    model = sg.fit(real, home=folder)
    for name, fault in FAULTS.items():
        with tempfile.TemporaryDirectory() as home:
            given = {"synthetic": fault(fresh), "holdout": holdout, "no_dp": True, "home": home}
            exact = sg.release(real, Path(home, "exact"), **given)
            private = sg.release(
                real, Path(home, "private"), model=model, holdout=fault(holdout), home=home
            )
            yield [name, exact.result, private.result]


def cold_starts(folder: Path):
    real = folder / "penguins.csv"
    table("penguins").write_csv(real)
    table("penguins").sample(fraction=1, with_replacement=True, seed=0).write_csv(
        folder / "other.csv"
    )
    for words in (["--help"], ["evaluate", real, folder / "other.csv"]):
        yield [words[0], statistics.median(synthgate(*words).seconds for _ in range(5))]


def beside_a_busy_core(folder: Path):
    """Threads that spin while they wait would be slower there than one thread alone."""
    table("adult").write_csv(real := folder / "adult.csv")
    fit = "fit", real, "-o", folder / "model", "--force", "--no-dp"
    one_thread = dict.fromkeys(("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"), "1")

    def timed() -> float:
        return statistics.median(synthgate(*fit).seconds for _ in range(3))

    yield ["two free cores", timed()]
    with patch.dict(os.environ, one_thread):
        yield ["one thread", timed()]
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            yield ["another program keeps one core busy", timed()]
        finally:
            busy.kill()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        header = [
            "table",
            "privacy",
            "verdicts",
            "not met",
            "command, slowest s",
            "Python s",
            "MiB",
        ]
        print_table(header, all_releases(folder))
        print_table(["from a cold start", "s"], cold_starts(folder))
        print_table(["`fit --no-dp` on Adult", "s"], beside_a_busy_core(folder))
        print_table(
            ["fault", "--synthetic", "--model, fault in the holdout"], planted_faults(folder)
        )


if __name__ == "__main__":
    main()
