"""Everything that decides a synthetic row."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Self

import polars as pl
from pydantic import Field, ValidationInfo

from synthgate.codec.stored import stored_as
from synthgate.column_names import given_name
from synthgate.data.schema import Placeholder
from synthgate.data.types import ColumnType
from synthgate.expressions.clauses import clauses_of
from synthgate.expressions.typecheck import parse_condition
from synthgate.generators.events.process import ArrivalProcess
from synthgate.generators.interface import NamedGenerator
from synthgate.reweighting.adjustment import Adjustment
from synthgate.rules.repairs import Repair
from synthgate.rules.ruleset import Rules
from synthgate.rules.tuples import AllowedTuples, as_texts, from_texts
from synthgate.spec.section import ColumnName


@dataclass(frozen=True)
class _StoredAllowed:
    rule: str
    columns: dict[ColumnName, list[str | None]]
    is_learnt: bool

    @classmethod
    def of(cls, allowed: AllowedTuples) -> Self:
        columns = {values.name: as_texts(values).to_list() for values in allowed.table}
        return cls(given_name(allowed.rule), columns, allowed.is_learnt)

    def parse(self, types: Mapping[str, ColumnType]) -> AllowedTuples:
        columns = {name: from_texts(texts, types[name]) for name, texts in self.columns.items()}
        return AllowedTuples(self.rule, pl.DataFrame(columns), self.is_learnt)


@dataclass(frozen=True)
class _StoredRules:
    """Rules as text, which is read against the recipe's types."""

    checks: list[str]
    allowed: list[_StoredAllowed]
    unique: tuple[tuple[ColumnName, ...], ...]

    @classmethod
    def of(cls, rules: Rules) -> Self:
        allowed = list(map(_StoredAllowed.of, rules.allowed))
        return cls(list(map(given_name, rules.checks)), allowed, rules.unique)

    def parse(self, info: ValidationInfo) -> Rules:
        types = info.data["types"]
        checks = {text: parse_condition(text, types) for text in self.checks}
        return Rules(types, checks, tuple(each.parse(types) for each in self.allowed), self.unique)


_NOT_STORED = stored_as(None, lambda _: None, lambda _: None)


@dataclass(frozen=True, repr=False)
class Recipe:
    types: Mapping[ColumnName, ColumnType]
    generator: NamedGenerator
    placeholders: Mapping[ColumnName, Placeholder]
    """The columns that the generator does not make."""
    rules: Annotated[Rules, stored_as(_StoredRules, _StoredRules.of, _StoredRules.parse)]
    repair_targets: Mapping[int, tuple[ColumnName, ...]]
    """For clauses of the checks, by number, the columns changed to make them hold."""
    time_column: ColumnName | None
    arrivals: ArrivalProcess | None
    adjustment: Annotated[Adjustment | None, _NOT_STORED, Field(exclude=True)] = field(
        default=None, kw_only=True
    )
    """A remedy for one release."""

    @property
    def repairs(self) -> list[Repair]:
        clauses = clauses_of(self.rules.checks)
        return [Repair(clauses[number], names) for number, names in self.repair_targets.items()]
