"""Opening the real table for a run, and giving it to a curator."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from synthgate.data.arguments import whole_number
from synthgate.data.dataset import Dataset
from synthgate.data.matching import match_columns
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import ColumnType
from synthgate.errors import InputError, suggestion
from synthgate.gate.scopes import strata_of
from synthgate.io.reading import TableLike, open_table
from synthgate.ledger.balance import ROW
from synthgate.privacy.budget import BudgetPlan
from synthgate.privacy.curator import Curator
from synthgate.privacy.units import Coins
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.storage import is_same_file
from synthgate.workflow.catalogue import TableNames, with_catalogue
from synthgate.workflow.related.tables import RelatedTables, open_one, open_tables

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
    related: RelatedTables | None = None
    """All the tables, if `source` is the root of several."""

    @property
    def names(self) -> list[str]:
        return self.related.names if self.related else self.source.names

    @property
    def unit(self) -> str:
        """What the ledger and the manifest call a person."""
        return (self.related.unit if self.related else self.spec.privacy.unit) or ROW

    @property
    def types(self) -> dict[str, ColumnType | None]:
        """The columns to be released."""
        return {name: t for name, t in self.source.types.items() if name not in self.spec.drop}

    @property
    def max_rows(self) -> int | None:
        """Rows kept per unit, or None for all."""
        spec, declared = self.spec, self.spec.privacy.max_rows
        if spec.has_links:  # Leaving rows out would break a sequence.
            return None if spec.tables or spec.privacy.order else declared
        if spec.privacy.unit_column is None:
            return 1
        return declared or (DEFAULT_MAX_ROWS if self.budget.has_noise else None)

    @property
    def counts_people(self) -> bool:
        """Whether `counted` has one row for each person, who may have more."""
        return bool(self.related) or (self.spec.has_links and self.budget.has_noise)

    @cached_property
    def curator(self) -> Curator:
        """Of every column, and without noise: only refusals may depend on its answers."""
        return self.related.curator(self.spec) if self.related else self.curator_of(self.source)

    def curator_of(self, other: Source | RelatedTables) -> Curator:
        if isinstance(other, RelatedTables):
            return other.curator(self.spec)
        dataset = Dataset.of(other, Table.declared(other.types, self.spec))
        return Curator.over(dataset, self.coins(), self.max_rows, self.spec.privacy)

    def counted(self, curator: Curator) -> Curator:
        """The rows that are counted, and that columns are discovered on.

        With noise, a person whose rows are kept together has one of them there.
        """
        return curator.limited(1) if self.spec.has_links and self.budget.has_noise else curator

    def released(self, curator: Curator) -> Curator:
        return curator if self.related else curator.mapped(curator.table.select(self.types))

    def coins(self) -> Coins:
        return Coins.secret() if self.budget.has_noise else Coins.seeded(self.seed)

    def open_holdout(self, other: object) -> Source | RelatedTables:
        if self.related is None:
            return self.open_other(other, is_real=True)
        strict = self.budget.has_noise
        return self.related.like(
            other, self.spec, self.coins(), strict=strict, scheduler=self.scheduler
        )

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
    order: str | None = None,
    table: TableNames = None,
    public: TableNames = None,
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
        order=None if order is None else str(order),
        max_rows=max_rows,
    )
    spec = with_catalogue(real, spec.dropping(drop), table, public)
    if any(is_same_file(real, file) for file in spec.files):
        raise InputError(
            f"The spec names the real table {real}, but all that it names is published."
        )
    privacy, budget = spec.privacy, BudgetPlan.exact()
    check_histories(spec)
    if privacy.unit_column is None and not spec.tables and privacy.max_rows not in (None, 1):
        raise InputError("--max-rows limits the rows of each unit, so it needs --unit COLUMN.")
    if not no_dp:
        budget = BudgetPlan.of(privacy.epsilon, privacy.delta, fits=fits, has_holdout=has_holdout)
    budget, seed = budget.suiting(spec), chosen_seed(seed)
    if spec.tables:
        sources = open_tables(real, spec, spec.tables, strict=budget.has_noise, scheduler=scheduler)
        coins = Coins.secret() if budget.has_noise else Coins.seeded(seed)
        related = RelatedTables.of(sources, spec, coins)
        return RealTable(sources[related.layout.root], spec, budget, seed, scheduler, related)
    source = open_one(real, spec, strict=budget.has_noise, scheduler=scheduler, often=True)
    check_column_names(spec, source.names)
    return RealTable(source, spec, budget, seed, scheduler)


def check_histories(spec: Spec) -> None:
    privacy = spec.privacy
    if spec.tables or not (privacy.order or spec.generator.histories):
        return
    asked = "--order" if privacy.order else "`histories = true`"
    if privacy.unit_column is None:
        raise InputError(f"{asked} is about the rows of each person, so it needs --unit COLUMN.")
    if privacy.unit in spec.drop:
        raise InputError(f"{asked} needs the column {privacy.unit!r}, which is dropped.")
    if privacy.order == privacy.unit:
        raise InputError("--order and --unit name one column: --order is a time or a counter.")
    for setting in (
        *spec.needing_single_rows,
        *["`histories = false`"] * (not spec.keeps_histories),
    ):
        raise InputError(f"{setting} works on single rows, so it cannot go with {asked}.")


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
        ("--order", [spec.privacy.order], True),
        ("[columns]", spec.columns, False),
        ("[tolerances.columns]", spec.tolerances.columns, True),
        ("A stratum", strata_of(spec), True),
    ]
    for place, names, must_be_kept in places:
        yield from ((place, name, must_be_kept) for name in names if name is not None)
