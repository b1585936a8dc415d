"""The private gate's intervals, to the whole table and to its population, for `coverage --fresh`.

Each trial draws a real table, and a generator that has seen its rows makes the synthetic one. The
truth is the gate's own statistic without noise: on the table, and on 40,000 rows of the population.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from benchmarks.harness import print_table
from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.gate.noisy import noisy_results
from synthgate.gate.scopes import scopes_of
from synthgate.gate.whole_table import to_population
from synthgate.metrics.request import Request
from synthgate.privacy.budget import BudgetPlan
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import Spec

POPULATION_ROWS = 40_000


def claims(rows: int, rng: np.random.Generator) -> pl.DataFrame:
    shares = np.arange(1.0, 16) ** -1.5
    branch = rng.choice(15, rows, p=shares / shares.sum())
    age = np.where(rng.random(rows) < 0.3, rng.normal(70, 6, rows), rng.normal(38, 9, rows))
    cost = np.where(rng.random(rows) < 0.15, np.nan, rng.gamma(1.5, age + 8 * branch + 20))
    return pl.DataFrame(
        {"branch": branch.astype(str), "age": age, "cost": pl.Series(cost, nan_to_null=True)}
    )


def copied(real: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """As close to the table as can be, and so the hardest case for the population's interval."""
    return real.with_columns(pl.col("age") + rng.normal(0, 0.01, real.height))


def smoothed(real: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    rows = real[rng.integers(real.height, size=real.height)]
    return rows.with_columns(
        pl.col("age") + rng.normal(0, 4, rows.height),
        pl.col("cost") * rng.lognormal(0.05, 0.2, rows.height),
    )


def shuffled(real: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    return pl.DataFrame([column.gather(rng.permutation(real.height)) for column in real])


SETTINGS = ((copied, 1_200, 8.0), (smoothed, 2_500, 3.0), (shuffled, 1_500, 1.5))
"""The generator, the real rows and the release's ε."""


def simulate(
    generator, rows: int, epsilon: float, trials: int
) -> dict[tuple[str, str], list[bool]]:
    """Whether each interval held, by metric and by what it is about. The noise is not seeded."""
    rng, spec = np.random.default_rng(zlib.crc32(generator.__name__.encode())), Spec()
    rho = BudgetPlan.of(epsilon, 1e-9, fits=True, has_holdout=False).gate_rho
    held = defaultdict(list)
    for trial in range(trials):
        real = claims(rows, rng)
        synthetic = generator(real, rng)
        curator = Curator(Dataset.of(Source.of(real, {})), Account("training", rho))
        found = noisy_results(curator, synthetic, scopes_of(spec), Request(spec, trial, "table"))
        wider = to_population(found.estimates, synthetic, found.remeasure, spec, trial)
        for about, estimates, frame in (
            ("table", found.estimates, real),
            ("population", wider, claims(POPULATION_ROWS, rng)),
        ):
            for name, truth in found.remeasure(frame).items():
                if name in estimates and estimates[name].problem is None:
                    low, high = estimates[name].interval
                    held[name, about].append(low - 1e-12 <= truth <= high + 1e-12)
    return held


def report(words: Sequence[str], trials: int) -> None:
    def lines() -> Iterator[tuple[str, ...]]:
        for generator, rows, epsilon in SETTINGS:
            name = f"private gate, {generator.__name__}, {rows:,} rows, ε = {epsilon:g}"
            if all(word in name for word in words):
                for (metric, about), held in simulate(generator, rows, epsilon, trials).items():
                    yield metric, name, about, f"{np.mean(held):.1%}", f"{len(held):,}"

    print_table(("metric", "setting", "distance to the", "coverage", "intervals"), lines())
