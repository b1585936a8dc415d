"""From the scatter between batches to margins, an error budget and an estimate."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from synthgate.data.types import Floats
from synthgate.metrics.batches import FEWEST_BATCHES, Mass
from synthgate.uncertainty.coverage import coverage_factor
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate

NON_NEGATIVE = (0.0, math.inf)
SHARE = (0.0, 1.0)
TOO_FEW_ROWS = f"an interval needs at least {FEWEST_BATCHES} independent rows or clusters a side"

_FEWEST_DOF = 10
_student = lru_cache(coverage_factor)


@dataclass(frozen=True)
class Precision:
    """What the sizes of the two sides allow, whichever metric is measured on them."""

    n_eff: float
    dof: int
    unseen: float
    """The share of a population that its rows may have missed altogether: the rule of three."""

    @classmethod
    def of(cls, *sides: Mass) -> "Precision":
        rows = min(side.rows for side in sides)
        return cls(
            min(side.n_eff for side in sides),
            round(min(side.effective_batches for side in sides)) - 1,
            3 / rows if rows else 1.0,
        )

    @property
    def is_enough(self) -> bool:
        return self.dof >= FEWEST_BATCHES - 1

    @property
    def k(self) -> float:
        return _student(0.95, self.dof)

    def margin(self, deviations: Floats, floor: float = 0.0) -> float:
        """How far the truth may lie above a mean with these deviations; negate them for below.

        Skewed scores leave the truth further out on the side of their long tail, by the first term
        of the Edgeworth expansion of Student's statistic. Where a few batches carry the variance,
        it has fewer degrees of freedom (Satterthwaite). `floor` stands for scores never seen.
        """
        error = standard_error(deviations)
        if not 0 < error < math.inf:
            return math.hypot(error, floor)
        pulls = deviations / error
        squares = pulls * pulls
        unevenness = max(float(squares @ squares) - 1 / (self.dof + 1), 2 / self.dof)
        k = _student(0.95, max(round(2 / unevenness), min(self.dof, _FEWEST_DOF)))
        skewness = max(float(squares @ pulls), 0.0)
        return math.hypot((k + skewness * (2 * k**2 + 1) / 6) * error, floor)

    def estimate(
        self,
        low: float,
        high: float,
        *,
        raw: float,
        error: float,
        bias: Component | None = None,
        domain: tuple[float, float] = NON_NEGATIVE,
        **rest: Any,
    ) -> Estimate:
        """The estimate between two ends, with the standard error `error` as `u_sampling`."""
        details = {"n_eff": self.n_eff, "dof": self.dof, "variance": "between batches of rows"}
        sampling = Component("analytic", error, details)
        budget = ErrorBudget(sampling=sampling, eval=bias or ErrorBudget.eval)
        return Estimate.between(
            low, high, raw=raw, err_budget=budget, domain=domain, n_eff=self.n_eff, **rest
        )

    def too_few(self, raw: float, **rest: Any) -> Estimate:
        return Estimate.invalid(TOO_FEW_ROWS, raw=raw, n_eff=self.n_eff, **rest)


def standard_error(deviations: Floats) -> float:
    return math.hypot(*deviations.tolist())


def bias_within(gap: float, source: str) -> Component:
    """`u_eval` of a bias known only to lie in a range `gap` wide (GUM 4.3.7)."""
    gap = max(float(gap), 0.0)
    return Component("analytic", gap / math.sqrt(12), {"gap": gap, "source": source})


def not_applicable(reason: str) -> Estimate:
    return Estimate.invalid(reason, details={"applies": False})
