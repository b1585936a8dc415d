"""Exact discrete noise from the system's entropy. No seed reaches this module."""

import math

import numpy as np
from numpy.typing import NDArray
from opendp.domains import atom_domain, vector_domain
from opendp.measurements import make_gaussian, make_laplace, make_noisy_max
from opendp.measures import zero_concentrated_divergence
from opendp.metrics import l1_distance, l2_distance, linf_distance
from opendp.mod import enable_features

enable_features("contrib")

Integers = NDArray[np.int64]
_INTEGER_VECTORS = vector_domain(atom_domain(T="i64"))
# Covers the rounding of the few floating-point operations that turn a budget into a scale.
_ROUND_UP = 1 + 1e-12


def gaussian_sigma(sensitivity: float, rho: float) -> float:
    """ρ = Δ²/2σ² (Canonne, Kamath and Steinke 2020, theorem 14)."""
    return _ROUND_UP * sensitivity / math.sqrt(2 * rho)


def selection_scale(sensitivity: float, rho: float, monotonic: bool = False) -> float:
    """The exponential mechanism has scale 2Δ/ε and is ε²/8-zCDP (Cesar and Rogers 2021).

    Half the scale is enough if a row moves all scores the same way (Durfee and Rogers 2019).
    """
    return _ROUND_UP * (1 if monotonic else 2) * sensitivity / math.sqrt(8 * rho)


def laplace_scale(sensitivity: float, epsilon: float) -> float:
    return _ROUND_UP * sensitivity / epsilon


def add_gaussian(values: Integers, sigma: float) -> Integers:
    mechanism = make_gaussian(_INTEGER_VECTORS, l2_distance(T="f64"), sigma)
    # OpenDP takes only writable arrays, so `flatten`, which copies.
    noisy = mechanism(values.flatten())
    return np.array(noisy, dtype=np.int64).reshape(values.shape)


def add_laplace(value: int, scale: float) -> int:
    return int(make_laplace(_INTEGER_VECTORS, l1_distance(T="i64"), scale)([value])[0])


def whole_scores(scores: NDArray[np.float64]) -> Integers:
    """Integers that differ by at most Δ wherever the scores do, for a whole Δ.

    Floats may put two scores a hair over Δ apart, which rounding would widen to Δ + 1. Shrinking
    them first leaves room for errors of 10⁻⁷, and changes no whole score below five million.
    """
    return np.rint(scores * (1 - 1e-7)).astype(np.int64)


def noisy_argmax(scores: Integers, scale: float) -> int:
    """An index drawn with probability proportional to exp(score / scale)."""
    measure = zero_concentrated_divergence()
    return int(make_noisy_max(_INTEGER_VECTORS, linf_distance(T="i64"), measure, scale)(scores))
