"""Each distance's formula, between distributions along the last axis of two arrays.

The metrics, both gates, the monitor and the generators' objectives all use these.
"""

from typing import Any

import numpy as np

from synthgate.data.types import Floats


def total_variation(p: Floats, q: Floats) -> Any:
    """½·Σ|p − q|. Of counts with equal totals, it is the rows that would have to move."""
    return np.abs(p - q).sum(axis=-1) / 2


def kullback_leibler(p: Floats, q: Floats, floor: float = 0.0) -> Any:
    """KL(p ‖ q) in nats. `floor` is added to both sides of each ratio, which keeps it finite."""
    p, q = np.broadcast_arrays(p, q)
    with np.errstate(divide="ignore"):
        ratio = np.divide(p + floor, q + floor, out=np.ones(p.shape), where=p > 0)
    return (p * np.log(ratio)).sum(axis=-1)


def jensen_shannon(p: Floats, q: Floats, floor: float = 0.0) -> Any:
    middle = (p + q) / 2
    return (kullback_leibler(p, middle, floor) + kullback_leibler(q, middle, floor)) / 2


def wasserstein(p: Floats, q: Floats) -> Any:
    """W1 on a line, from the area under each distribution function in each stretch of it.

    For stretches of length 1, those are the cumulative shares.
    """
    return np.abs(p - q).sum(axis=-1)


def squared_mmd(p: Floats, q: Floats, kernel: Floats | None = None) -> Any:
    """Between shares of cells under their `kernel` matrix, or else between mean features."""
    gap = p - q
    return ((gap if kernel is None else gap @ kernel) * gap).sum(axis=-1)
