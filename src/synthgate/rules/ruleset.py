"""A spec's rules, read against a table's types: checks, allowed tuples and unique keys."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.declared import declared_values
from synthgate.column_names import given_name, safe_name, with_safe_names
from synthgate.data.schema import Table
from synthgate.data.types import ColumnType, Mask, Types
from synthgate.discovery.types.exact import read_table
from synthgate.errors import InputError, suggestion
from synthgate.expressions.evaluation import is_false
from synthgate.expressions.syntax import Node, columns_of, name_text, value_text
from synthgate.expressions.typecheck import parse_condition
from synthgate.limits import MAX_EXPRESSION_CHARS
from synthgate.privacy.curator import Curator, count_keys, merge_key_counts
from synthgate.spec import Spec
from synthgate.spec.sections import CombinationSpec, ForeignKeySpec, Value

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
    for key in rules.unique:
        require_columns(key, types, f"The rule `{unique_rule(key)}`")
    for names in [r.columns for r in rules.combinations] + [r.columns for r in rules.foreign_keys]:
        require_columns(names, types, f"The rule on {', '.join(names)}")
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
    groups = [rule.columns for rule in spec.rules.combinations if rule.values is None]
    seen = [
        AllowedTuples(_combination_rule(names), real.select(names).unique(), is_learnt=True)
        for names in groups
        if real is not None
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


def _combination_rule(columns: Collection[str]) -> str:
    return given_name(f"combinations of ({', '.join(columns)})")


def require_columns(names: Collection[str], known: Collection[str], who: str) -> None:
    for name in names:
        if name not in known:
            message = f"{who} names no column: {name!r}.{suggestion(name, known)}"
            raise InputError(given_name(message))


def _declared_combinations(rule: CombinationSpec, types: Types) -> AllowedTuples:
    by_column = zip(rule.columns, zip(*rule.values or (), strict=True), strict=True)
    table = pl.DataFrame([declared_values(n, types[n], v, "combinations") for n, v in by_column])
    return AllowedTuples(_combination_rule(table.columns), table.unique(maintain_order=True))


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


def learn_combinations(
    curator: Curator, columns: tuple[str, ...], *, rho: float, delta: float
) -> AllowedTuples:
    """The combinations of some columns that are common enough to publish."""
    rule, types = _combination_rule(columns), curator.table.types
    sealed = curator.tabulate(partial(_count_combinations, columns), merge_key_counts)
    found = curator.frequent(sealed, lambda counts: counts, rho=rho, delta=delta, purpose=rule)
    if not found.counts:
        raise InputError(
            f"No combination of {', '.join(columns)} is common enough to publish; "
            "list them under `values` in the rule."
        )
    common = [json.loads(key) for key in sorted(map(str, found.counts))]
    table = {name: from_texts([row[name] for row in common], types[name]) for name in columns}
    return AllowedTuples(rule, pl.DataFrame(table), is_learnt=True)


def _count_combinations(columns: tuple[str, ...], frame: pl.DataFrame) -> pl.DataFrame:
    texts = pl.DataFrame({name: as_texts(frame[name]) for name in columns})
    return count_keys(texts.to_struct().struct.json_encode(), frame)
