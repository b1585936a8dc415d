"""The disclosure tests: verdicts on fresh and on leaked rows, and three attacks beside Anonymeter.

python -m benchmarks.disclosure [--trials 100] [--attacks 500]

Anonymeter divides a difference of rates by the share of held-out rows that its attack misses, and
we do not, so at equal success our figure for inference is the smaller.
"""

import tempfile
from argparse import ArgumentParser
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from polars import selectors

from benchmarks import harness
from synthgate.disclosure import attacks
from synthgate.disclosure.assess import TARGETS, assess_disclosure
from synthgate.disclosure.cross_fitting import Refit, cross_fitted, needs_more_controls
from synthgate.disclosure.encoding import Encoding
from synthgate.disclosure.neighbours import nearest_two
from synthgate.disclosure.rows import MetricSpace, RealNeighbours, RowSplit
from synthgate.disclosure.tolerances import TOLERANCES

SECRET = "occupation"
POPULATION = 30_000
LEAKS = (0, 0.02, 0.05, 0.2, 1)
ATTACKS = ("singling_out", "linkability", "attribute_inference")


def parts(table, rows, seed):
    """Training and held-out rows (`rows` in all), and as many fresh ones."""
    shuffled = table.sample(2 * rows, shuffle=True, seed=seed)
    return shuffled[: rows * 4 // 5], shuffled[rows * 4 // 5 : rows], shuffled[rows:]


def leaked(train, fresh, share):
    """A table as long as `train`, of which `share` is copied from it."""
    count = round(share * train.height)
    return pl.concat([train[:count], fresh[: train.height - count]]).sample(
        fraction=1, shuffle=True, seed=0
    )


def perturbed(frame, seed):
    rng, numbers = np.random.default_rng(seed), frame.select(selectors.numeric())
    return frame.with_columns(v + rng.normal(0, 0.01 * v.std(), len(v)) for v in numbers)


def verdict(risks):
    if any(risk.interval[0] > TOLERANCES[test] for test, risk in risks.items()):
        return "fail"
    is_within = all(risk.interval[1] <= TOLERANCES[test] for test, risk in risks.items())
    return "pass" if is_within else "inconclusive"


def verdicts(table, trials):
    cases = [
        ("fresh rows", 20_000, trials, lambda train, fresh, seed: fresh),
        ("fresh rows", 5_000, trials, lambda train, fresh, seed: fresh),
        ("fresh rows", 3_000, trials, lambda train, fresh, seed: fresh),
        ("5% leaked", 20_000, trials // 5, lambda train, fresh, seed: leaked(train, fresh, 0.05)),
        ("a copy", 20_000, trials // 20, lambda train, fresh, seed: train),
        (
            "a copy with 1% noise",
            20_000,
            trials // 20,
            lambda train, _, seed: perturbed(train, seed),
        ),
    ]
    for label, rows, count, make in cases:
        tally = Counter()
        for seed in range(count):
            train, holdout, fresh = parts(table, rows, seed)
            tally[
                verdict(assess_disclosure(train, holdout, make(train, fresh, seed), seed=seed))
            ] += 1
        yield label, f"{rows:,}", tally["pass"], tally["inconclusive"], tally["fail"]


def chained(rows, count, rng):
    """An overfitted generator: each value is from a row that agrees on the two columns before."""
    table = pl.DataFrame(
        rows.to_series().sample(count, with_replacement=True, seed=rng.integers(1e9))
    )
    for name in rows.columns[1:]:
        given = table.columns[-2:]
        donors = rows.group_by(given, maintain_order=True).agg(name)
        found = table.join(donors, given, how="left", nulls_equal=True, maintain_order="left")[name]
        table = table.with_columns(found.list.get(rng.integers(found.list.len().to_numpy())))
    return table


def true_risks(train, holdout, synthetic, population):
    """Three attacks' advantage on the training rows over many more rows than were held out."""
    real = pl.concat([train, holdout])
    encoding = Encoding.of([train, holdout], synthetic.schema, train.columns)
    space = MetricSpace.of(
        encoding, *map(encoding.encode, (pl.concat([real, population]), synthetic))
    )
    rows = np.arange(real.height + population.height)
    pool = np.ascontiguousarray(space.real[:, : real.height])
    found = nearest_two(space.real, rows, pool, rows[: real.height], *space.metric)
    neighbours, sides = RealNeighbours(rows, *found), RowSplit(rows, train.height, synthetic.height)
    linked = attacks.is_linked(space, rows, attacks.by_number_of_values(pool))
    secrets = np.arange(train.width)
    return {
        "membership_inference": attacks.membership_inference([space], sides, rows, neighbours).raw,
        "linkability": linked[sides.is_train].mean() - linked[~sides.is_train].mean(),
        "attribute_inference": attacks.attribute_inference([space], sides, rows, secrets).raw,
    }


def small_table(table, rows, generate, seed):
    """A release's two looks at `rows` rows, the second only if needed, and the true risks."""
    rng, shuffled = np.random.default_rng(seed), table.sample(fraction=1, shuffle=True, seed=seed)
    folds, others = list(shuffled[:rows].iter_slices(rows // 5)), shuffled[rows:]

    def without(fold):
        return generate(pl.concat(folds[:fold] + folds[fold + 1 :]), others, rng)

    train, holdout, synthetic = pl.concat(folds[1:]), folds[0], without(0)
    assess = partial(assess_disclosure, holdout=holdout, synthetic=synthetic, seed=seed)
    first = last = assess(train)
    if needs_more_controls(first):
        last = cross_fitted(first, [Refit(folds[k], without(k)) for k in range(1, 5)], assess)
    return first, last, true_risks(train, holdout, synthetic, others[-POPULATION:])


def small_tables(table, trials):
    # The chain would copy the one column whose values are mostly one row's.
    table = table.drop("fnlwgt")
    generators = {
        "fresh rows": lambda seen, others, rng: others[:-POPULATION].sample(
            seen.height * 5 // 4, seed=rng.integers(1e9)
        ),
        "an overfitted chain": lambda seen, _, rng: chained(seen, seen.height * 5 // 4, rng),
    }
    for (label, generate), rows in product(generators.items(), (1_000, 2_000)):
        runs = [small_table(table, rows, generate, seed) for seed in range(trials)]
        passes = [sum(verdict(run[look]) == "pass" for run in runs) for look in (0, 1)]
        truth = np.mean([true["membership_inference"] for *_, true in runs])
        covered = [
            sum(
                last[test].interval[0] <= max(float(true[test]), 0) <= last[test].interval[1]
                for _, last, true in runs
            )
            for test in runs[0][2]
        ]
        yield label, f"{rows:,}", f"{truth:.3f}", *passes, *covered


def our_attack(attack, tables, count):
    """One attack from the raw frames, on `count` rows of each side."""
    train, holdout, synthetic = tables
    rng = np.random.default_rng(0)
    sides = RowSplit(np.arange(train.height + holdout.height), train.height, synthetic.height)
    encoding = Encoding.of([train, holdout], synthetic.schema, train.columns)
    space = MetricSpace.of(
        encoding, *map(encoding.encode, (pl.concat([train, holdout]), synthetic))
    )
    if attack == "singling_out":
        return attacks.singling_out([space], sides, rng)
    if attack == "linkability":
        return attacks.linkability([space], sides, sides.targets(count, rng))
    secret = np.array([space.names.index(SECRET)])
    return attacks.attribute_inference([space], sides, sides.targets(count, rng), secret)


def beside_anonymeter(table, count):
    train, holdout, fresh = parts(table, 20_000, 0)
    synthetic = {f"{share:.0%}": leaked(train, fresh, share) for share in LEAKS}
    by_values = sorted(train.columns, key=lambda name: -train[name].n_unique())
    halves = ",".join(by_values[::2]), ",".join(by_values[1::2])
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in ({"train": train, "holdout": holdout} | synthetic).items():
            frame.write_csv(Path(folder, f"{name}.csv"))
        theirs = harness.peer("anonymeter", folder, SECRET, *halves, count, *synthetic)
    times, risks = [], []
    for attack in ATTACKS:
        jobs = {
            leak: partial(our_attack, attack, (train, holdout, frame), count)
            for leak, frame in synthetic.items()
        }
        for leak, job in jobs.items():
            at_default = our_attack(attack, (train, holdout, synthetic[leak]), TARGETS)
            intervals = job().interval, theirs[leak][attack]["interval"], at_default.interval
            risks.append((attack, leak, *(f"{low:.3f} to {high:.3f}" for low, high in intervals)))
        ours = float(np.median([harness.seconds(job) for job in jobs.values()]))
        peer = float(np.median([theirs[leak][attack]["seconds"] for leak in jobs]))
        times.append((attack, ours, peer, peer / ours))
    harness.print_table((f"{count:,} attacks a side", "ours, s", "Anonymeter, s", "ratio"), times)
    header = ("attack", "rows leaked", "our risk", "Anonymeter's", f"ours, {TARGETS:,} attacks")
    harness.print_table(header, risks)


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--attacks", type=int, default=500)
    options = parser.parse_args()
    try:
        adult = harness.table("adult")
        header = ("Adult", "real rows", "pass", "inconclusive", "fail")
        harness.print_table(header, verdicts(adult, options.trials))
        header = ("generator", "real rows", "true membership risk", "pass", "pass with refits")
        covered = ("membership covered", "linkability covered", "inference covered")
        harness.print_table((*header, *covered), small_tables(adult, options.trials))
        beside_anonymeter(adult, options.attacks)
    except harness.UnavailableError as error:
        print(f"Skipped: {error}")


if __name__ == "__main__":
    main()
