"""Bringing another tool's synthetic table into line with the real one."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from synthgate.data.measurement_units import conversion_log, convert_units
from synthgate.data.schema import Placeholder, Table, roll_up
from synthgate.data.source import Source
from synthgate.data.types import ColumnType, Types, type_of
from synthgate.discovery.schema import exact_table
from synthgate.discovery.types.exact import parse_like
from synthgate.model.checks import check_domains
from synthgate.rules.ruleset import Rules, count_violations, domain_checks
from synthgate.sampling.placeholders import fresh_values
from synthgate.spec import Spec
from synthgate.spec.sections import RulesSpec

_ROWS_TO_TELL = 10_000
"""The rows that show which kind of placeholder a column needs. A round number, not tuned."""


def known_types(table: Source) -> dict[str, ColumnType]:
    """The types of a table that has been parsed."""
    return {name: stored for name, stored in table.types.items() if stored is not None}


def comparable(synthetic: Source, real_types: Types, spec: Spec) -> Source:
    """The table in the real one's column order and units, with codes rolled up as declared."""
    table = parse_like(synthetic, real_types, spec)
    converted = {
        change["column"]: type_of(pl.Float64())
        for change in conversion_log(spec.columns)
        if change["column"] in table.types and (change["scale"], change["offset"]) != (1, 0)
    }
    prefixes = Table.declared(real_types, spec).prefixes
    table = table.map(lambda frame, _: roll_up(prefixes, convert_units(frame, spec.columns)))
    return replace(table, types={**table.types, **converted})


def with_placeholders(table: Source, types: Types, spec: Spec, seed: int) -> Source:
    """The table with fresh values in the columns of `types`. Their nulls stay where they are.

    No metric judges an identifier or free text, and no test could clear it of every real name.
    """
    own = table.select(types).sample(_ROWS_TO_TELL, np.random.default_rng(seed))
    found = exact_table(own, spec).placeholders
    starts = np.cumsum([0, *table.summarise(lambda frame: [frame.height])])
    fresh = {name: found.get(name, Placeholder("identifier")) for name in types}

    def filled(frame: pl.DataFrame, partition: int) -> pl.DataFrame:
        rng = np.random.default_rng([seed, partition])
        serials = np.arange(starts[partition], starts[partition + 1], dtype=np.uint64)
        return frame.with_columns(
            fresh_values(placeholder, serials, seed % 2**62, types[name], rng)
            .set(frame[name].is_null(), None)
            .alias(name)
            for name, placeholder in fresh.items()
        )

    return replace(table.map(filled), types={**table.types, **types})


def rule_violations(synthetic: Source, real: Source | None, spec: Spec) -> dict[str, int]:
    """The rows that break each rule, and each declaration under `[columns]`."""
    types = known_types(synthetic)
    declared = [
        name for name in types if name in spec.columns and not spec.column(name).placeholder
    ]
    table = Table.declared(types, spec)
    check_domains(table, declared)
    by_row = Rules(types, domain_checks(table, declared))
    counts: Counter[str] = Counter()
    for frame in synthetic.frames() if by_row.checks else ():
        counts.update(by_row.violations(frame))
    if spec.rules == RulesSpec():
        return dict(counts)
    is_learnt = any(rule.values is None for rule in spec.rules.combinations)
    known = roll_up(table.prefixes, real.collect()) if real and is_learnt else None
    # Every row at once, since a key must be unique across partitions.
    return dict(counts) | count_violations(synthetic.collect(), spec, types, known)
