"""`[rules]`: what must hold in every synthetic row."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from synthgate.spec.columns import Value
from synthgate.spec.section import ColumnName, Section


def _listed(names: Any) -> Any:
    return [names] if isinstance(names, str) else names


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError(f"{list(names)} names a column twice.")
    return names


Names = Annotated[
    tuple[ColumnName, ...], Field(min_length=1), BeforeValidator(_listed), AfterValidator(_distinct)
]
"""One column's name, or a list of several."""


class CombinationSpec(Section):
    columns: Names
    values: Annotated[tuple[tuple[Value, ...], ...], Field(min_length=1)] | None = None
    """The combinations allowed. Left out, they are those common enough in the real rows."""

    @model_validator(mode="after")
    def _check_widths(self) -> Self:
        for row in self.values or ():
            if len(row) != len(self.columns):
                raise ValueError(f"{list(row)} needs one value for each of {list(self.columns)}.")
        return self


class ForeignKeySpec(Section):
    columns: Names
    table: str
    """The path of the parent table. Its keys count as public."""
    references: Names | None = None
    """The parent's columns, if their names differ."""

    @model_validator(mode="after")
    def _check_widths(self) -> Self:
        if self.references and len(self.references) != len(self.columns):
            raise ValueError(f"references needs one name for each of {list(self.columns)}.")
        return self


class RulesSpec(Section):
    checks: tuple[str, ...] = ()
    """Expressions such as `start <= end` or `if status == 'paid' then fee is null`."""
    unique: tuple[Names, ...] = ()
    combinations: tuple[CombinationSpec, ...] = ()
    foreign_keys: tuple[ForeignKeySpec, ...] = ()
