"""How often the intervals of `impossible` and `ties` hold the truth.

    python -m benchmarks.fault_coverage [--trials N]

Views and features come from a trial's own rows. The truth is the same statistic without noise: on
the real table, or on 30,000 rows of each population. No constant was tuned on these settings.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl

import synthgate as sg
from benchmarks.harness import print_table
from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.gate.noisy import noisy_results
from synthgate.gate.scopes import scopes_of
from synthgate.gate.whole_table import to_population
from synthgate.metrics.definition import gated_metric
from synthgate.metrics.noisy import Group, Scorer
from synthgate.metrics.reference import Reference
from synthgate.metrics.request import Request
from synthgate.privacy.curator import Account, Curator
from synthgate.uncertainty.estimate import Estimate

METRICS, POPULATION_ROWS = ("impossible", "ties"), 30_000
RHO = 0.005
"""About what the two get of a release at ε = 3."""
SETTINGS = {
    "equal": ({}, 1_500),
    "tie halved": ({"risk": 0.1}, 3_000),
    "tie gone": ({"risk": 0.0}, 6_000),
    "a fifth of orders reversed": ({"reversed": 0.2}, 2_000),
    "most orders reversed": ({"reversed": 0.7}, 6_000),
}
"""How the synthetic population differs, and the rows of each table."""


def parcels(
    rows: int, rng: np.random.Generator, risk: float = 0.2, reversed: float = 0.03
) -> pl.DataFrame:
    """Real rows break the order too, which is what gives the distance its variance."""
    is_fragile, sent = rng.random(rows) < 0.2, rng.uniform(0, 500, rows)
    return pl.DataFrame(
        {
            "fragile": is_fragile,
            "broken": rng.random(rows) < 0.06 + risk * (is_fragile - 0.2),
            "sent": sent,
            "arrived": sent + rng.gamma(2, 2, rows) * np.where(rng.random(rows) < reversed, -1, 1),
        }
    )


def trial(
    real: pl.DataFrame, synthetic: pl.DataFrame, populations: tuple[pl.DataFrame, pl.DataFrame]
) -> Iterator[tuple[str, str, Estimate, float]]:
    """Each metric's estimates, with how they were made and what they should hold."""
    spec = sg.load_spec(None)
    scopes = [scope for scope in scopes_of(spec) if scope.metric in METRICS]
    for against in ("table", "population"):
        curator = Curator(Dataset.of(Source.of(real, {})), Account("holdout", RHO))
        found = noisy_results(curator, synthetic, scopes, Request(spec, 0, against))
        truths = found.remeasure(populations[0])
        if against == "population":
            yield from (("--holdout", n, found.estimates[n], truths[n]) for n in METRICS)
            continue
        wider = to_population(found.estimates, synthetic, found.remeasure, spec, 0)
        for name, truth in found.remeasure(real).items():
            yield "private, table", name, found.estimates[name], truth
            yield "private, population", name, wider[name], truths[name]
    for name, estimate in sg.measure_fidelity(real, synthetic, METRICS).items():
        statistics = gated_metric(name).statistics(Reference(synthetic, Request(spec, 0), real))
        scorer = Scorer(Group(1), statistics, Reference(populations[1], Request(spec, 0)))
        yield "evaluate", name, estimate, scorer.distance(populations[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    trials, lines = parser.parse_args().trials, []
    for number, (setting, (change, rows)) in enumerate(SETTINGS.items()):
        rng, held = np.random.default_rng(number), defaultdict(lambda: defaultdict(list))
        populations = parcels(POPULATION_ROWS, rng), parcels(POPULATION_ROWS, rng, **change)
        if not change:
            populations = populations[0], populations[0]
        for _ in range(trials):
            # Drawn from these very rows, so that their distance is the truth.
            real, synthetic = (each[rng.integers(len(each), size=rows)] for each in populations)
            for how, name, estimate, truth in trial(real, synthetic, populations):
                low, high = estimate.interval
                held[name][how].append(low - 1e-12 <= truth <= high + 1e-12)
        for name, found in held.items():
            shares = {how: f"{np.mean(each):.1%}" for how, each in found.items()}
            lines.append((name, f"{setting}, {rows:,} rows", *shares.values()))
    print_table(("metric", "setting", *shares), sorted(lines))


if __name__ == "__main__":
    main()
