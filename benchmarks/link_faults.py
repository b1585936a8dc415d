"""Whether each gate fails histories whose links are spoiled, and whether its intervals cover.

    python -m benchmarks.link_faults [--trials 20] [--people 5000]

A private interval is of the distance between the two tables, so it covers if it holds what the same
statistics give without noise. An exact one is of the distance to the population, which is 0 for
fresh people.
"""

import argparse
from functools import partial
from unittest.mock import patch

import numpy as np
import polars as pl

from benchmarks.harness import print_table
from synthgate.data.dataset import Dataset
from synthgate.data.schema import Column, Table
from synthgate.data.sequences import positions_of
from synthgate.data.source import Source
from synthgate.data.types import type_of
from synthgate.gate.links import LinkedRows, link_results
from synthgate.generators.linked.histories import as_sequences
from synthgate.metrics.links import row_links, sizes_link
from synthgate.metrics.request import Request
from synthgate.privacy import noise
from synthgate.privacy.budget import SHARES, BudgetPlan
from synthgate.privacy.curator import Account, Curator
from synthgate.privacy.units import Coins
from synthgate.spec import Spec

UNIT, ORDER = "patient", "day"
RHO = (
    SHARES.links
    * SHARES.linked_judging
    * BudgetPlan.of(3, 1e-9, fits=True, has_holdout=False).training.rho
)


def patients(people, rng):
    """Each has a ward of their own, a pulse that rises, and one to six visits."""
    counts = rng.integers(1, 7, people)
    whose, place = np.repeat(np.arange(people), counts), positions_of(counts)
    pulse = rng.normal(70, 8, people)[whose] + 3 * place + rng.normal(0, 2, whose.size)
    return pl.DataFrame(
        {
            UNIT: whose,
            ORDER: rng.integers(0, 900, people)[whose] + 30 * place,
            "ward": rng.choice(["east", "north", "west"], people)[whose],
            "pulse": pulse.round(1),
        }
    )


def _changed(change):
    return lambda real, rng: real.with_columns(change(int(rng.integers(1 << 30))))


FAULTS = {
    "rows dealt to other people": ("siblings", _changed(pl.col(UNIT).shuffle)),
    "a column dealt to other people": ("next_row", _changed(pl.col("ward").shuffle)),
    "each person's order shuffled": (
        "next_row",
        lambda real, rng: (
            real.with_columns(draw=rng.random(real.height))
            .with_columns(pl.col(ORDER).sort_by("draw").over(UNIT))
            .drop("draw")
        ),
    ),
    "each person's order reversed": (
        "first_last",
        _changed(lambda _: pl.col(ORDER).reverse().over(UNIT)),
    ),
    "histories cut at three rows": (
        "children",
        lambda real, _: real.filter(pl.int_range(pl.len()).over(UNIT) < 3),
    ),
}


def _links(rho, against, real, synthetic, names=None, **sampled):
    own = [name for name in real.columns if name != UNIT]
    columns = {name: Column(type_of(real.schema[name]), "data") for name in own}
    table, spec = Table({UNIT: Column(None), **columns}, unit=UNIT), Spec()

    def sequences(frame):
        dataset = Dataset.of(Source.of(frame, {}), table)
        curator = Curator.over(dataset, Coins.seeded(0), None, spec.privacy)
        return curator.reshaped(partial(as_sequences, [pl.col(ORDER)]))

    curator = sequences(real).spending(Account("training", rho)).cached()
    rows = sequences(synthetic).open().collect()
    links = [sizes_link("visits"), *row_links(own, [], ORDER)]
    linked = [
        LinkedRows("", each, curator, rows, **sampled)
        for each in links
        if each.name in (names or [each.name])
    ]
    return link_results(linked, Request(spec, 0, against=against), rho).estimates


exact_links = partial(_links, np.inf, "population")
whole_links = partial(_links, np.inf, "table")
private_links = partial(_links, RHO, "table")


def _without_noise(real, synthetic):
    with patch.object(noise, "add_gaussian", lambda values, _: values):
        return private_links(real, synthetic)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--people", type=int, default=5_000)
    options, rng, limits = parser.parse_args(), np.random.default_rng(0), Spec().tolerances
    trials, people, lines = range(options.trials), partial(patients, options.people, rng), []
    for fault, (link, spoil) in FAULTS.items():
        pairs = [(real := people(), spoil(real, rng)) for _ in trials]
        failed = (
            sum(gate(*pair, [link])[link].interval[0] > getattr(limits, link) for pair in pairs)
            for gate in (private_links, exact_links)
        )
        lines.append((fault, link, *failed))
    print_table(("fault", f"fails, of {options.trials}", "private", "exact"), lines)

    counts = {}
    for _ in trials:
        pair = people(), people()
        exact, private, truth = exact_links(*pair), private_links(*pair), _without_noise(*pair)
        for name, each in private.items():
            (low, high), limit = each.interval, getattr(limits, name)
            found = high <= limit, low <= truth[name].raw <= high
            found += exact[name].interval[1] <= limit, exact[name].interval[0] == 0
            counts[name] = np.add(counts.get(name, 0), found)
    header = ("fresh people", "private passes", "covers", "exact passes", "covers")
    print_table(header, [(name, *each) for name, each in counts.items()])


if __name__ == "__main__":
    main()
