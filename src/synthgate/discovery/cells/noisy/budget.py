"""How ρ is shared out, and what so many rows can be expected to reveal. None of it reads a row."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from synthgate.data.dataset import Dataset
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.discovery.cells.noisy.variables import Variable, variables_of
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Account, Curator, sample_size

_MAX_SCARCITY = 2.2


class DiscoveryBudget:
    """The ρ that one variable gets at each step of discovery. What is left goes to marginals."""

    def __init__(self, curator: Curator, variables: int, rows: float) -> None:
        self._curator, self.rho, self._variables = curator, curator.rho_left, variables
        # With few rows, finding values matters more than their ties: shares grow by this.
        noise = curator.sigma(math.sqrt(variables), self.rho)
        self._scarcity = min(max(600 * noise / rows, 1.0), _MAX_SCARCITY)

    def each(self, share: float, among: int) -> float:
        """A step's share divided among the variables in it, up to thrice an even part of it."""
        return self.rho * share * self._scarcity / max(among, self._variables / 3)

    def part(self, share: float, among: float) -> float:
        """An even part of a share that does not grow, and shrinks once half of ρ is spent."""
        return min(self.rho, 2 * self._curator.rho_left) * share / max(among, 1)

    def last_search(self, among: int) -> float:
        """One column takes at most half, since on a short table the ties get little more."""
        return self.rho * SHARES.last_search / max(among, 2)


def value_delta(delta: float, unknown: int) -> float:
    """The δ of one search for common values: each variable has at most four, and some is kept."""
    return delta / (4 * unknown + 1)


def rows_to_discover_level(
    table: Table, account: Account, max_rows: int, rows: float = math.inf
) -> int:
    """The training rows that an undeclared level needs for an even chance of being discovered."""
    curator, variables, budget = _plan(table, account, max_rows, rows)
    size = sample_size(rows, len(table.columns))
    unknown = [variable for variable in variables if variable.has_unknown_values]
    texts = sum(not variable.type.is_ordered for variable in unknown)
    # Of the text columns, about half usually have rare levels left for the last search.
    rho = budget.last_search(math.ceil(texts / 2))
    needed = curator.threshold(rho, value_delta(account.delta, len(unknown)))
    return math.ceil(needed * (max(rows / size, 1) if math.isfinite(rows) else 1))


def missing_declarations(table: Table, account: Account, max_rows: int, rows: float) -> str | None:
    """What the spec must declare if `rows` training rows are too few to discover it."""
    curator, variables, budget = _plan(table, account, max_rows, rows)
    unknown = [variable for variable in variables if variable.levels is None]
    binned = sum(variable.type.is_ordered for variable in unknown)
    sigma = curator.sigma(1, budget.each(SHARES.bin_round, binned))
    # The fullest octave of a bell curve around zero holds a sixth of its rows.
    is_found = {
        "bounds": rows / 6 >= 2 * sigma,
        "levels": rows / 2 >= rows_to_discover_level(table, account, max_rows, rows),
    }
    needs = defaultdict(list)
    for variable in unknown:
        key = "bounds" if variable.type.is_ordered else "levels"
        if not (is_found[key] or variable.is_bounded):
            needs[key].append(variable.part.column)
    return too_few_rows(needs) if needs else None


def too_few_rows(needs: Mapping[str, Sequence[str]]) -> str:
    """The message that asks for these keys of the spec, each for its columns."""
    asked = (f"{key} for {', '.join(map(repr, names))}" for key, names in needs.items())
    return (
        "There are too few rows to discover every column's values privately: in a spec, "
        f"declare {' and '.join(asked)}, or else use more rows or a larger ε."
    )


def _plan(
    table: Table, account: Account, max_rows: int, rows: float
) -> tuple[Curator, list[Variable], DiscoveryBudget]:
    """What discovery would start with. The curator has the whole account, and no rows."""
    curator = Curator(Dataset.of(Source({}, ())), replace(account, events=[]), max_rows)
    variables = variables_of(table)
    size = sample_size(rows, len(table.columns))
    return curator, variables, DiscoveryBudget(curator, max(len(variables), 1), size)
