"""Choosing the tables of counts in which a model's rows are furthest from the real ones."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from synthgate.data.types import Floats
from synthgate.generators.linked.queries import Query
from synthgate.generators.linked.tally import Tally
from synthgate.privacy.curator import Curator, Sealed

# Tuned on the fielding records of baseball players, the panel nlswork and OULAD.
_WEIGHED_UNITS = 0.6
"""That share of the units have too few rows to reach their full weight."""
_NOISE_DEVIATIONS, _A_CELL = 1.0, 0.05
_SENSITIVITY = 2


def choose(
    curator: Curator,
    real: Sealed[Tally],
    simulated: Tally,
    queries: Sequence[Query],
    count: int,
    *,
    scale: float,
    sigma: float,
    rho: float,
) -> list[Query]:
    """So many queries of different variables, each by the exponential mechanism at `rho`.

    A simulated unit stands for `scale` real ones, and a count of units would get noise `sigma`.
    """
    owners = np.array([query.variable for query in queries])
    # The queries of one variable all count the same rows.
    counted = {query.variable: query for query in queries}
    sizes = {number: np.bincount(simulated.counted(each)[0]) for number, each in counted.items()}
    bounds = {
        number: int(np.quantile(np.append(each[each > 0], 1), _WEIGHED_UNITS))
        for number, each in sizes.items()
    }

    def gains(rows: Tally) -> Floats:
        found = []
        for query in queries:
            bound = bounds[query.variable]
            model = scale * simulated.weighted(query, bound)
            # A unit's rows lie in several cells, which lowers the noise of the measurement.
            noise = np.sqrt((sigma / bound**0.25) ** 2 + (1 + scale) * model / bound**0.5)
            errors = _errors(query, rows.weighted(query, bound), model) - _NOISE_DEVIATIONS * noise
            found.append(errors.clip(0).sum() - _A_CELL * sigma * query.size)
        return np.array(found)

    scores, places, chosen = real.map(gains), np.arange(len(queries)), list[Query]()
    while len(chosen) < count and places.size:
        index = curator.select(
            scores,
            partial(np.take, indices=places),
            sensitivity=_SENSITIVITY,
            rho=rho,
            purpose="choice of a table of counts",
        )
        chosen.append(queries[places[index]])
        places = places[owners[places] != chosen[-1].variable]
    return chosen


def _errors(query: Query, real: Floats, model: Floats) -> Floats:
    """Within each group of the given variables, whose own errors this table could not mend.

    A unit adds at most 1 to the real counts, and so at most 1 to those that they are set against.
    """
    own = tuple(range(len(query.given), real.ndim))
    totals = model.sum(own, keepdims=True)
    expected = real.sum(own, keepdims=True) * model / np.maximum(totals, 1e-9)
    return np.asarray(np.abs(real - expected) * (totals > 0))
