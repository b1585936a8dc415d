"""The private gate's intervals, to the whole table and to its population, for `coverage --fresh`.

Each trial draws a real table, and a generator that has seen its rows makes the synthetic one. The
truth is the gate's own statistic without noise: on the table, and on 40,000 rows of the population.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from benchmarks.harness import print_table
from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.gate.heavy_rows import excess_shifts
from synthgate.gate.noisy import noisy_results
from synthgate.gate.scopes import TOTAL_WEIGHT, scopes_of
from synthgate.gate.total_weight import total_weight
from synthgate.gate.whole_table import to_population
from synthgate.metrics.looks import resampled
from synthgate.metrics.request import Request
from synthgate.privacy.budget import BudgetPlan
from synthgate.privacy.curator import Account, Curator
from synthgate.privacy.weights import measure_weights, split_weights
from synthgate.spec import load_spec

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


def lognormal(frame: pl.DataFrame, rng: np.random.Generator) -> np.ndarray:
    """The old are undersampled."""
    return 100 * rng.lognormal(frame["age"].to_numpy() / 50, 1.4)


def pareto(frame: pl.DataFrame, rng: np.random.Generator) -> np.ndarray:
    return (1 + rng.pareto(2.2, frame.height)) * (1 + frame["cost"].is_null().to_numpy())


def stratified(frame: pl.DataFrame, rng: np.random.Generator) -> np.ndarray:
    """Each branch has one weight, and two rare ones have the largest."""
    return np.array([*[1.0, 2.5, 0.0, 4.0] * 3, 1.0, 12.0, 20.0])[frame["branch"].cast(int)]


WEIGHTED = (
    (smoothed, 15_000, 3.0, lognormal),
    (copied, 8_000, 3.0, pareto),
    (shuffled, 10_000, 5.0, pareto),
    (smoothed, 16_000, 3.0, stratified),
)
"""The same, and the survey weights."""


def simulate(
    generator, rows: int, epsilon: float, weigh=None, *, trials: int
) -> dict[tuple[str, str], list[bool]]:
    """Whether each interval held, by metric and by what it is about. The noise is not seeded.

    A table that a release would refuse for its weights is left out.
    """
    rng = np.random.default_rng(zlib.crc32(generator.__name__.encode()))
    spec = load_spec({"evaluation": {"weights": weigh and "weight"}})
    plan = BudgetPlan.of(epsilon, 1e-9, fits=True, has_holdout=False)
    plan = plan.suiting(load_spec({"evaluation": {"weights": "w"}})) if weigh else plan

    def survey(rows: int) -> pl.DataFrame:
        frame = claims(rows, rng)
        return frame.with_columns(weight=weigh(frame, rng)) if weigh else frame

    frame, shares = split_weights(survey(25 * POPULATION_ROWS), "weight")
    held = defaultdict(list)
    for trial in range(trials):
        synthetic = generator(real := survey(rows), rng)
        exact = Curator(Dataset.of(Source.of(real, {})))
        usual = weigh and measure_weights(exact, "weight", plan.weights_rho)
        if usual and excess_shifts(exact.open(), usual, spec, real.columns):
            continue
        curator = exact.spending(Account("training", plan.gate_rho + plan.weights_rho))
        weights = weigh and measure_weights(curator, "weight", plan.weights_rho)
        request = Request(spec, trial, "table")
        found = noisy_results(curator, synthetic, scopes_of(spec), request, weights=weights)
        wider = to_population(found.estimates, synthetic, found.remeasure, spec, trial)
        population = resampled(frame, shares, POPULATION_ROWS, rng)
        judged = [
            ("table", found.estimates, found.remeasure(real)),
            ("population", wider, found.remeasure(population)),
        ]
        if weigh:
            source = partial(Source.of, synthetic, dict.fromkeys(synthetic.columns))
            total = {TOTAL_WEIGHT: total_weight(source, weights, None, spec)}
            gap = abs(synthetic["weight"].sum() / real["weight"].sum() - 1)
            judged.append(("table", total, {TOTAL_WEIGHT: gap}))
        for about, estimates, truths in judged:
            for name, truth in truths.items():
                if name in estimates and estimates[name].problem is None:
                    low, high = estimates[name].interval
                    held[name, about].append(low - 1e-12 <= truth <= high + 1e-12)
    return held


def report(words: Sequence[str], trials: int) -> None:
    def lines() -> Iterator[tuple[str, ...]]:
        for setting in (*SETTINGS, *WEIGHTED):
            generator, rows, epsilon, *weigh = setting
            name = f"private gate, {generator.__name__}, {rows:,} rows, ε = {epsilon:g}"
            name += "".join(f", {each.__name__} weights" for each in weigh)
            if all(word in name for word in words):
                for (metric, about), held in simulate(*setting, trials=trials).items():
                    yield metric, name, about, f"{np.mean(held):.1%}", f"{len(held):,}"

    print_table(("metric", "setting", "distance to the", "coverage", "intervals"), lines())
