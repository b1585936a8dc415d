"""A lower confidence bound on the ε of the whole of `release`, as shipped and with planted faults.

    python -m benchmarks.audit [--runs 120] [--fault-runs 60] [--only WORD]

Two CSV files that differ by one worst-case unit are each released many times, under one seed. An
attacker reads every file that a release writes, and its model. On a quarter of the runs it chooses
a test; on the rest, that test's error rates bound ε from below, since TPR ≤ e^ε·FPR + δ.
"""

import logging
import math
import tempfile
from argparse import ArgumentParser
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from scipy.stats import beta

import synthgate as sg
from benchmarks import harness
from synthgate.codec.parts import ColumnPart
from synthgate.data.schema import Domain
from synthgate.discovery.cells.discover import discover_cells
from synthgate.errors import InputError
from synthgate.generators.linked import tally
from synthgate.model import fitting
from synthgate.privacy import noise, units
from synthgate.spec.policy import LINK_METRICS

EPSILON, DELTA, ROWS = 1.0, 1e-9, 4_000
TAIL = 0.025
"""For each of the two error rates, so that the bound holds with 95% confidence."""
SPEC = {
    "columns": {"flag": {"levels": ["common", "rare"]}},
    # Loose enough to pass, so that the attacker gets the synthetic rows too.
    "tolerances": {
        "tv": 1,
        "w1": 10,
        "pair_tv": 1,
        "mmd": 2,
        "impossible": 1,
        "ties": 9,
        "covg": 0,
    }
    | dict.fromkeys(LINK_METRICS, 9),
}
# A far outlier shows in a moment or a tail. A near one shows in a bin's edge, which no test of
# emptiness would trim.
OUTLIERS = {"pay": 7_654_321, "rent": 905}
# An ordinary number: 600 rows under -1 are refused as a stand-in, and nothing would be audited.
PLANTED = {"person": ROWS, "flag": "rare", "job": "falconer"} | OUTLIERS
RELATED = "a person with 10,000 rows in three tables"
TABLES = {
    "people": {"key": "person", "columns": SPEC["columns"]},
    "visits": {"key": "visit", "references": {"people": "person"}},
    "tests": {"references": {"visits": "visit"}, "columns": {"result": SPEC["columns"]["flag"]}},
}
UNITS = {
    "one row": (1, {"spec": SPEC, "drop": "person", "unit": "row"}),
    "a person with 600 rows": (
        600,
        {"spec": SPEC, "drop": "person", "unit": "person", "max_rows": 2},
    ),
    RELATED: (10_000, {"spec": {"tolerances": SPEC["tolerances"], "tables": TABLES}}),
}


def base_table():
    rng = np.random.default_rng(0)
    return pl.DataFrame({"person": np.arange(ROWS)}).with_columns(
        flag=pl.lit("common"),
        job=pl.Series(rng.choice(["cook", "nurse"], ROWS)),
        pay=pl.Series(rng.integers(33_000, 65_000, ROWS)),
        rent=pl.Series(rng.integers(600, 900, ROWS)),
    )


def saved(path, unit, is_planted):
    """The real data, with the planted unit or without."""
    rows, base = UNITS[unit][0], base_table()
    planted = pl.DataFrame([PLANTED] * rows).head(rows * is_planted)
    if unit != RELATED:
        pl.concat([planted, base]).write_csv(file := path.with_suffix(".csv"))
        return file
    # Each other person has one visit, and each of those two tests.
    visits = pl.concat([base, planted[:100]]).with_row_index("visit")
    tests = pl.concat([visits[:ROWS], visits[:ROWS], *[visits[ROWS:]] * 99])
    # Unless results differ within a visit, they would be drawn once for all its tests.
    is_rare = (pl.col("flag") == "rare") | (pl.int_range(pl.len()) % 10 == 0) & (
        pl.int_range(pl.len()) < ROWS
    )
    result = pl.when(is_rare).then(pl.lit("rare")).otherwise(pl.lit("common"))
    tables = {
        "people": pl.concat([base, planted[:1]]).select("person", "flag"),
        "visits": visits.select("visit", "person", "rent"),
        "tests": tests.select("visit", "job", "pay", result=result),
    }
    path.mkdir()
    for name, table in tables.items():
        table.write_csv(path / f"{name}.csv")
    return path


def noise_too_small():
    add = noise.add_gaussian
    return patch.object(noise, "add_gaussian", lambda values, sigma: add(values, sigma / 200))


def bounds_from_the_data():
    def peeking(curator, *arguments):
        table = curator.table
        for values in curator._source.collect()[list(OUTLIERS)]:
            table = table.with_column(
                values.name, domain=Domain(bounds=(values.min(), values.max()))
            )
        return discover_cells(curator.mapped(table), *arguments)

    return patch.object(fitting, "discover_cells", peeking)


def seeded_noise():
    def add(values, sigma):
        return values + np.rint(np.random.default_rng(0).normal(0, sigma, values.shape)).astype(int)

    return patch.object(noise, "add_gaussian", add)


def rows_not_limited():
    by_unit = units.by_unit
    return patch.object(
        units, "by_unit", lambda rows, coins, _, privacy: by_unit(rows, coins, None, privacy)
    )


def counts_not_scaled_down():
    return patch.object(tally, "scales", lambda norms, _: np.full(norms.shape, tally.FINENESS))


FAULTS = [
    ("one row", "noise too small", noise_too_small),
    ("one row", "bounds read from the data", bounds_from_the_data),
    ("one row", "seeded noise", seeded_noise),
    ("a person with 600 rows", "a person's rows not limited", rows_not_limited),
    (RELATED, "a person's counts not scaled down", counts_not_scaled_down),
]


def clues(table, options):
    """What one release shows, as numbers. A clue that it does not show is missing."""
    with tempfile.TemporaryDirectory() as home:
        folder = Path(home, "out")
        try:
            release = sg.release(
                table,
                folder,
                epsilon=EPSILON,
                delta=DELTA,
                seed=0,
                home=home,
                rows=1_000,
                **options,
            )
        except InputError:
            return {"refused": 1}
        seen = {f"gate's {name}": estimate.raw for name, estimate in release.metrics.items()}
        seen["mechanisms"] = len(release.manifest.privacy.events)
        files = [file for file in folder.rglob("*") if file.is_file()]
        seen["the rare job"] = any(b"falconer" in file.read_bytes() for file in files)
        for file in (file for file in files if file.suffix == ".csv"):
            rows = pl.read_csv(file)
            seen[f"{file.stem}: rows"] = rows.height
            seen |= {f"{file.stem}: highest {n}": rows[n].max() for n in OUTLIERS if n in rows}
            for name in {"flag", "result"} & {*rows.columns}:
                seen[f"{file.stem}: share of `rare`"] = (rows[name] == "rare").mean()
        if release.model_path and "tables" not in options["spec"]:
            model = sg.load_model(release.model_path)
            cells, seen["rows"] = (
                getattr(model.generator, "inner", model.generator).codec.cells,
                model.rows,
            )
            flag = cells[ColumnPart("flag")]
            seen["model's count of `rare`"] = flag.mass[flag.levels.index("rare")]
            seen |= {
                f"model's highest {name}": cells[ColumnPart(name)].highs.max() for name in OUTLIERS
            }
    return seen


def threshold_tests(runs):
    """Each clue above, and below, each point halfway between two values that it took."""
    for clue in sorted({clue for run in runs for clue in run}):
        values = np.unique([float(run.get(clue, 0)) for run in runs])
        for middle, sign in product((values[1:] + values[:-1]) / 2, (1, -1)):
            yield clue, sign, sign * middle


def fires(test, runs):
    clue, sign, threshold = test
    return sum(sign * float(run.get(clue, 0)) >= threshold for run in runs)


def epsilon_at_least(test, positives, negatives):
    """From Clopper-Pearson bounds on how often the test fires with each table."""
    hits, alarms = fires(test, positives), fires(test, negatives)
    if not hits or alarms == len(negatives):
        return -math.inf
    true_rate = beta.ppf(TAIL, hits, len(positives) - hits + 1)
    false_rate = beta.ppf(1 - TAIL, alarms + 1, len(negatives) - alarms)
    return math.log((true_rate - DELTA) / false_rate)


def audit(paths, options, runs):
    """The bound, and the clue that gave it."""
    worlds = [[clues(path, options) for _ in range(runs)] for path in paths]
    if all("refused" in run for world in worlds for run in world):
        raise RuntimeError("Every release was refused, so nothing was audited.")
    choosing, scoring = (
        [w[part] for w in worlds] for part in (slice(runs // 4), slice(runs // 4, None))
    )
    tests = list(threshold_tests([run for world in choosing for run in world]))
    test, order = max(
        product(tests, (1, -1)), key=lambda pair: epsilon_at_least(pair[0], *choosing[:: pair[1]])
    )
    return max(epsilon_at_least(test, *scoring[::order]), 0.0), test[0]


def results(folder, runs, fault_runs, only):
    cases = [*((unit, None, nullcontext) for unit in UNITS), *FAULTS]
    for number, (unit, fault, planted) in enumerate(case for case in cases if only in case[0]):
        options = UNITS[unit][1]
        paths = [saved(Path(folder, f"{number}-{each}"), unit, each) for each in (True, False)]
        count = fault_runs if fault else runs
        with planted():
            bound, clue = audit(paths, options, count)
        yield unit, fault or "none", 2 * count, bound, "above" if bound > EPSILON else "below", clue


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=120, help="releases of each table, as shipped")
    parser.add_argument("--fault-runs", type=int, default=60, help="and with each fault")
    parser.add_argument("--only", default="", help="the units whose names have this in them")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    header = (
        "planted unit",
        "fault",
        "releases",
        "ε is at least",
        f"the claimed {EPSILON:g}",
        "best clue",
    )
    with tempfile.TemporaryDirectory() as folder:
        harness.print_table(header, results(folder, options.runs, options.fault_runs, options.only))


if __name__ == "__main__":
    main()
