"""A column that is read from a table, by the category of one or two others."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.cells import Cells
from synthgate.codec.numerics import draw_members
from synthgate.codec.stored import Array
from synthgate.data.types import ColumnType, Floats, Indices, Types
from synthgate.discovery.structure.categories.keys import PARTS_IN_RULES, Key, joint_codes
from synthgate.discovery.structure.relation import Finding, Relation
from synthgate.expressions.regions import Regions
from synthgate.expressions.syntax import name_text, value_text

_MOST_LISTED, _LONGEST_RULE = 12, 90
"""A key with more members, or a table that takes more characters, is described in words."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Lookup(Relation):
    """The table has a line for each code of the keys, and a last one to fall back on.

    Most lines have one entry. A line with none is not known, and the last stands in for it.
    """

    kind: ClassVar[str] = "lookup"

    keys: tuple[Key, ...]
    values: Cells
    """The column's own, with one member to a cell."""
    starts: Array[NDArray[Any]]
    """Line i has the entries from starts[i] up to starts[i + 1], the heaviest first."""
    entries: Array[NDArray[Any]]
    """Cells of `values`."""
    weights: Array[Floats]
    exceptions: float = 0.0
    """The share of rows that fall back although their line is known."""
    repairs: bool = False
    """Whether a row whose line is not known keeps the value that a generator drew."""
    keeps_nulls: bool = False
    """Whether a null that a generator drew is kept too."""

    def __post_init__(self) -> None:
        lines, sizes = math.prod(key.size for key in self.keys) + 1, np.diff(self.starts)
        if self.inputs != tuple(key.column for key in self.keys) or sizes.shape != (lines,):
            raise ValueError("a lookup needs a line for each code of its keys")
        if self.starts[0] or sizes.min() < 0 or not sizes[-1] or self.starts.dtype.kind != "i":
            raise ValueError("a lookup's lines must be in order, and the last must have entries")
        if not self.entries.shape == self.weights.shape == (self.starts[-1],):
            raise ValueError("a lookup needs one weight an entry")
        if self.entries.dtype.kind != "i":
            raise ValueError("a lookup's entries must be whole numbers")
        is_valid = np.isin(self.entries, np.arange(self.values.size)) & (self.weights > 0)
        if not (is_valid.all() and 0 <= self.exceptions < 1 and self.repairs >= self.keeps_nulls):
            raise ValueError("a lookup's entries must be cells, with weights and a share in range")

    @property
    def is_repair(self) -> bool:
        return self.repairs

    def likeliest(self, codes: Indices) -> Indices:
        """The heaviest entry of each of these lines, or -1."""
        return np.where(np.diff(self.starts)[codes] > 0, self.entries[self.starts[codes]], -1)

    def backward(self, frame: pl.DataFrame, types: Types, rng: np.random.Generator) -> pl.DataFrame:
        codes = joint_codes(self.keys, frame)
        is_known = np.diff(self.starts)[codes] > 0
        follows = is_known & (rng.random(codes.size) >= self.exceptions)
        lines = np.where(follows, codes, self.starts.size - 2)
        cells = self.entries[draw_members(self.weights, self.starts, lines, rng)]
        values = self.values.decode(cells.astype(np.int32), types[self.column], rng)
        if self.repairs:
            drawn = frame[self.column]
            is_kept = ~is_known | (self.keeps_nulls & drawn.is_null().to_numpy())
            values = drawn.zip_with(pl.Series(is_kept), values)
        return frame.with_columns(values.alias(self.column))

    def enclosing(self, within: Regions, types: Types) -> Regions:
        region, sizes = within[self.column], np.diff(self.starts)
        inside = self.values.restricted(region)[0][self.entries] > 0
        meets = np.bincount(np.repeat(np.arange(sizes.size), sizes), inside, sizes.size) > 0
        if (self.exceptions and meets[-1]) or (self.keeps_nulls and region.null):
            return {}
        allowed = np.where(sizes > 0, meets, meets[-1] | self.repairs)[:-1]
        allowed = allowed.reshape([key.size for key in self.keys])
        return {
            key.column: key.region(np.isin(np.arange(key.size), codes))
            for key, codes in zip(self.keys, np.nonzero(allowed), strict=True)
        }

    def findings(self, types: Types) -> list[Finding]:
        columns, clauses = (self.column, *self.inputs), self._clauses(types)
        rule = clauses[0] if len(clauses) == 1 else " and ".join(f"({each})" for each in clauses)
        if not clauses:
            keys = " and ".join(key.text for key in self.keys)
            if self._is_by_null:
                keys = f"whether {name_text(self.inputs[0])} is null"
            rule = f"{keys} decide{'s' * (len(self.keys) == 1)} {name_text(self.column)}"
        known = self.weights[: self.starts[-2]]
        share = known[np.unique(self.starts[:-1])[:-1]].sum() / known.sum() - self.exceptions
        return [Finding(rule, columns, round(float(share), 4), is_check=bool(clauses))]

    @property
    def _is_by_null(self) -> bool:
        """Whether the lines differ only between a null key and the others."""
        null, *others = self.likeliest(np.arange(self.starts.size - 2)).tolist()
        is_single = len(self.keys) == 1 and np.diff(self.starts)[:-1].max() == 1
        return is_single and null >= 0 and len({*others} - {-1}) == 1 and null not in others

    def _clauses(self, types: Types) -> list[str]:
        """A rule for each value, if they are few and the language can say them."""
        key, column_type = self.keys[0], types[self.column]
        codes = np.arange(1, key.size - 1)
        is_plain = key.part in PARTS_IN_RULES if key.part else _is_plain(types[key.column])
        if len(self.keys) > 1 or self._is_by_null or not (is_plain and _is_plain(column_type)):
            return []
        cells, sizes = self.likeliest(codes), np.diff(self.starts)[codes]
        filled = cells[(cells >= 0) & (cells < self.values.filled)]
        known = np.array(list(dict.fromkeys(filled)), np.int32)
        are_spikes = self.values.kind == "levels" or (
            (self.values.lows == self.values.highs)[known].all()
        )
        if codes.size > _MOST_LISTED or sizes.max() > 1 or not are_spikes:
            return []
        values = self.values.decode(known, column_type, np.random.default_rng(0)).cast(pl.String)
        ifs = [_condition(key, np.flatnonzero(cells == cell), types[key.column]) for cell in known]
        thens = [f"{name_text(self.column)} = {_literal(value, column_type)}" for value in values]
        clauses = [f"if {given} then {then}" for given, then in zip(ifs, thens, strict=True)]
        if (key.lows == key.highs).all():
            return clauses if sum(map(len, clauses)) <= _LONGEST_RULE else []
        # Bands leave no value out, and only a rule can say where they are cut.
        return [f"{clauses[0]} else {thens[1]}"] if known.size == cells.size == 2 else clauses


def _is_plain(column_type: ColumnType) -> bool:
    return not column_type.dtype.is_temporal()


def _literal(text: str, column_type: ColumnType) -> str:
    return text if column_type.kind == "boolean" else value_text(text, column_type)


def _condition(key: Key, members: Indices, column_type: ColumnType) -> str:
    stored, digits = (np.float32, 7) if column_type.dtype == pl.Float32 else (np.float64, 15)
    if key.levels:
        listed = [_literal(key.levels[member], column_type) for member in members]
    elif (key.lows == key.highs).all():
        listed = [str(stored(point)).removesuffix(".0") for point in key.lows[members]]
    else:
        # A band that starts just above a round number leaves that number to the band below.
        cuts = [(f"{cut:.{digits}g}", cut) for cut in key.lows[1:]]
        ends = [(text, float(stored(text)) < cut) for text, cut in cuts]
        lows = ["", *(f"{text} {'<' if is_above else '<='} " for text, is_above in ends)]
        highs = [*(f" {'<=' if is_above else '<'} {text}" for text, is_above in ends), ""]
        return " or ".join(lows[member] + key.text + highs[member] for member in members)
    return (
        f"{key.text} = {listed[0]}" if len(listed) == 1 else f"{key.text} in ({', '.join(listed)})"
    )
