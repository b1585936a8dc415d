"""A spec's rules, read against a table's types."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from synthgate.codec.declared import declared_values
from synthgate.column_names import given_name, safe_name, with_safe_names
from synthgate.data.schema import Table
from synthgate.data.types import ColumnType, Types
from synthgate.discovery.types.reading import read_table
from synthgate.errors import InputError, suggestion
from synthgate.expressions.evaluation import Mask, is_false
from synthgate.expressions.syntax import name_text, value_text
from synthgate.expressions.tree import Node, columns_of
from synthgate.expressions.typecheck import parse_condition
from synthgate.limits import MAX_EXPRESSION_CHARS
from synthgate.rules.tuples import AllowedTuples, SeenKeys
from synthgate.spec import Spec
from synthgate.spec.columns import Value
from synthgate.spec.rules import CombinationSpec, ForeignKeySpec


@dataclass(frozen=True)
class Rules:
    """What every row must obey. Each rule goes by a text that names it in counts and messages."""

    types: Types
    checks: Mapping[str, Node] = field(default_factory=dict)
    allowed: tuple[AllowedTuples, ...] = ()
    unique: tuple[tuple[str, ...], ...] = ()

    @property
    def columns(self) -> set[str]:
        return self.in_tables.union(*map(columns_of, self.checks.values()), *self.unique)

    @property
    def in_tables(self) -> set[str]:
        """The columns of fixed combinations and foreign keys."""
        return {name for allowed in self.allowed for name in allowed.columns}

    def within(self, columns: Collection[str]) -> "Rules":
        """The rules that need no other columns."""
        have = set(columns).issuperset
        return replace(
            self,
            checks={text: node for text, node in self.checks.items() if have(columns_of(node))},
            allowed=tuple(allowed for allowed in self.allowed if have(allowed.columns)),
            unique=tuple(filter(have, self.unique)),
        )

    def broken(self, frame: pl.DataFrame) -> dict[str, Mask]:
        """For each rule that a row can break on its own, the rows that do."""
        checked = {text: is_false(node, frame, self.types) for text, node in self.checks.items()}
        return checked | {allowed.rule: allowed.broken(frame) for allowed in self.allowed}

    def violations(self, frame: pl.DataFrame) -> dict[str, int]:
        """How many rows break each rule. The first row with a repeated key does not count."""
        every_row = np.ones(frame.height, dtype=bool)
        repeats = {unique_rule(key): SeenKeys(key).repeats(frame, every_row) for key in self.unique}
        return {rule: int(rows.sum()) for rule, rows in (self.broken(frame) | repeats).items()}


def rules_of(spec: Spec, types: Types) -> Rules:
    """The declared rules. Combinations without values are left to be learnt."""
    rules = spec.rules
    require_rule_columns(spec, types)
    declared = [_declared_combinations(rule, types) for rule in rules.combinations if rule.values]
    parents = [_parent_keys(key, spec, types) for key in rules.foreign_keys]
    checks = {text: parse_condition(text, types) for text in rules.checks}
    return Rules(types, checks, (*declared, *parents), rules.unique)


def count_violations(
    frame: pl.DataFrame, spec: Spec, types: Types, real: pl.DataFrame | None = None
) -> dict[str, int]:
    """How many rows of any table break each rule.

    Combinations without declared values are those of `real`, and are skipped without it.
    """
    rules = rules_of(spec, types)
    seen = [
        AllowedTuples(
            combination_rule(rule.columns), real.select(rule.columns).unique(), is_learnt=True
        )
        for rule in spec.rules.combinations
        if rule.values is None and real is not None
    ]
    return replace(rules, allowed=(*rules.allowed, *seen)).violations(frame)


def domain_checks(table: Table, names: Collection[str]) -> dict[str, Node]:
    """The bounds, levels and nullability of some of a table's columns, as checks."""
    texts, types = [], table.types
    for name in names:
        domain, column = table.domain(name), name_text(name)
        if domain.bounds and types[name].kind != "boolean":
            low, high = (value_text(end, types[name]) for end in domain.bounds)
            texts.append(f"{column} between {low} and {high}")
        if domain.levels and not domain.prefix:
            texts += _level_checks(column, domain.levels, types[name])
        if domain.nullable is False:
            texts.append(f"{column} is not null")
    return {text: parse_condition(text, types) for text in texts}


def _level_checks(
    column: str, levels: Sequence[Value], stored: ColumnType, guards: tuple[str, ...] = ()
) -> list[str]:
    """That a column has one of the levels. A list too long for one check is split into ranges."""
    test = f"{column} in ({', '.join(value_text(level, stored) for level in levels)})"
    text = f"if {' and '.join(guards)} then {test}" if guards else test
    if len(text) <= MAX_EXPRESSION_CHARS or len(levels) == 1:
        return [text]
    ordered = [levels[n] for n in declared_values(column, stored, levels, "levels").arg_sort()]
    lower, upper = ordered[: len(levels) // 2], ordered[len(levels) // 2 :]
    middle = value_text(upper[0], stored)
    return [
        *_level_checks(column, lower, stored, (*guards, f"{column} < {middle}")),
        *_level_checks(column, upper, stored, (*guards, f"{column} >= {middle}")),
    ]


def unique_rule(columns: Collection[str]) -> str:
    return given_name(f"unique ({', '.join(columns)})")


def combination_rule(columns: Collection[str]) -> str:
    return given_name(f"combinations of ({', '.join(columns)})")


def require_rule_columns(spec: Spec, types: Collection[str]) -> None:
    rules = spec.rules
    for key in rules.unique:
        require_columns(key, types, f"The rule `{unique_rule(key)}`")
    for names in [r.columns for r in rules.combinations] + [r.columns for r in rules.foreign_keys]:
        require_columns(names, types, f"The rule on {', '.join(names)}")


def require_columns(names: Collection[str], known: Collection[str], who: str) -> None:
    for name in names:
        if name not in known:
            raise InputError(
                given_name(f"{who} names no column: {name!r}.{suggestion(name, known)}")
            )


def _declared_combinations(rule: CombinationSpec, types: Types) -> AllowedTuples:
    by_column = zip(rule.columns, zip(*rule.values or (), strict=True), strict=True)
    table = pl.DataFrame(
        [declared_values(name, types[name], values, "combinations") for name, values in by_column]
    )
    return AllowedTuples(combination_rule(table.columns), table.unique(maintain_order=True))


def _parent_keys(key: ForeignKeySpec, spec: Spec, types: Types) -> AllowedTuples:
    path, references = spec.folder / key.table, key.references or key.columns
    rule = given_name(f"({', '.join(key.columns)}) references {path.name}")
    parent = with_safe_names(read_table(path))
    require_columns(references, parent.columns, f"In the table {path}, the rule `{rule}`")
    try:
        keys = parent.select(
            pl.col(theirs).cast(types[ours].dtype, strict=False).alias(ours)
            for ours, theirs in zip(key.columns, references, strict=True)
        ).drop_nulls()
    except pl.exceptions.InvalidOperationError:
        keys = pl.DataFrame()
    if keys.is_empty():
        raise InputError(f"The table {path} has no key of the type that the rule `{rule}` needs.")
    return AllowedTuples(rule, keys.unique(maintain_order=True))


def level_conditions(name: str, amounts: Mapping[Any, float], types: Types) -> dict[str, float]:
    """Amounts by level, as amounts by the condition that a column has that level."""
    name = safe_name(name)
    require_columns([name], types, "A target")
    if not (isinstance(amounts, Mapping) and amounts and all(map(_is_amount, amounts.values()))):
        raise InputError(f"The targets of {name!r} must map its levels to numbers of at least 0.")
    tests = ("is null" if v is None else f"= {value_text(v, types[name])}" for v in amounts)
    return {
        f"{name_text(name)} {test}": float(amount)
        for test, amount in zip(tests, amounts.values(), strict=True)
    }


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float | np.number) and 0 <= float(value) < math.inf
