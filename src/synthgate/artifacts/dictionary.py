"""`dictionary.json`: what each column holds, from the synthetic rows and the spec alone.

It is no part of the manifest, which also goes out when the rows do not.
"""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from synthgate.artifacts.findings import Record
from synthgate.data.layout import Layout
from synthgate.data.parsing import companions, merge_codes
from synthgate.data.schema import Table
from synthgate.data.types import Types, without_infinities
from synthgate.gate.digits import number
from synthgate.spec import Spec

# As many as a page can show.
_LEVELS, _LISTED_NUMBERS, _DIGITS = 50, 12, 6
_EXAMPLES, _EXAMPLE_ROWS = (0.5, 0.7, 0.9), 8


class Entry(Record):
    name: str
    type: str
    unit: str | None
    is_made_up: bool
    nulls: float
    """The share of rows with neither a value nor a code."""
    distinct: int = 0
    levels: tuple[str, ...] = ()
    """The commonest of a text, or all of a number that has few, as the file spells them."""
    range: tuple[str, str] | None = None
    codes: tuple[str, ...] = ()
    """The words that stand among its numbers or dates."""
    table: str = ""
    """Empty if there is only one."""
    joins: str | None = None
    """The table whose key it holds."""
    is_key: bool = False
    """Whether it helps to tell this table's rows apart, or in one table its people."""


class Excerpt(Record):
    """One synthetic person's first rows in one table."""

    table: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str | None, ...], ...]
    more_rows: int


class Dictionary(Record):
    rows: int
    """How many synthetic rows it describes: a sample, if there are too many to hold."""
    weights: str | None
    """The column of survey weights, which every estimate must use."""
    columns: list[Entry]
    examples: Sequence[Sequence[Excerpt]] = ()
    """A few synthetic people, if rows belong together."""

    @classmethod
    def of(cls, rows: pl.DataFrame, table: Table, spec: Spec, weights: str | None) -> "Dictionary":
        columns, examples = _entries(rows, table, spec), []
        if spec.keeps_histories and (unit := table.unit) in rows.columns:
            columns = [each.model_copy(update={"is_key": each.name == unit}) for each in columns]
            people = _typical(rows[str(unit)].to_frame())
            examples = [[_excerpt("", _matching(rows, each), table.types)] for each in people]
        weights = weights if weights in table.types else None
        found = cls(rows=rows.height, weights=weights, columns=columns, examples=examples)
        return found.with_given_names()

    @classmethod
    def of_related(
        cls,
        layout: Layout,
        rows: Mapping[str, pl.DataFrame],
        tables: Mapping[str, Table],
        spec: Spec,
    ) -> "Dictionary":
        """The private tables' rows are those of the same people."""
        columns = []
        for name in (*layout.private, *layout.public):
            links = layout.tables[name]
            joins = {c: key.table for key in reversed(links.foreign_keys) for c in key.columns}
            for entry in _entries(rows[name], tables[name], spec, name):
                facts: dict[str, object] = {"joins": joins.get(entry.name)}
                facts["is_key"] = entry.name in links.key
                source = layout.source_of(name, entry.name)
                if source and source[1] in tables[source[0]].placeholders:
                    facts |= {"is_made_up": True, "distinct": 0, "levels": (), "range": None}
                columns.append(entry.model_copy(update=facts))
        examples = [
            [_excerpt(name, own, tables[name].types) for name, own in person.items()]
            for person in _people(layout, rows)
        ]
        found = cls(rows=rows[layout.root].height, weights=None, columns=columns, examples=examples)
        return found.with_given_names()


def _people(layout: Layout, rows: Mapping[str, pl.DataFrame]) -> Iterator[dict[str, pl.DataFrame]]:
    """Each one's rows in every private table."""
    root, key = layout.root, layout.tables[layout.root].key
    for child in layout.children_of(root)[:1]:
        named = layout.tables[child].private_keys[0].columns
        for each in _typical(_as_key(rows[child], named, key)):
            person = {root: _matching(rows[root], each)}
            for name in layout.private[1:]:
                parent = layout.tables[name].private_keys[0]
                keys = _as_key(
                    person[parent.table], layout.tables[parent.table].key, parent.columns
                )
                person[name] = _matching(rows[name], keys)
            yield person


def _as_key(rows: pl.DataFrame, columns: Sequence[str], names: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame({name: rows[own] for own, name in zip(columns, names, strict=True)})


def _typical(owners: pl.DataFrame) -> list[pl.DataFrame]:
    """The keys of a few people, from the middling number of rows up."""
    counts = owners.drop_nulls().to_struct("key").value_counts().sort("count", "key")
    places = {int(share * counts.height) for share in _EXAMPLES if counts.height}
    return [counts["key"].slice(place, 1).struct.unnest() for place in sorted(places)]


def _matching(rows: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
    return rows.join(keys, keys.columns, "semi", maintain_order="left")


def _excerpt(table: str, rows: pl.DataFrame, types: Types) -> Excerpt:
    shown, coded = merge_codes(rows.head(_EXAMPLE_ROWS), types), companions(types).values()
    cells = pl.DataFrame(c if c.name in coded else types[c.name].spell(c) for c in shown)
    more = rows.height - shown.height
    return Excerpt(
        table=table, columns=tuple(cells.columns), rows=tuple(cells.rows()), more_rows=more
    )


def _entries(rows: pl.DataFrame, table: Table, spec: Spec, name: str = "") -> list[Entry]:
    coded = companions(table.types)
    words = {column: rows[companion] for companion, column in coded.items()}
    return [
        _entry(rows[column], words.get(column), table, spec.column(column, name).unit, name)
        for column in table.types
        if column not in coded
    ]


def _entry(
    values: pl.Series, words: pl.Series | None, table: Table, unit: str | None, within: str
) -> Entry:
    name, stored = values.name, table.types[values.name]
    entry = Entry(
        name=name,
        type=stored.kind,
        unit=unit,
        table=within,
        is_made_up=name in table.placeholders,
        nulls=(values if words is None else words).null_count() / max(len(values), 1),
        codes=() if words is None else tuple(c for c in stored.codes if (words == c).any()),
    )
    if entry.is_made_up:
        return entry
    counts = without_infinities(values).drop_nulls().alias("value").value_counts()
    found: dict[str, object] = {"distinct": counts.height}
    if not stored.is_ordered:
        commonest = counts.sort("count", "value", descending=[True, False])["value"]
        found["levels"] = tuple(stored.spell(commonest.head(_LEVELS)))
    elif counts.height:
        ordered = counts["value"].sort()
        ends = ordered.gather([0, counts.height - 1])
        is_continuous = stored.kind == "float" and not stored.step
        found["range"] = tuple(
            [number(x, _DIGITS) for x in ends] if is_continuous else stored.spell(ends)
        )
        if counts.height <= _LISTED_NUMBERS:
            found["levels"] = tuple(stored.spell(ordered))
    return entry.model_copy(update=found)
