"""What a guarantee leaves to the best possible attacker."""

import math


def best_guess(epsilon: float, delta: float, rho: float | None = None) -> float:
    """A bound on the chance of telling, from even odds, whether one unit was in the table.

    That chance is (1 + TV)/2, for the total variation between the two distributions of outputs.
    Outside an event of chance δ, ε bounds TV by tanh(ε/2), which randomised response attains, and
    ρ bounds the KL divergence, and so TV by Pinsker's and by Bretagnolle and Huber's inequality.
    """
    distance = math.tanh(epsilon / 2)
    if rho is not None:
        distance = min(distance, math.sqrt(rho / 2), math.sqrt(-math.expm1(-rho)))
    return min((1 + delta + distance) / 2, 1.0)
