"""Checking what a spec says of related tables against their columns. It reads no row."""

from collections.abc import Collection, Mapping

from synthgate.data.joining import row_of, rows_of
from synthgate.data.layout import Layout, Links
from synthgate.data.source import Source
from synthgate.errors import InputError, suggestion
from synthgate.spec import Spec
from synthgate.spec.sections import RulesSpec, columns_named


def kept_columns(name: str, source: Source, spec: Spec) -> list[str]:
    dropped = {*spec.tables[name].drop, *(column.removeprefix(f"{name}.") for column in spec.drop)}
    return [column for column in source.names if column not in dropped]


def entry_for(table: str, entry: str, tables: Collection[str], own: Collection[str]) -> str | None:
    """An entry of `structure.off` without its table's name, if it is about this table."""
    for other in tables:
        for prefix in filter(entry.startswith, (f"{other}: ", f"{other}.")):
            if other != table:
                return None
            entry = entry.removeprefix(prefix)
    return entry if columns_named(entry, own) else None


def check_tables(layout: Layout, sources: Mapping[str, Source], spec: Spec) -> None:
    privacy, rules, root = spec.privacy, spec.rules, layout.root
    for setting in spec.needing_single_rows:
        raise InputError(
            f"{setting} works on single rows, so it cannot go with [tables]: take it out of the "
            "spec."
        )
    if privacy.order or (privacy.unit_column and (privacy.unit,) != layout.tables[root].key):
        raise InputError(
            f"With [tables], a person is a row of {root} and each table has its own `order`: leave "
            "out --unit and --order."
        )
    if rules.model_copy(update={"checks": ()}) != RulesSpec():
        raise InputError(
            "With [tables], only `checks` may stand under [rules]: move the others to "
            "[tables.NAME.rules]."
        )
    _check_names(layout, sources, spec)
    for name in layout.tables:
        kept = kept_columns(name, sources[name], spec)
        _check_table(name, layout, kept)
        _check_rules(name, layout.tables[name], spec.tables[name].rules)
        for column in kept if layout.tables[name].is_public else ():
            if (said := spec.column(column, name)).placeholder or said.prefix:
                raise InputError(
                    f"The public table {name} is copied as it is, so {column!r} would go out in "
                    f"spite of its placeholder or prefix. Leave it out with --drop {name}.{column}"
                    ", or declare that only under a private table's [tables.NAME.columns]."
                )


def _check_names(layout: Layout, sources: Mapping[str, Source], spec: Spec) -> None:
    every = {
        form for name, each in sources.items() for c in each.names for form in (c, f"{name}.{c}")
    }
    plain = {c for each in sources.values() for c in each.names}
    places = [
        ("--drop", spec.drop, every),
        ("[columns]", spec.columns, plain),
        ("[tolerances.columns]", spec.tolerances.columns, plain),
    ]
    places += [("A stratum", (*spec.evaluation.strata, *spec.tolerances.strata), plain)]
    for place, names, known in places:
        for column in (column for column in names if column not in known):
            raise InputError(f"{place} names no column {column!r}.{suggestion(column, known)}")
    kept = {name: kept_columns(name, sources[name], spec) for name in layout.tables}
    needed = [spec.generator.target, spec.evaluation.target, spec.evaluation.cluster]
    needed += [*spec.tolerances.columns, *spec.evaluation.strata, *spec.tolerances.strata]
    for column in {*filter(None, needed)}.difference(*(kept[name] for name in layout.private)):
        raise InputError(
            f"The spec needs the column {column!r}, which is dropped or in no private table."
        )
    for entry in spec.structure.off:
        if not any(entry_for(n, entry, kept, sources[n].names) for n in layout.private):
            raise InputError(
                f"{entry!r} in structure.off is no column and no finding of a private table."
                + suggestion(entry, every)
            )


def _check_table(name: str, layout: Layout, kept: list[str]) -> None:
    links = layout.tables[name]
    for column in (*links.key, *links.linking, *filter(None, [links.order])):
        if column not in kept:
            raise InputError(
                f"The column {column!r} is a key or the order of {name}, so it cannot be dropped."
            )
    if links.order in links.linking or (links.order and links.order == links.fresh_key):
        raise InputError(
            f"The `order` of {name} is a key, whose values are not learnt: name a time or a "
            "counter, or none."
        )
    made = {f(other) for other in layout.tables for f in (row_of, rows_of)}
    for column in kept:
        if column in made or column.partition(".")[0] in layout.tables.keys() - {column}:
            raise InputError(
                f"The column {column!r} of {name} could be taken for another table's: rename it."
            )
    for key in links.lookups:
        for source in filter(None, (layout.source_of(name, column) for column in key.columns)):
            if source[1] == layout.tables[source[0]].fresh_key:
                raise InputError(
                    f"The public table {key.table} holds keys of the private {source[0]}, which it "
                    "would publish. Take `public` off it."
                )


def _check_rules(name: str, links: Links, rules: RulesSpec) -> None:
    if links.is_public and rules != RulesSpec():
        raise InputError(f"The public table {name} is copied as it is, so it can have no rules.")
    if links.parent and (rules.combinations or rules.foreign_keys):
        raise InputError(
            f"The rules of {name} cannot have combinations or foreign keys: reference a public "
            "table of the allowed values."
        )
    for key in rules.unique:
        if links.parent and key[1:] and not {*links.parent.columns} <= {*key}:
            raise InputError(
                f"In {name}, the unique columns {list(key)} must be a single one, or include the "
                "reference to its parent."
            )
