"""A run before it spends, and what the exact rows say about it. Each fact is worked out once."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from synthgate.data.parsing import parse_frame
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import Types
from synthgate.discovery.cells.noisy.budget import rows_to_discover_level
from synthgate.discovery.roles.assignment import ExactRoles, without_placeholder_codes
from synthgate.discovery.types.exact import check_readable, vote_noise
from synthgate.limits import FEWEST_UNITS, sample_rows
from synthgate.model.model import Model
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Account, Curator
from synthgate.privacy.zcdp import zcdp_budget
from synthgate.spec import Spec


@dataclass(frozen=True)
class ProposedRun:
    """It keeps an exact sample once it is checked, so let go of it before the spend."""

    real: Source
    """Every column, unparsed."""
    curator: Curator
    """Without noise, over the rows of `real` that each unit may keep."""
    spec: Spec
    account: Account
    """What the training rows will spend."""
    training_share: float = 1.0
    draws: bool = True
    rows: int | None = None
    """To be drawn. By default, as many as the real ones."""
    holdout: Source | None = None
    synthetic: Source | None = None
    model: Model | None = None
    seed: int = 0
    tie_noise: float = 0.0
    """In rows, if a private gate is to judge ties against this table."""
    rows_needed: int = 0
    """Fewer unweighted rows cannot pass the private gate."""

    @property
    def fits(self) -> bool:
        return self.model is None and self.synthetic is None

    @property
    def is_private(self) -> bool:
        return math.isfinite(self.account.rho)

    @property
    def generator_account(self) -> Account:
        """Less what is kept back for the analyses and the weights."""
        return replace(self.account, rho=self.account.rho * (1 - sum(SHARES.kept_back(self.spec))))

    def exact_types(self, source: Source) -> Types:
        """It refuses cells that the run would find ambiguous or lose."""
        privacy, columns = self.spec.privacy, len({*source.names} - {*self.spec.drop})
        rho = SHARES.types * zcdp_budget(privacy.epsilon, (1 - SHARES.thresholds) * privacy.delta)
        noise = vote_noise(columns, rho, self.curator.max_rows) if self.is_private else 0
        return check_readable(source, self.spec, noise=noise)

    @cached_property
    def types(self) -> Types:
        return self.exact_types(self.real)

    @cached_property
    def _sample_and_count(self) -> tuple[pl.DataFrame, int]:
        size = sample_rows(len(self.real.names))
        return self.curator.open().sample_and_count(size, np.random.default_rng(0))

    @property
    def stored_sample(self) -> pl.DataFrame:
        """With any UNIT, and the dropped columns: dropping a key leaves its people their rows."""
        return self._sample_and_count[0]

    @property
    def real_rows(self) -> int:
        return self._sample_and_count[1]

    @property
    def training_rows(self) -> float:
        return max(self.training_share * self.real_rows, 1)

    @cached_property
    def sample(self) -> pl.DataFrame:
        return parse_frame(self.stored_sample, self.types)

    @cached_property
    def roles(self) -> ExactRoles:
        return ExactRoles(self.sample, Table.declared(self.types, self.spec), self.spec)

    def table_if(self, error: int) -> Table:
        """The table that the run finds if noise leans towards placeholders (1), or away (-1)."""
        curator = self.curator.spending(self.account)
        return without_placeholder_codes(self.roles.in_a_run(curator, self.training_rows, error))

    @cached_property
    def table(self) -> Table:
        return self.table_if(0)

    @cached_property
    def maybe_modelled(self) -> Table:
        return self.table_if(-1).modelled

    @cached_property
    def rows_per_level(self) -> int:
        """The training rows that a level needs for a fair chance of being found."""
        table, rows = self.table.modelled, self.training_rows
        if not (self.is_private and table.columns):
            return FEWEST_UNITS
        return rows_to_discover_level(table, self.generator_account, self.curator.max_rows, rows)
