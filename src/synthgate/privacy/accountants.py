"""Four proofs of a total ε at a given δ. Each gives None for steps that it cannot price.

Neighbouring tables differ by one unit added or removed.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import dp_accounting
from dp_accounting.pld import common, privacy_loss_distribution
from dp_accounting.pld.privacy_loss_distribution import PrivacyLossDistribution
from dp_accounting.rdp import RdpAccountant

from synthgate.privacy.steps import Step
from synthgate.privacy.sums import exact_sum
from synthgate.privacy.zcdp import zcdp_epsilon

# dp-accounting's own defaults.
_ROOT_TOLERANCE = 1e-12
_PLD_INTERVAL = 1e-4
# Below this, the rounding of the Fourier transforms is no longer negligible.
_PLD_SMALLEST_DELTA = 1e-12
# Round limits on its time and memory, not tuned. Past them the other accountants answer.
_PLD_LARGEST_EPSILON = 500
_PLD_LARGEST_COUNT = 1_000_000
_PLD_LARGEST_DISCRETE_SIGMA = 10_000

# dp-accounting warns of each order that it leaves out, though the rest still give a valid bound.
logging.getLogger("absl").addFilter(lambda record: "Excluding this order" not in str(record.msg))


@dataclass(frozen=True)
class Bound:
    epsilon: float
    delta: float
    parameters: dict[str, Any] = field(default_factory=dict)


def own_delta(steps: Sequence[Step]) -> float:
    """The δ that the steps bring with them."""
    return exact_sum((step.delta, step.count) for step in steps)


def simple(steps: Sequence[Step], delta: float) -> Bound | None:
    """S402-7. Steps with no ε of their own share equally the δ that the others leave."""
    unpriced = sum(step.count for step in steps if step.epsilon is None)
    share = (delta - own_delta(steps)) / unpriced if unpriced else 0.0
    if unpriced and not share:
        return None
    total = exact_sum((step.epsilon or _epsilon_alone(step, share), step.count) for step in steps)
    if unpriced:
        return Bound(total, delta, {"delta_per_step": share})
    return Bound(total, own_delta(steps))


def zcdp(steps: Sequence[Step], delta: float) -> Bound | None:
    """The sum of ρ, converted once. A step with its own ε is added outside it if that is less."""
    spare = delta - own_delta(steps)

    def bound(inside: Sequence[Step], outside: float) -> Bound:
        rho = math.fsum(step.rho * step.count for step in inside)
        parameters = {"rho": rho, "epsilon_outside": outside, "conversion_delta": spare}
        return Bound(outside + zcdp_epsilon(rho, spare), delta, parameters)

    outside = math.fsum((step.epsilon or 0.0) * step.count for step in steps)
    apart = bound([step for step in steps if step.epsilon is None], outside)
    return min(bound(steps, 0.0), apart, key=lambda bound: bound.epsilon)


def rdp(steps: Sequence[Step], delta: float) -> Bound | None:
    spare = delta - own_delta(steps)
    if not spare:
        return None
    accountant = RdpAccountant()
    for step in steps:
        accountant.compose(_dp_event(step), step.count)
    epsilon, order = accountant.get_epsilon_and_optimal_order(spare)
    return Bound(float(epsilon), delta, {"order": float(order), "conversion_delta": spare})


def pld(steps: Sequence[Step], delta: float) -> Bound | None:
    """Privacy loss distributions, rounded pessimistically. Plain Gaussians have a closed form."""
    if not delta or any(step.loss is None and step.epsilon is None for step in steps):
        return None
    if all(step.loss == "gaussian" and step.sampling_rate == 1 for step in steps):
        sigma = (2 * math.fsum(step.rho * step.count for step in steps)) ** -0.5
        return Bound(_gaussian_epsilon(sigma, delta), delta, {"equivalent_sigma": sigma})
    looser = simple(steps, delta), rdp(steps, delta)
    rough = min((bound.epsilon for bound in looser if bound), default=math.inf)
    if (
        delta < _PLD_SMALLEST_DELTA
        or rough > _PLD_LARGEST_EPSILON
        or any(map(_is_too_large_for_pld, steps))
    ):
        return None
    # A coarser grid keeps the time bounded where ε is large, at a cost of a small share of it.
    interval = _PLD_INTERVAL * 10 ** (rough > 20)
    losses = (_loss_distribution(step, interval) for step in steps)
    total = reduce(PrivacyLossDistribution.compose, losses)
    return Bound(float(total.get_epsilon_for_delta(delta)), delta, {"interval": interval})


ACCOUNTANTS: dict[str, Callable[[Sequence[Step], float], Bound | None]] = {
    "simple": simple,
    "zcdp": zcdp,
    "rdp": rdp,
    "pld": pld,
}


def _epsilon_alone(step: Step, delta: float) -> float:
    if step.loss != "gaussian":
        return zcdp_epsilon(step.rho, delta)
    # Poisson sampling at rate q turns (ε, δ) into (ln(1 + q·(e^ε − 1)), q·δ).
    rate = step.sampling_rate
    epsilon = _gaussian_epsilon(step.noise, min(delta / rate, 0.5))
    return epsilon + math.log(rate + (1 - rate) * math.exp(-epsilon))


def _gaussian_epsilon(sigma: float, delta: float) -> float:
    epsilon = float(dp_accounting.get_epsilon_gaussian(sigma, delta, _ROOT_TOLERANCE))
    return epsilon + 2 * _ROOT_TOLERANCE * (1 + epsilon)


def _dp_event(step: Step) -> dp_accounting.DpEvent:
    if step.loss == "laplace":
        return dp_accounting.LaplaceDpEvent(step.noise)
    if step.sampling_rate < 1:
        gaussian = dp_accounting.GaussianDpEvent(step.noise)
        return dp_accounting.PoissonSampledDpEvent(step.sampling_rate, gaussian)
    return dp_accounting.ZCDpEvent(step.rho)


def _is_too_large_for_pld(step: Step) -> bool:
    is_wide = step.loss == "discrete_gaussian" and step.noise > _PLD_LARGEST_DISCRETE_SIGMA
    return is_wide or step.count > _PLD_LARGEST_COUNT


def _loss_distribution(step: Step, interval: float) -> PrivacyLossDistribution:
    build, grid = privacy_loss_distribution, {"value_discretization_interval": interval}
    if step.loss == "gaussian":
        once = build.from_gaussian_mechanism(step.noise, sampling_prob=step.sampling_rate, **grid)
    elif step.loss == "discrete_gaussian":
        once = build.from_discrete_gaussian_mechanism(step.noise, use_connect_dots=True, **grid)
    elif step.loss == "laplace":
        once = build.from_laplace_mechanism(step.noise, **grid)
    else:
        guarantee = common.DifferentialPrivacyParameters(step.epsilon, step.delta)
        once = build.from_privacy_parameters(guarantee, **grid)
    return once.self_compose(step.count) if step.count > 1 else once
