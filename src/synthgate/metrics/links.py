"""How far rows that belong together are from doing so as the real ones do.

Each kind of link is a flat table with a line for each link, such as a row beside the one before it.
Its distance is the worst of three, over the pairs of columns that span the link: their total
variation, the change in their correlation, and the share of lines where real ones hardly lie.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import polars as pl

from synthgate.data.binning import Bins
from synthgate.data.dataset import PARENT, UNIT
from synthgate.data.sequences import Sequences
from synthgate.data.types import Floats, is_ordered, to_numbers
from synthgate.metrics.batches import BatchSums
from synthgate.metrics.definition import Metric, Statistic
from synthgate.metrics.gated.impossible import impossible_in
from synthgate.metrics.gated.pair_tv import PairTV, pair_groups
from synthgate.metrics.gated.ties import ties_of
from synthgate.metrics.gated.tv import ColumnTV
from synthgate.metrics.reference import Reference
from synthgate.metrics.views import Cells
from synthgate.spec.policy import Tolerances

TITLES = {
    "children": "The number of rows of each parent",
    "parent_child": "Each row with its ancestors",
    "next_row": "Each row with the next",
    "first_last": "The first row with the last",
    "siblings": "Rows of one parent with each other",
}
_DEFAULTS = Tolerances()
# Round numbers, not tuned.
_BLOCK, _MOST_ANCESTORS, _BINS, _BY_CHANCE = 32, 96, 10, 0.08


@dataclass(frozen=True)
class Link:
    """A kind of link, and how to list its lines."""

    name: str
    lines: Callable[[pl.DataFrame], pl.DataFrame]
    """From a flat table in sequence, with UNIT. A unit's lines follow from its own rows alone."""
    left: Sequence[str]
    right: Sequence[str]
    alone: Sequence[str] = ()
    """Columns that describe the link itself, such as a count or a change."""
    is_aligned: bool = False
    """Whether `left` and `right` are the same columns of two rows."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.left, *self.right, *self.alone]))

    @property
    def metric(self) -> Metric:
        return Metric(self.name, TITLES[self.name], partial(_statistics, self), most_parts=20)


def children_link(count: str, others: Sequence[str]) -> Link:
    """For a table of parents, with their number of children in the column `count`."""
    kept = others[:_MOST_ANCESTORS]
    return Link("children", partial(_selected, [*kept, count]), kept, [count], [count])


def sizes_link(count: str) -> Link:
    """The same where the parents have no table."""
    return Link("children", partial(_sizes, count), [], [], [count])


def row_links(own: Sequence[str], above: Sequence[str], order: str | None) -> list[Link]:
    """For a table of children, with these columns of their own and of their ancestors."""
    above, links = above[:_MOST_ANCESTORS], []
    if above and own:
        links.append(Link("parent_child", partial(_selected, [*above, *own]), above, own))
    kinds = {"next_row": "previous", "first_last": "first"} if order else {}
    for name, word in (kinds | {"siblings": "sibling's"}).items() if own else ():
        left, changes = [f"the {word} {c}" for c in own], [f"the change in {c}" for c in own]
        steps = (
            {f"the step in {order}": order} if name == "next_row" and order and order in own else {}
        )
        lines = partial(_pairs, name, own, left, changes, steps)
        links.append(Link(name, lines, left, own, [*changes, *steps], is_aligned=True))
    return links


def _selected(names: list[str], frame: pl.DataFrame) -> pl.DataFrame:
    return frame.select(*names, UNIT)


def _sizes(count: str, frame: pl.DataFrame) -> pl.DataFrame:
    rows = Sequences(frame)
    return frame.select(UNIT)[rows.starts].with_columns(pl.Series(count, rows.counts, pl.Int64))


def _pairs(
    name: str,
    own: Sequence[str],
    left: Sequence[str],
    changes: Sequence[str],
    steps: dict[str, str],
    frame: pl.DataFrame,
) -> pl.DataFrame:
    rows = Sequences(frame)
    later = np.flatnonzero(~rows.is_first & (rows.is_last | (name != "first_last")))
    earlier = rows.starts[rows.parent[later]] if name == "first_last" else later - 1
    if name == "siblings":
        # Neighbours in a random order, which the parent's own number decides.
        draws = (
            pl.DataFrame({"parent": frame[PARENT], "place": rows.position}).hash_rows().to_numpy()
        )
        shuffled = np.lexsort((draws, rows.parent))
        earlier, later = shuffled[earlier], shuffled[later]
    first, second = frame.select(own)[earlier], frame.select(*own, UNIT)[later]
    columns = [each.alias(label) for each, label in zip(first, left, strict=True)]
    for a, label in zip(first, changes, strict=True):
        columns.append(_change(a, second[a.name], has_sign=name != "siblings").alias(label))
    for label, column in steps.items():
        a, b = first[column], second[column]
        step = (
            pl.Series(to_numbers(b) - to_numbers(a), nan_to_null=True) if is_ordered(a) else a == b
        )
        columns.append(step.alias(label))
    return pl.DataFrame([*columns, *second])


def _change(first: pl.Series, second: pl.Series, *, has_sign: bool) -> pl.Series:
    words = pl.Series(["none", "any", "up", "down"])
    kinds = (first != second).cast(pl.Int8)
    if has_sign and is_ordered(first):
        kinds += kinds + (second < first).cast(pl.Int8)
    return words.gather(kinds)


class _Alone(ColumnTV):
    """A count or a step is held to the tolerance of any other column."""

    weight = _DEFAULTS.children / _DEFAULTS.tv

    def distance(self, real: Floats, syn: Floats) -> Floats:
        return self.weight * super().distance(real, syn)

    def witness(self, real: BatchSums, syn: BatchSums) -> tuple[Floats, Floats]:
        ours, theirs = super().witness(real, syn)
        return self.weight * ours, self.weight * theirs

    def sensitivity(self, syn: Floats) -> float:
        return self.weight

    def variance(self, distance: float) -> float:
        return self.weight**2 / 4


def _statistics(link: Link, reference: Reference) -> list[Statistic]:
    found: list[Statistic] = []
    for name in link.alone:
        cells = reference.binning(name, _BINS, _BINS)
        is_amount = isinstance(cells, Bins)
        found.append((_Alone if is_amount else ColumnTV)(name, cells, reference))
    if link.left and link.right:
        left, right = (
            [c[n : n + _BLOCK] for n in range(0, len(c), _BLOCK)] for c in (link.left, link.right)
        )
        between = list(zip(left, right, strict=True) if link.is_aligned else product(left, right))
        paired = _of(reference, [*link.left, *link.right])
        found += PairTV.all_of(paired, _groups(reference), between=between)
        # One noisy maximum stands for all three, so the ties must not double its noise.
        found += ties_of(replace(paired, noise=2 * reference.noise), between)
    spans = link.name in ("parent_child", "next_row")
    changes = [name for name in link.alone if not is_ordered(reference.synthetic[name])]

    def is_wanted(cells: Cells) -> bool:
        if cells.kind == "value":
            return cells.columns[0] in changes
        return cells.kind != "nulls" and not any(
            {*side}.isdisjoint(cells.columns) for side in (link.left, link.right)
        )

    if viewed := [*link.left, *link.right] * spans + changes:
        found += impossible_in(
            _of(reference, viewed), is_wanted, _DEFAULTS.next_row / _DEFAULTS.impossible
        )
    return found


def _groups(reference: Reference) -> int:
    """Two samples of n lines in g × g cells differ by about g/√(πn), which must stay slight."""
    most = _BY_CHANCE * math.sqrt(math.pi * reference.fewer_rows)
    return int(np.clip(most, 2, pair_groups(reference)))


def _of(reference: Reference, names: list[str]) -> Reference:
    real = None if reference.real is None else reference.real.select(names)
    return replace(reference, synthetic=reference.synthetic.select(names), real=real)
