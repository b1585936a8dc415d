"""Exact nearest rows under a capped city-block distance on 16-bit codes.

Tables are arrays of shape (columns, rows). Column j adds weights[j] · min(|a − b|, limits[j]) to a
distance, and the sum must fit 15 bits. Every operation is cast back to 16 bits, or Numba would
widen it to 64 and the processor would compare a quarter as many rows at once.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from synthgate.compiling import compiled
from synthgate.data.types import Indices
from synthgate.threads import in_parallel

Codes = NDArray[np.int16]

FAR = 2**15 - 1
_TILE = 1024
"""Rows of the pool that stay in the cache while every query is compared with them. Not tuned."""
_QUERIES = 1024
"""Of one thread's task: enough to pay for copying each tile."""


def nearest_two(
    queries: Codes,
    query_units: Indices,
    pool: Codes,
    pool_units: Indices,
    limits: Codes,
    weights: Codes,
) -> tuple[Indices, Codes, Codes]:
    """Each query's nearest row, its distance, and the distance to a row of a second unit.

    Rows of the query's own unit are passed over. Where there is no row, the distance is FAR.
    """

    def search(some: Codes, units: Indices) -> tuple[Indices, Codes, Codes]:
        return _nearest_two(some, units, pool, pool_units, limits, weights)

    found = in_parallel(search, _tasks(queries), _tasks(query_units))
    nearest, first, second = map(np.concatenate, zip(*found, strict=True))
    return nearest, first, second


def nearest_without(
    queries: Codes, pool: Codes, limits: Codes, weights: Codes, hidden: Indices
) -> Indices:
    """For each hidden column and each query, the nearest row on all the other columns."""

    def search(some: Codes) -> Indices:
        return _nearest_without(some, pool, limits, weights, hidden)

    return np.hstack(in_parallel(search, _tasks(queries)))


def _tasks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    for start in range(0, max(array.shape[-1], 1), _QUERIES):
        yield array[..., start : start + _QUERIES].copy()


@compiled
def _nearest_two(
    queries: Codes,
    query_units: Indices,
    pool: Codes,
    pool_units: Indices,
    limits: Codes,
    weights: Codes,
) -> tuple[Indices, Codes, Codes]:
    count = queries.shape[1]
    nearest = np.zeros(count, np.int64)
    first, second = np.full(count, FAR, np.int16), np.full(count, FAR, np.int16)
    for start in range(0, pool.shape[1], _TILE):
        tile = np.ascontiguousarray(pool[:, start : start + _TILE])
        distances = np.empty(tile.shape[1], np.int16)
        for query in range(count):
            _fill_distances(distances, queries, query, tile, limits, weights)
            if _least(distances) >= second[query]:
                continue
            for offset, distance in enumerate(distances):
                if distance >= second[query] or pool_units[start + offset] == query_units[query]:
                    continue
                if pool_units[start + offset] != pool_units[nearest[query]]:
                    second[query] = max(distance, first[query])
                if distance < first[query]:
                    nearest[query], first[query] = start + offset, distance
    return nearest, first, second


@compiled
def _nearest_without(
    queries: Codes, pool: Codes, limits: Codes, weights: Codes, hidden: Indices
) -> Indices:
    count = queries.shape[1]
    nearest = np.zeros((len(hidden), count), np.int64)
    best = np.full((count, len(hidden)), FAR, np.int16)
    for start in range(0, pool.shape[1], _TILE):
        tile = np.ascontiguousarray(pool[:, start : start + _TILE])
        distances = np.empty(tile.shape[1], np.int16)
        rest = np.empty_like(distances)
        for query in range(count):
            _fill_distances(distances, queries, query, tile, limits, weights)
            closest = _least(distances)
            for place, column in enumerate(hidden):
                value, limit, weight = queries[column, query], limits[column], weights[column]
                if closest - limit * weight >= best[query, place]:
                    continue
                for offset in range(len(rest)):
                    gap = _gap(tile[column, offset], value, limit, weight)
                    rest[offset] = distances[offset] - gap
                least = _least(rest)
                if least < best[query, place]:
                    nearest[place, query] = start + _first_place(rest, least)
                    best[query, place] = least
    return nearest


@njit(inline="always")
def _fill_distances(
    distances: Codes, queries: Codes, query: int, tile: Codes, limits: Codes, weights: Codes
) -> None:
    distances[:] = 0
    for column in range(len(tile)):
        value, limit, weight = queries[column, query], limits[column], weights[column]
        for offset in range(len(distances)):
            distances[offset] += _gap(tile[column, offset], value, limit, weight)


@njit(inline="always")
def _gap(a: np.int16, b: np.int16, limit: np.int16, weight: np.int16) -> np.int16:
    return np.int16(min(np.int16(max(a, b) - min(a, b)), limit) * weight)


@njit(inline="always")
def _least(distances: Codes) -> np.int16:
    least = np.int16(FAR)
    for offset in range(len(distances)):
        least = min(least, distances[offset])
    return least


@njit(inline="always")
def _first_place(distances: Codes, wanted: np.int16) -> np.int16:
    """A loop with no early exit is vectorised, and beats `argmin` many times over."""
    place = np.int16(FAR)
    for offset in range(len(distances)):
        place = min(place, np.int16(offset) if distances[offset] == wanted else np.int16(FAR))
    return place
