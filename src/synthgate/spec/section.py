"""What every table of a spec has in common."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, model_validator

from synthgate.column_names import given_name, safe_name
from synthgate.errors import suggestion

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
ColumnName = Annotated[str, AfterValidator(safe_name), PlainSerializer(given_name)]
"""A column's name in a spec or a stored format."""


class Section(BaseModel):
    """An immutable table of settings, in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            for key in table:
                if key not in cls.model_fields:
                    raise ValueError(
                        f"unknown key {key!r}.{suggestion(str(key), cls.model_fields)}"
                    )
        return table
