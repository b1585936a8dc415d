"""A spec's rules, read against a table's types."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from synthgate.codec.declared import declared_values
from synthgate.column_names import safe_name, with_safe_names
from synthgate.data.types import Types
from synthgate.discovery.types.reading import read_table
from synthgate.errors import InputError, suggestion
from synthgate.expressions.evaluation import is_false
from synthgate.expressions.frames import Mask, by_position, complete
from synthgate.expressions.literals import name_text, value_text
from synthgate.expressions.tree import Node, columns_of
from synthgate.expressions.typecheck import parse_condition
from synthgate.rules.keys import Allowed, SeenKeys
from synthgate.spec import Spec
from synthgate.spec.rules import CombinationSpec, ForeignKeySpec


@dataclass(frozen=True)
class Rules:
    """What every row must obey. Each rule goes by a text that names it in counts and messages."""

    types: Types
    checks: Mapping[str, Node] = field(default_factory=dict)
    allowed: tuple[Allowed, ...] = ()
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
    declared = [_declared(combination, types) for combination in rules.combinations]
    parents = [_parent_keys(key, spec, types) for key in rules.foreign_keys]
    checks = {text: parse_condition(text, types) for text in rules.checks}
    return Rules(types, checks, (*filter(None, declared), *parents), rules.unique)


def count_violations(
    frame: pl.DataFrame, spec: Spec, types: Types, real: pl.DataFrame | None = None
) -> dict[str, int]:
    """How many rows of any table break each rule.

    Combinations without declared values are those of `real`, and are skipped without it.
    """
    rules = rules_of(spec, types)
    seen = [
        Allowed(combination_rule(combination.columns), _distinct(real, combination.columns), True)
        for combination in spec.rules.combinations
        if combination.values is None and real is not None
    ]
    return replace(rules, allowed=(*rules.allowed, *seen)).violations(frame)


def declared_checks(spec: Spec, types: Types, columns: Collection[str]) -> dict[str, Node]:
    """What `[columns]` declares about some columns, as checks."""
    checks = {}
    for name in columns:
        declared, tests = spec.column(name), []
        if declared.bounds:
            low, high = (value_text(end, types[name]) for end in declared.bounds)
            tests.append(f"between {low} and {high}")
        if declared.levels and not declared.prefix:
            tests.append(f"in ({', '.join(value_text(v, types[name]) for v in declared.levels)})")
        if declared.nullable is False:
            tests.append("is not null")
        for text in (f"{name_text(name)} {test}" for test in tests):
            # A list too long for an expression, or dates in the file's own format, go unchecked.
            with suppress(InputError):
                checks[text] = parse_condition(text, types)
    return checks


def unique_rule(columns: Collection[str]) -> str:
    return f"unique ({', '.join(columns)})"


def combination_rule(columns: Collection[str]) -> str:
    return f"combinations of ({', '.join(columns)})"


def require_rule_columns(spec: Spec, types: Collection[str]) -> None:
    rules = spec.rules
    for key in rules.unique:
        require_columns(key, types, f"The rule `{unique_rule(key)}`")
    for names in [r.columns for r in rules.combinations] + [r.columns for r in rules.foreign_keys]:
        require_columns(names, types, f"The rule on {', '.join(names)}")


def require_columns(names: Collection[str], known: Collection[str], who: str) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"{who} names no column: {name!r}.{suggestion(name, known)}")


def _declared(combination: CombinationSpec, types: Types) -> Allowed | None:
    if combination.values is None:
        return None
    by_column = zip(combination.columns, zip(*combination.values, strict=True), strict=True)
    table = pl.DataFrame(
        [declared_values(name, types[name], values, "combinations") for name, values in by_column]
    )
    return Allowed(combination_rule(table.columns), _distinct(table, table.columns))


def _parent_keys(key: ForeignKeySpec, spec: Spec, types: Types) -> Allowed:
    path, references = spec.folder / key.table, key.references or key.columns
    rule = f"({', '.join(key.columns)}) references {path.name}"
    parent = with_safe_names(read_table(path))
    require_columns(references, parent.columns, f"In the table {path}, the rule `{rule}`")
    try:
        keys = pl.DataFrame(
            [
                parent[theirs].cast(types[ours].dtype, strict=False).alias(ours)
                for ours, theirs in zip(key.columns, references, strict=True)
            ]
        )
        keys = keys.filter(complete(keys, key.columns))
    except pl.exceptions.InvalidOperationError:
        keys = pl.DataFrame()
    if keys.is_empty():
        raise InputError(f"The table {path} has no key of the type that the rule `{rule}` needs.")
    return Allowed(rule, _distinct(keys, key.columns))


def _distinct(frame: pl.DataFrame, names: Collection[str]) -> pl.DataFrame:
    rows = by_position(frame, names).unique(maintain_order=True)
    return pl.DataFrame([values.alias(name) for values, name in zip(rows, names, strict=True)])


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
