"""The rate of events on the local clock: a trend, times a factor for each hour of the week."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.numerics import ratio
from synthgate.data.event_time import HOUR_US, MONDAY_US, WEEK_US, Micros
from synthgate.data.types import Floats

HOURS = WEEK_US // HOUR_US
SHORTEST_RHYTHM = 6 * HOUR_US
"""A shorter span has a trend alone."""
_RAKING_ROUNDS = 30


@dataclass(frozen=True)
class Intensity:
    """Λ(t), the expected share of the real events up to t, and its inverse.

    Past the real span Λ goes on above 1, at the mean rate and with the same weekly pattern.
    """

    edges: list[int]
    """Where the trend changes, from the start of the span to its end."""
    shares: list[float]
    """Λ at each edge."""
    factors: list[float]

    @classmethod
    def fit(cls, edges: Micros, trend: Floats, profile: Floats) -> "Intensity":
        """The rate that puts `trend` between the edges and `profile` in the hours of the week.

        Raking allows for a span that holds some hours of the week more often than others.
        """
        exposure = _exposure(edges)
        seen = (exposure.sum(axis=0) >= 0.5) & (np.ptp(edges) >= SHORTEST_RHYTHM)
        factors = np.ones(HOURS)
        for _ in range(_RAKING_ROUNDS):
            levels = ratio(trend, exposure @ factors)
            if profile[seen].any():
                factors = _fill_unseen_hours(ratio(profile, levels @ exposure), seen)
        shares = np.r_[0, np.cumsum(levels * (exposure @ factors))]
        return cls(edges.tolist(), (shares / shares[-1]).tolist(), factors.tolist())

    def at(self, local: Micros) -> Floats:
        return np.interp(self._weighted_exposure(local), self._exposure_at_edges, self.shares)

    def inverse(self, shares: Floats) -> Micros:
        ends = self._exposure_at_edges
        beyond = np.maximum(shares - 1, 0) * (ends[-1] - ends[0])
        weeks, rest = np.divmod(np.interp(shares, self.shares, ends) + beyond, self._week[-1])
        within = np.interp(rest, self._week, np.arange(HOURS + 1) * HOUR_US)
        return self._monday + weeks.astype(np.int64) * WEEK_US + within.astype(np.int64)

    def open_hours(self) -> NDArray[np.bool_]:
        """The hours of the week with events, judged well inside the span, whose ends are vague."""
        seen = _exposure(self.inverse(np.array([0.02, 0.98])))[0] >= 0.99
        if not np.any(seen * self.factors):
            return np.ones(HOURS, bool)
        factors = _fill_unseen_hours(np.array(self.factors), seen)
        return factors > np.average(factors, weights=factors) / 5

    def _weighted_exposure(self, local: Micros) -> Floats:
        """The integral of the weekly factors alone."""
        weeks, rest = np.divmod(local - self._monday, WEEK_US)
        return weeks * self._week[-1] + np.interp(rest / HOUR_US, np.arange(HOURS + 1), self._week)

    @property
    def _monday(self) -> int:
        return self.edges[0] - (self.edges[0] - MONDAY_US) % WEEK_US

    @cached_property
    def _week(self) -> Floats:
        return np.r_[0, np.cumsum(self.factors)]

    @cached_property
    def _exposure_at_edges(self) -> Floats:
        return self._weighted_exposure(np.array(self.edges))


def denoised_profile(counts: Floats, sigma: float, pilot: Floats) -> Floats:
    """Noisy counts by hour of the week, shrunk toward weekday × hour, or `pilot` if nearer."""
    if not sigma:
        return counts
    table = counts.reshape(7, 24)
    by_hour = _margin(table.sum(axis=0), sigma * np.sqrt(7))
    active = table[:, by_hour > 0]
    by_day = _margin(active.sum(axis=1), sigma * np.sqrt(active.shape[1]))
    product = np.outer(by_day / by_day.sum(), by_hour).ravel()
    prior = min(product, pilot, key=lambda prior: np.sum((counts - prior) ** 2))
    profile, open_hours = np.zeros(HOURS), prior > 0
    profile[open_hours] = _james_stein(counts[open_hours], prior[open_hours], sigma)
    return profile.clip(0)


def _exposure(edges: Micros) -> Floats:
    """How often each hour of the week comes between one edge and the next."""
    weeks, rest = np.divmod(edges - MONDAY_US, WEEK_US)
    elapsed = weeks[:, None] + np.clip(rest[:, None] / HOUR_US - np.arange(HOURS), 0, 1)
    return np.diff(elapsed, axis=0)


def _margin(totals: Floats, sigma: float) -> Floats:
    """Totals near zero are zero where the others stand well clear of the noise."""
    empty = totals < min(3.5 * sigma, totals.max() / 4)
    if totals.max() < 5 * sigma or totals[empty].sum() > 3.5 * sigma * np.sqrt(empty.sum()):
        empty[:] = False
    rest = totals[~empty]
    margin = np.zeros(totals.size)
    margin[~empty] = _james_stein(rest, np.full(rest.size, rest.mean()), sigma).clip(1e-9)
    return margin


def _james_stein(noisy: Floats, prior: Floats, sigma: float) -> Floats:
    """The positive-part James–Stein estimate."""
    distance = float(np.sum((noisy - prior) ** 2))
    trust = max(1 - noisy.size * sigma**2 / distance, 0.0) if distance else 0.0
    return prior + trust * (noisy - prior)


def _fill_unseen_hours(factors: Floats, seen: NDArray[np.bool_]) -> Floats:
    """An hour outside a short span is like that hour on other days, or else like the mean."""
    days = seen.reshape(7, 24).sum(axis=0)
    totals = (factors * seen).reshape(7, 24).sum(axis=0)
    typical = np.where(days, ratio(totals, days), factors[seen].mean())
    filled = np.where(seen, factors, np.tile(typical, 7))
    return filled / filled.mean()
