"""What a result is about. Users read these, so they hold columns' names as those were given."""

from dataclasses import dataclass, replace
from typing import Literal

from synthgate.column_names import given_name
from synthgate.data.schema import ONLY_TABLE


@dataclass(frozen=True)
class Stratum:
    """The rows in one level or bin of a column."""

    column: str
    level: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "column", given_name(self.column))

    def __str__(self) -> str:
        return f"{self.column} = {self.level}"


ViewKind = Literal[
    "value",
    "lost",
    "decimals",
    "digits",
    "grid",
    "calendar",
    "before",
    "below",
    "gap",
    "sum",
    "product",
    "lookup",
    "pair",
    "nulls",
    "tie",
    "tie gone",
]


@dataclass(frozen=True)
class View:
    """What a metric looked at in a target's columns. It holds no value from any row.

    In `before` and `below` the first column is the smaller; in a formula it is the result.
    """

    kind: ViewKind
    weight: float = 1.0
    """How many times its share or its change of correlation counts."""
    parts: tuple[str, ...] = ()
    """For each column, the part of a date or time that was taken, such as `weekday`."""


@dataclass(frozen=True)
class Target:
    """A column, a pair, or with no columns whole rows; among all rows or those of a stratum."""

    columns: tuple[str, ...] = ()
    stratum: Stratum | None = None
    table: str = ONLY_TABLE
    view: View | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", tuple(map(given_name, self.columns)))

    def within(self, stratum: Stratum | None) -> "Target":
        return replace(self, stratum=stratum)

    def __str__(self) -> str:
        """For people to read. No code takes it apart again."""
        columns = " × ".join(self.columns)
        label = " where ".join(str(part) for part in (columns, self.stratum) if part)
        return ": ".join(filter(None, [self.table, label]))
