"""Flags of which a row has at most one, learnt as the one category that they spell."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import ClassVar

import numpy as np
import polars as pl

from synthgate.data.schema import Column, Domain
from synthgate.data.types import ColumnType, Floats, Indices, Types
from synthgate.discovery.significance import CLEAR
from synthgate.discovery.structure.categories.questions import (
    Coded,
    attempt_likeliest,
    is_open,
    is_single,
    marginal_price,
    members_of,
    resolution,
)
from synthgate.discovery.structure.relation import Finding, Relation
from synthgate.discovery.structure.search import StructureSearch
from synthgate.expressions.regions import Region, Regions, contains
from synthgate.expressions.syntax import name_text
from synthgate.spec.sections import ColumnName

_FEWEST, _MOST = 3, 64
_BESIDE, _RECOUNTS = 4, 3
_YES = ("1", "1.0", "true", "yes", "y")
_LIKELY = 0.2
"""Of the rows that would have two flags by chance. A round number."""


@dataclass(frozen=True)
class Flag:
    column: ColumnName
    off: str
    on: str

    def is_on(self, frame: pl.DataFrame) -> Indices:
        values = frame[self.column]
        if values.dtype.is_numeric():
            matches = values.cast(pl.Float64) == float(self.on)
        else:
            matches = values.cast(pl.String) == self.on
        return matches.fill_null(False).to_numpy().astype(np.intp)

    def values(self, column_type: ColumnType) -> pl.Series:
        """Off and on."""
        texts = pl.Series(self.column, [self.off, self.on])
        return texts == "true" if column_type.kind == "boolean" else texts.cast(column_type.dtype)


@dataclass(frozen=True, kw_only=True)
class OneHot(Relation):
    """The remainder is the place of the flag that is on, as text, or the next place for none."""

    kind: ClassVar[str] = "one-hot"

    flags: tuple[Flag, ...]
    has_none: bool

    def __post_init__(self) -> None:
        if self.column not in self.outputs or len(set(self.outputs)) < len(self.flags):
            raise ValueError("a one-hot set needs distinct flags, of which its column is one")

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(flag.column for flag in self.flags)

    def findings(self, types: Types) -> list[Finding]:
        names = [name_text(name) for name in self.outputs]
        is_sum = all(
            (flag.off, flag.on) in (("0", "1"), ("0.0", "1.0"), ("false", "true"))
            and types[flag.column].kind != "text"
            for flag in self.flags
        )
        if is_sum:
            rule = f"{' + '.join(names)} {'<=' if self.has_none else '='} 1"
        else:
            rule = f"{'at most' if self.has_none else 'exactly'} one of {', '.join(names)} is set"
        return [Finding(rule, self.outputs, is_check=is_sum)]

    def remainder(self) -> Column:
        levels = tuple(map(str, range(len(self.flags) + self.has_none)))
        return Column(ColumnType("text"), domain=Domain(levels, nullable=False))

    def forward(self, frame: pl.DataFrame, types: Types) -> pl.Series:
        on = [*(flag.is_on(frame) for flag in self.flags), np.full(frame.height, self.has_none)]
        return pl.Series(np.argmax(on, axis=0)).cast(pl.String)

    def backward(self, frame: pl.DataFrame, types: Types, rng: np.random.Generator) -> pl.DataFrame:
        places = frame[self.column]
        return frame.with_columns(
            flag.values(types[flag.column]).gather((places == str(place)).cast(pl.UInt32))
            for place, flag in enumerate(self.flags)
        )

    def enclosing(self, within: Regions, types: Types) -> Regions:
        places = pl.Series(self.column, self.remainder().domain.levels)
        rows = self.backward(places.to_frame(), types, np.random.default_rng(0))
        return {self.column: Region(levels=frozenset(places.filter(contains(within, rows))))}


@dataclass(frozen=True, eq=False)
class _CandidateOneHot:
    flags: list[Flag]
    around: list[Flag]
    """With their neighbours, of which a choice cannot tell whether the rare ones belong."""
    credit: float
    inputs: tuple[str, ...] = ()

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(flag.column for flag in self.flags)

    def misfits(self, coded: Coded) -> int:
        return int(np.count_nonzero(sum(coded(flag.is_on) for flag in self.flags) > 1))


def find_one_hot_sets(search: StructureSearch) -> None:
    """A set's flags must stand side by side among the flags, in the table or in order of name."""
    shares = dict(_flags(search))
    candidates = {}
    for order in (sorted(shares, key=lambda flag: flag.column), list(shares)):
        own = np.array([shares[flag] for flag in order])
        for start, end in _runs(search, own):
            chance = _share_with_two(own[start:end]) * search.sample.rows
            if chance >= 2 * resolution(search):
                run, around = order[start:end], order[max(start - _BESIDE, 0) : end + _BESIDE]
                candidates[frozenset(run)] = _CandidateOneHot(run, around, _LIKELY * chance)
    attempt = partial(_attempt, search, shares)
    attempt_likeliest(search, list(candidates.values()), attempt, "choice of a one-hot set")


def _flags(search: StructureSearch) -> Iterator[tuple[Flag, float]]:
    for name, column_type in search.types.items():
        if not (is_open(search, name) and (found := members_of(search, name))):
            continue
        cells, mass = found
        if cells.size == cells.filled == 2 and is_single(cells).all():
            values = cells.decode(np.arange(2, dtype=np.int32), column_type, search.rng)
            texts = values.cast(pl.String).to_list()
            on = max((0, 1), key=lambda index: (texts[index].lower() in _YES, -mass[index]))
            if not column_type.dtype.is_temporal():
                yield Flag(name, texts[1 - on], texts[on]), mass[on] / mass.sum()


def _runs(search: StructureSearch, shares: Floats) -> Iterator[tuple[int, int]]:
    """Those whose shares leave room for each other. In a wide table, only the longest."""
    noise = 6 * search.noise(1) / search.sample.rows
    for start in range(shares.size):
        sums = shares[start : start + _MOST].cumsum()
        most = int(np.sum(sums <= 1.001 + noise * np.sqrt(np.arange(sums.size) + 1)))
        fewest = _FEWEST if shares.size <= _MOST else max(most - 2, _FEWEST)
        yield from ((start, start + size) for size in range(fewest, most + 1))


def _share_with_two(shares: Floats) -> float:
    """Of independent flags."""
    shares = np.minimum(shares, 1 - 1e-9)
    return float(1 - np.prod(1 - shares) * (1 + np.sum(shares / (1 - shares))))


def _attempt(
    search: StructureSearch, shares: dict[Flag, float], candidate: _CandidateOneHot
) -> bool:
    """The flags around the run are counted with it, and then again without those that clash."""
    run, rows = candidate.flags, search.sample.rows
    room = 1.05 - sum(shares[flag] for flag in run)
    flags = [
        f for f in candidate.around if f in run or (shares[f] < room and is_open(search, f.column))
    ]
    for _ in range(_RECOUNTS):
        own = np.array([shares[flag] for flag in flags])
        if len(flags) < _FEWEST or _share_with_two(own) * rows < resolution(search):
            break
        # A row with several flags counts against the one furthest from the middle.
        order = np.argsort(-np.abs(np.arange(own.size) - own.size / 2))
        order = np.array(sorted(order, key=lambda index: flags[index] in run))
        coder = partial(_clash_codes, [flags[index] for index in order])
        sigma = max(min(own.min() / 10, 0.003) * rows, 1.0)
        noisy = search.histogram(coder, own.size + 2, sigma, marginal_price(search), "one-hot set")
        clashes, evident = noisy.values[np.argsort(order)], CLEAR * noisy.sigma
        by_chance = own * np.minimum(own.sum() - own, 1) * rows
        is_stranger = clashes > by_chance / 3
        is_stranger |= (clashes > evident) & (not is_stranger.any())
        if not is_stranger.any():
            has_none = bool(noisy.values[own.size] > evident)
            found = OneHot(column=flags[0].column, inputs=(), flags=tuple(flags), has_none=has_none)
            return clashes.sum() <= evident * math.sqrt(own.size) and search.accept(found)
        flags = list(compress(flags, ~is_stranger))
    return False


def _clash_codes(flags: Sequence[Flag], frame: pl.DataFrame) -> Indices:
    """The first of a row's flags if it has several. Two more codes are for none and for one."""
    on = np.array([flag.is_on(frame) for flag in flags])
    count = on.sum(axis=0)
    return np.where(count > 1, on.argmax(axis=0), len(flags) + count)
