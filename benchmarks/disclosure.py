"""The disclosure tests: verdicts on fresh and on leaked rows, and three attacks beside Anonymeter.

python -m benchmarks.disclosure [--trials 100] [--attacks 500]

Anonymeter divides a difference of rates by the share of held-out rows that its attack misses, and
we do not, so at equal success our figure for inference is the smaller.
"""

import tempfile
from argparse import ArgumentParser
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from polars import selectors

from benchmarks import harness
from synthgate.disclosure import attacks
from synthgate.disclosure.assess import TARGETS, assess_disclosure
from synthgate.disclosure.encoding import Encoding
from synthgate.disclosure.rows import MetricSpace, RowSplit
from synthgate.disclosure.tolerances import TOLERANCES

SECRET = "occupation"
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
        beside_anonymeter(adult, options.attacks)
    except harness.UnavailableError as error:
        print(f"Skipped: {error}")


if __name__ == "__main__":
    main()
