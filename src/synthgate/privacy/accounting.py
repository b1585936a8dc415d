"""The total privacy cost of a list of steps (I40-202), its noise, and noise for a given cost."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.optimize import brentq

from synthgate.data.types import Floats
from synthgate.errors import InputError, suggestion
from synthgate.privacy.accountants import ACCOUNTANTS, Bound, own_delta
from synthgate.privacy.steps import Step, StepLike, step_of
from synthgate.spec.privacy import PrivacySpec

_DISJOINT_SIDES = ("training", "holdout")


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
    delta = _total_delta(delta, max(map(own_delta, paths)), steps)
    proven = {}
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


def _total_delta(asked: float | None, own: float, steps: list[Step]) -> float:
    if asked is None:
        needs_more = any(step.epsilon is None for step in steps)
        asked = own + needs_more * PrivacySpec().delta
    if not (isinstance(asked, Real) and 0 <= asked < 1):
        raise InputError(f"The total δ must be at least 0 and below 1, not {asked!r}.")
    if asked < own:
        raise InputError(f"The steps' own δ add up to {own:g}; give a delta of at least that.")
    return float(asked)
