"""One discovery of each column's type and role, whichever generator or metric follows."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.data.parsing import VALUE, companions, parse_frame
from synthgate.data.schema import Domain, Table, roll_up
from synthgate.data.source import Source
from synthgate.data.types import ColumnType, Types, without_infinities
from synthgate.discovery.roles.assignment import (
    ExactRoles,
    discover_roles,
    without_placeholder_codes,
)
from synthgate.discovery.roles.identifiers import type_of_values
from synthgate.discovery.types.exact import parse_exactly
from synthgate.discovery.types.inference import discover_types
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.spec import Spec

_ROWS_FOR_ROLES = 100_000
"""A round number, not tuned: a share of so many rows is known to within 0.2%."""


def discover_schema(
    curator: Curator, spec: Spec, *, rows: float, seed: int, types: Types | None = None
) -> Curator:
    """A curator of the same rows as values, whose table has every type and role.

    `rows` is their number, as the curator counted them. A run without noise may give the `types`
    that its checks have found.
    """
    if types is None:
        types = discover_types(curator, spec, SHARES.types * curator.rho_left)
    elif curator.is_private:
        raise AssertionError("exact types would steer a private run")
    typed = curator.mapped(Table.declared(types, spec), partial(parse_frame, types=types))
    table = with_known_levels(without_placeholder_codes(discover_roles(typed, spec, rows, seed)))
    return typed.mapped(table, partial(roll_up, table.prefixes) if table.prefixes else None)


def exact_schema(source: Source, spec: Spec | None = None) -> tuple[Source, Table]:
    """Rows that are only read or compared, as values, and their types and roles."""
    values = parse_exactly(source, spec)
    types = {name: found for name, found in values.types.items() if found}
    sample = values.sample(_ROWS_FOR_ROLES, np.random.default_rng(0))
    return values, exact_table(sample, spec, types)


def exact_table(frame: pl.DataFrame, spec: Spec | None = None, types: Types | None = None) -> Table:
    """The same table for rows that are values already, by default in their stored types."""
    spec = spec or Spec()
    if types is None:
        types = {values.name: type_of_values(values) for values in frame}
    return ExactRoles(frame, Table.declared(types, spec), spec).beyond_doubt()


def uncompared_columns(table: Table, spec: Spec) -> dict[str, str]:
    """The columns that no metric compares, each with the reason."""
    settings = spec.evaluation
    asked_for = {*settings.strata, settings.target}
    reasons = {n: each.reason for n, each in table.placeholders.items() if n not in asked_for}
    design = {settings.weights: "it holds the weights", settings.cluster: "it names the clusters"}
    return reasons | {name: design[name] for name in table.columns if name in design}


def with_known_levels(table: Table) -> Table:
    """Codes are levels of their companion, and leave their column null. Levels are rolled up."""
    for companion, name in companions(table.types).items():
        domain, levels = table.domain(name), (VALUE, *table.types[companion].codes)
        table = table.with_column(companion, domain=Domain(levels, nullable=domain.nullable))
        table = table.with_column(name, domain=replace(domain, nullable=None))
    for name, length in table.prefixes.items():
        if (domain := table.domain(name)).levels:
            cut = dict.fromkeys(str(level)[:length] for level in domain.levels)
            table = table.with_column(name, domain=replace(domain, levels=tuple(cut)))
    return table


def in_types_of(table: Table, real: Curator, spec: Spec | None, *, finite: bool) -> Curator:
    """Raw rows as values of a table's types, with its codes rolled up.

    With a `spec` they come from another file than the types did, and vote on their own spelling.
    With `finite`, an infinity is null, as it is to a generator.
    """
    types = table.types
    if spec is not None:
        voters = real.limited(1) if real.is_private and not real.is_bounded else real
        own = discover_types(voters, spec, SHARES.types * real.rho_left)
        plain = [name for name in types if name not in companions(types)]
        types |= {name: own[name] for name in plain if _is_alike(own[name], types[name])}
    return real.mapped(table, partial(_values, types, table.prefixes, finite))


def _is_alike(first: ColumnType, second: ColumnType) -> bool:
    return first.kind == second.kind or (first.dtype.is_numeric() and second.dtype.is_numeric())


def _values(
    types: Types, prefixes: dict[str, int], finite: bool, frame: pl.DataFrame
) -> pl.DataFrame:
    values = roll_up(prefixes, parse_frame(frame, types))
    return values.with_columns(map(without_infinities, values)) if finite else values
