"""Related tables and histories: quality and speed beside TabularARGN, and whole releases.

    python -m benchmarks.related [--data baseball nlswork] [--runs 1] [--peer]
        [--releases 0] [--long]

Each is fitted to four fifths of the people. The scores are mean total variations from the training
rows, over pairs of columns in ten groups each, by code that shares nothing with the package's own.
The peer takes up to half an hour. `--long` releases ten million child rows.
"""

import logging
import tempfile
import time
from argparse import ArgumentParser
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path

import numpy as np
import polars as pl

import synthgate as sg
from benchmarks import harness
from benchmarks.quality import Judge
from benchmarks.scale import WAIVED, released

GROUPS = 10
HEADER = ["children", "within a row", "with the parent", "with the next", "first with last"]
HEADER += ["detection", "membership", "fit, s"]
PLAYER = ["birthYear", "deathYear", "birthCountry", "weight", "height", "bats", "throws"]
FIELDING = ["yearID", "teamID", "lgID", "POS", "G", "GS", "InnOuts", "PO", "A", "E", "DP"]


@dataclass(frozen=True)
class People:
    parents: pl.DataFrame
    children: pl.DataFrame
    key: str
    order: str

    def among(self, parents):
        children = self.children.join(parents, self.key, "semi", maintain_order="left")
        return People(parents, children, self.key, self.order)

    @property
    def is_panel(self):
        return self.parents.width == 1

    @property
    def spec(self):
        if self.is_panel:
            return f'[privacy]\nunit = "{self.key}"\norder = "{self.order}"\n'
        return (
            f'[tables.parents]\nkey = "{self.key}"\n[tables.children]\norder = "{self.order}"\n'
            f'references = {{ parents = "{self.key}" }}\n'
        )

    def saved(self, folder):
        """The path to release, and that of its spec."""
        (real := folder / "real").mkdir()
        self.parents.write_parquet(real / "parents.parquet")
        self.children.write_parquet(real / "children.parquet")
        (spec := folder / "spec.toml").write_text(self.spec, encoding="utf-8")
        return real / "children.parquet" if self.is_panel else real, spec

    def summaries(self):
        """A row for each person, with the first, the last and the variety of each column."""
        own = pl.exclude(self.key)
        rows = self.children.sort(self.order, maintain_order=True).group_by(self.key)
        each = rows.agg(
            pl.len(),
            own.first().name.prefix("first "),
            own.last().name.prefix("last "),
            own.n_unique().name.prefix("kinds of "),
        )
        whole = self.parents.join(each, self.key, "left", maintain_order="left")
        return (
            whole.drop(self.key)
            .with_columns(pl.col("len").fill_null(0))
            .sample(fraction=1, shuffle=True, seed=0)
        )


def baseball():
    """People and Fielding, of the Lahman database (Sean Lahman and SABR, CC BY-SA 3.0)."""
    fielding = harness.table("fielding").select("playerID", *FIELDING)
    players = harness.table("players").select("playerID", *PLAYER)
    return People(players, fielding, "playerID", "yearID")


def nlswork():
    """The National Longitudinal Survey of Young Women, as the package sampleSelection has it."""
    rows = harness.table("sampleSelection/nlswork")
    return People(rows.select("idcode").unique(maintain_order=True), rows, "idcode", "year")


DATA = {"baseball": baseball, "nlswork": nlswork}


def _grouped(known, values):
    if known.dtype.is_numeric():
        cuts = np.unique(np.nanquantile(known.to_numpy(), np.arange(1, GROUPS) / GROUPS))
        codes = pl.Series(cuts.searchsorted(values.to_numpy())).set(values.is_null(), None)
    else:
        common = known.drop_nulls().sort().value_counts(sort=True)[: GROUPS - 1, 0].to_list()
        numbers = {None: None} | {level: place for place, level in enumerate(common)}
        codes = values.replace_strict(numbers, default=GROUPS - 1, return_dtype=pl.Int64)
    return codes.fill_null(GROUPS).alias(values.name)


def _pair_shares(train, people):
    """For each score, the shares of its pairs' cells."""
    key = people.key
    rows = people.children.join(people.parents, key, maintain_order="left")
    rows = rows.sort(key, people.order, maintain_order=True)
    own, above = (table.drop(key) for table in (train.children, train.parents))
    cells = {each.name: _grouped(each, rows[each.name]).to_numpy() for each in (*own, *above)}
    is_first, is_last = rows[key].is_first_distinct(), rows[key].is_last_distinct()
    later, first, last = (
        marks.arg_true() for marks in (~is_first, is_first & ~is_last, is_last & ~is_first)
    )
    counts = people.summaries()["len"].to_numpy()
    pairs = [
        [(0, _grouped(train.summaries()["len"], pl.Series(counts)).to_numpy())],
        [(cells[a], cells[b]) for a, b in combinations(own.columns, 2)],
        [(cells[a], cells[b]) for a, b in product(above.columns, own.columns)],
        [(cells[a][later - 1], cells[a][later]) for a in own.columns],
        [(cells[a][first], cells[a][last]) for a in own.columns],
    ]
    size = GROUPS + 1
    return [
        np.array([np.bincount(a * size + b, minlength=size**2) / len(b) for a, b in each])
        for each in pairs
    ]


def scores(train, holdout, synthetic):
    both = zip(_pair_shares(train, train), _pair_shares(train, synthetic), strict=True)
    distances = [float(abs(a - b).sum(axis=1).mean() / 2) if a.size else "" for a, b in both]
    judge = Judge(train.summaries(), holdout.summaries(), "len")
    rows = judge.matrix(synthetic.summaries())
    return [*distances, judge.detection(rows), judge.membership(rows)]


def ours(train, holdout, real, spec, no_dp):
    with tempfile.TemporaryDirectory() as home:
        start = time.perf_counter()
        model = sg.fit(real, spec=spec, no_dp=no_dp, home=home)
        seconds = time.perf_counter() - start
    made = model.sample()
    if train.is_panel:
        made = {"parents": made.select(train.key).unique(), "children": made}
    synthetic = People(made["parents"], made["children"], train.key, train.order)
    return [*scores(train, holdout, synthetic), seconds]


def theirs(train, holdout, folder):
    real, made = folder / "real", folder / "made"
    times = harness.peer("mostlyai-engine", real, made, train.key, train.order)
    tables = (pl.read_parquet(made / f"{name}.parquet") for name in ("parents", "children"))
    return [*scores(train, holdout, People(*tables, train.key, train.order)), times["fit"]]


def generators(people, runs, with_peer):
    shuffled = people.parents.sample(fraction=1, shuffle=True, seed=0)
    cut = shuffled.height * 4 // 5
    train, holdout = people.among(shuffled[:cut]), people.among(shuffled[cut:])
    with tempfile.TemporaryDirectory() as scratch:
        real, spec = train.saved(folder := Path(scratch))
        for name, no_dp in (("no DP", True), ("ε = 3", False)):
            for _ in range(runs):
                yield [name, *ours(train, holdout, real, spec, no_dp)]
        if with_peer:
            yield ["TabularARGN", *theirs(train, holdout, folder)]


def releases(name, people, runs, waived=""):
    with tempfile.TemporaryDirectory() as scratch:
        real, spec = people.saved(Path(scratch))
        spec.write_text(people.spec + waived, encoding="utf-8")
        for _ in range(runs):
            yield released(name, real, "--spec", spec)


def repeated(people, rows):
    """So many child rows, from copies of the people under new keys."""
    copies = range(-(-rows // people.children.height))
    tables = (
        pl.concat(
            table.with_columns(pl.format(f"{{}}-{n}", people.key).alias(people.key)) for n in copies
        )
        for table in (people.parents, people.children)
    )
    return People(*tables, people.key, people.order)


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="*", choices=DATA, default=list(DATA))
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--releases", type=int, default=0, help="private ones of each")
    parser.add_argument("--long", action="store_true")
    options, header = parser.parse_args(), ["tables", "contracts not met", "s", "peak MiB"]
    logging.disable(logging.WARNING)
    for name in options.data:
        try:
            people = DATA[name]()
            if options.runs:
                lines = generators(people, options.runs, options.peer)
                harness.print_table([name, *HEADER], lines)
        except harness.UnavailableError as error:
            print(f"{name} is skipped: {error}\n")
            continue
        if options.releases:
            harness.print_table(header, releases(name, people, options.releases))
        if options.long:
            long = repeated(people, 10_000_000)
            harness.print_table(header, releases(f"{name}, 10 million rows", long, 1, WAIVED))


if __name__ == "__main__":
    main()
