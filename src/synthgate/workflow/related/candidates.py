"""Synthetic related tables as candidates: frozen in files by a release, or given to `evaluate`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from synthgate.data.joining import Joiner
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.io.reading import read_back
from synthgate.limits import sample_rows
from synthgate.model.model import Model, load_model
from synthgate.model.related import Tables, meets
from synthgate.model.related_fitting import TablePlan
from synthgate.privacy.curator import Curator
from synthgate.privacy.linking import linked
from synthgate.privacy.units import Coins
from synthgate.progress import tracked
from synthgate.storage.home import DATA_STEM
from synthgate.workflow.candidate import Candidate, changed_rows, with_roles
from synthgate.workflow.foreign import rule_violations
from synthgate.workflow.related.tables import RelatedTables, fault_sentences


@dataclass(frozen=True)
class ByPerson:
    """Synthetic tables whose keys have been followed."""

    curator: Curator
    faults: tuple[str, ...]

    @classmethod
    def of(
        cls,
        real: RelatedTables,
        sources: Mapping[str, Source],
        tables: Mapping[str, Table],
        seed: int,
    ) -> "ByPerson":
        """The private `sources` hold values, and `tables` are their own columns."""
        public = {n: Source.of(each.frame, each.types) for n, each in real.public.items()}
        found = linked(real.layout, {**sources, **public}, Coins.seeded(seed + 1))
        curator = Curator(found.private, is_bounded=False)
        for name, table in tables.items():
            curator = curator.on(name).mapped(table)
        return cls(curator, tuple(fault_sentences(found.faults).values()))

    def violations(self, joiner: Joiner, name: str, plan: TablePlan) -> dict[str, int]:
        """The rows that break each rule of a table, those on its ancestors' columns included."""
        table, counts = self.curator.on(name).table, Counter[str]()
        own = (
            plan.spec.overridden("rules", unique=())
            if joiner.layout.tables[name].parent
            else plan.spec
        )
        rows = self.curator.derived(
            table, lambda frames: joiner.flat(name, frames).frame, joiner.needs(name)
        )
        for frame in rows.open().frames() if plan.checks else ():
            broken = {
                t: ~meets(joiner.layout, name, frame, table.types, t, is_rule=True)
                for t in plan.checks
            }
            counts.update({text: int(marks.sum()) for text, marks in broken.items()})
        values = self.curator.on(name).open()
        return dict(counts) | (rule_violations(values, None, own) if table.columns else {})


def drawn_tables(
    model: Model, rows: int, plans: Mapping[str, TablePlan], *, seed: int, scratch: Path
) -> Candidate:
    """The root's candidate, with all of them in `tables`. Each one's sample has the same people."""
    related, rng = model.related, np.random.default_rng(seed)
    assert related is not None
    # C40-208, as for one table.
    model.save(scratch / "model")
    again = next(model.tables(rows, deepcopy(rng)))
    kept, heights, changed = defaultdict(list), Counter[str](), list[int]()
    limit = {name: 2 * sample_rows(len(each.types)) for name, each in related.tables.items()}

    def batches() -> Iterator[Tables]:
        drawn, root = load_model(scratch / "model").tables(rows, rng), related.layout.root
        for batch in tracked(drawn, "Drawing people", rows, lambda each: each[root].height):
            if not changed:
                changed.extend(_changed(batch[name], again[name]) for name in batch)
            # The first people are as random a sample as any.
            if all(heights[name] < limit[name] for name in batch):
                for name, frame in batch.items():
                    kept[name].append(frame)
            heights.update({name: frame.height for name, frame in batch.items()})
            yield batch

    (folder := scratch / DATA_STEM).mkdir()
    files = dict(zip(related.outputs, model.write_tables(batches(), folder), strict=True))
    candidates = {}
    for name, own in related.tables.items():
        maker = model if own.generator is None else own
        table = with_roles(
            Table.declared(own.types, plans[name].spec),
            maker.placeholders,
            maker.not_modelled,
            maker.prefixes,
        )
        sample = pl.concat(kept[name], rechunk=True)
        compared = Source.of(sample, own.types)
        is_whole = sample.height == heights[name]
        whole = (
            partial(Source.select, compared, own.types)
            if is_whole
            else partial(read_back, files[name], own.types, own.origin)
        )
        candidates[name] = Candidate(
            table, heights[name], sample, compared, whole, file=files[name]
        )
    repeated = sum(frame.height for frame in again.values())
    root = replace(
        candidates[related.layout.root],
        model=model,
        repeat_deviation=sum(changed) / max(repeated, 1),
        repeated_rows=repeated,
    )
    return replace(
        root, tables=candidates | {related.layout.root: root}, files=tuple(files.values())
    )


def _changed(first: pl.DataFrame, second: pl.DataFrame) -> int:
    return (
        changed_rows(first, second)
        if first.height == second.height
        else max(len(first), len(second))
    )
