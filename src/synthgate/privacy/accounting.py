"""The total privacy cost of a list of steps (I40-202), its noise, and noise for a given cost.

Four accountants each prove a total ε at a given δ, or give None for steps that they cannot price.
Neighbouring tables differ by one unit added or removed.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from numbers import Real
from typing import Any

import dp_accounting
import numpy as np
from dp_accounting.pld import common, privacy_loss_distribution
from dp_accounting.pld.privacy_loss_distribution import PrivacyLossDistribution
from dp_accounting.rdp import RdpAccountant
from scipy.optimize import brentq

from synthgate.data.types import Floats
from synthgate.errors import InputError, suggestion
from synthgate.privacy.steps import Step, StepLike, step_of
from synthgate.privacy.sums import exact_sum
from synthgate.privacy.zcdp import zcdp_epsilon
from synthgate.spec.sections import PrivacySpec

_DISJOINT_SIDES = ("training", "holdout")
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
class Accounting:
    eps_total: float
    delta_total: float
    accountant: str
    parameters: dict[str, Any]
    bounds: dict[str, float]
    """The ε that each accountant could prove."""


@dataclass(frozen=True, eq=False)
class NoiseAccounting(Accounting):
    Sigma_dp: Floats
    """The covariance of the noise on one number from each step (S40E-4). Steps are independent."""
    without_variance: tuple[int, ...]
    """Steps whose 0 in `Sigma_dp` means that they select, or that their noise was not described."""


def privacy_accounting(
    steps: Iterable[StepLike],
    mechanism: str | None = None,
    *,
    delta: float | None = None,
    accountant: str | None = None,
) -> Accounting:
    """The smallest ε that can be proven for all the steps at a total of `delta`.

    A step is a mapping such as `{"sigma": 1.1, "sampling_rate": 0.01, "count": 500}`, which may
    name its own `mechanism`; or an (ε, δ) pair; or a PrivacyEvent. `accountant` asks for one of
    `simple`, `zcdp`, `rdp` and `pld`. Without `delta` the total is the steps' own, plus the default
    δ of a release if one of them has no ε without it.
    """
    return _best_accounting(_parse_steps(steps, mechanism), delta, accountant)


def dp_accounting_and_variance(
    steps: Iterable[StepLike],
    mechanism: str | None = None,
    *,
    delta: float | None = None,
    accountant: str | None = None,
) -> NoiseAccounting:
    """What `privacy_accounting` gives, with the covariance of the steps' noise."""
    parsed = _parse_steps(steps, mechanism)
    return NoiseAccounting(
        **vars(_best_accounting(parsed, delta, accountant)),
        Sigma_dp=np.diag([step.variance or 0.0 for step in parsed]),
        without_variance=tuple(i for i, step in enumerate(parsed) if step.variance is None),
    )


def calibrate_noise(
    epsilon: float, delta: float, mechanism: str = "gaussian", **settings: float
) -> float:
    """The σ, or the Laplace scale, that keeps one step within (ε, δ). It is rounded up.

    `settings` are the step's others: `sensitivity`, `sampling_rate` and `count`.
    """
    if not (isinstance(epsilon, Real) and 0 < epsilon < math.inf):
        raise InputError(f"epsilon must be a positive, finite number, not {epsilon!r}.")
    key = "scale" if "laplace" in mechanism.lower() else "sigma"

    def excess(noise: float) -> float:
        step = settings | {key: noise}
        return privacy_accounting([step], mechanism, delta=delta).eps_total - epsilon

    enough = float(settings.get("sensitivity", 1.0))
    while excess(enough) > 0:
        enough *= 2
    while excess(enough / 2) <= 0:
        enough /= 2
    margin = 1e-11
    noise = float(brentq(excess, enough / 2, enough, xtol=enough * margin))
    while excess(noise) > 0:
        noise, margin = noise * (1 + margin), margin * 10
    return noise


def _parse_steps(steps: Iterable[StepLike], mechanism: str | None) -> list[Step]:
    if isinstance(steps, Mapping):
        steps = [steps]
    if isinstance(steps, str) or not isinstance(steps, Iterable):
        raise InputError(f"steps must be a list of steps, not {steps!r}.")
    return [step_of(step, mechanism, f"Step {place}") for place, step in enumerate(steps, 1)]


def _best_accounting(steps: list[Step], delta: float | None, accountant: str | None) -> Accounting:
    if accountant is not None and accountant not in ACCOUNTANTS:
        raise InputError(
            f"The accountant must be one of {', '.join(ACCOUNTANTS)}, not {accountant!r}."
            f"{suggestion(str(accountant), ACCOUNTANTS)}"
        )
    if not steps:
        return Accounting(0.0, 0.0, "simple", {}, {"simple": 0.0})
    steps = [replace(step, count=step.count * times) for step, times in Counter(steps).items()]
    # A unit is on one side of the split, so it meets that side's steps and those that read both.
    paths = {
        tuple(step for step in steps if step.side == side or step.side not in _DISJOINT_SIDES)
        for side in _DISJOINT_SIDES
    } - {()}
    own = max(map(own_delta, paths))
    if delta is None:
        delta = own + any(step.epsilon is None for step in steps) * PrivacySpec().delta
    if not (isinstance(delta, Real) and 0 <= delta < 1):
        raise InputError(f"The total δ must be at least 0 and below 1, not {delta!r}.")
    if delta < own:
        raise InputError(f"The steps' own δ add up to {own:g}; give a delta of at least that.")
    delta, proven = float(delta), {}
    for name in [accountant] if accountant else ACCOUNTANTS:
        bounds = [ACCOUNTANTS[name](path, delta) for path in paths]
        finite = [bound for bound in bounds if bound and math.isfinite(bound.epsilon)]
        if len(finite) == len(bounds):
            worst = max(finite, key=lambda bound: bound.epsilon)
            proven[name] = Bound(worst.epsilon, max(b.delta for b in finite), worst.parameters)
    if not proven:
        who = f"The {accountant} accountant cannot" if accountant else "No accountant can"
        raise InputError(
            f"{who} prove a finite ε for these steps at δ = {delta:g}; allow a larger δ"
            f"{', or leave the accountant out' if accountant else ''}."
        )
    name = min(proven, key=lambda name: proven[name].epsilon)
    best, epsilons = proven[name], {name: bound.epsilon for name, bound in proven.items()}
    parameters = best.parameters | {"neighbours": "add or remove one unit"}
    return Accounting(best.epsilon, best.delta, name, parameters, epsilons)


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
        event: dp_accounting.DpEvent = dp_accounting.ZCDpEvent(step.rho)
        if step.loss == "laplace":
            event = dp_accounting.LaplaceDpEvent(step.noise)
        elif step.sampling_rate < 1:
            gaussian = dp_accounting.GaussianDpEvent(step.noise)
            event = dp_accounting.PoissonSampledDpEvent(step.sampling_rate, gaussian)
        accountant.compose(event, step.count)
    epsilon, order = accountant.get_epsilon_and_optimal_order(spare)
    return Bound(float(epsilon), delta, {"order": float(order), "conversion_delta": spare})


def pld(steps: Sequence[Step], delta: float) -> Bound | None:
    """Privacy loss distributions, rounded pessimistically. Plain Gaussians have a closed form."""
    if not delta or any(step.loss is None and step.epsilon is None for step in steps):
        return None
    if all(step.loss == "gaussian" and step.sampling_rate == 1 for step in steps):
        sigma = (2 * math.fsum(step.rho * step.count for step in steps)) ** -0.5
        return Bound(_gaussian_epsilon(sigma, delta), delta, {"equivalent_sigma": sigma})
    if delta < _PLD_SMALLEST_DELTA or any(map(_is_too_large_for_pld, steps)):
        return None
    looser = simple(steps, delta), rdp(steps, delta)
    rough = min((bound.epsilon for bound in looser if bound), default=math.inf)
    if rough > _PLD_LARGEST_EPSILON:
        return None
    # A coarser grid keeps the time bounded where ε is large, at a cost of a small share of it.
    interval = _PLD_INTERVAL * 10 ** (rough > 20)
    losses = (_loss_distribution(step, interval) for step in steps)
    total = reduce(PrivacyLossDistribution.compose, losses)
    return Bound(float(total.get_epsilon_for_delta(delta)), delta, {"interval": interval})


ACCOUNTANTS = {"simple": simple, "zcdp": zcdp, "rdp": rdp, "pld": pld}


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
