"""One synthetic table or stream, drawn batch after batch from a recipe."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import compress
from typing import Any, TypeVar

import numpy as np
import polars as pl

from synthgate.column_names import safe_name
from synthgate.data.dataset import UNIT
from synthgate.data.parsing import reconcile_codes
from synthgate.data.schema import ONLY_TABLE
from synthgate.data.types import Floats, Mask, Types
from synthgate.errors import InputError
from synthgate.expressions.branches import covering, matching
from synthgate.expressions.evaluation import is_true
from synthgate.expressions.regions import Regions, contains
from synthgate.expressions.syntax import Node, columns_of, name_text, quoted
from synthgate.expressions.typecheck import parse_condition
from synthgate.generators.events.process import Timeline
from synthgate.generators.interface import Generator
from synthgate.generators.linked.histories import HistoryGenerator
from synthgate.reweighting.adjustment import Adjustment
from synthgate.rules.contradictions import require_possible
from synthgate.rules.ruleset import SeenKeys, level_conditions
from synthgate.sampling.placeholders import FreshColumns, Shard, distinct_values
from synthgate.sampling.recipe import Recipe
from synthgate.sampling.rejection import SMALLEST_BATCH, ProposedRows, RejectionSampler, SampledRows
from synthgate.threads import in_parallel

Shares = Mapping[str, Mapping[Any, float]]
Draw = Callable[[int], pl.DataFrame]
R = TypeVar("R", bound=Recipe)

# Round numbers, not tuned.
_ROUNDING = 1e-9
_PILOT_ROWS, _ROWS_TO_SHARE = 2_000, 80_000
# A stream is taken to be this long when asking whether its identifiers can run out.
_ENDLESS = 1 << 30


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
        self._add_placeholders = FreshColumns(recipe.placeholders, recipe.types, rng, shard).added
        self._keys = [SeenKeys(key) for key in keys_to_track(recipe, total)]
        if where is not None:
            self._parse(where)
        conditions: dict[str | None, float] = {where: 1.0}
        if shares is not None:
            by_level = _share_conditions(shares, recipe.types).items()
            _require_shared(str(next(iter(shares))), recipe.generator)
            conditions = {f"({where}) and ({c})" if where else c: share for c, share in by_level}
        # Placeholders outside the rules are made last, for the rows that are kept.
        self._in_rules = [
            name
            for name, fresh in recipe.placeholders.items()
            if name in recipe.rules.columns or fresh.is_shared
        ]
        self._outside_rules = [name for name in recipe.placeholders if name not in self._in_rules]
        self._by_condition = [self._draw_given(condition) for condition in conditions]
        self._shares = np.array(list(conditions.values())) / sum(conditions.values())
        self._taken = np.zeros(len(conditions), dtype=np.int64)
        # The calibration's means are those of all rows, and spare rows would use up keys.
        is_plain = not (
            where or shares or self._keys or (recipe.adjustment or Adjustment({})).raking
        )
        self._balancing = recipe.calibration if is_plain else None

    def take(self, rows: int) -> SampledRows:
        counts = _apportion(rows, self._shares * (self._taken.sum() + rows) - self._taken)
        self._taken += counts
        parts = [
            self._balanced(draw, int(count))
            for draw, count in zip(self._by_condition, counts, strict=True)
        ]
        frame = _shuffle_together([part.frame for part in parts], self._rng)
        frame = self._add_placeholders(frame, self._outside_rules)
        return SampledRows.merged(parts, self._as_written(frame).select(list(self._recipe.types)))

    def _balanced(self, draw: Callable[[int], SampledRows], rows: int) -> SampledRows:
        if not (self._balancing and (spare := self._balancing.spare_for(rows))):
            return draw(rows)
        first = draw(rows)
        both = pl.concat([first.frame, draw(spare).frame])
        return replace(first, frame=both[self._balancing.balanced(both, self._recipe.types, rows)])

    def _draw_given(self, condition: str | None) -> Callable[[int], SampledRows]:
        draw = self._events or partial(_draw_in_halves, self._recipe.generator, self._rng)
        recipe = self._recipe
        is_whole = recipe.generator.keeps_histories
        if not (
            condition or recipe.rules.columns or recipe.adjustment or recipe.calibration or is_whole
        ):
            return lambda rows: SampledRows(draw(max(rows, 1)).head(rows))
        node = None if condition is None else self._parse(condition)
        if condition and node and not self._events:
            draw = self._proposal(condition, node)
        # A person's rows are cut short only at the very end, and there only if they must be.
        is_thinned = condition or recipe.rules.columns or recipe.people_calibration
        least = 1 if is_whole and not is_thinned else SMALLEST_BATCH
        return RejectionSampler(
            lambda n: self._propose(draw(n), node), self._keys, condition, least
        ).take

    def _parse(self, condition: str) -> Node:
        recipe = self._recipe
        if not isinstance(condition, str):
            raise InputError(f"A condition is text such as 'age > 30', not {condition!r:.60}.")
        node = parse_condition(condition, recipe.types)
        for name in columns_of(node):
            if name in recipe.placeholders and name not in recipe.rules.in_tables:
                raise InputError(
                    f"Cannot use {quoted(condition)}: {name!r} is not modelled, and holds only "
                    "placeholders."
                )
        require_possible(condition, node, recipe.rules.checks, recipe.types)
        return node

    def _proposal(self, condition: str, node: Node) -> Draw:
        """Draws from the generator, within a set of rows that holds all that meet the condition."""
        generator = self._recipe.generator
        # A repair can move a row into the condition, so repaired columns are left free.
        changed = self._recipe.rules.in_tables.union(*self._recipe.repair_targets.values())
        restricted = set(generator.columns) - changed
        boxes: list[Regions] = [
            {name: region for name, region in box.items() if name in restricted}
            for box in covering(matching(node, self._recipe.types))
        ]
        boxes = boxes if all(boxes) else [{}]
        chances = np.array([generator.probability(box, self._rng) if box else 1.0 for box in boxes])
        boxes = list(compress(boxes, chances > 0))
        if not boxes:
            pooled = [name for name in columns_of(node) if generator.pooled.get(name)]
            raise InputError(
                f"The condition {quoted(condition)} is impossible: the model has no such rows."
                + (f" Rare levels of {pooled[0]!r} were pooled." if pooled else "")
            )
        return partial(_draw_from_boxes, generator, boxes, chances[chances > 0], self._rng)

    def _propose(self, frame: pl.DataFrame, condition: Node | None) -> ProposedRows:
        """The generator's rows, adjusted and repaired, that meet the condition."""
        recipe, frame = self._recipe, self._add_placeholders(frame, self._in_rules)
        frame = recipe.adjustment.map_quantiles(frame, self._rng) if recipe.adjustment else frame
        if recipe.calibration and recipe.calibration.pooling:
            frame = recipe.calibration.pooling.applied(frame, recipe.types)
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
        if recipe.calibration:
            proposed = proposed[recipe.calibration.thin(frame, recipe.types, self._rng)]
        if recipe.people_calibration and recipe.generator.keeps_histories and not condition:
            people = recipe.people_calibration.kept({ONLY_TABLE: (frame, recipe.types)}, self._rng)
            proposed = proposed[frame[UNIT].is_in(people.implode()).to_numpy()]
        if recipe.adjustment:
            proposed = proposed[recipe.adjustment.thin(proposed.frame, self._rng)]
        if condition:
            proposed = proposed[is_true(condition, proposed.frame, recipe.types)]
        return proposed

    def _as_written(self, frame: pl.DataFrame) -> pl.DataFrame:
        return as_written(frame, self._recipe.types, self._rng)


def as_written(frame: pl.DataFrame, types: Types, rng: np.random.Generator) -> pl.DataFrame:
    """The rows that a reader of the file will have, which are the ones to check and judge."""
    months = [name for name in frame.columns if name in types and types[name].is_monthly]
    # The first day of the nearest month, but never one past the calendar's last.
    rounded = pl.col(months).clip(upper_bound=date(9999, 12, 1)).dt.round("1mo")
    return reconcile_codes(frame.with_columns(rounded) if months else frame, types, rng)


def without_unique_keys(recipe: R) -> R:
    """A recipe or model that can draw more rows than its unique keys have values."""
    return replace(recipe, rules=replace(recipe.rules, unique=()))


def without_autocorrelation(recipe: R) -> R:
    """One that draws the same kinds of row much faster, for uses that ignore their order."""
    arrivals = recipe.arrivals
    return replace(recipe, arrivals=arrivals and replace(arrivals, autocorrelation=None))


def keys_to_track(recipe: Recipe, total: int | None) -> list[tuple[str, ...]]:
    """The unique keys whose values must be remembered, since no placeholder keeps them apart."""
    # Rejected rows use up serial numbers too.
    needed = _ENDLESS if total is None else min(_ENDLESS, 1_000 * (total + _PILOT_ROWS))
    distinct = {
        name
        for name, fresh in recipe.placeholders.items()
        if distinct_values(fresh, recipe.types[name]) >= needed
        and not fresh.is_shared
        and name not in recipe.rules.in_tables
    }
    return [key for key in recipe.rules.unique if distinct.isdisjoint(key)]


def event_draws(recipe: Recipe, rng: np.random.Generator, fill: int | None) -> Draw:
    """Draws in order of time, at the real rate or so that `fill` accepted rows cover the span."""
    assert recipe.arrivals is not None
    if fill and recipe.rules.checks:
        pilot = Sampler(without_unique_keys(recipe), rng, _PILOT_ROWS).take(_PILOT_ROWS)
        fill = fill * pilot.attempts // _PILOT_ROWS
    return partial(Timeline(recipe.arrivals, recipe.generator, fill).draw, rng=rng)


def _apportion(rows: int, quotas: np.ndarray) -> np.ndarray:
    """Whole numbers near the quotas that add up to `rows`, by largest remainders."""
    wanted = np.maximum(quotas, 0)
    wanted = wanted * (rows / wanted.sum()) if rows else wanted * 0
    counts = np.floor(wanted).astype(np.int64)
    counts[np.argsort(counts - wanted, kind="stable")[: rows - counts.sum()]] += 1
    return counts


def _draw_in_halves(generator: Generator, rng: np.random.Generator, rows: int) -> pl.DataFrame:
    """Each half has its own random numbers, so the rows are the same on any number of cores."""
    if rows < _ROWS_TO_SHARE or not generator.draws_in_halves:
        return generator.draw(rows, rng)
    streams = map(np.random.default_rng, rng.integers(2**63, size=2))
    return pl.concat(in_parallel(generator.draw, (rows // 2, rows - rows // 2), streams))


def _draw_from_boxes(
    generator: Generator, boxes: list[Regions], chances: Floats, rng: np.random.Generator, rows: int
) -> pl.DataFrame:
    """At most `rows` independent rows from a union of boxes.

    A box is drawn by its probability, and a row from it is kept unless an earlier box holds it too,
    so that overlaps count once (Karp and Luby's estimator).
    """
    if len(boxes) == 1:
        return generator.draw(rows, rng, boxes[0] or None)
    pieces = []
    counts = rng.multinomial(rows, chances / chances.sum())
    for number in np.flatnonzero(counts):
        frame = generator.draw(int(counts[number]), rng, boxes[number])
        for earlier in boxes[:number]:
            frame = frame.filter(~contains(earlier, frame))
        pieces.append(frame)
    return _shuffle_together(pieces, rng)


def _shuffle_together(pieces: list[pl.DataFrame], rng: np.random.Generator) -> pl.DataFrame:
    frame = pl.concat(pieces)
    if len(pieces) == 1:
        return frame
    if UNIT in frame.columns:  # Its numbers are random, and keep each person's rows together.
        return frame.sort(UNIT, maintain_order=True)
    return frame[rng.permutation(frame.height)]


def _require_shared(name: str, generator: Generator) -> None:
    if isinstance(generator, HistoryGenerator) and safe_name(name) not in generator.shared:
        raise InputError(
            f"Target shares of {name!r} would take rows out of histories: choose a column that is "
            "the same in all of a person's rows."
        )


def _share_conditions(shares: Shares, types: Types) -> dict[str, float]:
    """Target shares as conditions with the share of each. Levels not named share the rest."""
    if not isinstance(shares, Mapping) or len(shares) != 1:
        raise InputError("Give target shares for one column, as {column: {level: share}}.")
    ((name, by_level),) = ((str(name), levels) for name, levels in shares.items())
    tests = level_conditions(name, by_level, types)
    rest = 1 - math.fsum(tests.values())
    if rest < -_ROUNDING:
        raise InputError(f"The target shares of {name!r} add up to {1 - rest:g}, not 1 or less.")
    if rest > _ROUNDING:
        with_null = "" if None in by_level else f" or {name_text(name)} is null"
        tests[f"not ({' or '.join(tests)}){with_null}"] = rest
    return {text: share for text, share in tests.items() if share > 0}
