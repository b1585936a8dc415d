"""Writing names and values into an expression, so that they stay names and values."""

import re

from synthgate.column_names import given_name
from synthgate.data.types import ColumnType


def name_text(name: str) -> str:
    return '"' + given_name(name).replace('"', '""') + '"'


def value_text(value: object, column_type: ColumnType) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if column_type.dtype.is_numeric() and re.fullmatch(r"-?[0-9.]+(e[+-]?[0-9]+)?", text):
        return text
    return "'" + text.replace("'", "''") + "'"
