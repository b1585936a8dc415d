"""Opening the real table for a run, and giving it to a curator."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import polars as pl

from synthgate.data.arguments import whole_number
from synthgate.data.dataset import Dataset
from synthgate.data.parsing import companions, parse_frame
from synthgate.data.schema import Table, roll_up
from synthgate.data.source import Source
from synthgate.data.types import ColumnType, Types, without_infinities
from synthgate.discovery.types.exact import match_columns
from synthgate.discovery.types.inference import discover_types
from synthgate.errors import InputError, suggestion
from synthgate.gate.scopes import strata_of
from synthgate.io.reading import TableLike, open_table
from synthgate.privacy.budget import SHARES, BudgetPlan
from synthgate.privacy.curator import Curator
from synthgate.privacy.units import Coins
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.storage import is_same_file

DEFAULT_MAX_ROWS = 5


@dataclass(frozen=True)
class RealTable:
    source: Source
    """Every column, unparsed. Dropping a key leaves its people their rows."""
    spec: Spec
    """With the run's options in it."""
    budget: BudgetPlan
    """It decides, once, whether the run's curators add noise."""
    seed: int
    scheduler: Any = None

    @property
    def types(self) -> dict[str, ColumnType | None]:
        """The columns to be released."""
        return {name: t for name, t in self.source.types.items() if name not in self.spec.drop}

    @property
    def max_rows(self) -> int | None:
        """Rows kept per unit. Without differential privacy, all unless a limit is given."""
        if self.spec.privacy.unit_column is None:
            return 1
        return self.spec.privacy.max_rows or (DEFAULT_MAX_ROWS if self.budget.has_noise else None)

    @cached_property
    def curator(self) -> Curator:
        """Of every column, and without noise: only refusals may depend on its answers."""
        return self.curator_of(self.source)

    def curator_of(self, source: Source) -> Curator:
        dataset = Dataset.of(source, Table.declared(source.types, self.spec))
        return Curator.over(dataset, self.coins(), self.max_rows, self.spec.privacy)

    def released(self, curator: Curator) -> Curator:
        return curator.mapped(curator.table.select(self.types))

    def coins(self) -> Coins:
        return Coins.secret() if self.budget.has_noise else Coins.seeded(self.seed)

    def open_other(self, other: TableLike, *, is_real: bool) -> Source:
        """A second table, with this one's columns. A real one needs its privacy unit too."""
        unit = self.spec.privacy.unit_column if is_real else None
        strict = is_real and self.budget.has_noise
        source = open_table(
            other, self.spec, strict=strict, scheduler=self.scheduler, like=self.source.origin
        )
        return match_columns(source, dict.fromkeys([*self.types, *filter(None, [unit])]))


def open_real(
    real: TableLike,
    spec: SpecLike,
    *,
    epsilon: float | None,
    delta: float | None,
    no_dp: bool,
    unit: str | None,
    max_rows: int | None,
    drop: str | Sequence[str] | None,
    seed: int | None,
    scheduler: Any,
    fits: bool = True,
    has_holdout: bool = False,
) -> RealTable:
    if no_dp and (epsilon is not None or delta is not None):
        raise InputError("--no-dp spends no budget, so it cannot go with --epsilon or --delta.")
    spec = load_spec(spec).overridden(
        "privacy",
        epsilon=epsilon,
        delta=delta,
        unit=None if unit is None else str(unit),
        max_rows=max_rows,
    )
    spec = spec.dropping(drop)
    if any(is_same_file(real, file) for file in spec.files):
        raise InputError(
            f"The spec names the real table {real}, but all that it names is published."
        )
    privacy, budget = spec.privacy, BudgetPlan.exact()
    if privacy.unit_column is None and privacy.max_rows not in (None, 1):
        raise InputError("--max-rows limits the rows of each unit, so it needs --unit COLUMN.")
    if not no_dp:
        budget = BudgetPlan.of(privacy.epsilon, privacy.delta, fits=fits, has_holdout=has_holdout)
        budget = budget if spec.evaluation.weights is None else budget.with_weights()
    source = open_table(real, spec, strict=budget.has_noise, scheduler=scheduler)
    check_column_names(spec, source.names)
    return RealTable(source, spec, budget, chosen_seed(seed), scheduler)


def in_types_of(table: Table, real: Curator, spec: Spec | None, *, finite: bool) -> Curator:
    """Raw rows as values of a table's types, with its codes rolled up.

    With a `spec` they come from another file than the types did, and vote on their own spelling.
    With `finite`, an infinity is null, as it is to a generator.
    """
    types = table.types
    if spec is not None:
        own = discover_types(real, spec, SHARES.types * real.rho_left)
        plain = [name for name in types if name not in companions(types)]
        types |= {name: own[name] for name in plain if _is_alike(own[name], types[name])}
    return real.mapped(table, partial(_values, types, table.prefixes, finite))


def _is_alike(first: ColumnType, second: ColumnType) -> bool:
    return first.kind == second.kind or (first.dtype.is_numeric() and second.dtype.is_numeric())


def _values(
    types: Types, prefixes: dict[str, int], finite: bool, frame: pl.DataFrame
) -> pl.DataFrame:
    values = roll_up(prefixes, parse_frame(frame, types))
    return values.with_columns(map(without_infinities, values)) if finite else values


def chosen_seed(seed: int | None) -> int:
    """The given seed, or a fresh one that the results will record."""
    if seed is None:
        return secrets.randbits(32)
    if whole_number(seed, "The seed", least=0) >= 2**63:
        raise InputError(f"The seed must be below 2⁶³, unlike {seed}.")
    return int(seed)


def check_column_names(spec: Spec, names: Sequence[str]) -> None:
    """A misspelt column would otherwise leave a declaration, or a --drop, without effect."""
    for place, name, must_be_kept in _mentions(spec):
        if name not in names:
            raise InputError(f"{place} names no column {name!r}.{suggestion(name, names)}")
        if must_be_kept and name in spec.drop:
            raise InputError(f"{place} needs the column {name!r}, which is dropped.")
    if {*names} <= {*spec.drop}:
        raise InputError("Every column is dropped, so there is nothing to work on.")


def _mentions(spec: Spec) -> Iterator[tuple[str, str, bool]]:
    places: list[tuple[str, Iterable[str | None], bool]] = [
        ("--drop", spec.drop, False),
        ("--unit", [spec.privacy.unit_column], False),
        ("[columns]", spec.columns, False),
        ("[tolerances.columns]", spec.tolerances.columns, True),
        ("A stratum", strata_of(spec), True),
    ]
    for place, names, must_be_kept in places:
        yield from ((place, name, must_be_kept) for name in names if name is not None)
