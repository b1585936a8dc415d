"""Reading tables: beside pandas, and past memory."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import UnavailableError, print_table, run, seconds, table
from synthgate.discovery.types.exact import read_table

_AS_A_RELEASE = """
import sys
from synthgate.data.parsing import parse_source
from synthgate.discovery.types.exact import check_readable
from synthgate.io.reading import open_table
source = open_table(sys.argv[1], often=True)
parse_source(source, check_readable(source)).summarise(len)
"""


def repeated(source: Path, times: int) -> Path:
    header, rows = source.read_bytes().split(b"\n", 1)
    path = source.with_stem(f"{source.stem}-{times}")
    with path.open("wb") as file:
        file.writelines([header + b"\n", *[rows] * times])
    return path


def beside_pandas(folder: Path) -> None:
    import pandas as pd

    rows = []
    for name, dates in (("adult", []), ("diamonds", []), ("flights", ["time_hour"])):
        for count in (100_000, 1_000_000):
            drawn = table(name).sample(count, with_replacement=True, seed=0)
            drawn.write_csv(path := folder / f"{name}.csv")
            ours = seconds(partial(read_table, path))
            theirs = seconds(partial(pd.read_csv, path, parse_dates=dates))
            rows.append((f"{name}, {count:,} rows", ours, theirs, theirs / ours))
    print_table(["CSV", "read_table, s", "pandas.read_csv, s", "speed-up"], rows)


def past_memory(paths: list[Path]) -> None:
    """The first passes of a release, on millions of rows. `benchmarks.scale` times the whole."""
    runs = {path: run(sys.executable, "-c", _AS_A_RELEASE, path) for path in paths}
    print_table(
        ["CSV of flights, MB", "read, check types and parse, s", "peak MiB"],
        [(path.stat().st_size // 10**6, r.seconds, r.peak_mib) for path, r in runs.items()],
    )


def main(copies: int = 10) -> None:
    with tempfile.TemporaryDirectory() as name:
        try:
            beside_pandas(folder := Path(name))
        except UnavailableError as error:
            print(f"Skipped: {error}.")
            return
        paths = [repeated(folder / "flights.csv", n) for n in (max(1, copies // 10), copies)]
        past_memory(paths)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
