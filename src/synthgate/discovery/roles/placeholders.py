"""Which columns get placeholders, asked of the curator: their tests, then their kinds and nulls."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from synthgate.data.schema import Placeholder
from synthgate.data.types import Floats, Types
from synthgate.discovery.cells.noisy.sample import Rows, SealedSample, sample_size
from synthgate.discovery.roles.identifiers import (
    IdentifierTests,
    Values,
    candidates,
    declared_placeholders,
)
from synthgate.limits import FEWEST_UNITS
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator, Sealed
from synthgate.privacy.noise import gaussian_sigma
from synthgate.spec import Spec

SIGMAS = 4.5
"""Noise passes this many σ once in 300,000 times."""

_PRECISION = 0.005
"""Each takes less if its σ is then this share of the rows."""


def placeholders_of(
    curator: Curator, types: Types, spec: Spec, rows: float, seed: int
) -> dict[str, Placeholder]:
    """The placeholder of each column that is not to be modelled."""
    kinds, doubtful = declared_placeholders(types, spec), candidates(types, spec, rows)
    if not (names := [*kinds, *doubtful]):
        return {}
    size = sample_size(rows, len(names))
    doubtful = {name: replace(each, rows=size) for name, each in doubtful.items()}
    survey = _Survey(curator, _sampled(curator, names, size, rows, seed), size, curator.rho_left)
    replaced: dict[str, IdentifierTests] = {}
    for group in _groups(doubtful):
        leads, margin = survey.measure(
            {name: each.leads for name, each in group.items()},
            sum(each.tests for each in group.values()),
            "columns that may be identifiers",
        )
        replaced |= {n: each for n, each in group.items() if each.is_replaced(leads[n], margin)}

    names = [name for name in types if name in kinds or name in replaced]
    counts, margin = survey.measure(
        dict.fromkeys(names, Values.form_counts), len(names), "kinds and nulls of identifiers"
    )
    kinds |= {name: each.kind(counts[name], margin) for name, each in replaced.items()}
    never_null = {spec.privacy.unit, *(name for key in spec.rules.unique for name in key)}

    def null_share(name: str) -> float:
        nulls = counts[name][-1]
        is_nullable = name not in never_null and spec.column(name).nullable is not False
        is_sure = nulls >= max(margin, FEWEST_UNITS * curator.max_rows)
        return round(min(float(nulls) / size, 1.0), 4) if is_nullable and is_sure else 0.0

    return {name: Placeholder(kinds[name], null_share(name)) for name in names}


def margins(
    doubtful: Mapping[str, IdentifierTests], rows: float, rho: float, max_rows: int
) -> dict[str, float]:
    """The margin that each column's tests would have at this budget. It reads no row."""
    found: dict[str, float] = {}
    for group in _groups(doubtful):
        sensitivity = math.sqrt(sum(each.tests for each in group.values())) * max_rows
        sigma = gaussian_sigma(sensitivity, _cost(sensitivity, rows, rho)) if rho < math.inf else 0
        found |= dict.fromkeys(group, SIGMAS * sigma)
    return found


def _groups(doubtful: Mapping[str, IdentifierTests]) -> list[dict[str, IdentifierTests]]:
    """The few columns that their names point to are measured apart, and so with less noise."""
    groups = [
        {name: each for name, each in doubtful.items() if bool(each.hint.kind) == is_hinted}
        for is_hinted in (True, False)
    ]
    return [group for group in groups if group]


def _cost(sensitivity: float, rows: float, rho: float) -> float:
    return min(SHARES.roles * rho, sensitivity**2 / (2 * (_PRECISION * rows) ** 2))


def _sampled(
    curator: Curator, names: list[str], size: float, rows: float, seed: int
) -> Sealed[Rows]:
    if curator.is_private:
        return SealedSample.take(curator, names, rows).sealed
    chosen = curator.open().map(lambda frame, _: frame.select(names))
    return Sealed(Rows(chosen.sample(math.ceil(size), np.random.default_rng(seed))))


@dataclass(frozen=True)
class _Survey:
    curator: Curator
    sealed: Sealed[Rows]
    rows: float
    rho: float

    def measure(
        self, asked: Mapping[str, Callable[[Values], list[int]]], moved: int, purpose: str
    ) -> tuple[dict[str, Floats], float]:
        """Each column's counts, of which one row moves `moved` in all by 1, and their margin."""
        if not asked:
            return {}, 0.0
        sensitivity = math.sqrt(moved)
        noisy = self.curator.measure(
            self.sealed,
            lambda rows: [count(Values(rows.frame[name])) for name, count in asked.items()],
            sensitivity=sensitivity,
            rho=_cost(sensitivity * self.curator.max_rows, self.rows, self.rho),
            purpose=purpose,
        )
        return dict(zip(asked, noisy.values, strict=True)), SIGMAS * noisy.sigma
