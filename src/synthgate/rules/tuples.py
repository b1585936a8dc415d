"""Rules on tuples of columns: those that must be in a table, and those that must not repeat."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.types import ColumnType
from synthgate.expressions.evaluation import Mask

# A tuple that no row has yet can still be chosen, as if it had been seen this often. Not tuned.
_PRIOR_COUNT = 0.05
_PLACE = "\0place"


def as_texts(values: pl.Series) -> pl.Series:
    """Values as text from which `from_texts` gets them back exactly."""
    return (values.to_physical() if values.dtype.is_temporal() else values).cast(pl.String)


def from_texts(cells: Sequence[str | None], column_type: ColumnType) -> pl.Series:
    texts = pl.Series(cells, dtype=pl.String)
    if column_type.kind == "boolean":
        return texts == "true"
    dtype = column_type.dtype
    return (texts.cast(pl.Int64) if dtype.is_temporal() else texts).cast(dtype)


@dataclass(frozen=True, eq=False)
class AllowedTuples:
    """Fixed combinations, or a foreign key: the columns' values must be a row of `table`."""

    rule: str
    table: pl.DataFrame
    is_learnt: bool = False
    """Learnt combinations include their nulls. Otherwise a tuple with a null passes, as in SQL."""

    @property
    def columns(self) -> list[str]:
        return self.table.columns

    def broken(self, frame: pl.DataFrame) -> Mask:
        missing = _places(frame, self.table, self.columns) < 0
        return missing if self.is_learnt else missing & _has_no_null(frame, self.columns)

    def repair(self, frame: pl.DataFrame, rng: np.random.Generator) -> tuple[pl.DataFrame, Mask]:
        """Give each broken row an allowed tuple that keeps its most specific known value."""
        broken = self.broken(frame)
        if not broken.any():
            return frame, broken
        places = _places(frame, self.table, self.columns)
        weights = np.bincount(places[places >= 0], minlength=self.table.height) + _PRIOR_COUNT
        picks = rng.integers(self.table.height, size=frame.height)
        anchors = sorted(self.table, key=pl.Series.n_unique) if self.table.width > 1 else []
        for anchor in anchors:
            sharing = _pick_sharing(frame, self.table, anchor.name, weights, rng)
            picks = np.where(sharing >= 0, sharing, picks)
        return overwrite_rows(frame, broken, self.table[picks]), broken


@dataclass
class SeenKeys:
    """The values of one unique key so far, as sorted 64-bit hashes. Keys with a null may repeat."""

    columns: tuple[str, ...]
    _hashes: NDArray[np.uint64] = field(default_factory=lambda: np.zeros(1, np.uint64))

    def repeats(self, frame: pl.DataFrame, among: Mask) -> Mask:
        """Which of the rows `among` repeat an added key, or an earlier one of themselves."""
        rows = np.flatnonzero(among & _has_no_null(frame, self.columns))
        hashes = frame.select(self.columns).hash_rows().gather(rows)
        added = self._hashes[np.searchsorted(self._hashes, hashes.to_numpy(), side="right") - 1]
        repeated = np.zeros(frame.height, dtype=bool)
        repeated[rows] = (added == hashes.to_numpy()) | ~hashes.is_first_distinct().to_numpy()
        return repeated

    def add(self, frame: pl.DataFrame) -> None:
        hashes = np.sort(frame.select(self.columns).hash_rows().to_numpy())
        self._hashes = np.insert(self._hashes, np.searchsorted(self._hashes, hashes), hashes)


def overwrite_rows(frame: pl.DataFrame, rows: Mask, source: pl.DataFrame) -> pl.DataFrame:
    """`frame` with the values of the columns of `source` in the given rows."""
    return frame.with_columns(new.zip_with(pl.Series(rows), frame[new.name]) for new in source)


def _has_no_null(frame: pl.DataFrame, names: Sequence[str]) -> Mask:
    return frame.select(pl.all_horizontal(pl.col(names).is_not_null())).to_series().to_numpy()


def _places(frame: pl.DataFrame, table: pl.DataFrame, names: list[str]) -> NDArray[np.int64]:
    """For each row of `frame`, the first row of `table` with the same values, or -1."""
    firsts = table.select(names).with_row_index(_PLACE).unique(names, keep="first")
    found = frame.select(names).join(firsts, names, "left", nulls_equal=True, maintain_order="left")
    return found[_PLACE].cast(pl.Int64).fill_null(-1).to_numpy()


def _pick_sharing(
    frame: pl.DataFrame,
    table: pl.DataFrame,
    name: str,
    weights: NDArray[np.floating],
    rng: np.random.Generator,
) -> NDArray[np.int64]:
    """For each row, a weighted draw among the table's rows with its value of `name`, or -1."""
    groups, wanted = _places(table, table, [name]), _places(frame, table, [name])
    order = np.argsort(groups, kind="stable")
    mass = np.concatenate([[0.0], np.cumsum(weights[order])])
    start, end = (np.searchsorted(groups[order], wanted, side=side) for side in ("left", "right"))
    drawn = np.searchsorted(mass, rng.uniform(mass[start], mass[end]), side="right") - 1
    return np.where(wanted >= 0, order[np.clip(drawn, start, end - 1)], -1)
