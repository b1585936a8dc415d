"""How often `estimate_population` holds the population's value, beside the naive interval.

The naive interval treats as many synthetic rows as there were real ones as if they were real.
Usage: python -m benchmarks.inference [TRIALS [SETTING ...]]
"""

import logging
import sys
import tempfile

import numpy as np
import polars as pl
from scipy import stats

import synthgate as sg
from benchmarks.harness import print_table
from benchmarks.population import people
from synthgate.inference.population import estimate_together

ROWS = 3_000
SETTINGS = {
    "no-dp": {"no_dp": True},
    "copula": {"no_dp": True, "spec": {"generator": {"kind": "copula"}}},
    "epsilon-3": {"epsilon": 3.0},
    "epsilon-1": {"epsilon": 1.0},
}
# Each question as it is asked of the model, and as a value for each row.
MEANS = {
    "mean age": ({"mean": "age"}, pl.col("age")),
    "mean income (long tail)": ({"mean": "income"}, pl.col("income")),
    "mean visits": ({"mean": "visits"}, pl.col("visits")),
    "mean score (nulls)": ({"mean": "score"}, pl.col("score")),
    "share insured": ({"share": "insured"}, pl.col("insured")),
    "share in the west": ({"share": "region == 'west'"}, pl.col("region") == "west"),
    "share aged 65 or over": ({"share": "age >= 65"}, pl.col("age") >= 65),
    "share insured in the north": (
        {"share": "insured", "where": "region == 'north'"},
        pl.col("insured").filter(pl.col("region") == "north"),
    ),
}
SLOPE = "slope of score on age"
QUESTIONS = {name: asked for name, (asked, _) in MEANS.items()} | {
    SLOPE: {"slope": ("score", "age")}
}


def textbook(table: pl.DataFrame, name: str) -> tuple[float, float]:
    """The answer on these rows, and the half-width of its usual 95% interval."""
    if name == SLOPE:
        fit = stats.linregress(*table.select("age", "score").drop_nulls().to_numpy().T)
        return fit.slope, 1.96 * fit.stderr
    values = table.select(MEANS[name][1]).to_series().drop_nulls().cast(pl.Float64).to_numpy()
    return values.mean(), 1.96 * stats.sem(values)


def trial(seed: int, options: dict, truths: dict[str, float]) -> list[list[float]]:
    """Per question: the error of our interval's centre and its half-width, then the naive ones."""
    with tempfile.TemporaryDirectory() as home:
        model = sg.fit(people(ROWS, np.random.default_rng(seed)), seed=seed, home=home, **options)
    synthetic, results = model.sample(ROWS, seed=seed), []
    for name, ours in estimate_together(model, QUESTIONS, seed=seed).items():
        naive, reach = textbook(synthetic, name)
        low, high = ours.interval
        results.append(
            [(low + high) / 2 - truths[name], (high - low) / 2, naive - truths[name], reach]
        )
    return results


def main(trials: int, settings: list[str]) -> None:
    logging.disable(logging.WARNING)
    population = people(4_000_000, np.random.default_rng(2**32))
    truths = {name: textbook(population, name)[0] for name in QUESTIONS}
    for setting in settings:
        results = np.array([trial(seed, SETTINGS[setting], truths) for seed in range(trials)])
        error, reach, naive_error, naive_reach = results.T
        print(
            f"## The population's value from a model: {setting}, {ROWS:,} rows, {trials} trials\n"
        )
        print_table(
            ["question", "ours holds", "naive holds", "width ÷ oracle's", "bias ÷ half-width"],
            zip(
                QUESTIONS,
                (f"{share:.0%}" for share in np.mean(abs(error) <= reach, axis=1)),
                (f"{share:.0%}" for share in np.mean(abs(naive_error) <= naive_reach, axis=1)),
                reach.mean(axis=1) / np.quantile(abs(error), 0.95, axis=1),
                error.mean(axis=1) / reach.mean(axis=1),
                strict=True,
            ),
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100, sys.argv[2:] or list(SETTINGS))
