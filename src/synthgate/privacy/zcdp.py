"""Between ρ-zCDP and (ε, δ)-DP, by the conversion of Canonne, Kamath and Steinke (2020).

At every order α > 1, ρ-zCDP gives ε = α·ρ + ln(1 − 1/α) − (ln δ + ln α)/(α − 1). Any order gives
a proven bound, so an inexact search for the best one errs on the safe side.
"""

import math
from collections.abc import Callable

from synthgate.errors import InputError

_ROUNDING = 1e-12  # Far above the rounding error of the few operations in a bound.


def zcdp_budget(epsilon: float, delta: float) -> float:
    """The largest ρ for which ρ-zCDP gives (ε, δ)-DP."""
    if not (0 < epsilon < math.inf and 0 < delta < 1):
        raise InputError(f"A budget needs 0 < ε < ∞ and 0 < δ < 1, not ε = {epsilon}, δ = {delta}.")
    rho = -_least_over_orders(lambda order: (_overhead(order, delta) - epsilon) / order)
    return rho * (1 - _ROUNDING)


def zcdp_epsilon(rho: float, delta: float) -> float:
    """The smallest ε for which ρ-zCDP gives (ε, δ)-DP."""
    if rho == 0:
        return 0.0
    if delta == 0:
        return math.inf
    return max(_least_over_orders(lambda order: order * rho + _overhead(order, delta)), 0.0)


def _overhead(order: float, delta: float) -> float:
    return math.log1p(-1 / order) - (math.log(delta) + math.log(order)) / (order - 1)


def _least_over_orders(bound: Callable[[float], float]) -> float:
    """Search ever finer grids of ln(α − 1), each around the best point of the last."""
    centre, step = 0.0, 3.0
    while step > 1e-8:
        grid = (centre + step * offset for offset in range(-8, 9))
        least, centre = min((bound(1 + math.exp(point)), point) for point in grid)
        step /= 8
    return least
