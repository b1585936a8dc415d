"""The synthetic table that is judged. A release freezes it in a file first."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from synthgate.column_names import given_name
from synthgate.data.parsing import parse_frame
from synthgate.data.schema import Placeholder, Table
from synthgate.data.source import Origin, Source
from synthgate.data.types import Types, to_numbers
from synthgate.discovery.roles.assignment import without_placeholder_codes
from synthgate.discovery.schema import exact_table
from synthgate.gate.contracts.dimensions import checked_formulas
from synthgate.io.reading import read_back
from synthgate.io.writing import write_table
from synthgate.limits import sample_rows
from synthgate.metrics.preparing import single_precision
from synthgate.model.adjusting import adjust_model
from synthgate.model.model import Model, load_model
from synthgate.privacy.curator import Curator
from synthgate.privacy.weights import NoisyWeights
from synthgate.progress import tracked
from synthgate.sampling.rejection import SampledRows
from synthgate.spec import Spec
from synthgate.storage.home import DATA_STEM
from synthgate.threads import one_ahead
from synthgate.uncertainty.weights import WeightSummary
from synthgate.workflow.foreign import comparable, known_types, rule_violations, with_placeholders

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    table: Table
    rows: int
    sample: pl.DataFrame
    """Every row, or a uniform sample if there are too many to hold."""
    compared: Source
    """The rows that exact metrics read."""
    whole: Callable[[], Source]
    """Every row, for the disclosure tests. Another tool's still have their own identifiers."""
    violations: Mapping[str, int] = field(default_factory=dict)
    file: Path | None = None
    model: Model | None = None
    counts: SampledRows = field(default_factory=lambda: SampledRows(pl.DataFrame()))
    """Of repairs and rejections."""
    weights: WeightSummary | None = None
    real_weights: NoisyWeights | None = None
    """What is released already about the real table's survey weights."""
    repeat_deviation: float | None = None
    repeated_rows: int = 0
    single: Sequence[str] = ()
    """The columns that another tool stored in 32 bits, so that its 0.1 is not the real 0.1."""
    tables: Mapping[str, "Candidate"] = field(default_factory=dict)
    """If it is the root of related tables, each of the private ones."""
    files: Sequence[Path] = ()
    """And the files of all."""

    @classmethod
    def of(cls, rows: Source, table: Table, seed: int, unit: str | None = None) -> Self:
        """Rows as they stand. The sample has all of a `unit`'s rows or none."""
        limit, rng = sample_rows(len(table.columns)), np.random.default_rng([seed, 1])
        sample, count = rows.sample_and_count(limit, rng)
        if count > limit and unit in rows.names:
            sample = pl.concat(_some(frame, limit / count, unit, rng) for frame in rows.frames())
        return cls(table, count, sample, rows, lambda: rows)

    @property
    def modelled(self) -> pl.DataFrame:
        return self.sample.drop(self.table.placeholders, strict=False)

    def formulas(self, spec: Spec) -> dict[str, str | None]:
        findings = self.model.generator.findings() if self.model else []
        return checked_formulas(spec, self.table.columns, findings)


def table_of(model: Model, spec: Spec) -> Table:
    table = Table.declared(model.types, spec)
    return with_roles(table, model.placeholders, model.not_modelled, model.prefixes)


def with_roles(
    table: Table,
    placeholders: Mapping[str, Placeholder],
    reasons: Mapping[str, str],
    prefixes: Mapping[str, int],
) -> Table:
    for name in table.columns:
        domain = replace(table.domain(name), prefix=prefixes.get(name))
        table = table.with_column(name, role="data", domain=domain)
    for name, fresh in placeholders.items():
        placeholder = replace(fresh, reason=reasons[given_name(name)])
        table = table.with_column(name, role="placeholder", placeholder=placeholder)
    return table


def drawn_candidate(
    model: Model,
    rows: int,
    spec: Spec,
    *,
    seed: int,
    training: Curator | None,
    origin: Origin,
    scratch: Path,
    real_rows: int,
) -> Candidate:
    """Its weights add up to what those of `real_rows` rows of the model would."""
    log.info("Drawing %s synthetic rows", f"{rows:,}")
    rng = np.random.default_rng(seed)
    adjusted, weights = adjust_model(model, spec, training, rng)
    counts: list[SampledRows] = []
    # C40-208: every released row comes from the saved model, and the fitted one must repeat them.
    # Later batches run the same code on the same parameters, so a long table repeats its first.
    model.save(scratch / "model")
    saved = replace(load_model(scratch / "model"), adjustment=adjusted.adjustment)
    again = adjusted.draws(rows, deepcopy(rng), over_real_span=True)
    repeated = changed = 0
    rounding = np.random.default_rng([seed, 5])

    def frames(drawn: Iterator[SampledRows]) -> Iterator[pl.DataFrame]:
        nonlocal repeated, changed
        for each in tracked(drawn, "Drawing rows", rows, lambda each: each.frame.height):
            if repeated < sample_rows(len(model.types)):
                repeated += each.frame.height
                changed += changed_rows(each.frame, next(again).frame)
            counts.append(replace(each, frame=pl.DataFrame()))
            yield _reweighted(each.frame, model, real_rows / rows, rounding)

    table, by_unit = table_of(model, spec), spec.keeps_histories
    with one_ahead(saved.draws(rows, rng, over_real_span=True)) as drawn:
        frozen = _freeze(frames(drawn), rows, table, origin, scratch, seed, by_unit=by_unit)
    return replace(
        frozen,
        violations=model.rules.violations(frozen.sample)
        | rule_violations(frozen.compared, None, spec),
        model=adjusted,
        counts=SampledRows.merged(counts),
        weights=weights,
        real_weights=model.real_weights,
        repeat_deviation=changed / repeated,
        repeated_rows=repeated,
    )


def _reweighted(
    frame: pl.DataFrame, model: Model, factor: float, rng: np.random.Generator
) -> pl.DataFrame:
    """Weights are rounded up or down at random, which keeps their mean."""
    if model.weights is None or factor == 1:
        return frame
    stored = model.types[model.weights]
    jitter = stored.step * rng.uniform(-0.5, 0.5, frame.height) * (1 - 1e-9)
    weights = to_numbers(frame[model.weights]) * factor + jitter
    return frame.with_columns(stored.from_numbers(weights, model.weights))


def given_table(real: Curator, types: Types, spec: Spec, seed: int) -> Table:
    """The roles that the real rows show, for the release of another tool's table."""
    sample = real.open().sample(sample_rows(len(types)), np.random.default_rng(seed))
    table = exact_table(parse_frame(sample, types), spec, types)
    # A foreign key is checked against its parent, which is public, so it may stay.
    for name in (name for key in table.references for name in key.columns):
        table = table.with_column(name, role="data", placeholder=None)
    return without_placeholder_codes(table)


def given_candidate(
    synthetic: Source, real: Curator, types: Types, spec: Spec, *, seed: int, scratch: Path
) -> Candidate:
    """Another tool's table, written afresh: no column, sheet or metadata goes out unjudged.

    `types` are those that the real cells were read in, which may give a placeholder codes.
    """
    table, real_types = real.table, real.table.types
    if table.placeholders:
        log.warning("Not gated, and replaced with fresh values: %s.", ", ".join(table.placeholders))
    given = comparable(synthetic, types, spec).select(real_types)
    fresh = with_placeholders(given, {n: real_types[n] for n in table.placeholders}, spec, seed)
    for name, found in known_types(fresh).items():
        if found.dtype != real_types[name].dtype:  # It may hold fractions where the real has none.
            table = table.with_column(name, type=found)
    labelled = [name for name in table.modelled.columns if name in real.origin.variables]
    rows = fresh.select(labelled).collect() if labelled else pl.DataFrame()
    origin = real.origin.publishing(table.types, table.levels, table.words_in(rows))
    frozen = _freeze(fresh.frames(), fresh.count(), table, origin, scratch, seed)
    return replace(
        frozen,
        whole=lambda: given,
        single=single_precision(synthetic, types),
        violations=rule_violations(fresh, real.open(), spec),
    )


def changed_rows(first: pl.DataFrame, second: pl.DataFrame) -> int:
    """No TV or coverage can differ between two samples by more than the share of these."""
    changed = [a.ne_missing(b).to_numpy() for a, b in zip(first, second, strict=True)]
    return int(np.any(changed, axis=0).sum())


def _freeze(
    frames: Iterable[pl.DataFrame],
    rows: int,
    table: Table,
    origin: Origin,
    scratch: Path,
    seed: int,
    *,
    by_unit: bool = False,
) -> Candidate:
    """Write the frames in one pass, keeping a bounded sample of them."""
    types, kept = table.types, []
    rng, rate = np.random.default_rng([seed, 1]), sample_rows(len(types)) / rows

    def sampled() -> Iterator[pl.DataFrame]:
        for frame in frames:
            kept.append(_some(frame, rate, table.unit if by_unit else None, rng))
            yield frame

    file = scratch / f"{DATA_STEM}{origin.extension}"
    write_table(sampled(), file, types, origin)
    sample = pl.concat(kept, rechunk=True)
    compared = Source.of(sample, types)
    whole = partial(read_back, file, types, origin) if sample.height < rows else lambda: compared
    return Candidate(table, rows, sample, compared, whole, file=file)


def _some(
    frame: pl.DataFrame, rate: float, unit: str | None, rng: np.random.Generator
) -> pl.DataFrame:
    """About that share of the rows, or of the units with all their rows."""
    draws = rng.random(frame.height)
    if unit in frame.columns:
        draws = frame[str(unit)].hash().to_numpy() / 2**64
    return frame.filter(pl.Series(draws < rate))
