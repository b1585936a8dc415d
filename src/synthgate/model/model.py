"""A fitted model: sampling from it, saving it and loading it."""

import math
import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from synthgate.analyses.measurement import Measurement
from synthgate.codec.stored import dump, load
from synthgate.column_names import given_name, given_names, with_given_names
from synthgate.data.arguments import whole_number
from synthgate.data.parsing import companions, merge_codes
from synthgate.data.schema import roll_up
from synthgate.data.shuffle import Spool
from synthgate.data.source import Origin, Source, partition_rows
from synthgate.data.types import Types
from synthgate.discovery.structure.listing import as_listed
from synthgate.discovery.structure.relation import Finding
from synthgate.errors import InputError
from synthgate.generators.interface import Objective
from synthgate.generators.linked.children import ChildGenerator
from synthgate.io.cluster import cluster_runner
from synthgate.io.output_frames import to_input_form
from synthgate.io.registry import PARTS_EXTENSION
from synthgate.io.writing import write_partitions, write_table
from synthgate.model import file as model_file
from synthgate.model.public import PublicTable
from synthgate.model.related import (
    Drawing,
    PrivateTable,
    Related,
    Tables,
    named_findings,
    related_batches,
)
from synthgate.privacy.events import PrivacyEvent
from synthgate.privacy.weights import NoisyWeights
from synthgate.progress import tracked
from synthgate.reweighting.people import Flats
from synthgate.rules.ruleset import Rules
from synthgate.sampling.placeholders import Shard
from synthgate.sampling.recipe import Recipe
from synthgate.sampling.rejection import SampledRows
from synthgate.sampling.sampler import Sampler, Shares, event_draws, keys_to_track
from synthgate.spec.sections import ColumnName
from synthgate.storage import PathLike, atomic_folder, check_folder

BATCH_ROWS = 100_000


@dataclass(frozen=True)
class Provenance:
    """What was spent on a model, and whom that protects."""

    dataset: str | None = None
    epsilon: float = math.inf
    delta: float = 0.0
    unit: str = "row"
    max_rows: int | None = 1
    """None if each unit is protected with all its rows."""
    events: tuple[PrivacyEvent, ...] = ()
    run: str | None = None
    """The id of the ledger's spend that paid for it."""


@dataclass(frozen=True, repr=False)
class Model(Recipe):
    origin: Origin
    rows: int
    """How many rows it was fitted on: a noisy count in a private run."""
    seed: int
    not_modelled: Mapping[str, str]
    """The columns that get placeholders, by their names as given, each with the reason."""
    prefixes: Mapping[ColumnName, int]
    provenance: Provenance = Provenance()
    weights: ColumnName | None = None
    """The column of survey weights."""
    real_weights: NoisyWeights | None = None
    """What a private fit released about them."""
    measurements: tuple[Measurement, ...] = ()
    """The real table's answers to the declared analyses, with noise. None without it."""
    related: Related | None = None
    """The other tables. All else is then about the root, as its generator sees it."""
    version_1_ref: str | None = None
    """The hash that its parameters had in a file of version 1, which releases have cited."""

    def __repr__(self) -> str:
        size = f"{len(self.types) - len(companions(self.types))} columns"
        size = f"{len(self.related.layout.tables)} tables" if self.related else size
        return f"<Model: {self.generator.method}, {size}, ε = {self.provenance.epsilon:g}>"

    @property
    def pooled(self) -> Mapping[str, float]:
        return self._by_column(self.generator.pooled, lambda each: each.pooled)

    @property
    def hidden(self) -> Mapping[str, float]:
        return self._by_column(self.generator.hidden, lambda each: each.hidden)

    @property
    def made_up(self) -> dict[str, str]:
        """`not_modelled`, for all related tables."""
        if (related := self.related) is None:
            return dict(self.not_modelled)
        tables = {name: each.not_modelled for name, each in related.tables.items()}
        tables[related.layout.root] = self.not_modelled
        return {f"{t}.{name}": why for t, own in tables.items() for name, why in own.items()}

    def _by_column(
        self, own: Mapping[str, float], of: Callable[[ChildGenerator], Mapping[str, float]]
    ) -> dict[str, float]:
        if (related := self.related) is None:
            return dict(given_names(dict(own)))
        tables = {related.layout.root: own} | {n: of(g) for n, g in related.generators.items()}
        return {
            given_name(f"{table}.{name}"): share
            for table, shares in tables.items()
            for name, share in shares.items()
            if name in related.tables[table].types
        }

    @property
    def findings(self) -> list[Finding]:
        """The structure that was found in the real rows, and that samples keep."""
        found = as_listed(self.generator.findings(), self.types)
        found = [each for each in found if each.rule not in self.rules.checks]
        if related := self.related:
            found = named_findings(root := related.layout.root, found, related.tables[root].types)
            for name, each in related.generators.items():
                found += named_findings(
                    name, each.findings(), related.tables[name].types, each.given
                )
        return [each.with_given_names() for each in found]

    @property
    def objective(self) -> Objective:
        return self.generator.objective

    @cached_property
    def theta_ref(self) -> str:
        """A hash of the parameters and rules."""
        if self.related:
            return model_file.digest(dump(tuple[Recipe, Related], (self, self.related)))
        return self.version_1_ref or model_file.digest(dump(Recipe, self))

    def prepare(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Real rows as the model saw them, with codes rolled up."""
        return roll_up(self.prefixes, frame)

    def sample(
        self,
        rows: int | None = None,
        seed: int | None = None,
        where: str | None = None,
        shares: Shares | None = None,
    ) -> Any:
        """Synthetic rows, by default as many as were fitted, in the kind of table that was fitted.

        `where` is a condition that every row meets. `shares` rebalances one column, as in
        `{"sex": {"F": 0.5}}`; the levels that it does not name share the rest.

        Related tables come as a dictionary, with `rows` rows in the root.
        """
        rows = self.rows if rows is None else rows
        if self.related:
            found = list(self.tables(rows, _generator(seed), where=where, shares=shares))
            return {
                name: to_input_form(
                    pl.concat(_frames(name, table, found)), table.types, table.origin
                )
                for name, table in self.related.outputs.items()
            }
        batches = self.batches(rows, seed, where=where, shares=shares)
        return to_input_form(
            pl.concat(tracked(batches, "Drawing rows", rows, len)), self.types, self.origin
        )

    def batches(
        self,
        rows: int | None,
        seed: int | None = None,
        *,
        where: str | None = None,
        shares: Shares | None = None,
        size: int = BATCH_ROWS,
    ) -> Iterator[Any]:
        """Polars frames of at most `size` rows, `rows` in all, or without end if that is None.

        For related tables each is a dictionary of some people's rows, without the public tables.
        """
        if related := self.related:
            return (
                {name: _as_given(rows, related.tables[name].types) for name, rows in batch.items()}
                for batch in self.tables(rows, _generator(seed), where=where, shares=shares)
            )
        draws = self.draws(rows, _generator(seed), where=where, shares=shares, size=size)
        return (_as_given(drawn.frame, self.types) for drawn in draws)

    def tables(
        self,
        rows: int | None,
        rng: np.random.Generator,
        *,
        where: str | None = None,
        shares: Shares | None = None,
    ) -> Iterator[Tables]:
        """Batches of related tables, with their codes in companion columns."""
        assert self.related is not None
        rows = None if rows is None else whole_number(rows, "The number of rows", 0)
        return related_batches(self.related, self, rows, rng, where, shares)

    def write_tables(
        self, batches: Iterable[Tables], folder: Path, extension: str | None = None
    ) -> list[Path]:
        """A file for each related table, by default in the format that it was given in."""
        assert self.related is not None
        spool, pieces, files = Spool(), defaultdict(list), []
        for batch in batches:
            for name, frame in batch.items():
                pieces[name].append(spool.put(frame))
        for name, table in self.related.outputs.items():
            files.append(folder / f"{name}{extension or table.origin.extension}")
            is_public = isinstance(table, PublicTable)
            frames = _frames(name, table, []) if is_public else map(spool.get, pieces[name])
            write_table(frames, files[-1], table.types, table.origin)
        return files

    def save_partitions(
        self,
        folder: PathLike,
        rows: int,
        seed: int | None = None,
        *,
        where: str | None = None,
        shares: Shares | None = None,
        scheduler: Any = None,
    ) -> None:
        """Write a folder of Parquet files, the same with or without a Dask `scheduler`.

        Events, histories, and unique keys without an identifier tie the files together, so they
        are drawn here.
        So are related tables, which get a file each.
        """
        if self.related:
            check_folder(folder)
            batches = self.tables(rows, _generator(seed), where=where, shares=shares)
            with atomic_folder(folder) as draft:
                self.write_tables(batches, draft, PARTS_EXTENSION)
            return
        # A multiple of 1,000, so that each partition can meet round shares exactly.
        size = partition_rows(len(self.types)) // 1_000 * 1_000
        # Also refuses bad arguments before any worker starts.
        batches = self.batches(rows, seed, where=where, shares=shares, size=size)
        sizes = list(_batch_sizes(whole_number(rows, "The number of rows", 0), size))
        base = secrets.randbits(63) if seed is None else seed

        def partition(number: int) -> pl.DataFrame:
            """Seeded by its number, so it is the same wherever it is drawn."""
            rng, shard = np.random.default_rng([base, 1 + number]), Shard(number, len(sizes), base)
            return Sampler(self, rng, rows, where, shares, shard=shard).take(sizes[number]).frame

        if self.arrivals or self.generator.keeps_histories or keys_to_track(self, rows):
            in_order = (partial(next, batches),) * len(sizes)
            source = Source(self.types, in_order, run=lambda tasks: (task() for task in tasks))
        else:
            source = Source(self.types, tuple(partial(partition, n) for n in range(len(sizes))))
            source = source if scheduler is None else replace(source, run=cluster_runner(scheduler))
        write_partitions(source, folder, self.types)

    def draw(self, rows: int, rng: np.random.Generator) -> SampledRows:
        """A table to stand in for the real one: however few its events, they cover its span.

        It is not balanced on the analyses, so it varies as a real sample would.
        """
        calibration = self.calibration and replace(self.calibration, balances=False)
        people = self.people_calibration and replace(self.people_calibration, balances=False)
        plain = replace(self, calibration=calibration, people_calibration=people)
        return SampledRows.merged(list(plain.draws(rows, rng, over_real_span=True)))

    def draws(
        self,
        rows: int | None,
        rng: np.random.Generator,
        *,
        where: str | None = None,
        shares: Shares | None = None,
        size: int = BATCH_ROWS,
        over_real_span: bool = False,
    ) -> Iterator[SampledRows]:
        """Batches with their repairs and rejections. Bad arguments are refused before the first."""
        sizes = _batch_sizes(rows, whole_number(size, "The batch size", 1))
        if self.arrivals is None:
            return map(Sampler(self, rng, rows, where, shares).take, sizes)
        if rows is not None and (where or shares):
            # Times must agree with the condition, so they are the generator's own, sorted.
            parts = map(Sampler(self, rng, rows, where, shares).take, sizes)
            drawn = SampledRows.merged(list(parts))
            frame = self.arrivals.in_order(drawn.frame)
            later = map(SampledRows, frame[size:].iter_slices(size))
            return iter([replace(drawn, frame=frame[:size]), *later])
        if shares:
            raise InputError("An endless stream of events cannot have target shares; give rows.")
        events = event_draws(self, rng, rows if over_real_span else None)
        return map(Sampler(self, rng, rows, where, events=events).take, sizes)

    def replicates(self, count: int, rng: np.random.Generator) -> list["Model"]:
        """Other models that the same data support: their spread is this one's uncertainty."""
        others = self.generator.replicates(count, rng)
        return [replace(self, generator=other, version_1_ref=None) for other in others]

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the model file, over an existing one only with `force`."""
        confidential = math.isinf(self.provenance.epsilon)
        model_file.write_state(dump(Model, self), path, force=force, confidential=confidential)


def load_model(path: PathLike) -> Model:
    """The model that `fit` or `Model.save` wrote to a file."""
    state, version = model_file.read_state(path)
    with model_file.refusing_damage(path):
        model = load(Model, model_file.from_version_1(state) if version == 1 else state)
        _try_out(model)
    return model


def _try_out(model: Model) -> None:
    """Make each part work once, so that one that does not fit the others fails on loading."""
    if not model.types.keys() >= {*companions(model.types).values()}:
        raise ValueError("a column of codes belongs to no column")
    rng = np.random.default_rng(0)
    bare = replace(model, rules=Rules(model.types), repair_targets={})
    frame = bare.draw(8, rng).frame
    model.rules.violations(model.prepare(frame))
    for repair in model.repairs:
        repair.applied(frame, model.types, rng)
    dtypes = [stored.dtype for stored in model.types.values()]
    if frame.dtypes != dtypes or any(a.table.is_empty() for a in model.rules.allowed):
        raise ValueError("parts that do not fit together")
    # The extension ends the name of a release's file.
    others = model.related.outputs.values() if model.related else ()
    if not all(re.fullmatch(r"(\.\w+)*", each.origin.extension) for each in (model, *others)):
        raise ValueError("not an extension")
    flats: Flats = {}
    if related := model.related:
        drawing = Drawing(related, rng)
        tables = drawing.descendants(drawing.root(frame.head(1)))
        if model.measurements or model.people_calibration:
            flats = related.flats(related.by_person(tables))
        if model.people_calibration:
            model.people_calibration.kept(flats, rng)
    for measurement in model.measurements:
        measurement.try_out(*flats.get(measurement.question.table or "", (frame, model.types)))


def _generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else whole_number(seed, "The seed", 0))


def _as_given(frame: pl.DataFrame, types: Types) -> pl.DataFrame:
    return with_given_names(merge_codes(frame, types))


def _frames(
    name: str, table: PrivateTable | PublicTable, batches: list[Tables]
) -> list[pl.DataFrame]:
    if isinstance(table, PublicTable):
        return [table.frame.select(list(table.types))]
    return [batch[name] for batch in batches]


def _batch_sizes(rows: int | None, size: int) -> Iterator[int]:
    """No rows still give one batch, which carries the columns."""
    if rows is None:
        return repeat(size)
    rows = whole_number(rows, "The number of rows", 0)
    return (min(size, rows - start) for start in range(0, max(rows, 1), size))
