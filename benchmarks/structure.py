"""How often a fit lists a relation between columns that are independent.

python -m benchmarks.structure [--runs N]
"""

import argparse
import logging
import tempfile

import numpy as np
import polars as pl

import synthgate as sg

SIZES = (1_500, 5_000, 20_000)


def independent_columns(rows: int, rng: np.random.Generator) -> pl.DataFrame:
    """Ten of these kinds, some of them twice, and some with nulls."""
    kinds = [
        lambda: rng.normal(50, 10, rows).round(1),
        lambda: rng.lognormal(3, 1, rows).round(2),
        lambda: rng.integers(18, 80, rows),
        lambda: rng.poisson(rng.choice([0.3, 2, 30]), rows),
        lambda: (rng.random(rows) < 0.3) * rng.integers(1, 5_000, rows),
        lambda: (rng.random(rows) < rng.choice([0.03, 0.12, 0.5])).astype(int),
        lambda: np.char.add("c", np.minimum(rng.geometric(0.12, rows), 30).astype(str)),
        lambda: rng.choice(["north", "south", "east"], rows, p=[0.7, 0.2, 0.1]),
        lambda: np.datetime64("2030-01-01") + rng.integers(900, size=rows),
    ]
    columns = {}
    for number, kind in enumerate(rng.integers(len(kinds), size=10)):
        nulls = np.flatnonzero(rng.random(rows) < rng.choice([0, 0, 0.05, 0.4]))
        columns[f"v{number}"] = pl.Series(kinds[kind]()).scatter(nulls, None)
    return pl.DataFrame(columns)


def false_findings(rows: int, seed: int, *, no_dp: bool) -> list[str]:
    table = independent_columns(rows, np.random.default_rng(seed))
    with tempfile.TemporaryDirectory() as home:
        model = sg.fit(table, unit="row", no_dp=no_dp, seed=seed, home=home)
    return [str(each) for each in model.findings if len(each.columns) > 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    logging.disable(logging.WARNING)
    print("| privacy | runs | with a finding | such as |\n|---|---|---|---|")
    for name, no_dp in (("ε = 3", False), ("none", True)):
        found = [false_findings(SIZES[n % len(SIZES)], n, no_dp=no_dp) for n in range(runs)]
        wrong = [each[0] for each in found if each]
        print(f"| {name} | {runs} | {len(wrong)} | {'; '.join(wrong[:5])} |", flush=True)


if __name__ == "__main__":
    main()
