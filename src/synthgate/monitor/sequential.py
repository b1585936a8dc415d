"""A test that may be looked at after every window, for ever, and errs with probability α.

Each question is whether some share of rows has risen. Half of α buys an upper limit for every
share from the reference, so that its own sampling error is paid for once. While the stream is
under those limits, each likelihood ratio e_t against a limit has mean at most 1, and

    M_t = (M_{t−1} + π_t)·e_t,   Σ π_t = 1,

is below a supermartingale that starts at 1: the stake π_t is a bet on a change at window t. By
Ville's inequality, the mean of all the M ever reaches 2/α with probability at most α/2.
"""

import math
from dataclasses import dataclass

import numpy as np

from synthgate.data.types import Floats

TILTS = np.array([0.05, 0.2, 0.7, 2.0])[:, None]
"""The rises in log odds that are bet on. Small ones pay slowly, and catch small changes."""
_LARGEST_EXPONENT = 200.0


def upper_limits(shares: Floats, rows: Floats, alpha: float) -> Floats:
    """Clopper–Pearson limits, all of which hold with probability 1 − α/2."""
    from scipy.special import betaincinv

    hits, misses = shares * rows, np.maximum((1 - shares) * rows, 1e-9)
    return betaincinv(hits + 1, misses, 1 - alpha / 2 / shares.size)


def cumulants(limits: Floats) -> Floats:
    """log E exp(tilt·X) for X ~ Bernoulli(limit), by tilt and question."""
    return np.log1p(limits * np.expm1(TILTS))


@dataclass
class Bets:
    alpha: float
    wealth: Floats
    """M, by tilt and question."""
    looks: int = 0

    def look(self, shares: Floats, rows: Floats, cumulant: Floats) -> Floats:
        """Each question's evidence from one window's new rows. A sum of 1 is an alarm."""
        stake = 1 / math.log2(self.looks + 2) - 1 / math.log2(self.looks + 3)
        exponent = rows * (TILTS * shares - cumulant)
        self.wealth = (self.wealth + stake) * np.exp(
            exponent.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT)
        )
        self.looks += 1
        evidence = self.wealth.sum(axis=0) * (self.alpha / 2 / self.wealth.size)
        if evidence.sum() >= 1:
            # Giving wealth away keeps the test valid, and lets an alarm end when the change does.
            self.wealth = np.minimum(self.wealth, 2 / self.alpha)
        return evidence
