"""One discovery of each column's type and role, whichever generator or metric follows."""

from dataclasses import replace
from functools import partial

from synthgate.data.codes import VALUE, companions, without_codes
from synthgate.data.parsing import parse_frame
from synthgate.data.prefixes import roll_up
from synthgate.data.schema import Domain, Table
from synthgate.discovery.roles.placeholders import placeholders_of
from synthgate.discovery.types.vote import settle_types
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.spec import Spec


def discover_schema(curator: Curator, spec: Spec, *, rows: float, seed: int) -> Curator:
    """A curator of the same rows as values, whose table has every type and role.

    `rows` is their number, as the curator counted them.
    """
    types = settle_types(curator, spec, SHARES.types * curator.rho_left)
    typed = curator.mapped(Table.declared(types, spec), partial(parse_frame, types=types))
    placeholders = placeholders_of(typed, types, spec, rows, seed)
    table = Table.declared(without_codes(types, placeholders), spec)
    for name in table.columns:
        role = "placeholder" if name in placeholders else "data"
        table = table.with_column(name, role=role, placeholder=placeholders.get(name))
    table = _with_known_levels(table)
    return typed.mapped(table, partial(roll_up, table.prefixes) if table.prefixes else None)


def _with_known_levels(table: Table) -> Table:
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
