"""`[privacy]`: the budget of one run, and whom it protects."""

from typing import Annotated, Literal

from pydantic import Field

from synthgate.spec.section import ColumnName, Section


class PrivacySpec(Section):
    epsilon: Annotated[float, Field(ge=0.01, le=1_000)] = 3.0
    delta: Annotated[float, Field(ge=1e-100, le=1e-2)] = 1e-9
    unit: ColumnName | None = None
    """The column that identifies a person or account, or `row` if each row is one."""
    unit_spelling: Literal["exact", "loose"] | None = None
    """Whether `a7` and `A7`, or `007` and `7`, are two units or one. Needed only if both occur."""
    drop_rows_without_unit: bool = False
    max_rows: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Rows kept per unit. The noise grows in proportion."""

    @property
    def unit_column(self) -> str | None:
        return None if self.unit == "row" else self.unit
