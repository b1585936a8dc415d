"""The `[tables]` of a starter spec. Rows decide the keys, but no value or count is written."""

import logging
import re
import textwrap
from collections.abc import Mapping

from synthgate.data.layout import Layout
from synthgate.data.source import Source
from synthgate.discovery.links.proposal import ProposedTable, Role
from synthgate.errors import InputError
from synthgate.io.folders import is_workbook, tables_in
from synthgate.io.reading import open_table
from synthgate.spec import Spec
from synthgate.spec.document import heading, toml_key, toml_value
from synthgate.spec.tables import TABLE_NAME, TableSpec

log = logging.getLogger(__name__)

LEFT_OUT = ("maybe people", "unlinked")
_COMMENTS: dict[Role, str] = {
    "root": "Each row is taken for one person, who is protected with all the rows below.",
    "child": "",
    "maybe public": "This looks like a list that belongs to no one. While it is private, all who "
    "share one of its rows are protected as one person, which leaves few. If it holds no personal "
    "data, remove the # before `public`: it is then copied into the release as it is.",
    "public": "CHECK: this table is copied into the release as it is, with no protection. Private "
    "rows refer to it, but it belongs to no one person, so it cannot be private. If it holds "
    "personal data, take it out, with the references to it, and drop their columns.",
    "maybe people": "Left out, with the columns that refer to it: it belongs to no one person of "
    "the root, so it cannot be private, and it may be of people itself. If it holds no personal "
    "data, remove each #, add `public = true`, and reference it in place of those drops.",
    "unlinked": "Left out: no reference was found that leads from it to the root.",
}


def open_all(real: object, spec: Spec) -> dict[str, Source]:
    """Each table of several that can be read, as for a private run."""
    sources = {}
    for name, table in tables_in(real):
        reading = spec.overridden("input", sheet=name) if is_workbook(real) else spec
        try:
            if not re.fullmatch(TABLE_NAME, name.strip()):
                raise InputError("Name it with letters, digits, spaces, _ and - alone.")
            sources[name.strip()] = open_table(table, reading, strict=True)
        except InputError as error:
            log.warning("The table %s is left out. %s", name, error)
    return sources


def as_proposed(tables: Mapping[str, TableSpec]) -> dict[str, ProposedTable]:
    roles: dict[str, Role] = {Layout.of(tables).root: "root"}
    return {
        name: ProposedTable(each, roles.get(name, "public" if each.public else "child"))
        for name, each in tables.items()
    }


def note_proposal(proposed: Mapping[str, ProposedTable]) -> None:
    """What the steward must check, where it cannot be overlooked."""

    def having(*roles: str) -> str:
        return ", ".join(name for name, each in proposed.items() if each.role in roles)

    try:
        layout = Layout.of(
            {n: each.spec for n, each in proposed.items() if each.role not in LEFT_OUT}
        )
        log.warning("Each row of %s is taken for one person.", layout.root)
    except InputError as error:
        log.warning("The proposal needs editing. %s", error)
    if names := having("public"):
        log.warning("Check that these hold no personal data, as they go out unchanged: %s.", names)
    if names := having("maybe public"):
        log.warning("These look public, but stay private until you say so in the spec: %s.", names)
    if names := having(*LEFT_OUT):
        log.warning("These are left out, and the spec says why: %s.", names)


def table_text(name: str, proposed: ProposedTable) -> str:
    table, lines = proposed.spec, [heading(name)]
    if table.key:
        lines.append(f"key = {_names(table.key)}")
    if table.references:
        each = (f"{toml_key(other)} = {_names(own)}" for other, own in table.references.items())
        unsure = f"  # check {', '.join(proposed.by_values)}: only the values match"
        lines.append(f"references = {{ {', '.join(each)} }}{unsure * bool(proposed.by_values)}")
    if table.order:
        lines.append(f"order = {toml_value(table.order)}  # puts one parent's rows in sequence")
    if table.drop:
        lines.append(f"drop = {toml_value(table.drop)}  # references that cannot be kept")
    if proposed.role in ("public", "maybe public"):
        lines.append(f"{'# ' * (not table.public)}public = true")
    prefix = "# " * (proposed.role in LEFT_OUT)
    comment = textwrap.wrap(_COMMENTS[proposed.role], 96)
    return "".join([*(f"# {line}\n" for line in comment), *(f"{prefix}{line}\n" for line in lines)])


def _names(columns: tuple[str, ...]) -> str:
    return toml_value(columns if columns[1:] else columns[0])
