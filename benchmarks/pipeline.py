"""How often a whole release's `value ± U` holds each gate metric's distance to the population.

Each trial draws a new table from a known population and releases it. The truth is the metric
between what was released and a far larger sample of that population.
Usage: python -m benchmarks.pipeline [TRIALS [SETTING ...]]
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import synthgate as sg
from benchmarks.harness import print_table
from benchmarks.population import people
from synthgate.gate.noisy import remeasurer
from synthgate.gate.scopes import scopes_of
from synthgate.metrics.request import Request
from synthgate.spec.policy import GATED_METRICS

ROWS, TRUTH_ROWS = 12_000, 300_000
SETTINGS = {
    "no-dp": {"no_dp": True},
    "epsilon-3": {"epsilon": 3.0},
    "epsilon-1": {"epsilon": 1.0},
}


def trial(seed: int, options: dict, population: pl.DataFrame) -> list[list[float]]:
    """Per metric: the truth, the value, U and u_model."""
    real = people(ROWS, np.random.default_rng(seed))
    with tempfile.TemporaryDirectory() as home:
        release = sg.release(real, Path(home, "out"), rows=ROWS, seed=seed, home=home, **options)
        model = sg.load_model(release.model_path)
    spec = sg.load_spec(None)
    scopes, request = scopes_of(spec), Request(spec, seed)
    released = model.sample(ROWS, seed)
    if options.get("no_dp"):
        # The exact gate takes its bins from the real side, and the private one from the synthetic.
        exact = sg.measure_fidelity(population, released, metrics=list(GATED_METRICS))
        truth = {name: each.raw for name, each in exact.items()}
        truth["tv"] = max(each.raw for each in exact["tv"].parts["columns"].values())
    else:
        truth = remeasurer(released, scopes, request)(population)
    found = [release.manifest.population[name] for name in GATED_METRICS]
    return [
        [truth[name], each.value, each.U, each.err_budget["model"].value]
        for name, each in zip(GATED_METRICS, found, strict=True)
    ]


def main(trials: int, settings: list[str]) -> None:
    logging.disable(logging.WARNING)
    population = people(TRUTH_ROWS, np.random.default_rng(2**32))
    for setting in settings:
        results = np.array([trial(seed, SETTINGS[setting], population) for seed in range(trials)])
        truth, value, reach, u_model = results.T
        print(f"## A whole release: {setting}, {ROWS:,} rows, {trials} trials\n")
        print_table(
            ["metric", "value ± U holds", "truth", "its SD over fits", "u_model", "value", "U"],
            zip(
                GATED_METRICS,
                (f"{share:.0%}" for share in np.mean(abs(value - truth) <= reach + 1e-12, axis=1)),
                truth.mean(axis=1),
                truth.std(axis=1),
                u_model.mean(axis=1),
                value.mean(axis=1),
                reach.mean(axis=1),
                strict=True,
            ),
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 30, sys.argv[2:] or list(SETTINGS))
