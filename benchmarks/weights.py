"""A private model's weighted shares, beside unweighted ones at the same effective size.

python -m benchmarks.weights [--runs N]

The unweighted table is drawn from the survey in proportion to its weights. Each model is compared
with the table that it was fitted on, by the total variation of each column on ten bins.
"""

import argparse
import logging
import tempfile
from collections.abc import Iterator

import numpy as np
import polars as pl

import synthgate as sg
from benchmarks.harness import print_table, table
from synthgate.metrics.looks import resampled
from synthgate.privacy.weights import split_weights
from synthgate.uncertainty.weights import effective_size


def surveys() -> Iterator[tuple[str, pl.DataFrame]]:
    yield "nassCDS", table("DAAG/nassCDS").drop("caseid")
    diamonds = table("diamonds").sample(20_000, seed=0).drop("x", "y", "z")
    noise = np.random.default_rng(0).lognormal(0, 0.7, diamonds.height)
    yield (
        "diamonds, sampled by price",
        diamonds.with_columns(weight=1e5 * noise / diamonds["price"].to_numpy()),
    )


def errors(real: pl.DataFrame, seed: int) -> tuple[float, float]:
    """Of the mean column, and of the worst."""
    spec = {"evaluation": {"weights": "weight" if "weight" in real.columns else None, "bins": 10}}
    with tempfile.TemporaryDirectory() as home:
        model = sg.fit(real, spec=spec, unit="row", seed=seed, home=home)
    tv = sg.measure_fidelity(real, model.sample(seed=seed), ["tv"], spec=spec)["tv"]
    columns = [each.raw for each in tv.parts["columns"].values()]
    return float(np.mean(columns)), max(columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs, lines = range(parser.parse_args().runs), []
    logging.disable(logging.WARNING)
    for name, real in surveys():
        rows, weights = split_weights(real, "weight")
        size = round(effective_size(weights))
        weighted = np.mean([errors(real, seed) for seed in runs], axis=0)
        plain = np.mean(
            [errors(resampled(rows, weights, size, np.random.default_rng(n)), n) for n in runs],
            axis=0,
        )
        lines.append((name, size, *(f"{each:.3f}" for each in (*weighted, *plain))))
    heads = "weighted, mean", "weighted, worst", "unweighted, mean", "unweighted, worst"
    print_table(("table", "effective rows", *heads), lines)


if __name__ == "__main__":
    main()
