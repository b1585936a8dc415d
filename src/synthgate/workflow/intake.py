"""Opening the real table for a run, and every check that can be made before spending."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.dataset import Dataset
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import ColumnType, Types
from synthgate.discovery.types.exact import check_readable, matched
from synthgate.discovery.types.vote import vote_noise
from synthgate.errors import InputError, suggestion
from synthgate.gate.scopes import strata_of
from synthgate.io.reading import TableLike, open_table
from synthgate.privacy.budget import SHARES, BudgetPlan
from synthgate.privacy.coins import Coins
from synthgate.privacy.curator import Curator
from synthgate.privacy.zcdp import zcdp_budget
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.storage import is_same_file
from synthgate.uncertainty.checks import whole_number
from synthgate.workflow.candidate import sample_rows
from synthgate.workflow.checks.units import require_distinct_units, require_no_person_key

DEFAULT_MAX_ROWS = 5


@dataclass(frozen=True)
class Intake:
    table: Source
    """Every column, unparsed."""
    spec: Spec
    private: bool
    seed: int
    scheduler: Any = None

    @property
    def types(self) -> dict[str, ColumnType | None]:
        """The columns to be released."""
        return {name: t for name, t in self.table.types.items() if name not in self.spec.drop}

    @property
    def unit_column(self) -> str | None:
        return None if self.spec.privacy.unit == "row" else self.spec.privacy.unit

    @property
    def max_rows(self) -> int | None:
        """Rows kept per unit. Without differential privacy, all unless a limit is given."""
        if self.unit_column is None:
            return 1
        return self.spec.privacy.max_rows or (DEFAULT_MAX_ROWS if self.private else None)

    @property
    def sample(self) -> pl.DataFrame:
        """Exact rows as they are stored, for refusals and nothing else.

        It has the dropped columns too: dropping a key leaves its people their rows.
        """
        return self._sampled[0]

    @property
    def rows(self) -> int:
        """How many rows `sample` stands for. It is exact too."""
        return self._sampled[1]

    def forget_sample(self) -> None:
        """Free it once the checks are done: nothing after the spend may read it."""
        vars(self).pop("_sampled", None)

    @cached_property
    def _sampled(self) -> tuple[pl.DataFrame, int]:
        rows = self.everyone.open()
        return rows.sample_and_count(sample_rows(len(rows.types)), np.random.default_rng(0))

    @cached_property
    def everyone(self) -> Curator:
        return self.curator_of(self.table)

    def budget(self, *, fits: bool = True, has_holdout: bool = False) -> BudgetPlan:
        privacy = self.spec.privacy
        if not self.private:
            return BudgetPlan.exact()
        return BudgetPlan.of(privacy.epsilon, privacy.delta, fits=fits, has_holdout=has_holdout)

    def coins(self) -> Coins:
        return Coins.secret() if self.private else Coins.seeded(self.seed)

    def curator_of(self, table: Source) -> Curator:
        dataset = Dataset.of(table, Table.declared(table.types, self.spec))
        return Curator.over(dataset, self.coins(), self.max_rows, self.spec.privacy)

    def released(self, curator: Curator) -> Curator:
        return curator.mapped(curator.table.select(self.types))

    def opened(self, other: TableLike) -> Source:
        """A second real table, with the first one's columns."""
        names = dict.fromkeys([*self.types, *filter(None, [self.unit_column])])
        source = open_table(other, self.spec, private=self.private, scheduler=self.scheduler)
        source = matched(source, names)
        self.check_cells(source)
        self.check_units(source)
        return source

    def check_units(self, table: Source) -> None:
        if self.unit_column is not None and self.max_rows is not None:
            require_distinct_units(table, self.unit_column, self.spec.privacy)

    def check_cells(self, table: Source) -> Types:
        """Refuse now a table whose cells could only be found ambiguous after spending.

        The types that it gives are exact: they may decide a refusal, but nothing that is published.
        """
        rho = SHARES.types * zcdp_budget(self.spec.privacy.epsilon, self.spec.privacy.delta / 2)
        noise = vote_noise(len(table.types), rho, self.max_rows or 1)
        return check_readable(table, self.spec, private=self.private, noise=noise)


def take_in(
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
) -> Intake:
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
    table = open_table(real, spec, private=not no_dp, scheduler=scheduler)
    intake = Intake(table, spec, not no_dp, chosen_seed(seed), scheduler)
    check_column_names(spec, table.names)
    if not intake.types:
        raise InputError("Every column is dropped, so there is nothing to release.")
    _check_unit(intake)
    return intake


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


def _mentions(spec: Spec) -> Iterator[tuple[str, str, bool]]:
    unit = None if spec.privacy.unit == "row" else spec.privacy.unit
    places: list[tuple[str, Iterable[str | None], bool]] = [
        ("--drop", spec.drop, False),
        ("--unit", [unit], False),
        ("[columns]", spec.columns, False),
        ("[tolerances.columns]", spec.tolerances.columns, True),
        ("A stratum", strata_of(spec), True),
    ]
    for place, names, must_be_kept in places:
        yield from ((place, name, must_be_kept) for name in names if name is not None)


def _check_unit(intake: Intake) -> None:
    privacy = intake.spec.privacy
    if intake.unit_column is not None:
        intake.check_units(intake.table)
    elif privacy.max_rows not in (None, 1):
        raise InputError("--max-rows limits the rows of each unit, so it needs --unit COLUMN.")
    elif privacy.unit is None:
        require_no_person_key(intake.table, intake.sample, intake.rows)
