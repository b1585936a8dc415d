"""How ρ is shared out, and what so many rows can be expected to reveal. None of it reads a row."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from synthgate.data.dataset import Dataset
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import ColumnType
from synthgate.discovery.cells.noisy.sample import sample_size
from synthgate.discovery.cells.noisy.variables import variables_of
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import Spec
from synthgate.spec.columns import ColumnSpec

MAX_SCARCITY = 2.2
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

    def last_search(self, among: int) -> float:
        return self.rho * SHARES.last_search / max(among, 1)


def value_delta(delta: float, unknown: int) -> float:
    """The δ of one search for common values: each variable has at most three."""
    return delta / (3 * max(unknown, 1))


def rows_per_level(
    types: Mapping[str, ColumnType],
    spec: Spec,
    rho: float,
    delta: float,
    max_rows: int,
    rows: float = math.inf,
) -> int:
    """The training rows that an undeclared level needs for an even chance of being discovered."""
    curator, variables = (
        _empty_curator(rho, delta, max_rows),
        variables_of(Table.declared(types, spec)),
    )
    size = sample_size(rows, len(types))
    budget = Budget.of(curator, max(len(variables), 1), size)
    unknown = sum(variable.has_unknown_values for variable in variables)
    texts = sum(
        variable.has_unknown_values and not variable.type.is_ordered for variable in variables
    )
    # Of the text columns, about half usually have rare levels left for the last search.
    needed = curator.threshold(
        budget.last_search(math.ceil(texts / 2)), value_delta(delta, unknown)
    )
    return math.ceil(needed * (max(rows / size, 1) if math.isfinite(rows) else 1))


def shortfall(
    types: Mapping[str, ColumnType | None],
    rows: float,
    spec: Spec,
    rho: float,
    delta: float,
    max_rows: int,
) -> str | None:
    """What the spec must declare if `rows` training rows are too few to discover it."""
    assumed = {name: known or _assumed_type(spec.column(name)) for name, known in types.items()}
    curator, variables = (
        _empty_curator(rho, delta, max_rows),
        variables_of(Table.declared(assumed, spec)),
    )
    budget = Budget.of(curator, max(len(variables), 1), sample_size(rows, len(types)))
    unknown = [variable for variable in variables if variable.levels is None]
    binned = sum(variable.type.is_ordered for variable in unknown)
    sigma = curator.sigma(1, budget.each(SHARES.bin_round, binned))
    # The fullest octave of a bell curve around zero holds a sixth of its rows.
    is_found = {
        "bounds": rows / 6 >= 2 * sigma,
        "levels": rows / 2 >= rows_per_level(assumed, spec, rho, delta, max_rows, rows),
    }
    needs = defaultdict(list)
    for variable in unknown:
        name, key = variable.part.column, "bounds" if variable.type.is_ordered else "levels"
        if not (is_found[key] or variable.is_bounded or spec.column(name).bounds):
            needs[key if types[name] else "bounds or levels"].append(name)
    return too_few_rows(needs) if needs else None


def too_few_rows(needs: Mapping[str, Sequence[str]]) -> str:
    """The message that asks for these keys of the spec, each for its columns."""
    asked = (f"{key} for {', '.join(map(repr, names))}" for key, names in needs.items())
    return (
        "There are too few rows to discover every column's values privately: in a spec, "
        f"declare {' and '.join(asked)}, or else use more rows or a larger ε."
    )


def _assumed_type(column: ColumnSpec) -> ColumnType:
    """A stand-in for a type that is still to be chosen. Any declared value parses as text."""
    is_declared = column.levels or column.bounds or column.type == "text"
    return ColumnType("text") if is_declared else ColumnType("float", "Float64")


def _empty_curator(rho: float, delta: float, max_rows: int) -> Curator:
    return Curator(Dataset.of(Source({}, ())), Account("training", rho, delta), max_rows)
