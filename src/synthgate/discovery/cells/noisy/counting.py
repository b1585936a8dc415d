"""Noisy counts of each variable's levels or bins, in rounds until they are clear."""

from collections.abc import Sequence

import numpy as np

from synthgate.discovery.cells.noisy.budget import DiscoveryBudget
from synthgate.discovery.cells.noisy.sample import SealedSample
from synthgate.discovery.cells.noisy.searches import NOTABLE, NumberSearch, Search
from synthgate.privacy.budget import SHARES

_MAX_BIN_ROUNDS = 7
_RECOUNTS = 3
_SURE = 4.0
"""In standard deviations: a second value with fewer rows may be lost, or far from its share."""


def count_levels(
    sample: SealedSample, searches: list[Search], budget: DiscoveryBudget, part: float = 1
) -> None:
    """The total error Σ cells·σ is least if each variable's ρ goes as cells^(2/3)."""
    weights = np.array([min(search.size, 100) for search in searches]) ** (2 / 3)
    rho = budget.each(part * SHARES.level_counts, len(searches)) * len(searches)
    for search, share in zip(searches, weights / weights.sum(), strict=True):
        _measure(sample, [search], float(rho * share), f"levels of {search.variable.part.column}")


def recount(sample: SealedSample, searches: list[Search], budget: DiscoveryBudget) -> None:
    """Count again where a level or null may be hiding in the noise. Few columns share this."""
    for _ in range(_RECOUNTS):
        searches = [search for search in searches if search.is_in_doubt(NOTABLE / 3 * sample.rows)]
        _count_again(sample, searches, budget, "levels and nulls that may be too rare to publish")


def recount_constants(
    sample: SealedSample, searches: list[Search], budget: DiscoveryBudget
) -> None:
    """Count again where only one value shows: few columns are constant, but many flags are rare."""
    searches = [search for search in searches if not search.rarer.exceeds(_SURE).any()]
    _count_again(sample, searches, budget, "rare values of columns that seem constant")


def _count_again(
    sample: SealedSample, searches: list[Search], budget: DiscoveryBudget, purpose: str
) -> None:
    rho = min(budget.rho * SHARES.recount, sample.curator.rho_left / 4) / max(len(searches), 1)
    for search in searches:
        if isinstance(search, NumberSearch):
            search.plan(sample.curator.sigma(1, rho))
    _measure(sample, searches, rho, purpose)


def refine_bins(
    sample: SealedSample, searches: list[NumberSearch], budget: DiscoveryBudget
) -> None:
    """Measure and re-cut the bins until they settle, or their share of the budget is gone."""
    rho = budget.each(SHARES.bin_round, len(searches))
    sigma = sample.curator.sigma(1, rho)
    left = sample.curator.rho_left - SHARES.least_for_marginals * budget.rho
    for _ in range(_MAX_BIN_ROUNDS):
        searches = [search for search in searches if search.plan(sigma)]
        left -= rho * len(searches)
        if left >= 0:
            _measure(sample, searches, rho, "bounds and bins")


def _measure(sample: SealedSample, searches: Sequence[Search], rho: float, purpose: str) -> None:
    if not searches:
        return
    noisy, sigma = sample.histograms([search.count for search in searches], rho, purpose)
    ends = np.cumsum([search.size for search in searches])
    for search, counts in zip(searches, np.split(noisy, ends[:-1]), strict=True):
        search.update(counts, sigma)
