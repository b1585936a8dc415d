"""Tables of counts over some of a codec's variables."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from synthgate.data.types import Floats
from synthgate.threads import in_parallel

Scope = tuple[int, ...]
"""Variables by number, in rising order. A table over a scope has its axes in that order."""
# Round numbers. A job of so many scopes, or of so many rows in all, is one of many like it.
_MANY_SCOPES, _MANY_ROWS = 480, 30_000_000


def cells_of(scope: Iterable[int], sizes: Sequence[int]) -> int:
    return math.prod([sizes[variable] for variable in scope])


def project(table: Floats, scope: Scope, onto: Scope) -> Floats:
    """Sum out the other variables, by matrix products: `sum` is slow over many short axes."""
    kept: list[int] = []
    shape, run = table.shape, 1
    for variable, size in zip(scope, shape, strict=True):
        if variable not in onto:
            run *= size
            continue
        if run > 1:
            table = np.ones(run) @ table.reshape(math.prod(kept), run, -1)
        kept.append(size)
        run = 1
    return (table.reshape(-1, run) @ np.ones(run)).reshape(kept)


def spread(table: Floats, scope: Scope, over: Scope) -> Floats:
    """The table with axes of length one for the other variables of a wider scope."""
    return table.reshape([table.shape[scope.index(v)] if v in scope else 1 for v in over])


def rake(table: Floats, margins: Sequence[Floats], times: int = 4) -> Floats:
    """The table scaled along each axis in turn toward that axis's margin."""
    axes = tuple(range(table.ndim))
    for _ in range(times):
        for axis, margin in enumerate(margins):
            now = np.maximum(project(table, axes, (axis,)), 1e-300)
            table = table * spread(margin / now, (axis,), axes)
    return table


def flat_codes(codes: NDArray[np.integer], scope: Scope, sizes: Sequence[int]) -> NDArray[np.int32]:
    """Each row's place in the flattened table over `scope`."""
    flat = codes[scope[0]].astype(np.int32) if scope else np.zeros(codes.shape[1], np.int32)
    for variable in scope[1:]:
        flat *= sizes[variable]
        flat += codes[variable]
    return flat


def count(codes: NDArray[np.integer], scope: Scope, sizes: Sequence[int]) -> NDArray[np.int64]:
    counts = np.bincount(flat_codes(codes, scope, sizes), minlength=cells_of(scope, sizes))
    return counts.reshape([sizes[variable] for variable in scope])


def count_each(
    codes: NDArray[np.integer],
    scopes: Sequence[Scope],
    sizes: Sequence[int],
    weights: Floats | None = None,
) -> tuple[Floats, NDArray[np.intp]]:
    """The flattened tables over the scopes, end to end, and the places at which they meet."""
    starts = np.cumsum([0, *(cells_of(scope, sizes) for scope in scopes)])
    counts = np.zeros(starts[-1])
    if len(scopes) < _MANY_SCOPES and len(scopes) * codes.shape[1] < _MANY_ROWS:
        for scope, start, end in zip(scopes, starts, starts[1:], strict=False):
            counts[start:end] = np.bincount(flat_codes(codes, scope, sizes), weights, end - start)
        return counts, starts
    from synthgate.codec.counting_loop import add_counts

    # The loop checks no bounds.
    if codes.size and (codes.min() < 0 or (codes.max(axis=1) >= sizes).any()):
        raise ValueError("a code is beyond its variable's cells")
    order = max(map(len, scopes))
    padded = np.array([scope + (-1,) * (order - len(scope)) for scope in scopes], np.intp)
    codes = np.ascontiguousarray(codes, np.uint8 if max(sizes) <= 256 else np.int32)
    amounts = np.empty(0) if weights is None else np.array(weights, np.float64)
    step = max(_MANY_ROWS // max(codes.shape[1], 1), 1)

    def add(first: int) -> None:
        some = padded[first : first + step]
        add_counts(codes, some, np.array(sizes, np.intp), amounts, starts[first:], counts)

    in_parallel(add, range(0, len(scopes), step))
    return counts, starts
