"""Changing a row so that it obeys a rule, where rejecting it would distort the table.

An equation would reject nearly every row, so one of its columns is derived from the others.
Rejecting on `if a then b` would thin out the rows where `a` holds, so `b`'s columns are changed.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter

import numpy as np
import polars as pl

from synthgate.data.types import Mask, Types, to_numbers
from synthgate.expressions.evaluation import is_computed, is_false, is_true, stored_as, values_of
from synthgate.expressions.solving import solved_for
from synthgate.expressions.syntax import Apply, ColumnRef, Constant, Node, columns_of, joined
from synthgate.graphs import reached
from synthgate.rules.ruleset import overwrite_rows

# Round numbers, not tuned. The column that the user wrote alone is derived unless another would
# move this many times less; and a derivation may leave this share more rows broken than the best.
_PREFERENCE, _SLACK = 2.0, 0.01


@dataclass(frozen=True)
class RuleClause:
    """`body` must not be false in the rows where every guard is true."""

    rule: str
    guards: tuple[Node, ...]
    body: Node

    @property
    def guard(self) -> Node:
        return joined("and", list(self.guards) or [Constant(True, "boolean")])

    @property
    def node(self) -> Node:
        return Apply("if", (self.guard, self.body)) if self.guards else self.body

    @property
    def is_equation(self) -> bool:
        """Whether it ties a column to arithmetic on others in every row."""
        body = self.body
        return not self.guards and isinstance(body, Apply) and body.op == "=" and is_computed(body)

    @property
    def consequences(self) -> list[str]:
        """The columns that can change without changing whether the clause applies."""
        guarding = columns_of(self.guard)
        return [name for name in columns_of(self.body) if name not in guarding]


def clauses_of(checks: Mapping[str, Node]) -> list[RuleClause]:
    return [clause for rule, node in checks.items() for clause in _split(rule, (), node)]


def _split(rule: str, guards: tuple[Node, ...], node: Node) -> Iterator[RuleClause]:
    if isinstance(node, Apply) and node.op == "and":
        for part in node.args:
            yield from _split(rule, guards, part)
    elif isinstance(node, Apply) and node.op == "if":
        yield from _split(rule, (*guards, node.args[0]), node.args[1])
    else:
        yield RuleClause(rule, guards, node)


@dataclass(frozen=True)
class Repair:
    clause: RuleClause
    targets: tuple[str, ...]
    """The columns that it changes."""

    def applied(
        self, frame: pl.DataFrame, types: Types, rng: np.random.Generator
    ) -> tuple[pl.DataFrame, Mask]:
        """The repaired table, and the rows that needed it."""
        broken = is_false(self.clause.node, frame, types)
        if not broken.any():
            return frame, broken
        return overwrite_rows(frame, broken, self._values(frame, types, rng)), broken

    def _values(self, frame: pl.DataFrame, types: Types, rng: np.random.Generator) -> pl.DataFrame:
        body, name = self.clause.body, self.targets[0]
        old = frame[name]
        if body == Apply("null", (ColumnRef(name),)):
            return pl.DataFrame({name: old.clear(frame.height)})
        if solution := solved_for(body, name):
            derived = stored_as(values_of(solution, frame, types), types[name])
            return pl.DataFrame({name: derived.zip_with(derived.is_not_null(), old)})
        # Other rows to which the clause applies show what its values are like.
        obeying = is_true(body, frame, types)
        donors = np.flatnonzero(obeying & is_true(self.clause.guard, frame, types))
        donors = donors if donors.size else np.flatnonzero(obeying)
        picks = rng.choice(donors, frame.height) if donors.size else np.arange(frame.height)
        return frame.select(self.targets)[picks]


def choose_repair_targets(
    clauses: list[RuleClause], pilot: pl.DataFrame, types: Types, fixed: Collection[str]
) -> dict[int, tuple[str, ...]]:
    """The columns that repair each clause, by its number, in the order in which to repair them.

    `pilot` holds synthetic rows, on which the choices are tried. `fixed` columns are only blanked.
    """
    options = {n: _options(clause, pilot, types, fixed) for n, clause in enumerate(clauses)}
    chosen: dict[int, tuple[str, ...]] = {}
    derived: set[tuple[str, ...]] = set()
    # No repair may change what an earlier one read. Columns are ordered, as they are fewer.
    sources: dict[str, set[str]] = {}
    for number in sorted(options, key=lambda n: len(options[n])):
        clause = clauses[number]
        for targets in options[number]:
            reads = set(columns_of(clause.node)) - set(targets)
            if (clause.guards or targets not in derived) and reached(reads, sources).isdisjoint(
                targets
            ):
                chosen[number] = targets
                derived |= set() if clause.guards else {targets}
                sources |= {name: sources.get(name, set()) | reads for name in targets}
                break
    ranks = {name: rank for rank, name in enumerate(TopologicalSorter(sources).static_order())}
    return dict(sorted(chosen.items(), key=lambda item: min(ranks[name] for name in item[1])))


def _options(
    clause: RuleClause, pilot: pl.DataFrame, types: Types, fixed: Collection[str]
) -> list[tuple[str, ...]]:
    """The ways to repair a clause, best first."""
    body = clause.body
    if isinstance(body, Apply) and body.op == "null":
        return [(name,) for name in clause.consequences if body.args == (ColumnRef(name),)]
    free = [name for name in clause.consequences if name not in fixed]
    if solvable := [name for name in free if solved_for(body, name)]:
        trials = {name: _try_derivation(Repair(clause, (name,)), pilot, types) for name in solvable}
        fewest = min(broken for broken, _ in trials.values())
        working = [name for name in solvable if trials[name][0] <= fewest + _SLACK]
        return [(name,) for name in sorted(working, key=lambda name: trials[name][1])]
    return [tuple(free)] if free and clause.guards else []


def _try_derivation(repair: Repair, pilot: pl.DataFrame, types: Types) -> tuple[float, float]:
    """The share of rows still broken after a derivation, and how far it moves its column."""
    (name,) = repair.targets
    repaired, _ = repair.applied(pilot, types, np.random.default_rng(0))
    broken = float(is_false(repair.clause.node, repaired, types).mean())
    if not types[name].is_ordered:
        return broken, 0.0
    before, after = (to_numbers(frame[name]) for frame in (pilot, repaired))
    finite = np.isfinite(before)
    if not finite.any() or not (spread := before[finite].std()):
        return broken, np.inf
    moved = float(np.abs(after[finite] - before[finite]).mean() / spread)
    stands_alone = ColumnRef(name) in getattr(repair.clause.body, "args", ())
    return broken, moved / _PREFERENCE if stands_alone else moved
