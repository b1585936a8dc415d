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
from synthgate.expressions.typecheck import parse_condition
from synthgate.generators.events.process import ArrivalProcess
from synthgate.generators.interface import NamedGenerator
from synthgate.reweighting.adjustment import Adjustment
from synthgate.reweighting.calibration import Calibration
from synthgate.reweighting.people import PeopleCalibration
from synthgate.rules.repairs import Repair, clauses_of
from synthgate.rules.ruleset import AllowedTuples, Rules, as_texts, from_texts
from synthgate.spec.sections import ColumnName


@dataclass(frozen=True)
class _StoredAllowed:
    rule: str
    columns: dict[ColumnName, list[str | None]]
    is_learnt: bool


@dataclass(frozen=True)
class _StoredRules:
    """Rules as text, which is read against the recipe's types."""

    checks: list[str]
    allowed: list[_StoredAllowed]
    unique: tuple[tuple[ColumnName, ...], ...]

    @classmethod
    def of(cls, rules: Rules) -> Self:
        allowed = []
        for each in rules.allowed:
            columns = {values.name: as_texts(values).to_list() for values in each.table}
            allowed.append(_StoredAllowed(given_name(each.rule), columns, each.is_learnt))
        return cls(list(map(given_name, rules.checks)), allowed, rules.unique)

    def parse(self, info: ValidationInfo) -> Rules:
        types, allowed = info.data["types"], []
        for each in self.allowed:
            columns = {name: from_texts(texts, types[name]) for name, texts in each.columns.items()}
            allowed.append(AllowedTuples(each.rule, pl.DataFrame(columns), each.is_learnt))
        checks = {text: parse_condition(text, types) for text in self.checks}
        return Rules(types, checks, tuple(allowed), self.unique)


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
    calibration: Calibration | None = field(default=None, kw_only=True)
    """To the declared analyses and the survey weights."""
    people_calibration: PeopleCalibration | None = field(default=None, kw_only=True)
    """In its place, where a person's rows are kept together."""
    adjustment: Annotated[Adjustment | None, _NOT_STORED, Field(exclude=True)] = field(
        default=None, kw_only=True
    )
    """A remedy for one release."""

    @property
    def repairs(self) -> list[Repair]:
        clauses = clauses_of(self.rules.checks)
        return [Repair(clauses[number], names) for number, names in self.repair_targets.items()]
