"""The one shape of every measured number: a value, its interval and where the doubt comes from."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any, Literal, Self

from synthgate.data.target import Target
from synthgate.errors import InputError, suggestion

Method = Literal["analytic", "bootstrap", "posterior"]
"""The tags of C40E-5. The delta method is `analytic`, and propagation of draws is `posterior`."""

COMPONENTS = ("model", "sampling", "dp", "align", "eval", "env")
UNDERSTATED = "understated"
"""The key in `details` of a reason why the truth may be worse: such an estimate can only fail."""
_UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Component:
    """One source of uncertainty: its standard uncertainty, or the reason that it does not apply."""

    method: Method | None = None
    value: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    reason: str | None = None

    @classmethod
    def absent(cls, reason: str) -> "Component":
        return cls(reason=reason)


@dataclass(frozen=True)
class ErrorBudget:
    """The six components of P40E-3. Each source of variance belongs to exactly one."""

    model: Component = field(default=Component.absent("no fitted generator is involved"))
    sampling: Component = field(default=Component.absent("no rows were sampled"))
    dp: Component = field(default=Component.absent("no privacy noise was added"))
    align: Component = field(default=Component.absent("no time base is declared"))
    eval: Component = field(default=Component.absent("the estimator has no known bias"))
    env: Component = field(default=Component.absent("no scenario variance is declared"))
    covariance: float = 0.0
    """The sum over pairs of components of their covariance, or an upper bound on it."""
    allowance: float = 0.0
    """What u_c gains where bias or skew moves an interval's ends further than quadrature would."""

    def __getitem__(self, name: str) -> Component:
        if name not in COMPONENTS:
            raise KeyError(name)
        component: Component = getattr(self, name)
        return component

    def __iter__(self) -> Iterator[str]:
        return iter(COMPONENTS)

    def items(self) -> list[tuple[str, Component]]:
        return [(name, self[name]) for name in COMPONENTS]

    def plus(self, name: str, source: Component) -> Self:
        """The budget with an independent source joined to whatever its component `name` holds."""
        if name not in COMPONENTS:
            raise InputError(
                f"{name!r} is not one of {', '.join(COMPONENTS)}.{suggestion(name, COMPONENTS)}"
            )
        held = self[name]
        if held.value is not None:
            if source.value is None:
                return self
            value = math.hypot(held.value, source.value)
            source = Component(held.method, value, held.details | source.details)
        change: dict[str, Any] = {name: source}
        return replace(self, **change)

    @property
    def u_c(self) -> float:
        """S40E-6: u_c² = Σ u² + 2·Σ cov + allowance²."""
        independent = math.hypot(*(part.value or 0.0 for _, part in self.items()), self.allowance)
        if not self.covariance:
            return independent
        return math.sqrt(max(independent**2 + 2 * self.covariance, 0.0))


FIXED = ErrorBudget(
    model=Component.absent("the synthetic table is judged as it stands"),
    sampling=Component.absent("both tables are whole"),
)
"""The budget of a distance between two tables, before any privacy noise."""


@dataclass(frozen=True)
class Estimate:
    """A measured quantity.

    `interval` holds the truth with probability `coverage`, and `value ± U` encloses it, where
    U = k·u and k follows from the coverage. `raw` is the textbook number that other tools print.
    An estimate with a `problem` has no valid interval and passes no contract.
    """

    value: float
    u: float
    k: float
    U: float
    interval: tuple[float, float]
    raw: float
    method: Method
    err_budget: ErrorBudget
    unit: str = "1"
    coverage: float = 0.95
    domain: tuple[float, float] = _UNBOUNDED
    """What the quantity can take."""
    n_eff: float | None = None
    problem: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """What defines the quantity (P402-1) and reproduces it (P40E-7), as plain JSON values."""
    target: Target | None = None
    """For a table, the column, pair or stratum that it comes from."""
    parts: dict[str, dict[str, "Estimate"]] = field(default_factory=dict)
    """Estimates by kind of part (`columns`, `pairs`, `strata`), then by the part's name."""

    @property
    def worst(self) -> str | None:
        """The target in words."""
        return str(self.target or "") or None

    @classmethod
    def between(
        cls,
        low: float,
        high: float,
        *,
        raw: float,
        err_budget: ErrorBudget,
        method: Method = "analytic",
        domain: tuple[float, float] = _UNBOUNDED,
        **rest: Any,
    ) -> "Estimate":
        """An estimate from two ends that were built by addition. k is the normal law's."""
        if not (math.isfinite(low) and math.isfinite(high)):
            return cls.invalid("an end of the interval is not a finite number", raw=raw, **rest)
        low, high = (float(min(max(end, domain[0]), domain[1])) for end in sorted((low, high)))
        k = NormalDist().inv_cdf((1 + rest.get("coverage", cls.coverage)) / 2)
        middle, rest["domain"] = low + (high - low) / 2, domain
        centred = cls(middle, 0.0, k, 0.0, (low, high), float(raw), method, err_budget, **rest)
        found = centred.with_interval(low, high)
        # Where the domain cuts the interval, `value ± U` still ends where the other end does.
        if low == domain[0]:
            return replace(found, value=max(high - found.U, low))
        return replace(found, value=min(low + found.U, high)) if high == domain[1] else found

    @classmethod
    def invalid(cls, problem: str, *, raw: float = math.nan, **rest: Any) -> "Estimate":
        """A metric that does not apply, erred, did not converge or has no valid interval."""
        absent: dict[str, Any] = dict.fromkeys(COMPONENTS, Component.absent(problem))
        raw, budget = float(raw), ErrorBudget(**absent)
        rest["problem"] = problem
        return cls(raw, math.inf, 1.0, math.inf, _UNBOUNDED, raw, "analytic", budget, **rest)

    def with_interval(self, low: float, high: float) -> Self:
        """The estimate with that interval, and the least allowance at which k·u reaches it."""
        budget = replace(self.err_budget, allowance=0.0)
        needed = max(self.value - low, high - self.value) / self.k
        if needed > budget.u_c * (1 + 1e-9):
            budget = replace(budget, allowance=needed * math.sqrt(1 - (budget.u_c / needed) ** 2))
        u = budget.u_c
        return replace(self, u=u, U=self.k * u, interval=(low, high), err_budget=budget)


Estimates = Mapping[str, Estimate]
