"""The synthetic table that a release would publish: frozen in a file before it is judged."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from synthgate.artifacts.folder import DATA_STEM
from synthgate.data.codes import without_codes
from synthgate.data.origin import Origin
from synthgate.data.parsing import parsed
from synthgate.data.source import Source
from synthgate.data.types import Types
from synthgate.discovery.roles.identifiers import identifier_columns
from synthgate.discovery.types.vote import settle_types
from synthgate.io.reading import open_table
from synthgate.io.writing import formula_escape, own_layout, write_table
from synthgate.model.model import Model, load_model
from synthgate.model.reweighted import remedied
from synthgate.privacy.curator import Curator
from synthgate.sampling.rejection import Drawn
from synthgate.spec import Spec
from synthgate.uncertainty.weights import WeightSummary
from synthgate.workflow.foreign import comparable, known_types, rule_violations, with_placeholders

log = logging.getLogger(__name__)

SAMPLE_CELLS = 5_000_000
"""The cells of one table that are held in memory for the steps that need rows."""

_LEAST_SAMPLE_ROWS, _REPEATED_ROWS = 100_000, 2_000


@dataclass(frozen=True)
class Candidate:
    file: Path
    rows: int
    sample: pl.DataFrame
    """Every row, or a uniform sample if there are too many to hold."""
    types: Types
    real_types: Types
    """How the real cells are parsed. Another tool's table may hold wider types."""
    not_modelled: Mapping[str, str]
    violations: Mapping[str, int]
    counts: Drawn = field(default_factory=lambda: Drawn(pl.DataFrame()))
    """Of repairs and rejections."""
    weights: WeightSummary | None = None
    model: Model | None = None
    given: Source | None = None
    """Another tool's rows before their identifiers were replaced."""
    origin: Origin | None = None
    """The form that the file was written in."""

    @property
    def gated(self) -> pl.DataFrame:
        return pl.DataFrame([each for each in self.sample if each.name not in self.not_modelled])

    def whole(self) -> pl.DataFrame | Source:
        """Every row, for the disclosure tests."""
        if self.given is not None:
            return self.given
        if self.sample.height == self.rows:
            return self.sample
        types = dict(self.types)
        if formula_escape(self.file):  # which the types of stored strings would leave in place
            types |= {
                n: t.with_spelling(from_text=True) for n, t in types.items() if t.kind == "text"
            }
        return parsed(open_table(self.file, own_layout(self.file, self.origin)), types)


def sample_rows(columns: int) -> int:
    return max(SAMPLE_CELLS // columns, _LEAST_SAMPLE_ROWS)


def drawn_candidate(
    model: Model,
    rows: int,
    spec: Spec,
    *,
    seed: int,
    training: Curator | None,
    origin: Origin,
    scratch: Path,
) -> Candidate:
    log.info("Drawing %s synthetic rows", f"{rows:,}")
    rng = np.random.default_rng(seed)
    adjusted, weights = remedied(model, spec, training, rng)
    counts: list[Drawn] = []

    def frames() -> Iterator[pl.DataFrame]:
        for each in adjusted.draws(rows, rng, over_real_span=True):
            counts.append(replace(each, frame=pl.DataFrame()))
            yield each.frame

    file, sample = _frozen(frames(), rows, model.types, origin, scratch, seed)
    return Candidate(
        file,
        rows,
        sample,
        model.types,
        model.types,
        model.not_modelled,
        model.rules.violations(sample)
        | rule_violations(Source.of(sample, model.types), None, spec),
        Drawn.merged(counts),
        weights,
        adjusted,
        origin=origin,
    )


def given_candidate(
    synthetic: Source, training: Curator, spec: Spec, *, seed: int, scratch: Path
) -> Candidate:
    """Another tool's table, written afresh: no column, sheet or metadata goes out unjudged."""
    real_types = settle_types(training, spec, training.rho_left)
    real = parsed(training.open(), real_types)
    given = comparable(synthetic, real_types, spec)
    real_sample = real.sample(sample_rows(len(real_types)), np.random.default_rng(seed))
    # A foreign key is checked against its parent, which is public, so it may stay.
    keys = {name for key in spec.rules.foreign_keys for name in key.columns}
    identifiers = {
        n: why for n, why in identifier_columns(real_sample, spec).items() if n not in keys
    }
    if identifiers:
        log.warning("Not gated, and replaced with fresh values: %s.", ", ".join(identifiers))
    real_types = without_codes(real_types, identifiers)
    given = given.select(real_types)
    table = with_placeholders(given, {name: real_types[name] for name in identifiers}, spec, seed)
    types = {
        name: real_types[name] if real_types[name].dtype == found.dtype else found
        for name, found in known_types(table).items()
    }
    rows, violations = table.summarise(len), rule_violations(table, real, spec)
    file, sample = _frozen(table.frames(), rows, types, training.origin, scratch, seed)
    return Candidate(file, rows, sample, types, real_types, identifiers, violations, given=given)


def repeat_deviation(model: Model, rows: int, scratch: Path, seed: int) -> float:
    """The share of rows that change when the saved model is sampled with the same seed (C40-208).

    No TV or coverage can differ between the two samples by more.
    """
    saved = scratch / "model"
    model.save(saved)
    first, second = (
        each.draw(min(rows, _REPEATED_ROWS), np.random.default_rng(seed)).frame
        for each in (model, load_model(saved))
    )
    changed = [a.ne_missing(b).to_numpy() for a, b in zip(first, second, strict=True)]
    return float(np.any(changed, axis=0).mean())


def _frozen(
    frames: Iterable[pl.DataFrame],
    rows: int,
    types: Types,
    origin: Origin,
    scratch: Path,
    seed: int,
) -> tuple[Path, pl.DataFrame]:
    """Write the frames in one pass, keeping a bounded sample of them."""
    rng, rate, kept = np.random.default_rng([seed, 1]), sample_rows(len(types)) / rows, []

    def sampled() -> Iterator[pl.DataFrame]:
        for frame in frames:
            kept.append(frame.filter(pl.Series(rng.random(frame.height) < rate)))
            yield frame

    file = scratch / f"{DATA_STEM}{origin.extension}"
    write_table(sampled(), file, types, origin)
    return file, pl.concat(kept, rechunk=True)
