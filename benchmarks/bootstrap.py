"""The bootstrap beside scipy.stats.bootstrap: time and peak memory for the same job."""

import sys
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import stats

import synthgate as sg
from benchmarks.harness import print_table, seconds

RESAMPLES = 2_000
# SciPy's default holds every resample at once, which is 3 GiB at 100,000 rows.
BATCHES = (1, 10, 100)


def peak_mib(job: Callable[[], object]) -> float:
    tracemalloc.start()
    job()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 2**20


def compared(rows: int, name: str, g: Callable) -> list[object]:
    """SciPy runs at whichever of its batch sizes is fastest."""
    x = np.random.default_rng(0).lognormal(size=rows)
    ours = partial(sg.propagate_uncertainty, x, "bootstrap", g=g, B=RESAMPLES)
    jobs = {
        batch: partial(
            stats.bootstrap, (x,), g, n_resamples=RESAMPLES, method="percentile", batch=batch, rng=0
        )
        for batch in (*BATCHES, *([None] if rows <= 10_000 else []))
    }
    times = {batch: seconds(job) for batch, job in jobs.items()}
    batch, ours_time = min(times, key=times.get), seconds(ours)
    return [
        f"{rows:,}",
        name,
        ours_time,
        times[batch],
        batch or "all",
        times[batch] / ours_time,
        peak_mib(ours),
        peak_mib(jobs[batch]),
        ours().u / jobs[batch]().standard_error,
    ]


def main(sizes: list[int]) -> None:
    statistics = {"np.mean": np.mean, "lambda v: v.mean()": lambda v: v.mean()}
    print(f"## Bootstrap of a mean, B = {RESAMPLES:,}\n")
    print_table(
        [
            "rows",
            "g",
            "ours, s",
            "SciPy, s",
            "its batch",
            "speed-up",
            "ours, MiB",
            "SciPy, MiB",
            "u ÷ SciPy's",
        ],
        (compared(rows, name, g) for rows in sizes for name, g in statistics.items()),
    )


if __name__ == "__main__":
    main([int(rows) for rows in sys.argv[1:]] or [100, 10_000, 100_000])
