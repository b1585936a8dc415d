"""Private releases of long and wide tables, from files and a server; one Dask worker or two."""

import json
import subprocess
import tempfile
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import synthgate as sg
from benchmarks.harness import AIRCRAFT, UnavailableError, print_table, seconds, synthgate, table
from synthgate.io.databases.writing import NewTable, create_tables
from synthgate.io.reading import open_table
from tests import postgres

# With the fidelity contracts waived, a run always goes on to write, hash and sign the data, which
# is part of what is timed.
WAIVED = '[severity]\n"C40-201" = "warn"\n"C40-202" = "warn"\n'
LONGEST = 10_000_000


def write_long(path: Path, rows: int) -> None:
    flights = table("flights")
    parts = (
        flights.sample(500_000, with_replacement=True, seed=n).lazy()
        for n in range(rows // 500_000)
    )
    long = pl.concat(parts)
    long.sink_csv(path) if path.suffix == ".csv" else long.sink_parquet(path)


def write_wide(path: Path, rows: int = 100_000, columns: int = 200) -> None:
    """Floats, counts and levels, in groups of ten that share a hidden factor."""
    rng = np.random.default_rng(0)
    scores = np.repeat(rng.normal(size=(columns // 10, rows)), 10, axis=0) * 0.5
    scores += rng.normal(size=(columns, rows))
    kinds = (
        lambda x: np.exp(x / 2).round(2),
        lambda x: (x * 10 + 50).astype(int),
        lambda x: np.array(list("abcde"))[np.digitize(x, [-1, -0.3, 0.4, 1.2])],
    )
    pl.DataFrame({f"x{n}": kinds[n % 3](x) for n, x in enumerate(scores)}).write_parquet(path)


def released(label: str, real: Path | str, *options: object) -> list[object]:
    with tempfile.TemporaryDirectory() as output:
        result = synthgate("release", real, "-o", output, "--json", *options)
    contracts = json.loads(result.output)["contracts"]
    unmet = [each["name"] for each in contracts if each["result"] in ("fail", "inconclusive")]
    return [label, ", ".join(unmet) or "none", result.seconds, result.peak_mib]


def sizes(folder: Path):
    spec = folder / "waived.toml"
    spec.write_text(WAIVED + AIRCRAFT)
    for suffix, rows in ((".csv", 1_000_000), (".csv", LONGEST), (".parquet", LONGEST)):
        write_long(path := folder / f"{rows}{suffix}", rows)
        yield released(f"flights-shaped {suffix}, {rows:,} × 19", path, "--spec", spec)
    write_wide(path := folder / "wide.parquet")
    yield released("simulated, 100,000 × 200", path)
    yield released("simulated, 100,000 × 200, no DP", path, "--no-dp")
    write_wide(path, 15_000, 1_000)
    yield released("simulated, 15,000 × 1,000", path)


def from_server(folder: Path):
    """The rows of the longest CSV file, from a server on this machine, and on the same cores."""
    if postgres.programs() is None:
        raise UnavailableError("install PostgreSQL's server")
    with postgres.server() as server:
        rows = NewTable("flights", open_table(folder / f"{LONGEST}.parquet"))
        create_tables(url := f"{server}/postgres", [rows])
        subprocess.run([postgres.programs() / "vacuumdb", "-q", "--freeze", url], check=True)
        label = f"flights-shaped in PostgreSQL, {LONGEST:,} × 19"
        yield released(label, url, "--spec", folder / "waived.toml")


def workers(real: Path):
    from distributed import Client, LocalCluster

    from synthgate.discovery.types.exact import parse_exactly
    from synthgate.metrics.gated.pair_tv import PairTV
    from synthgate.metrics.noisy import Group, Scorer
    from synthgate.metrics.reference import Reference
    from synthgate.metrics.request import Request
    from synthgate.spec import Spec

    reference = Reference(parse_exactly(open_table(real)).partitions[0](), Request(Spec(), 0))
    scorer = Scorer(Group(1), PairTV.all_of(reference), reference)

    def tally(frame):
        return scorer.sums(frame)[0].sums

    local = parse_exactly(open_table(real)).summarise(tally)
    threads = dict.fromkeys(("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    for count in (1, 2):
        settings = {"threads_per_worker": 1, "dashboard_address": None, "env": threads}
        with (
            LocalCluster(n_workers=count, host="127.0.0.1", **settings) as cluster,
            Client(cluster) as client,
        ):
            source = parse_exactly(open_table(real, scheduler=client))
            is_equal = np.array_equal(source.summarise(tally), local)
            home, spec = tempfile.mkdtemp(dir=real.parent), tomllib.loads(AIRCRAFT)
            fit = partial(sg.fit, real, spec=spec, scheduler=client, home=home)
            yield [count, is_equal, seconds(partial(source.summarise, tally), 1), seconds(fit, 1)]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        header_of_sizes = ["table", "contracts not met", "s", "peak MiB"]
        print_table(header_of_sizes, sizes(folder))
        print_table(header_of_sizes, from_server(folder))
        header = ["workers", "equal to one machine", "all pair counts s", "private fit s"]
        print_table(header, workers(folder / f"{LONGEST}.parquet"))


if __name__ == "__main__":
    main()
