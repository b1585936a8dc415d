"""Clocks, event streams and the monitor: coverage, false alarms, delay, speed and memory.

Name sections to run only those, as in `python -m benchmarks.timing clocks alarms`.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

import synthgate as sg
from benchmarks import harness
from synthgate.metrics.events import autocorrelation_gap
from synthgate.monitor.monitor import Monitor
from synthgate.timing.clock import fit_clock

WINDOW = 500


def ar1(rng, rho, count):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=count + 200))[200:]


def holds(estimate, truth):
    return estimate.interval[0] <= truth <= estimate.interval[1]


def clocks(trials=1000):
    rng, sigma = np.random.default_rng(0), 1e-4
    noises = {
        "uniform": lambda n: rng.uniform(-1, 1, n) * np.sqrt(3),
        "normal": lambda n: rng.normal(size=n),
        "Laplace": lambda n: rng.laplace(size=n) / np.sqrt(2),
        "AR(1), ρ = 0.9": lambda n: ar1(rng, 0.9, n),
    }
    truths = {"offset": 1.8e9, "skew": 2e-5, "jitter": sigma, "J": sigma * np.sqrt(3)}
    settings = [(name, n, 0) for name in list(noises)[:3] for n in (20, 1000)]
    rows = []
    for name, pairs, step in [*settings, ("AR(1), ρ = 0.9", 1000, 0), ("normal", 1000, 5)]:
        tau = np.linspace(0, 3600, pairs)
        line = 1.8e9 + (1 + 2e-5) * tau + step * sigma * (tau > 1500)
        fits = [fit_clock(tau, line + sigma * noises[name](pairs)) for _ in range(trials)]
        covered = [np.mean([holds(getattr(f, k), v) for f in fits]) for k, v in truths.items()]
        covered[-1] = covered[-1] if name == "uniform" else "no bound"
        rows.append([name, pairs, step, *covered, np.mean([bool(fit.steps) for fit in fits])])
    harness.print_table(["jitter", "pairs", "step / σ", *truths, "a step reported"], rows)


def blocks(trials=300, count=2000):
    """Gaps of 10 + AR(1) against the same moved by a shift, which is then their true W1."""
    rng = np.random.default_rng(1)

    def series(rho=0.9, shift=0.0):
        return 10 + shift + ar1(rng, rho, count)

    def w1(shift, block):
        return sg.measure_fidelity(series(), series(shift=shift), ["w1"], block_length=block)["w1"]

    def mean(block):
        return sg.bootstrap_metrics(series(), {"": np.mean}, B=200, block=block)[""]

    def memory(block):
        return autocorrelation_gap(series(), series(0.8), block=None if block == "auto" else 1)

    cases = {
        "mean gap": (mean, 10),
        "W1 of gaps, equal": (lambda block: w1(0.0, block), 0.0),
        "W1 of gaps, 0.5 apart": (lambda block: w1(0.5, block), 0.5),
        "autocorrelation, 0.9 against 0.8": (memory, 0.1),
    }
    harness.print_table(
        ["AR(1), ρ = 0.9", "block intervals cover", "naive intervals cover"],
        (
            [name, *(np.mean([holds(f(b), truth) for _ in range(trials)]) for b in ("auto", None))]
            for name, (f, truth) in cases.items()
        ),
    )


def readings(rng, count, shift=0.0, rho=0.0, columns=3):
    numbers = {f"x{i}": ar1(rng, rho, count).round(4) for i in range(columns - columns // 3)}
    levels = pl.Series(["north", "south", "east", "west"])
    labels = {f"site{i}": levels.gather(rng.integers(4, size=count)) for i in range(columns // 3)}
    return pl.DataFrame(numbers | labels).with_columns(pl.col("x0") + shift)


def alarms(streams=60):
    """1,000 unchanged windows, and then the first column moves by half a standard deviation."""
    rng, rows = np.random.default_rng(2), []
    for reference, rho in ((500, 0.0), (2000, 0.0), (50_000, 0.0), (50_000, 0.9)):
        false, delays = 0, []
        for _ in range(streams):
            monitor = Monitor(readings(rng, reference, rho=rho))
            monitor.push(readings(rng, 1000 * WINDOW, rho=rho))
            false += monitor.totals.alarms > 0
            after = [r["alarm"] for r in monitor.push(readings(rng, 100 * WINDOW, 0.5, rho))]
            delays.append([*after, True].index(True) + 1)
        quick = np.mean(np.array(delays) <= 3)
        rows.append([reference, rho, f"{false} of {streams}", quick, np.median(delays)])
    header = ["reference rows", "ρ", "streams with a false alarm", "flagged in 3", "median delay"]
    harness.print_table(header, rows)


def speed():
    rng, rows = np.random.default_rng(3), []
    with tempfile.TemporaryDirectory() as name:
        reference, stream = Path(name, "reference.csv"), Path(name, "stream")
        readings(rng, 20_000, columns=10).write_csv(reference)
        for kind, millions in (("csv", 1), ("csv", 5), ("ndjson", 3)):
            with stream.open("wb") as file:
                for part in range(10 * millions):
                    header = {"include_header": not part} if kind == "csv" else {}
                    getattr(readings(rng, 100_000, columns=10), f"write_{kind}")(file, **header)
            saved = Path(name, f"{kind}{millions}")
            words = ("-o", saved.with_suffix(".jsonl"), "--checkpoint", saved)
            run = harness.synthgate("monitor", reference, stream, *words)
            rows.append([kind, millions, millions * 1e6 / run.seconds, run.peak_mib, run.status])
    harness.print_table(["ten columns", "million rows", "rows a second", "MiB", "status"], rows)


def flights():
    real, rows = harness.table("flights"), []
    for no_dp in (True, False):
        model = sg.fit(
            real, spec={"time": {"column": "time_hour"}}, no_dp=no_dp, unit="row", drop="tailnum"
        )
        syn = model.sample(real.height, seed=0)
        hours = [
            frame["time_hour"].dt.weekday().cast(int) * 24 + frame["time_hour"].dt.hour() - 24
            for frame in (real, syn)
        ]
        gap = np.subtract(*(np.bincount(h.drop_nulls(), minlength=168) / len(h) for h in hours))
        gap = gap.reshape(7, 24)
        distances = [np.abs(part).sum() / 2 for part in (gap.sum(0), gap.sum(1), gap)]
        rows.append(["none" if no_dp else "ε = 3", *distances, syn["time_hour"].is_sorted()])
    harness.print_table(["flights, DP", "TV by hour", "by weekday", "by both", "in order"], rows)


def slow_reader():
    rng, rows = np.random.default_rng(4), []
    real = readings(rng, 20_000).with_columns(t=np.cumsum(rng.exponential(60, 20_000)).round(3))
    with tempfile.TemporaryDirectory() as name:
        model = Path(name, "model")
        sg.fit(real, model, spec={"time": {"column": "t"}}, no_dp=True)
        synthgate = Path(sys.executable).with_name("synthgate")
        for count in (1_000_000, 10_000_000):
            command = [synthgate, "sample", model, "-o", "-", "--rows", str(count)]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
                lines, peak = -1, ""
                while chunk := process.stdout.read(1 << 20):
                    lines += chunk.count(b"\n")
                    status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")
                    peak = (status[2].split() or [peak])[0]
                    time.sleep(0.1)
            rows.append([f"{lines:,}", int(peak) / 1024])
    harness.print_table(["events to a reader of 10 MiB a second", "peak MiB"], rows)


if __name__ == "__main__":
    sections = {job.__name__: job for job in (clocks, blocks, alarms, speed, flights, slow_reader)}
    for section in sys.argv[1:] or sections:
        try:
            with tempfile.TemporaryDirectory() as home:
                os.environ["SYNTHGATE_HOME"] = home
                sections[section]()
        except harness.UnavailableError as error:
            print(f"Skipped {section}: {error}.\n")
