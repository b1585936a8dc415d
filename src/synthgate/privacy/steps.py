"""The steps that an accountant prices, from what a user writes or a run records."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any, Literal

from synthgate.errors import InputError, suggestion
from synthgate.privacy.events import PrivacyEvent

Loss = Literal["gaussian", "discrete_gaussian", "laplace"]
StepLike = Mapping[str, Any] | tuple[float, float] | PrivacyEvent
"""Settings by name, a plain (ε, δ), or one event of a run, as it is or as a manifest has it."""

_GAUSSIAN = ("sigma", "sensitivity", "sampling_rate")
_LAPLACE = ("scale", "epsilon", "sensitivity")
_SETTINGS = {
    "gaussian": _GAUSSIAN,
    "subsampled_gaussian": _GAUSSIAN,
    "discrete_gaussian": ("sigma", "sensitivity"),
    "laplace": _LAPLACE,
    "discrete_laplace": _LAPLACE,
    "exponential": ("epsilon",),
    "plain": ("epsilon", "delta"),
    "zcdp": ("rho", "delta"),
}
_MECHANISM_BY_SETTING = {"sigma": "gaussian", "scale": "laplace", "rho": "zcdp", "epsilon": "plain"}
_SYNONYMS = {"eps": "epsilon", "noise_multiplier": "sigma", "dp_sgd": "subsampled_gaussian"}
_SMALLEST, _LARGEST = 1e-50, 1e50
"""Past these, squares and ratios of settings leave the range of a float."""


@dataclass(frozen=True)
class Step:
    """What is proven about one mechanism, which is used `count` times."""

    rho: float
    """It is ρ-zCDP, outside an event of probability `delta`."""
    epsilon: float | None = None
    """If given, it is also (ε, δ)-DP."""
    delta: float = 0.0
    loss: Loss | None = None
    """The noise whose exact privacy loss it has, if that is known."""
    noise: float = 0.0
    """σ or the Laplace scale, in units of the sensitivity."""
    sampling_rate: float = 1.0
    count: int = 1
    variance: float | None = None
    """Of the noise on each number that it releases; None if it adds none of a known size."""
    side: str | None = None


def step_of(step: StepLike, mechanism: str | None, place: str) -> Step:
    """`mechanism` applies unless the step names its own. `place` names the step in errors."""
    if isinstance(step, PrivacyEvent):
        step = asdict(step)
    if isinstance(step, Sequence) and not isinstance(step, str) and len(step) == 2:
        step = {"mechanism": "plain", "epsilon": step[0], "delta": step[1]}
    if not isinstance(step, Mapping):
        raise InputError(f"{place} must be a mapping of settings or an (ε, δ) pair, not {step!r}.")
    if "purpose" in step:
        return _step_of_event(step, place)
    given = {_SYNONYMS.get(key, key): value for key, value in step.items()}
    name = _mechanism_name(given.pop("mechanism", mechanism), given, place)
    known = (*_SETTINGS[name], "count")
    for key in given:
        if key not in known:
            raise InputError(
                f"{place} cannot be priced: {name} takes {', '.join(known)}, not {key!r}."
                f"{suggestion(str(key), known)}"
            )
    settings = {key: _checked_setting(key, value, place) for key, value in given.items()}
    if "noise_multiplier" in step and "sigma" in settings:
        settings["sigma"] *= settings.get("sensitivity", 1.0)
    try:
        return _step_of_settings(name, settings)
    except KeyError as missing:
        raise InputError(f"{place} cannot be priced: {name} needs {missing}.") from None


def _mechanism_name(named: object, given: Mapping[str, Any], place: str) -> str:
    implied = (name for key, name in _MECHANISM_BY_SETTING.items() if key in given)
    name = str(named or next(implied, None)).lower().replace("-", "_").replace(" ", "_")
    name = _SYNONYMS.get(name, name)
    if name not in _SETTINGS:
        raise InputError(
            f"{place} cannot be priced: its mechanism must be one of {', '.join(_SETTINGS)}, not "
            f"{named!r}.{suggestion(name, _SETTINGS)}"
        )
    return name


def _checked_setting(key: str, value: object, place: str) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    fits, wanted = {
        "count": (number.is_integer() and 1 <= number < _LARGEST, "a whole number from 1 up"),
        "sampling_rate": (0 < number <= 1, "above 0 and at most 1"),
        "delta": (0 <= number < 1, "at least 0 and below 1"),
    }.get(key, (_SMALLEST <= number <= _LARGEST, "a positive, finite number"))
    if not fits:
        raise InputError(f"{place} cannot be priced: {key} must be {wanted}, not {value!r}.")
    return number


def _step_of_settings(mechanism: str, settings: Mapping[str, float]) -> Step:
    count, delta = int(settings.get("count", 1)), settings.get("delta", 0.0)
    sensitivity = settings.get("sensitivity", 1.0)
    if mechanism.endswith("gaussian"):
        sigma, is_sampled = settings["sigma"], mechanism == "subsampled_gaussian"
        rate = settings["sampling_rate"] if is_sampled else settings.get("sampling_rate", 1.0)
        loss: Loss | None = "gaussian"
        if mechanism == "discrete_gaussian":
            # A larger change may be spread over several counts, whose loss is not that of one.
            loss = "discrete_gaussian" if sensitivity == 1 else None
        noise = sigma / sensitivity
        return Step(0.5 / noise / noise, None, 0.0, loss, noise, rate, count, sigma**2)
    if mechanism.endswith("laplace"):
        scale = settings["scale"] if "scale" in settings else sensitivity / settings["epsilon"]
        epsilon = sensitivity / scale if "scale" in settings else settings["epsilon"]
        pure = Step(epsilon * epsilon / 2, epsilon, count=count)
        if mechanism == "discrete_laplace":
            return replace(pure, variance=_discrete_laplace_variance(scale))
        return replace(pure, loss="laplace", noise=1 / epsilon, variance=2 * scale * scale)
    if mechanism == "zcdp":
        return Step(settings["rho"], delta=delta, count=count)
    # ε-DP gives ε²/2-zCDP (Bun and Steinke 2016), and the exponential mechanism ε²/8 (Cesar and
    # Rogers 2021).
    epsilon = settings["epsilon"]
    return Step(epsilon**2 / (8 if mechanism == "exponential" else 2), epsilon, delta, count=count)


def _step_of_event(event: Mapping[str, Any], place: str) -> Step:
    """Priced from its noise, whatever cost it claims.

    A run sizes each step's noise by what it has seen, which zCDP allows and PLD does not.
    """
    given = {"delta": 0.0} | dict(event)
    sensitivity, scale, delta = (
        _checked_setting(key, given.get(key), place) for key in ("sensitivity", "scale", "delta")
    )
    ratio, side = sensitivity / scale, str(given.get("side"))
    match given.get("mechanism"):
        case "discrete_laplace":
            return Step(ratio**2 / 2, ratio, variance=_discrete_laplace_variance(scale), side=side)
        case "discrete_gaussian" | "thresholded_gaussian":
            return Step(ratio**2 / 2, delta=delta, variance=scale**2, side=side)
        case "exponential":
            return Step((2 * ratio) ** 2 / 8, side=side)
        case "monotonic_exponential":
            return Step(ratio**2 / 8, side=side)
    raise InputError(f"{place} cannot be priced: no run records {given.get('mechanism')!r}.")


def _discrete_laplace_variance(scale: float) -> float:
    return 2 * math.exp(-1 / scale) / math.expm1(-1 / scale) ** 2
