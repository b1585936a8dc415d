"""Groups of a key's members that follow what the key decides.

A private generator merges rare levels, and neighbouring numbers, into cells. Cells that mixed the
towns of different states would lose every tie that a state has, once it is derived from the town.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.cells import Cells
from synthgate.codec.numerics import draw_members
from synthgate.codec.stored import Array
from synthgate.data.schema import Column, Domain
from synthgate.data.types import ColumnType, Floats, Indices, Types
from synthgate.discovery.structure.categories.lookup import Lookup
from synthgate.discovery.structure.categories.placement import Placement
from synthgate.discovery.structure.categories.questions import is_open, marginal_price, members_of
from synthgate.discovery.structure.relation import Finding, Relation, in_drawing_order
from synthgate.discovery.structure.search import StructureSearch
from synthgate.expressions.regions import Region, Regions

# Round numbers, a little inside the marginal generator's own.
_GROUPS = 32
_GROUP_SIGMAS = 5.0
_NUMBER_CELLS = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class Grouping(Relation):
    """The remainder is the number of the value's group, as text."""

    kind: ClassVar[str] = "grouping"

    values: Cells
    """The column's own, with one member to a cell."""
    groups: Array[NDArray[Any]]
    """Of each member."""

    def __post_init__(self) -> None:
        numbers = np.unique(self.groups)
        is_numbered = np.array_equal(numbers, np.arange(numbers.size))
        if not is_numbered or self.groups.shape != (self.values.filled,):
            raise ValueError("each member needs a group, and each group a member")

    def findings(self, types: Types) -> list[Finding]:
        return []

    def remainder(self) -> Column:
        levels = tuple(map(str, range(self.groups.max() + 1)))
        domain = Domain(levels, nullable=None if self.values.nullable else False)
        return Column(ColumnType("text"), domain=domain)

    def forward(self, frame: pl.DataFrame, types: Types) -> pl.Series:
        groups = pl.Series([*self.groups.tolist(), None]).cast(pl.String)
        return groups.gather(self.values.encode(frame[self.column]))

    def backward(self, frame: pl.DataFrame, types: Types, rng: np.random.Generator) -> pl.DataFrame:
        groups, order = frame[self.column].cast(pl.Int64), np.argsort(self.groups, kind="stable")
        starts = np.r_[0, np.bincount(self.groups).cumsum()]
        drawn = draw_members(self.values.mass[order], starts, groups.fill_null(0).to_numpy(), rng)
        cells = np.where(groups.is_null().to_numpy(), self.values.filled, order[drawn])
        values = self.values.decode(cells.astype(np.int32), types[self.column], rng)
        return frame.with_columns(values.alias(self.column))

    def enclosing(self, within: Regions, types: Types) -> Regions:
        region = within[self.column]
        is_met = self.values.restricted(region)[0][: self.values.filled] > 0
        return {self.column: Region(region.null, levels=frozenset(map(str, self.groups[is_met])))}


def group_keys(search: StructureSearch) -> None:
    """It reads no row. Without noise, generators have a cell for nearly every member."""
    if not search.sample.curator.is_private:
        return
    least = _GROUP_SIGMAS * search.sample.curator.sigma(1, marginal_price(search))
    keys = {each.inputs[0] for each in search.relations if isinstance(each, Lookup | Placement)}
    for name in sorted(keys):
        if not (is_open(search, name) and (found := members_of(search, name))):
            continue
        values = found[0]
        features = _features(search, name, values)
        if values.kind == "levels":
            is_merged = values.filled > _GROUPS or float(np.median(values.mass)) < least
        else:
            # Neighbouring numbers may merge unless what they decide keeps going up and down.
            is_merged = any(_turns(each) > _NUMBER_CELLS / 2 for each in features)
        if features and is_merged:
            groups = _groups(features, values.mass, least)
            search.accept(Grouping(column=name, inputs=(), values=values, groups=groups))


def _features(search: StructureSearch, name: str, values: Cells) -> list[Floats]:
    """What each member decides, or -1, with the coarsest column first."""
    members = np.arange(values.filled, dtype=np.int32)
    frame = values.decode(members, search.types[name], search.rng).to_frame(name)
    features = []
    for each in in_drawing_order(search.relations):
        if len(each.inputs) != 1 or each.inputs[0] not in frame.columns:
            continue
        if isinstance(each, Placement):
            features.append(each.quantiles(each.key.codes(frame), np.array(0.5)))
        elif isinstance(each, Lookup):
            cells = each.likeliest(each.keys[0].codes(frame))
            features.append(cells.astype(float))
            column_type = search.types[each.column]
            decided = each.values.decode(cells.clip(0).astype(np.int32), column_type, search.rng)
            decided = decided.scatter(np.flatnonzero(cells < 0), None)
            frame = frame.with_columns(decided.alias(each.column))
    return sorted(features, key=lambda feature: np.unique(feature).size)


def _turns(feature: Floats) -> int:
    steps = np.sign(np.diff(feature[feature >= 0]))
    return int(np.count_nonzero(np.diff(steps[steps != 0])))


def _groups(features: list[Floats], mass: Floats, least: float) -> Indices:
    """Runs of about equal mass, which end sooner where the coarsest column changes."""
    unit = mass.sum() / _GROUPS
    for _ in range(10):  # A heavy member fills one group, which leaves more for the rest.
        unit = max(np.minimum(mass, unit).sum() / _GROUPS, least)
    groups = np.empty(mass.size, np.intp)
    group, load, coarse = 0, 0.0, np.nan
    is_coarse = np.unique(features[0]).size <= _GROUPS
    for member in np.lexsort(features[::-1]):
        changes = is_coarse and features[0][member] != coarse
        if load > least / 3 and (changes or load + mass[member] / 2 > unit):
            group, load = group + 1, 0.0
        groups[member], load, coarse = group, load + mass[member], features[0][member]
    return groups
