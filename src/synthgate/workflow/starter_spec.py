"""A commented spec to start from. A spec is public, so no value from the rows goes into it."""

from synthgate.column_names import given_name
from synthgate.data.source import Source
from synthgate.data.types import ColumnType
from synthgate.discovery.links.keys import KeyedTable, find_order
from synthgate.discovery.links.proposal import ProposedTable, propose_tables
from synthgate.discovery.roles.name_hints import hint_of
from synthgate.discovery.roles.person_keys import person_key
from synthgate.errors import InputError
from synthgate.io.folders import find_tables, is_workbook
from synthgate.io.reading import TableLike, open_table
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.spec.document import heading, toml_value
from synthgate.spec.policy import Tolerances
from synthgate.spec.sections import PrivacySpec
from synthgate.workflow.catalogue import TableNames, picked_tables, with_catalogue
from synthgate.workflow.related.tables import may_be_several
from synthgate.workflow.starter_tables import (
    LEFT_OUT,
    as_proposed,
    note_proposal,
    open_all,
    table_text,
)

_OPENING = """\
# Everything in this file counts as public. Take levels and bounds from a codebook or from
# common knowledge, never from the rows. Remove the # from a line to use it.
version = 2
# name = "customers"    # the data set's name in the privacy ledger
# drop = []             # columns to leave out

[privacy]
# epsilon = {privacy.epsilon:g}
# delta = {privacy.delta:g}
{unit}
[tolerances]
# tv = {limits.tv:g}         # worst column: the share of rows in the wrong bin or level
# w1 = {limits.w1:g}        # worst ordered column: the mean shift, in standard deviations
# pair_tv = {limits.pair_tv:g}    # worst pair of columns
# mmd = {limits.mmd:g}       # all columns together
# impossible = {limits.impossible:g}  # worst share of rows that lie where real rows hardly do
# ties = {limits.ties:g}       # largest change in a correlation
# covg = {limits.covg:g}       # least share of real rows whose level or bin is reached

[structure]
# find = true           # sums, orders, lookups and grids are found in the rows, and kept
# off = []              # findings to leave alone, or columns that none may involve

[rules]
# checks = ["start <= end"]
"""
_ANALYSES = """\
# [[analyses]]          # what the recipient will ask: it steers the rows, and is checked
# name = "pay"
# formula = "log(pay) ~ age + sex"    # or mean, share or total, each with an optional by
"""
_ROW_UNIT = '# unit = "row"          # or the column that identifies a person\n'
_COLUMN_UNIT = 'unit = {}    # it seems to identify a person; write "row" if no one has two rows\n'
_ORDER = "order = {}    # it seems to put each person's rows in sequence\n"


def starter_spec(
    real: TableLike, spec: SpecLike = None, *, table: TableNames = None, public: TableNames = None
) -> str:
    """TOML for one table or for several. Of `spec`, it takes how the files are to be read.

    A database's declared keys are written as they are, and proposed only if it has none.
    """
    spec, declared = load_spec(spec), {}
    stored = picked_tables(real, spec, table, public)
    if len(stored) == 1:
        spec = spec.overridden("input", table=next(iter(stored.values())).name)
    elif stored:
        if any(each.references for each in stored.values()):
            declared = as_proposed(with_catalogue(real, spec, table, public).tables)
        real = {name: found for name, (_, found) in find_tables(real, stored).items()}
    unit, sections = "", _several_tables(real, spec, declared)
    if not sections:
        # Opened as for a private run, where no cell can be mistaken for a column's name.
        source = open_table(real, spec, strict=True)
        unit = _unit_and_order(source)
        sections = [_ANALYSES, *(_column("", *each) for each in source.types.items())]
    opening = [_OPENING.format(privacy=PrivacySpec(), limits=Tolerances(), unit=unit)]
    if reading := spec.input.model_dump(exclude_defaults=True):
        settings = "".join(f"{key} = {toml_value(value)}\n" for key, value in reading.items())
        opening.append(f"[input]\n{settings}")
    return given_name("\n".join([*opening, *sections]))


def _unit_and_order(source: Source) -> str:
    named = next((name for name in source.names if hint_of(name).of == "person"), None)
    try:
        table = KeyedTable.of("", source)
    except InputError:  # Reading its rows may need the very spec that is being written.
        return _ROW_UNIT if named is None else _COLUMN_UNIT.format(toml_value(named))
    found = person_key(table.sample, table.sample.height / max(table.rows, 1))
    if (person := found[0] if found else named) is None:
        return _ROW_UNIT
    order = find_order(table, [person], ()) if person in table.distinct else None
    return _COLUMN_UNIT.format(toml_value(person)) + _ORDER.format(toml_value(order)) * bool(order)


def _several_tables(real: TableLike, spec: Spec, declared: dict[str, ProposedTable]) -> list[str]:
    """Empty for one table. A workbook whose sheets have no links is one, with notes beside it."""
    if not may_be_several(real, spec):
        return []
    sources = open_all(real, spec)
    proposed = declared or propose_tables({n: KeyedTable.of(n, s) for n, s in sources.items()})
    if not (proposed or is_workbook(real)):
        raise InputError(
            "No table was found to refer to another. Name one table, or write their `key` and "
            "`references` under [tables.NAME] in a spec yourself."
        )
    if proposed:
        note_proposal(proposed)
    sections = [_ANALYSES] * bool(proposed)
    sections += [table_text(name, each) for name, each in proposed.items()]
    for name, each in proposed.items():
        table = each.spec
        keys = {*(table.key or ()), *table.drop}.union(*table.references.values()) - {table.order}
        if name in sources and not (table.public or each.role in LEFT_OUT):
            own = sources[name].types.items()
            sections += [_column(name, column, kind) for column, kind in own if column not in keys]
    return sections


def _column(table: str, name: str, stored: ColumnType | None) -> str:
    lines = [heading(table, "columns", name)]
    if stored is None:
        lines.append(
            '# type = "text"         # or integer, float, decimal, boolean, date, datetime'
        )
    else:
        lines.append(f"# Stored as {stored.kind}.")
    if (kind := hint_of(name).kind) and (stored is None or stored.kind in ("text", "integer")):
        lines.append(f'# placeholder = "{kind}"  # made-up values, or false to model it')
    if stored is None or stored.kind == "text":
        lines.append('# levels = ["a", "b"]   # rare levels are pooled unless they are declared')
    if stored is None or stored.is_ordered:
        is_dated = stored is not None and stored.kind in ("date", "datetime")
        lines.append("# bounds = [2000-01-01, 2030-12-31]" if is_dated else "# bounds = [0, 100]")
    return "\n".join(lines) + "\n"
