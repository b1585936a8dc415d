"""A user's table under the bootstrap: taking its rows without changing what kind of table it is."""

import inspect
import math
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from synthgate.column_names import with_safe_names
from synthgate.data.arguments import float_array, one_number
from synthgate.data.types import Floats, is_ordered, to_numbers
from synthgate.discovery.types.reading import read_table
from synthgate.errors import InputError, suggestion
from synthgate.uncertainty.resampling import Indices, in_proportion

Statistic = Callable[..., Any]


@dataclass(frozen=True)
class UserTable:
    table: Any

    @classmethod
    def of(cls, table: Any) -> "UserTable":
        if isinstance(table, str | os.PathLike | pl.LazyFrame):
            table = read_table(table)
        elif not isinstance(table, pl.DataFrame | pl.Series) and not hasattr(table, "take"):
            table = np.asarray(table)
        if getattr(table, "shape", None) == () or 0 in getattr(table, "shape", [len(table)]):
            raise InputError("There are no rows to resample; give a table or an array of rows.")
        return cls(table)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def is_table(self) -> bool:
        """Whether it has named columns, unlike an array or a series."""
        return hasattr(type(self.table), "columns")

    def take(self, rows: Indices) -> Any:
        if isinstance(self.table, pl.DataFrame | pl.Series):
            return self.table[rows]
        if isinstance(self.table, np.ndarray):
            return self.table.take(rows, axis=0)
        taken = self.table.take(rows)
        # Repeated labels would make pandas multiply rows when it aligns two columns.
        return taken.reset_index(drop=True) if hasattr(taken, "reset_index") else taken

    def column(self, given: Any, role: str) -> Any:
        """The values of the column that `given` names, or else `given` itself."""
        if not isinstance(given, str):
            return given
        names = getattr(self.table, "column_names", getattr(self.table, "columns", ()))
        if given not in names:
            hint = suggestion(given, map(str, names))
            raise InputError(f"{role} names {given!r}, which is not a column.{hint}")
        return self.table[given]

    def codes(self, given: Any, role: str) -> Indices | None:
        """Labels as codes from 0, with a missing label as a group of its own."""
        if given is None:
            return None
        labels = pl.Series(role, self.column(given, role), strict=False)
        if len(labels) != len(self):
            raise InputError(
                f"There are {len(labels)} labels in {role} for {len(self)} rows; give one per row."
            )
        ranks = labels.cast(pl.String).rank("dense").fill_null(0).to_numpy()
        return np.unique(ranks, return_inverse=True)[1]

    def numbers(self) -> Floats:
        """The ordered and boolean columns side by side."""
        if not self.is_table:
            return float_array(self.table, "The series")
        columns = [
            to_numbers(column)
            for column in with_safe_names(read_table(self.table))
            if is_ordered(column) or column.dtype == pl.Boolean
        ]
        if not columns:
            raise InputError("A block length needs a column of numbers; give block a length.")
        return np.column_stack(columns)


@dataclass(frozen=True)
class RowStatistic:
    """A user's statistic of chosen rows, with their weights if there are any."""

    name: str
    statistic: Statistic
    rows: UserTable
    weights: Floats | None

    def __call__(self, chosen: Indices, offset: float = 0.5) -> float:
        """A statistic with no `weights` argument gets rows repeated in proportion to theirs."""
        if self.weights is None:
            return one_number(self.statistic(self.rows.take(chosen)), self.name)
        weights = self.weights[chosen]
        if not weights.any():
            return math.nan
        if self._weighted_form:
            return one_number(
                self._weighted_form(self.rows.take(chosen), weights=weights), self.name
            )
        repeated = chosen[in_proportion(weights, offset)]
        return one_number(self.statistic(self.rows.take(repeated)), self.name)

    def of_all_rows(self) -> float:
        everything = np.arange(len(self.rows))
        if self.weights is None or self._weighted_form:
            value = self(everything)
        else:
            # Averaging over where the repetition starts takes out its rounding.
            values = np.array([self(everything, start) for start in (np.arange(256) + 0.5) / 256])
            value = float(values[0] + np.mean(values - values[0]))
        if not math.isfinite(value):
            raise InputError(
                f"{self.name} is {'NaN' if math.isnan(value) else value} on the rows given; "
                "remove any NaN from them, or make the function allow for it."
            )
        return value

    @cached_property
    def _weighted_form(self) -> Statistic | None:
        """The form of the statistic that takes weights, if it has one."""
        if self.statistic is np.mean and np.ndim(self.rows.table) == 1:
            return np.average
        with suppress(ValueError):  # Some built-in functions have no signature.
            if "weights" in inspect.signature(self.statistic).parameters:
                return self.statistic
        return None
