"""How ρ is shared out, and what so many rows can be expected to reveal. None of it reads a row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from synthgate.generators.marginal.sample import sample_size
from synthgate.generators.marginal.variables import Variable, variables_of
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import Spec
from synthgate.tables.source import Source
from synthgate.tables.types import ColumnType

FIRST_VALUES = 0.07
SECOND_VALUES = 0.07
LEVEL_COUNTS = 0.04
BIN_ROUND = 0.035
ALL_BIN_ROUNDS = 0.45
MAX_SCARCITY = 2.5
MAX_BIN_ROUNDS = 7


@dataclass(frozen=True)
class Budget:
    """The ρ that one variable gets at each step of discovery. What is left goes to marginals."""

    rho: float
    variables: int
    scarcity: float
    """With few rows, finding values matters more than their ties: shares grow by this."""

    @classmethod
    def of(cls, curator: Curator, variables: int, rows: float) -> "Budget":
        noise = curator.sigma(math.sqrt(variables), curator.rho_left)
        scarcity = min(max(600 * noise / rows, 1.0), MAX_SCARCITY)
        return cls(curator.rho_left, variables, scarcity)

    def each(self, share: float, among: int) -> float:
        """A step's share divided among the variables in it, up to thrice an even part of it."""
        return self.rho * share * self.scarcity / max(among, self.variables / 3)


def value_delta(delta: float, unknown: int) -> float:
    """The δ of one search for common values: each variable has at most two."""
    return delta / (2 * max(unknown, 1))


def rows_per_level(
    types: Mapping[str, ColumnType],
    spec: Spec,
    rho: float,
    delta: float,
    max_rows: int,
    rows: float = math.inf,
) -> int:
    """The training rows that an undeclared level needs for an even chance of being discovered."""
    curator, variables = _empty_curator(rho, delta, max_rows), variables_of(types, spec)
    size = sample_size(rows, len(types))
    budget = Budget.of(curator, max(len(variables), 1), size)
    unknown = sum(variable.has_unknown_values for variable in variables)
    needed = curator.threshold(budget.each(SECOND_VALUES, unknown), value_delta(delta, unknown))
    return math.ceil(needed * (max(rows / size, 1) if math.isfinite(rows) else 1))


def shortfall(
    types: Mapping[str, ColumnType],
    rows: float,
    spec: Spec,
    rho: float,
    delta: float,
    max_rows: int,
) -> str | None:
    """What the spec must declare if `rows` training rows are too few to discover it."""
    curator, variables = _empty_curator(rho, delta, max_rows), variables_of(types, spec)
    budget = Budget.of(curator, max(len(variables), 1), sample_size(rows, len(types)))
    unknown = [variable for variable in variables if variable.levels is None]
    ordered = [variable for variable in unknown if variable.type.is_ordered]
    sigma = curator.sigma(1, budget.each(BIN_ROUND, len(ordered)))
    # The fullest octave of a bell curve around zero holds a sixth of its rows.
    finds_bounds = rows / 6 >= 2 * sigma
    finds_levels = rows / 2 >= rows_per_level(types, spec, rho, delta, max_rows, rows)
    return missing_declarations(
        [] if finds_bounds else [variable for variable in ordered if not variable.is_bounded],
        [] if finds_levels else [variable for variable in unknown if not variable.type.is_ordered],
    )


def missing_declarations(bounds: Sequence[Variable], levels: Sequence[Variable] = ()) -> str | None:
    needs = [
        f"{key} for {', '.join(repr(variable.part.column) for variable in variables)}"
        for key, variables in (("bounds", bounds), ("levels", levels))
        if variables
    ]
    if not needs:
        return None
    return (
        "There are too few rows to discover every column's values privately: in a spec, "
        f"declare {' and '.join(needs)}, or else use more rows or a larger ε."
    )


def _empty_curator(rho: float, delta: float, max_rows: int) -> Curator:
    return Curator(Source({}, ()), Account("training", rho, delta), max_rows)
