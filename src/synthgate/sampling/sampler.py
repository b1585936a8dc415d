"""One synthetic table or stream, drawn batch after batch from a recipe."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from synthgate.data.codes import reconcile_codes
from synthgate.errors import InputError
from synthgate.expressions.evaluation import Mask, is_true
from synthgate.expressions.syntax import quoted
from synthgate.expressions.tree import Node, columns_of
from synthgate.expressions.typecheck import parse_condition
from synthgate.generators.events.process import Timeline
from synthgate.rules.contradictions import require_possible
from synthgate.rules.tuples import SeenKeys
from synthgate.sampling.conditions import (
    ProposalDistribution,
    Shares,
    share_conditions,
    shuffle_together,
)
from synthgate.sampling.placeholders import distinct_values, fresh_values
from synthgate.sampling.recipe import Recipe
from synthgate.sampling.rejection import ProposedRows, RejectionSampler, SampledRows

Draw = Callable[[int], pl.DataFrame]
R = TypeVar("R", bound=Recipe)

# Round numbers, not tuned.
_PILOT_ROWS = 2_000
# A stream is taken to be this long when asking whether its identifiers can run out.
_ENDLESS = 1 << 30


@dataclass(frozen=True)
class Shard:
    """One of several samplers of one table. They take serial numbers in turn, so none repeats."""

    number: int
    count: int
    seed: int


class Sampler:
    """Holds what spans batches: used keys, serial numbers, shares so far and the events' clock."""

    def __init__(
        self,
        recipe: Recipe,
        rng: np.random.Generator,
        total: int | None,
        where: str | None = None,
        shares: Shares | None = None,
        *,
        events: Draw | None = None,
        shard: Shard | None = None,
    ) -> None:
        """`total` is the number of rows in all batches; `events` stands in for the generator."""
        self._recipe, self._rng, self._events = recipe, rng, events
        self._repairs = recipe.repairs
        self._serials = dict.fromkeys(recipe.placeholders, 0)
        self._shard = shard or Shard(0, 1, int(rng.integers(1 << 62)))
        shared = np.random.default_rng(self._shard.seed)
        self._orders = {name: int(shared.integers(1 << 62)) for name in recipe.placeholders}
        self._in_tables = recipe.rules.in_tables
        keys = [SeenKeys(key) for key in keys_to_track(recipe, total)]
        if where is not None:
            self._parse(where)
        conditions: dict[str | None, float] = {where: 1.0}
        if shares is not None:
            by_level = share_conditions(shares, recipe.types).items()
            conditions = {f"({where}) and ({c})" if where else c: share for c, share in by_level}
        # Other placeholders are made last, for the rows that are kept.
        self._in_rules = [name for name in recipe.placeholders if name in recipe.rules.columns]
        self._by_condition = [self._draw_given(condition, keys) for condition in conditions]
        self._shares = np.array(list(conditions.values())) / sum(conditions.values())
        self._taken = np.zeros(len(conditions), dtype=np.int64)

    def take(self, rows: int) -> SampledRows:
        counts = _apportion(rows, self._shares * (self._taken.sum() + rows) - self._taken)
        self._taken += counts
        parts = [draw(int(count)) for draw, count in zip(self._by_condition, counts, strict=True)]
        frame = shuffle_together([part.frame for part in parts], self._rng)
        frame = self._add_placeholders(
            frame, [n for n in self._recipe.placeholders if n not in self._in_rules]
        )
        return SampledRows.merged(parts, self._as_written(frame).select(list(self._recipe.types)))

    def _draw_given(
        self, condition: str | None, keys: list[SeenKeys]
    ) -> Callable[[int], SampledRows]:
        draw = self._events or partial(self._recipe.generator.draw, rng=self._rng)
        if not (condition or self._recipe.rules.columns or self._recipe.adjustment):
            return lambda rows: SampledRows(draw(max(rows, 1)).head(rows))
        node = None if condition is None else self._parse(condition)
        if condition and node and not self._events:
            draw = self._proposal(condition, node).draw
        return RejectionSampler(lambda rows: self._propose(draw(rows), node), keys, condition).take

    def _parse(self, condition: str) -> Node:
        recipe = self._recipe
        if not isinstance(condition, str):
            raise InputError(f"A condition is text such as 'age > 30', not {condition!r:.60}.")
        node = parse_condition(condition, recipe.types)
        for name in columns_of(node):
            if name in recipe.placeholders and name not in self._in_tables:
                raise InputError(
                    f"Cannot use {quoted(condition)}: {name!r} is not modelled, and holds only "
                    "placeholders."
                )
        require_possible(condition, node, recipe.rules.checks, recipe.types)
        return node

    def _proposal(self, condition: str, node: Node) -> ProposalDistribution:
        """A repair can move a row into the condition, so repaired columns are left free."""
        generator = self._recipe.generator
        changed = self._in_tables.union(*self._recipe.repair_targets.values())
        columns = [name for name in generator.columns if name not in changed]
        proposal = ProposalDistribution(generator, node, self._recipe.types, columns, self._rng)
        if not proposal.is_possible:
            pooled = [name for name in columns_of(node) if generator.pooled.get(name)]
            raise InputError(
                f"The condition {quoted(condition)} is impossible: the model has no such rows."
                + (f" Rare levels of {pooled[0]!r} were pooled." if pooled else "")
            )
        return proposal

    def _propose(self, frame: pl.DataFrame, condition: Node | None) -> ProposedRows:
        """The generator's rows, adjusted and repaired, that meet the condition."""
        recipe, frame = self._recipe, self._add_placeholders(frame, self._in_rules)
        frame = recipe.adjustment.map_quantiles(frame, self._rng) if recipe.adjustment else frame
        frame = self._as_written(frame)
        repaired: dict[str, Mask] = {}
        for allowed in recipe.rules.allowed:
            frame, changed = allowed.repair(frame, self._rng)
            # Drawing a foreign key that was never modelled from its parent is no repair.
            if recipe.placeholders.keys().isdisjoint(allowed.columns):
                repaired[allowed.rule] = changed
        for repair in self._repairs:
            frame, changed = repair.applied(frame, recipe.types, self._rng)
            repaired[repair.clause.rule] = changed | repaired.get(repair.clause.rule, False)
        frame = self._as_written(frame) if repaired else frame
        proposed = ProposedRows(frame, repaired, recipe.rules.broken(frame))
        if recipe.adjustment:
            proposed = proposed[recipe.adjustment.thin(frame, self._rng)]
        if condition:
            proposed = proposed[is_true(condition, proposed.frame, recipe.types)]
        return proposed

    def _as_written(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The rows that a reader of the file will have, which are the ones to check and judge."""
        types = self._recipe.types
        months = [name for name in frame.columns if types[name].is_monthly]
        # The first day of the nearest month, but never one past the calendar's last.
        rounded = pl.col(months).clip(upper_bound=date(9999, 12, 1)).dt.round("1mo")
        return reconcile_codes(frame.with_columns(rounded) if months else frame, types, self._rng)

    def _add_placeholders(self, frame: pl.DataFrame, names: Collection[str]) -> pl.DataFrame:
        columns = []
        for name in names:
            first = self._serials[name]
            self._serials[name] += frame.height
            turns = np.arange(first, first + frame.height, dtype=np.uint64)
            serials = turns * self._shard.count + self._shard.number
            fresh, stored = self._recipe.placeholders[name], self._recipe.types[name]
            columns.append(
                fresh_values(fresh, serials, self._orders[name], stored, self._rng).alias(name)
            )
        return frame.hstack(columns)


def without_unique_keys(recipe: R) -> R:
    """A recipe or model that can draw more rows than its unique keys have values."""
    return replace(recipe, rules=replace(recipe.rules, unique=()))


def keys_to_track(recipe: Recipe, total: int | None) -> list[tuple[str, ...]]:
    """The unique keys whose values must be remembered, since no placeholder keeps them apart."""
    # Rejected rows use up serial numbers too.
    needed = _ENDLESS if total is None else min(_ENDLESS, 1_000 * (total + _PILOT_ROWS))
    distinct = {
        name
        for name, fresh in recipe.placeholders.items()
        if distinct_values(fresh, recipe.types[name]) >= needed
        and name not in recipe.rules.in_tables
    }
    return [key for key in recipe.rules.unique if distinct.isdisjoint(key)]


def event_sampler(
    recipe: Recipe,
    rng: np.random.Generator,
    total: int | None,
    where: str | None,
    over_real_span: bool,
) -> Sampler:
    """A sampler whose rows come in order of time. A condition keeps the events that meet it."""
    assert recipe.arrivals is not None
    fill = total if over_real_span else None
    if fill and recipe.rules.checks:
        pilot = Sampler(without_unique_keys(recipe), rng, _PILOT_ROWS).take(_PILOT_ROWS)
        fill = fill * pilot.attempts // _PILOT_ROWS
    timeline = Timeline(recipe.arrivals, recipe.generator, fill)
    return Sampler(recipe, rng, total, where, events=partial(timeline.draw, rng=rng))


def _apportion(rows: int, quotas: np.ndarray) -> np.ndarray:
    """Whole numbers near the quotas that add up to `rows`, by largest remainders."""
    wanted = np.maximum(quotas, 0)
    wanted = wanted * (rows / wanted.sum()) if rows else wanted * 0
    counts = np.floor(wanted).astype(np.int64)
    counts[np.argsort(counts - wanted, kind="stable")[: rows - counts.sum()]] += 1
    return counts
