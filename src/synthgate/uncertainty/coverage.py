"""From a standard uncertainty, or from samples, to an interval of the coverage asked for."""

import math
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from synthgate.data.types import Floats
from synthgate.errors import InputError
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate


@dataclass(frozen=True)
class SampledEstimate(Estimate):
    """An estimate whose `interval` is a band of quantiles, and whose `value ± U` encloses that."""

    samples: Floats = field(default_factory=lambda: np.empty(0), repr=False, compare=False)

    @property
    def CI(self) -> tuple[float, float]:
        """The specification's name for `interval`."""
        return self.interval


def coverage_factor(coverage: float = 0.95, dof: float = math.inf) -> float:
    """k of U = k·u: Student's t, with the degrees of freedom rounded down (GUM G.4.1)."""
    if not 0 < coverage < 1:
        raise InputError(f"coverage must lie between 0 and 1, such as 0.95, not {coverage!r}.")
    level = (1 + coverage) / 2
    if dof > 1e4:
        # The first term of t's expansion is exact to 1e-7 here, and spares loading SciPy.
        z = NormalDist().inv_cdf(level)
        return z + (z**3 + z) / (4 * dof)
    from scipy.special import stdtrit

    return float(stdtrit(max(math.floor(dof + 1e-9), 1), level))


def expanded_estimate(
    value: float, budget: ErrorBudget, *, coverage: float = 0.95, dof: float = math.inf, **rest: Any
) -> Estimate:
    """value ± k·u_c (S402-6). `rest` are other fields of the estimate."""
    u, k = budget.u_c, coverage_factor(coverage, dof)
    interval, method = (value - k * u, value + k * u), rest.pop("method", "analytic")
    return Estimate(value, u, k, k * u, interval, value, method, budget, coverage=coverage, **rest)


@dataclass(frozen=True)
class Reporting:
    """How a propagated result is stated. `component` is the entry of the budget that it fills."""

    coverage: float
    unit: str
    component: str

    def symmetric(self, value: float, source: Component, dof: float) -> Estimate:
        """An estimate with one source of uncertainty, whose method and details are its own."""
        budget = ErrorBudget().plus(self.component, source)
        own: dict[str, Any] = {"method": source.method, "details": source.details}
        estimate = expanded_estimate(value, budget, coverage=self.coverage, dof=dof, unit=self.unit)
        return replace(estimate, n_eff=source.details.get("n_eff"), **own)


def with_quantile_band(symmetric: Estimate, samples: Floats, levels: ArrayLike) -> SampledEstimate:
    """The estimate with the quantiles `levels` of `samples` as its interval (S40E-7, S40E-8)."""
    low, high = np.quantile(samples, np.asarray(levels)).tolist()
    # u stays the samples' standard deviation, and k is what their own law needs for the coverage.
    U = max(symmetric.value - low, high - symmetric.value, symmetric.U)
    band = replace(symmetric, k=U / symmetric.u if symmetric.u else symmetric.k, U=U)
    return SampledEstimate(**vars(replace(band, interval=(low, high))), samples=samples)


def standard_deviation(samples: Floats) -> float:
    """The standard deviation, exactly 0 if all samples are equal, and safe from underflow."""
    deviations = samples - samples[0]
    scale = float(np.abs(deviations).max())
    return scale * float(np.std(deviations / scale, ddof=1)) if scale else 0.0
