"""Naming more levels, where the counts show that the unnamed ones have rows."""

import math

import numpy as np

from synthgate.discovery.cells.noisy.budget import DiscoveryBudget
from synthgate.discovery.cells.noisy.counting import count_levels
from synthgate.discovery.cells.noisy.sample import SealedSample
from synthgate.discovery.cells.noisy.searches import (
    NOTABLE,
    TOLERABLE,
    LevelSearch,
)
from synthgate.discovery.significance import CLEAR
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Frequent

_OTHERS_SIGMAS, _PAST_THRESHOLD = 14, 1.1
"""A threshold is about 6 σ, so this finds a level with half of the rows that it may have."""
_OPPOSITE_SIGMAS = 6
"""A choice's scale is σ/2, so one between all and none of the rows errs once in e^6 times."""


def name_shared(
    sample: SealedSample, searches: list[LevelSearch], delta: float, budget: DiscoveryBudget
) -> list[LevelSearch]:
    """The last search where a unit has several rows: by the units that have a level, not its rows.

    It gives the searches that had enough rows of other levels to take part.
    """
    among = [
        search
        for search in searches
        if search.variable.levels is None and search.others.counts[0] > TOLERABLE * sample.rows
    ]
    rho = budget.last_search(len(among)) + budget.part(SHARES.other_levels, max(len(among), 2))
    rho = min(rho, sample.curator.rho_left / (2 * len(among) + 1))
    for search in among:
        purpose = f"other levels of {search.variable.part.column}"
        counts = sample.shared(search.unnamed, rho, delta, purpose).counts
        if counts:
            # Until they are counted, a unit is taken to have √max_rows rows of a level.
            rows = {key: each / math.sqrt(sample.curator.max_rows) for key, each in counts.items()}
            search.add(Frequent(rows, float(np.mean([*rows.values()]))))
            count_levels(sample, [search], budget, 1 / 2)
    return among


def name_others(
    sample: SealedSample, searches: list[LevelSearch], delta: float, budget: DiscoveryBudget
) -> None:
    """Search where the other levels clearly have rows, at a threshold that one of them could pass.

    The fewer their rows, the less it may cost, unless the column would be constant without them.
    """
    whole, wanted = budget.part(SHARES.other_levels, 1), {}
    for search in searches:
        others, named = search.others, search.named.counts
        if search.variable.levels is not None or not others.exceeds(CLEAR)[0]:
            continue
        if _name_opposite(sample, search, whole / 4):
            continue
        worth = min(others.counts[0] / (2 * NOTABLE * sample.rows), 1) if named.size > 1 else 1
        most = float(whole / 2 * worth)
        # An unnamed level is hardly commoner than the rarest that has a name.
        rows = float(min(others.counts[0], named.min(initial=math.inf)))
        if rows > _PAST_THRESHOLD * sample.curator.threshold(most, delta):
            wanted[search] = sample.rho_for(rows / _OTHERS_SIGMAS, most)
    for search, rho in wanted.items():
        variable, rho = search.variable, rho * min(whole / sum(wanted.values()), 1)
        purpose = f"other levels of {variable.part.column}"
        search.add(sample.frequent(variable.keys, rho, delta, purpose))


def _name_opposite(sample: SealedSample, search: LevelSearch, most: float) -> bool:
    """Whether the others beside a lone "no" prove to be "yes". A guess needs no threshold."""
    guess, others, part = search.opposite, search.others, search.variable.part
    if guess is None:
        return False
    rows = float(others.counts[0])
    is_found = sample.curator.select(
        sample.sealed,
        # One more row raises the second score by 0 or 1.
        lambda real: [round(rows / 2), int((part.values(real.frame) == guess).sum())],
        sensitivity=1,
        rho=sample.rho_for(rows / _OPPOSITE_SIGMAS, most),
        purpose=f"other levels of {part.column}",
        monotonic=True,
    )
    if is_found:
        search.add(Frequent({guess: rows}, math.sqrt(others.variances[0])))
    return bool(is_found)
