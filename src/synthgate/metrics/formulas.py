"""Which sums and products the real rows may obey, judged from the synthetic rows alone."""

from collections.abc import Iterator
from itertools import combinations
from math import comb

import numpy as np

from synthgate.data.types import Floats

# Round sizes, which keep the search to a tenth of a second.
_MOST_GROUPS, _ROWS, _KEPT, _LONGEST_RUN = 3_000, 63, 30, 12


def likely_formulas(numbers: Floats, operation: np.ufunc) -> list[tuple[int, ...]]:
    """Each is a result and then its terms, as places in `numbers` [column, row].

    Some are those that most rows come near. The others are those whose means agree, as they still
    do when a formula is broken in every row.
    """
    is_sum = operation is np.add
    formulas = [*_among_neighbours(len(numbers), 3)]
    if is_sum:
        formulas += [*_among_neighbours(len(numbers), 4), *_runs(len(numbers))]
    if not formulas:
        return []
    # The place -1 pads the shorter formulas, and holds a value that changes nothing.
    width = max(map(len, formulas))
    places = np.array([each + (-1,) * (width - len(each)) for each in formulas]).T
    numbers = np.vstack([numbers, np.full(numbers.shape[1], operation.identity)])
    values = np.ma.masked_invalid(numbers)
    additive = values if is_sum else np.ma.log(abs(values))
    means, spreads = (each(additive, axis=1).filled(np.nan) for each in (np.ma.mean, np.ma.std))
    mean_gaps = abs(means[places[0]] - means[places[1:]].sum(axis=0)) / spreads[places[0]]

    few = numbers[:, :: 1 + numbers.shape[1] // _ROWS]
    computed = few[places[1]]
    for terms in places[2:]:
        computed = operation(computed, few[terms])
    # Columns that are mostly zero fit any formula, but fit another row's result as well.
    near, by_chance = (
        np.ma.masked_invalid(abs(computed - result)).mean(axis=1).filled(np.nan)
        for result in (few[places[0]], np.roll(few, 1, axis=1)[places[0]])
    )
    kept = [np.argsort(gaps, kind="stable")[:_KEPT] for gaps in (mean_gaps, near / by_chance)]
    return [formulas[place] for place in np.union1d(*kept)]


def _among_neighbours(columns: int, size: int) -> Iterator[tuple[int, ...]]:
    """Each group of that size with each member as the result. In a wide table, only close ones."""
    reach = columns
    while (
        reach >= size and min(comb(columns, size), columns * comb(reach, size - 1)) > _MOST_GROUPS
    ):
        reach -= 1
    for first in range(columns):
        for others in combinations(range(first + 1, min(first + reach + 1, columns)), size - 1):
            group = (first, *others)
            yield from ((group[i], *group[:i], *group[i + 1 :]) for i in range(size))


def _runs(columns: int) -> Iterator[tuple[int, ...]]:
    """Longer runs of columns with their total before or after them."""
    for size in range(5, _LONGEST_RUN + 1):
        for first in range(columns - size + 1):
            run = tuple(range(first, first + size))
            yield from (run, (run[-1], *run[:-1]))
