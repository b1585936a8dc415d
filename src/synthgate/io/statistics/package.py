"""How one statistics package differs from the others."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import polars as pl

from synthgate.data.variables import LabelledValue
from synthgate.errors import InputError

TimeKind = Literal["date", "datetime", "duration"]


@dataclass(frozen=True)
class StoredColumn:
    """A column as a package holds it."""

    name: str
    values: pl.Series
    """Strings, or numbers."""
    letters: pl.Series | None = None
    """Where a number is null, the letter of a code such as `.a`."""
    label: str | None = None
    format: str | None = None
    labelled: tuple[LabelledValue, ...] = ()
    decimals: int | None = None

    @property
    def value_labels(self) -> dict[Any, str]:
        cast = int if self.values.dtype.is_integer() else float
        return {
            each.value if isinstance(each.value, str) else cast(each.value): each.label
            for each in self.labelled
            if each.label
        }


@dataclass(frozen=True, kw_only=True)
class Package:
    name: str
    parsers: Mapping[str, str]
    """ReadStat's name for the format of each extension."""
    epoch: date
    seconds: Mapping[TimeKind, float]
    """In the unit that each kind of time is counted in."""
    time_formats: Mapping[TimeKind, str]
    """For a column that brings none."""
    time_patterns: Mapping[TimeKind, str]
    """The display formats of each kind, less their widths. The first that matches decides."""
    kept_format: Callable[[str], str | None]
    """What is carried of a display format that is not one of times."""
    has_letters: bool
    """Whether missing-value codes are letters, and not numbers that are declared so."""
    save: Callable[[list[StoredColumn], Path], None]
    written_at: tuple[bytes, bytes]
    """A pattern for the time of writing in a file's header, and what replaces it."""
    is_cut_short: Callable[[bytes], bool] = lambda _contents: False
    """Tells of a lost end that ReadStat would not notice."""

    def kind_of(self, shown: str) -> TimeKind | None:
        """What the numbers of a display format stand for."""
        patterns = self.time_patterns.items()
        return next((kind for kind, p in patterns if re.fullmatch(rf"({p})[\d.]*", shown)), None)

    @property
    def epoch_seconds(self) -> float:
        return (self.epoch - date(1970, 1, 1)).total_seconds()


def library() -> ModuleType:
    try:
        import pyreadstat
    except ImportError:
        raise InputError(
            "Stata, SPSS and SAS files need pyreadstat; install synthgate with its stats extra, "
            "as in pip install '.[stats]'."
        ) from None
    module: ModuleType = pyreadstat
    return module


def shared_arguments(columns: list[StoredColumn]) -> dict[str, Any]:
    """Those that all of pyreadstat's writers take."""
    return {
        "column_labels": [each.label for each in columns],
        "variable_format": {each.name: each.format for each in columns if each.format},
    }
