"""Our distances with their intervals, beside the usual tools' bare values.

    python -m benchmarks.fidelity [--small]

`--small` leaves out the large inputs and the slow report. Each pair is timed in the same run.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy.linalg import sqrtm
from scipy.stats import wasserstein_distance
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks.harness import UnavailableError, peer, print_table, seconds, synthgate, table
from synthgate.metrics.measure import measure_fidelity

Row = tuple[object, ...]
BANDWIDTH = 10.0


def kernel_mmd2(x: np.ndarray, y: np.ndarray) -> float:
    kernel = partial(rbf_kernel, gamma=1 / (2 * BANDWIDTH**2))
    within = sum((kernel(v).sum() - len(v)) / (len(v) * (len(v) - 1)) for v in (x, y))
    return within - 2 * kernel(x, y).mean()


def sqrtm_fid(x: np.ndarray, y: np.ndarray) -> float:
    p, q = np.cov(x, rowvar=False), np.cov(y, rowvar=False)
    return np.sum((x.mean(axis=0) - y.mean(axis=0)) ** 2) + np.trace(p + q - 2 * sqrtm(p @ q).real)


DISTANCES: dict[str, tuple[str, Callable, tuple[int, ...], tuple[int, ...]]] = {
    "w1": ("SciPy", wasserstein_distance, (1_000,), (1_000_000,)),
    "mmd2": ("scikit-learn's kernels", kernel_mmd2, (500, 64), (10_000, 64)),
    "fid": ("`sqrtm`", sqrtm_fid, (1_000, 200), (10_000, 2_048)),
}
"""The peer, its function, and a small and a large shape."""


def array_row(metric: str, shape: tuple[int, ...]) -> Row:
    name, bare, *_ = DISTANCES[metric]
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=shape), rng.normal(0.1, size=shape)
    values = {}

    def ours() -> None:
        values["ours"] = measure_fidelity(x, y, metric, bandwidth=BANDWIDTH)[metric].raw

    repeats = 1 if x.size > 1e7 else 5
    our_time = seconds(ours, repeats)
    their_time = seconds(lambda: values.update(theirs=bare(x, y)), repeats)
    if not np.isclose(values["ours"], values["theirs"], rtol=1e-4):
        raise AssertionError(f"{metric} disagrees with {name}: {values}")
    size = " × ".join(f"{n:,}" for n in shape)
    return f"`{metric}`, {size}", our_time, name, their_time, their_time / our_time


def table_rows(name: str, folder: Path, with_report: bool) -> Iterator[Row]:
    real = table(name)
    synthetic = pl.DataFrame([column.shuffle(i) for i, column in enumerate(real.iter_columns())])
    files = folder / "real.csv", folder / "synthetic.csv"
    real.write_csv(files[0])
    synthetic.write_csv(files[1])

    ours = seconds(lambda: measure_fidelity(real, synthetic, ["tv", "w1"]))
    yield beside(f"`tv` and `w1` of all columns and pairs, {name}", ours, "sdmetrics", *files)
    run = synthgate("evaluate", *files, "--html", folder / "ours.html", "--force")
    if run.status not in (0, 1, 3):
        raise AssertionError(f"evaluate exited with status {run.status}")
    job = f"`evaluate --html` from a cold start, {name}"
    if with_report:
        yield beside(job, run.seconds, "mostlyai-qa", *files, folder / "theirs.html")
    else:
        yield job, run.seconds, "", "", ""


def beside(job: str, ours: float, name: str, *arguments: object) -> Row:
    try:
        theirs = peer(name, *arguments)["seconds"]
    except UnavailableError as error:
        return job, ours, f"skipped: {error}", "", ""
    return job, ours, name, theirs, theirs / ours


def rows(is_small: bool) -> Iterator[Row]:
    for metric, (_, _, small, large) in DISTANCES.items():
        yield from (array_row(metric, shape) for shape in ([small] if is_small else [small, large]))
    for name in ["penguins"] if is_small else ["penguins", "adult"]:
        try:
            with tempfile.TemporaryDirectory() as folder:
                yield from table_rows(name, Path(folder), with_report=name == "adult")
        except UnavailableError as error:
            yield name, "", f"skipped: {error}", "", ""


if __name__ == "__main__":
    header = ("job", "synthgate, s", "peer", "peer, s", "speed-up")
    print_table(header, rows("--small" in sys.argv))
