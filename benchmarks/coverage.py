"""How often each 95% interval holds the true distance, and how wide it is.

    python -m benchmarks.coverage [--fresh] [--trials N] [WORD ...]

Words pick the settings whose metric or name holds them all. Width is the mean width over an
oracle's, which is twice the 95th percentile of |raw − truth|. The percentile bootstrap runs on the
first 100 trials of each setting of at most 2,000 rows.

The estimators' constants were tuned on the default settings. None was tuned on those of `--fresh`,
and none may be. They end with the private gate's intervals, on a third of the trials.
"""

import argparse
import itertools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy.spatial.distance import cdist

from benchmarks import gate_coverage, populations
from benchmarks.harness import print_table
from benchmarks.populations import DIVERGENCES, Population
from synthgate.metrics.measure import measure_fidelity
from synthgate.uncertainty.estimate import Estimate

RESAMPLES, BOOTSTRAP_TRIALS, BOOTSTRAP_ROWS = 100, 100, 2_000
GAPS = {"equal": (0.0, 1.0), "close": (0.1, 1.05), "far": (0.7, 1.3)}
"""The shift, as a length over all coordinates, and the stretch of the synthetic population."""
FRESH_GAPS = {"same": (0.0, 1.0), "shifted": (0.25, 1.0), "narrow": (0.05, 0.75)}


@dataclass(frozen=True)
class Setting:
    metric: str
    gap: str
    rows: tuple[int, int]
    shape: str = "normal"
    design: str = "independent"
    dimensions: int = 1
    decay: float = 0.0
    """The j-th coordinate's scale is j to the minus this."""

    @property
    def name(self) -> str:
        words = [self.gap, "{:,} v {:,}".format(*self.rows), self.shape]
        words += [f"{self.dimensions} dimensions"] * (self.dimensions > 1)
        words += ["decaying"] * (self.decay > 0) + [self.design] * (self.design != "independent")
        return ", ".join(words)

    @cached_property
    def sides(self) -> tuple[Population, Population]:
        real = Population(self.shape, tuple(np.arange(1.0, self.dimensions + 1) ** -self.decay))
        shift, stretch = (GAPS | FRESH_GAPS)[self.gap]
        return real, real.changed(shift / self.dimensions**0.5, stretch)

    @property
    def bandwidth(self) -> float:
        return float(np.linalg.norm(self.sides[0].scales))

    def draw(self, rng: np.random.Generator) -> tuple[Any, Any, dict[str, Any]]:
        (x, real), (y, syn) = (
            side.draw(rows, self.design, rng)
            for side, rows in zip(self.sides, self.rows, strict=True)
        )
        options = {f"real_{k}": v for k, v in real.items()} | {
            f"syn_{k}": v for k, v in syn.items()
        }
        if self.design.endswith("blocks"):
            options["block_length"] = "auto"
        return x, y, options | {"bandwidth": self.bandwidth}

    @cached_property
    def truth(self) -> Callable[[Estimate], float]:
        """The true distance, which for binned metrics is on the bins that the estimate records."""
        if self.metric in DIVERGENCES:
            p, q = map(populations.cell_shares, self.sides)
            return lambda e: DIVERGENCES[self.metric](p(_cuts(e)), q(_cuts(e)))
        options = (self.bandwidth,) if self.metric == "mmd2" else ()
        value = getattr(populations, f"true_{self.metric}")(*self.sides, *options)
        return lambda _: value

    def resampled(self, x: Any, y: Any, a: Any, b: Any, estimate: Estimate) -> np.ndarray:
        """The textbook statistic under each row of the shares `a` and `b`."""
        if self.metric in DIVERGENCES:
            cells = np.eye(len(_cuts(estimate)) + 1)
            p, q = (
                s @ cells[np.searchsorted(_cuts(estimate), v[:, 0])] for s, v in ((a, x), (b, y))
            )
            return DIVERGENCES[self.metric](p, q)
        pooled, signed = np.vstack([x, y]), np.hstack([a, -b])
        if self.metric == "w1":
            order = np.argsort(pooled[:, 0])
            return np.abs(signed[:, order[:-1]].cumsum(axis=1)) @ np.diff(pooled[order, 0])
        if self.metric == "fid":
            return np.array([_fid(x, y, p, q) for p, q in zip(a, b, strict=True)])
        if self.metric == "kid":
            kernel = (pooled @ pooled.T / self.dimensions + 1) ** 3
        else:
            kernel = np.exp(-cdist(pooled, pooled, "sqeuclidean") / (2 * self.bandwidth**2))
        np.fill_diagonal(kernel, 0)
        return ((signed @ kernel) * signed).sum(axis=1)


@dataclass(frozen=True)
class WorstPair:
    """Fifteen columns of four levels. In the synthetic table, some columns copy the first."""

    tied_columns: int
    tied_share: float
    rows: tuple[int, int]
    metric = "tv"
    COLUMNS, LEVELS = 15, 4

    @property
    def name(self) -> str:
        pairs = self.tied_columns * (self.tied_columns - 1) // 2
        return f"worst of 105 pairs, {pairs} off by {self.truth(None):.2f}, {self.rows[0]:,} rows"

    def truth(self, _estimate: Estimate | None) -> float:
        return self.tied_share * (1 - 1 / self.LEVELS)

    def draw(self, rng: np.random.Generator) -> tuple[Any, Any, dict[str, Any]]:
        x, y = (rng.integers(self.LEVELS, size=(rows, self.COLUMNS)) for rows in self.rows)
        tied = rng.random(len(y)) < self.tied_share
        y[tied, : self.tied_columns] = y[tied, :1]
        return pl.DataFrame(x), pl.DataFrame(y), {}

    def resampled(self, x: Any, y: Any, a: Any, b: Any, _estimate: Estimate) -> np.ndarray:
        codes, signed = np.vstack([x, y]), np.hstack([a, -b])
        cells = np.eye(self.LEVELS**2)
        return np.max(
            [
                np.abs(signed @ cells[one * self.LEVELS + other]).sum(axis=1) / 2
                for one, other in itertools.combinations(codes.T, 2)
            ],
            axis=0,
        )


@dataclass(frozen=True)
class Levels:
    """Levels, of which the synthetic side moves a share from one to another."""

    metric: str
    levels: int
    moved: float
    rows: tuple[int, int] = (1_000, 1_000)
    decay: float = 0.0
    """The j-th level's share is in proportion to j to the minus this."""

    @property
    def name(self) -> str:
        name = f"{self.levels} levels, {self.moved:g} moved, {self.rows[0]:,} rows"
        return name + ", decaying" * (self.decay > 0)

    @cached_property
    def shares(self) -> tuple[np.ndarray, np.ndarray]:
        real = np.arange(1.0, self.levels + 1) ** -self.decay
        real /= real.sum()
        return real, real + self.moved * np.pad([1, -1], (0, self.levels - 2))

    def truth(self, _estimate: Estimate) -> float:
        return DIVERGENCES[self.metric](*self.shares)

    def draw(self, rng: np.random.Generator) -> tuple[Any, Any, dict[str, Any]]:
        x, y = (
            rng.choice(self.levels, n, p=p) for n, p in zip(self.rows, self.shares, strict=True)
        )
        return x, y, {}

    def resampled(self, x: Any, y: Any, a: Any, b: Any, _estimate: Estimate) -> np.ndarray:
        cells = np.eye(self.levels)
        return DIVERGENCES[self.metric](a @ cells[x], b @ cells[y])


@dataclass(frozen=True)
class WorstColumn:
    """Columns of coin flips, which in the synthetic table are all biased by the same amount."""

    columns: int
    bias: float
    rows: tuple[int, int] = (1_000, 1_000)
    metric = "tv"

    @property
    def name(self) -> str:
        return f"worst of {self.columns} columns, all off by {self.bias:g}, {self.rows[0]:,} rows"

    def truth(self, _estimate: Estimate) -> float:
        return self.bias

    def draw(self, rng: np.random.Generator) -> tuple[Any, Any, dict[str, Any]]:
        x, y = (rng.random((rows, self.columns)) for rows in self.rows)
        return x < 0.5, y < 0.5 + self.bias, {}

    def resampled(self, x: Any, y: Any, a: Any, b: Any, _estimate: Estimate) -> np.ndarray:
        return np.abs(a @ x - b @ y).max(axis=1)


AnySetting = Setting | Levels | WorstColumn | WorstPair


def settings() -> Iterator[AnySetting]:
    for metric in DIVERGENCES:
        for levels, moved in ((2, 0), (2, 0.05), (4, 0), (4, 0.15), (16, 0.06)):
            yield Levels(metric, levels, moved)
    for metric in ("w1", "tv", "js", "kl"):
        for gap in GAPS:
            yield from (Setting(metric, gap, (n, n)) for n in (200, 2_000, 20_000))
            yield Setting(metric, gap, (5_000, 300))
            yield Setting(metric, gap, (1_000, 1_000), "tail index 3")
            yield Setting(metric, gap, (200, 200), "lognormal")
            for design in ("weights", "clusters", "blocks"):
                yield Setting(metric, gap, (2_000, 2_000), design=design)
    yield from (WorstColumn(6, bias) for bias in (0, 0.15))
    yield from (WorstPair(n, s, (2_000, 2_000)) for n, s in ((0, 0), (2, 0.1), (2, 0.4), (15, 0.4)))
    for metric, heavy in (
        ("mmd2", "tail index 3"),
        ("kid", "tail index 8"),
        ("fid", "tail index 8"),
    ):
        for gap in GAPS:
            yield from (Setting(metric, gap, (200, 200), dimensions=d) for d in (1, 40))
            yield Setting(metric, gap, (1_000, 200), dimensions=8, decay=1)
            yield Setting(metric, gap, (400, 400), heavy, dimensions=4)
            for design in ("weights", "clusters", "blocks"):
                yield Setting(metric, gap, (500, 500), design=design, dimensions=4)
        yield Setting(metric, "close", (2_000, 500), "skewed", dimensions=2)
    for gap in GAPS:
        yield Setting("fid", gap, (20_000, 20_000), dimensions=4)
        yield Setting("fid", gap, (500, 500), dimensions=100, decay=0.5)
        yield Setting("fid", gap, (30, 30), dimensions=200)
    yield Setting("mmd2", "close", (20_000, 200))


def fresh_settings() -> Iterator[AnySetting]:
    for metric in ("w1", "tv", "js", "kl"):
        yield Setting(metric, "same", (350, 900), "two modes")
        yield Setting(metric, "shifted", (6_000, 3_000), "two modes")
        yield Setting(metric, "narrow", (700, 700), "exponential")
        yield Setting(metric, "shifted", (450, 1_500), "sinh")
        yield Setting(metric, "narrow", (1_500, 1_200), "uniform", "uneven clusters")
        yield Setting(metric, "shifted", (3_000, 3_000), "sinh", "moving blocks")
        yield Setting(metric, "same", (1_200, 800), "exponential", "weights for a wide sample")
    # W1's upper end was mended after it missed on the shifted two modes. These came after that.
    yield Setting("w1", "shifted", (2_500, 5_000), "three modes")
    yield Setting("w1", "narrow", (5_000, 2_000), "three modes")
    for metric in DIVERGENCES:
        yield Levels(metric, 12, 0.08, (1_500, 600), decay=1.2)
    yield WorstColumn(11, 0.06, (700, 2_500))
    for metric in ("mmd2", "kid", "fid"):
        yield Setting(metric, "same", (300, 150), "two modes", dimensions=6)
        yield Setting(metric, "narrow", (250, 350), "exponential", dimensions=3)
        yield Setting(metric, "shifted", (300, 300), "sinh", "uneven clusters", dimensions=12)


@dataclass(frozen=True)
class Outcome:
    coverage: float
    """Among the trials that gave an interval."""
    width: float
    refused: float
    bootstrap: float | None


def simulate(setting: AnySetting, trials: int, bootstrap_trials: int = 0) -> Outcome:
    rng = np.random.default_rng(zlib.crc32(f"{setting.metric} {setting.name}".encode()))
    results, bootstrap = [], []
    for trial in range(trials):
        x, y, options = setting.draw(rng)
        estimate = measure_fidelity(x, y, setting.metric, seed=trial, **options)[setting.metric]
        if estimate.problem is not None:
            continue
        truth = setting.truth(estimate)
        results.append((*estimate.interval, estimate.raw, truth))
        if trial < bootstrap_trials and max(setting.rows) <= BOOTSTRAP_ROWS:
            a = _resampled_shares(len(x), options.get("real_weights"), trial)
            b = _resampled_shares(len(y), options.get("syn_weights"), trials + trial)
            draws = setting.resampled(x, y, a, b, estimate)
            low, high = np.quantile(draws, [0.025, 0.975], method="closest_observation")
            bootstrap.append(low <= truth <= high)
    lows, highs, raws, truths = np.array(results).T
    oracle = 2 * np.quantile(np.abs(raws - truths), 0.95)
    return Outcome(
        float(np.mean((lows <= truths + 1e-12) & (truths <= highs + 1e-12))),
        float(np.mean(highs - lows) / oracle),
        1 - len(results) / trials,
        float(np.mean(bootstrap)) if bootstrap else None,
    )


def _cuts(estimate: Estimate) -> list[float]:
    return estimate.parts["columns"]["0"].details["cuts"]


def _resampled_shares(rows: int, weights: np.ndarray | None, seed: int) -> np.ndarray:
    picks = np.random.default_rng(seed).integers(rows, size=(RESAMPLES, rows))
    counts = np.array([np.bincount(row, minlength=rows) for row in picks])
    weighted = counts * (1.0 if weights is None else weights)
    return weighted / weighted.sum(axis=1, keepdims=True)


def _fid(x: np.ndarray, y: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    factors = [np.sqrt(s)[:, None] * (v - s @ v) for s, v in ((a, x), (b, y))]
    left, right = (np.linalg.qr(factor, "r") for factor in factors)
    cross = np.linalg.svd(left @ right.T, compute_uv=False).sum()
    return np.sum((a @ x - b @ y) ** 2) + np.sum(left**2) + np.sum(right**2) - 2 * cross


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--trials", type=int, default=1_000)
    parser.add_argument("--bootstrap-trials", type=int, default=BOOTSTRAP_TRIALS)
    parser.add_argument("--fresh", action="store_true")
    arguments = parser.parse_args()

    def rows() -> Iterator[tuple[str, ...]]:
        for setting in fresh_settings() if arguments.fresh else settings():
            if all(word in f"{setting.metric} {setting.name}" for word in arguments.words):
                outcome = simulate(setting, arguments.trials, arguments.bootstrap_trials)
                yield (
                    setting.metric,
                    setting.name,
                    f"{outcome.coverage:.1%}",
                    f"{outcome.width:.2f}",
                    f"{outcome.refused:.1%}" if outcome.refused else "",
                    "" if outcome.bootstrap is None else f"{outcome.bootstrap:.0%}",
                )

    print_table(("metric", "setting", "coverage", "width", "no interval", "bootstrap"), rows())
    if arguments.fresh:
        gate_coverage.report(arguments.words, arguments.trials // 3)


if __name__ == "__main__":
    main()
