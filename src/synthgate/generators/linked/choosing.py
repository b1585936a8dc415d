"""Private choices: the tables in which a model errs most, and how far to move it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.numerics import draw_cells
from synthgate.data.sequences import Indices
from synthgate.data.types import Floats
from synthgate.generators.linked.factors import Factors
from synthgate.generators.linked.queries import Feature, Query
from synthgate.generators.linked.residuals import Rows, softmax
from synthgate.generators.linked.tmp import _T
from synthgate.generators.linked.walk import Walk
from synthgate.privacy.curator import Curator, Sealed
from synthgate.privacy.units import Coins, Words

# Tuned on the fielding records of baseball players, the panel nlswork and OULAD.
_WEIGHED_UNITS = _T("WU", 0.6)
"""That share of the units have too few rows to reach their full weight."""
_NOISE_DEVIATIONS, _A_CELL = _T("ND", 1.0), _T("CP", 0.05)
_MOST_ROWS = 80_000
_SENSITIVITY = 2
_STEPS, _MOST_NATS, _HEAD_START = (1.0, 0.5, 0.2), 1.0, _T("HS", 4.0)

Groups = NDArray[np.int16]


@dataclass(frozen=True)
class RealWalk:
    walk: Walk
    units: Indices
    numbers: Words
    """For each parent, a uniform draw that no other unit's rows could change."""

    def rows(self, variable: int) -> Rows:
        return Rows.of(self.walk, self.units, variable)


@dataclass(frozen=True)
class Options:
    """For one variable."""

    queries: Sequence[Query]
    simulated: Rows
    scale: float
    """The real rows for each of those."""
    sigma: float
    """Of a table to come, in real rows."""


def choose(
    curator: Curator,
    real: Sealed[RealWalk],
    model: Factors,
    options: Mapping[int, Options],
    count: int,
    rho: float,
    coins: Coins,
) -> list[Query]:
    """So many queries of different variables, each by the exponential mechanism at `rho`."""
    queries = [query for each in options.values() for query in each.queries]
    scores = real.map(
        lambda rows: np.concatenate([_gains(rows, model, each, coins) for each in options.values()])
    )
    places, owners = np.arange(len(queries)), np.array([query.variable for query in queries])
    chosen: list[Query] = []
    while len(chosen) < count and places.size:
        index = curator.select(
            scores,
            partial(np.take, indices=places),
            sensitivity=_SENSITIVITY,
            rho=rho,
            purpose="choice of a table of residuals",
        )
        chosen.append(queries[places[index]])
        places = places[owners[places] != chosen[-1].variable]
    return chosen


def choose_step(
    curator: Curator,
    real: Sealed[RealWalk],
    models: tuple[Factors, Factors],
    simulated: Rows,
    rho: float,
) -> float:
    """The share of the way from one model to another at which the real rows are likeliest.

    A move overshoots where the real rows are more alike than the simulated ones that it was worked
    out on. The whole move has a head start, so that the noise alone seldom shortens it.
    """
    bound = _MOST_NATS * float(np.quantile(simulated.sizes, _WEIGHED_UNITS))

    def gains(walk: RealWalk) -> Floats:
        rows = walk.rows(simulated.variable)
        start, end = (rows.logits(each) for each in models)
        places, found = (np.arange(rows.size), rows.codes[rows.variable]), []
        for step in (0.0, *_STEPS):
            found.append(np.log(softmax(start + np.float32(step) * (end - start))[0][places]))
        by_unit = (np.bincount(rows.units, each - found[0]) / bound for each in found[1:])
        head_start = _HEAD_START * np.array(_STEPS) / (2 * rho) ** 0.5
        return np.array([each.clip(-1, 1).sum() for each in by_unit]) + head_start

    purpose = "the length of a move"
    return _STEPS[curator.select(real, gains, sensitivity=1, rho=rho, purpose=purpose)]


def _gains(real: RealWalk, model: Factors, options: Options, coins: Coins) -> Floats:
    """The differences, beyond the noise, between the real rows and one draw of the model for each.

    A unit's rows weigh at most 1 together, each in two cells, so it moves a gain by at most 2.
    """
    simulated = options.simulated
    variable, rows = simulated.variable, real.rows(simulated.variable)
    rate = min(_MOST_ROWS / (simulated.size * options.scale), 1.0)
    bound = max(rate * float(np.quantile(simulated.sizes, _WEIGHED_UNITS)), 1.0)
    walk = real.walk
    numbers = (real.numbers[walk.parent] + walk.position.astype(np.uint64))[rows.places]
    kept, uniforms = (coins.draws(numbers, 2 * variable + n) / 2.0**64 for n in range(2))
    drawn = draw_cells(np.ascontiguousarray(rows.chances(model).T), uniforms.astype(np.float32))
    weights = 1 / np.maximum(np.bincount(rows.units, kept < rate), bound)[rows.units]
    places = np.flatnonzero((kept < rate) & (drawn != rows.codes[variable]))
    ours, theirs, weights = rows.codes[:, places], rows.codes[:, places], weights[places]
    theirs[variable] = drawn[places]
    groups: dict[Feature, tuple[Groups, Groups]] = {}
    shares: dict[Feature, Floats] = {}
    total, gains = simulated.size * options.scale * rate / bound, []
    sigma = options.sigma * rate / bound
    for query in options.queries:
        for each in (each for each in query.features if each not in groups):
            groups[each] = each.of(ours).astype(np.int16), each.of(theirs).astype(np.int16)
            shares[each] = (
                np.bincount(each.of(simulated.codes), minlength=each.size) / simulated.size
            )
        first, second = (_flat(query, [groups[each][n] for each in query.features]) for n in (0, 1))
        errors = np.bincount(first, weights, query.size) - np.bincount(second, weights, query.size)
        expected = total * reduce(np.multiply.outer, (shares[each] for each in query.features))
        noise = np.sqrt(sigma**2 + expected.ravel() / bound)
        gain = (np.abs(errors) - _NOISE_DEVIATIONS * noise).clip(0).sum()
        gains.append(gain - _A_CELL * sigma * query.size)
    return np.array(gains)


def _flat(query: Query, groups: Sequence[Groups]) -> Groups:
    flat = groups[0]
    for size, each in zip(query.shape[1:], groups[1:], strict=True):
        flat = flat * np.int16(size) + each
    return flat
