"""A relation between columns, as a change of variables.

Rejecting the rows that break a relation would bend the distribution. So a generator learns what
the relation leaves open of a column, such as the gap to another, or nothing if it is derived.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar

import numpy as np
import polars as pl
from pydantic import SerializationInfo, ValidationInfo

from synthgate.codec.stored import adapter, dump_fields, stored_as
from synthgate.column_names import given_name
from synthgate.data.schema import Column
from synthgate.data.types import Types
from synthgate.expressions.regions import Regions
from synthgate.spec.sections import ColumnName

_KINDS = {
    "equation": "numbers.equation:Equation",
    "order": "numbers.order:Order",
    "lookup": "categories.lookup:Lookup",
    "calendar": "categories.calendar:CalendarNumber",
    "one-hot": "categories.one_hot:OneHot",
    "placement": "categories.placement:Placement",
    "grouping": "categories.grouping:Grouping",
}


@dataclass(frozen=True)
class Finding:
    """Something that the real rows obey, and that the synthetic rows are made to obey."""

    rule: str
    """In the language of rules."""
    columns: tuple[ColumnName, ...]
    share: float = 1.0
    """Of the rows that it applies to. It is 1 unless exceptions stand out from the noise."""
    is_check: bool = True
    """Whether `rule` is a condition on a row. If not, it says in words what is kept."""

    def with_given_names(self) -> "Finding":
        return replace(
            self, rule=given_name(self.rule), columns=tuple(map(given_name, self.columns))
        )

    def __str__(self) -> str:
        return self.rule if self.share == 1 else f"{self.rule} (in {self.share:.1%} of rows)"


@dataclass(frozen=True, kw_only=True)
class Relation(ABC):
    """The model file holds a subclass's fields."""

    kind: ClassVar[str]
    """Its name in a model file."""

    column: ColumnName
    """The one that it rewrites, and under whose name a generator learns any remainder."""
    inputs: tuple[ColumnName, ...]

    @property
    def outputs(self) -> tuple[str, ...]:
        """All the columns that it rewrites."""
        return (self.column,)

    @property
    def is_repair(self) -> bool:
        """Whether a generator learns the outputs as they are, and `backward` only corrects them."""
        return False

    @abstractmethod
    def findings(self, types: Types) -> list[Finding]: ...

    def remainder(self) -> Column | None:
        """What a generator learns in the outputs' place, if anything is left."""
        return None

    def forward(self, frame: pl.DataFrame, types: Types) -> pl.Series:
        """The remainder of each real row, from that row alone. No value may make it raise."""
        raise NotImplementedError

    @abstractmethod
    def backward(self, frame: pl.DataFrame, types: Types, rng: np.random.Generator) -> pl.DataFrame:
        """The rows with its outputs, less any that no values could complete."""

    def enclosing(self, within: Regions, types: Types) -> Regions:
        """Regions of its inputs and its remainder, outside which no row ends up `within`."""
        return {}

    def implied(self, types: Types) -> list[str]:
        """Checks that its inputs and its remainder obey, which a generator is told of."""
        return []


def in_drawing_order(relations: Sequence[Relation]) -> list[Relation]:
    """Each after those that make its inputs. Raises CycleError if there is no such order."""
    makers = {name: n for n, each in enumerate(relations) for name in each.outputs}
    needs = {
        n: [makers[name] for name in each.inputs if name in makers]
        for n, each in enumerate(relations)
    }
    return [relations[n] for n in TopologicalSorter(needs).static_order()]


def _dump(relation: Relation, info: SerializationInfo[Any]) -> dict[str, Any]:
    return {"kind": relation.kind, **dump_fields(relation, info)}


def _load(fields: dict[str, Any], info: ValidationInfo[Any]) -> Any:
    kind = resolve_name(f"{__package__}.{_KINDS[fields['kind']]}")
    return adapter(kind).validate_python(fields, context=info.context)


StoredRelation = Annotated[Relation, stored_as(dict[str, Any], _dump, _load)]
