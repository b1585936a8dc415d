"""`[tables.NAME]`: one of several related tables."""

from typing import Annotated

from pydantic import Field

from synthgate.spec.sections import ColumnName, ColumnSpec, InputSpec, Names, RulesSpec, Section

TABLE_NAME = r"[^\W_][\w -]{0,99}"
"""It becomes the name of a file, and stands before a dot in the name of a parent's column."""
TableName = Annotated[str, Field(pattern=f"^{TABLE_NAME}$")]


class TableSpec(Section):
    key: Names | None = None
    references: dict[TableName, Names] = {}
    """By the other table, the columns of this one that hold its key."""
    order: ColumnName | None = None
    """The column that puts the rows of one parent in sequence."""
    public: bool = False
    """Whether it is copied as it is."""
    drop: tuple[ColumnName, ...] = ()
    input: InputSpec | None = None
    columns: dict[ColumnName, ColumnSpec] = {}
    rules: RulesSpec = RulesSpec()
