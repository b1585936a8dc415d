"""`dictionary.json`: what each column holds, from the synthetic rows and the spec alone.

It is no part of the manifest, which also goes out when the rows do not.
"""

import polars as pl

from synthgate.artifacts.findings import Record
from synthgate.data.parsing import companions
from synthgate.data.schema import Table
from synthgate.data.types import without_infinities
from synthgate.gate.digits import number
from synthgate.spec import Spec

# As many as a page can show.
_LEVELS, _LISTED_NUMBERS, _DIGITS = 50, 12, 6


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


class Dictionary(Record):
    rows: int
    """How many synthetic rows it describes: a sample, if there are too many to hold."""
    weights: str | None
    """The column of survey weights, which every estimate must use."""
    columns: list[Entry]

    @classmethod
    def of(cls, rows: pl.DataFrame, table: Table, spec: Spec, weights: str | None) -> "Dictionary":
        coded = companions(table.types)
        words = {column: rows[companion] for companion, column in coded.items()}
        columns = [
            _entry(rows[name], words.get(name), table, spec)
            for name in table.types
            if name not in coded
        ]
        weights = weights if weights in table.types else None
        return cls(rows=rows.height, weights=weights, columns=columns).with_given_names()


def _entry(values: pl.Series, words: pl.Series | None, table: Table, spec: Spec) -> Entry:
    name, stored = values.name, table.types[values.name]
    entry = Entry(
        name=name,
        type=stored.kind,
        unit=spec.column(name).unit,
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
