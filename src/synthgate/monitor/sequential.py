"""A test that may be looked at after every window, for ever, and errs with probability α.

Each question is whether some share of rows has risen. Half of α buys an upper limit for every
share from the reference, so that its own sampling error is paid for once. While the stream is
under those limits, each likelihood ratio e_t against a limit has mean at most 1, and

    M_t = (M_{t−1} + π_t)·e_t,   Σ π_t = 1,

is below a supermartingale that starts at 1: the stake π_t is a bet on a change at window t. By
Ville's inequality, the mean of all the M ever reaches 2/α with probability at most α/2.
"""

import math

import numpy as np

from synthgate.data.types import Floats

TILTS = np.array([0.05, 0.2, 0.7, 2.0])[:, None]
"""The rises in log odds that are bet on. Small ones pay slowly, and catch small changes.

They are round numbers. Any keep the test valid; benchmarks.timing measures the delay with these.
"""
_LARGEST_EXPONENT = 200.0  # Keeps wealth far from overflow.


def upper_limits(shares: Floats, rows: Floats, alpha: float) -> Floats:
    """Clopper–Pearson limits, all of which hold with probability 1 − α/2."""
    from scipy.special import betaincinv

    hits, misses = shares * rows, np.maximum((1 - shares) * rows, 1e-9)
    return betaincinv(hits + 1, misses, 1 - alpha / 2 / shares.size)


def cumulants(limits: Floats) -> Floats:
    """log E exp(tilt·X) for X ~ Bernoulli(limit), by tilt and question."""
    return np.log1p(limits * np.expm1(TILTS))


def bet(
    wealth: Floats, window: int, shares: Floats, rows: Floats, cumulant: Floats, alpha: float
) -> Floats:
    """Bet on one window's new rows, changing `wealth`, which is M by tilt and question.

    It returns each question's evidence. A sum of 1 is an alarm.
    """
    stake = 1 / math.log2(window + 2) - 1 / math.log2(window + 3)
    exponent = rows * (TILTS * shares - cumulant)
    wealth += stake
    wealth *= np.exp(exponent.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))
    evidence = wealth.sum(axis=0) * (alpha / 2 / wealth.size)
    if evidence.sum() >= 1:
        # Giving wealth away keeps the test valid, and lets an alarm end when the change does.
        np.minimum(wealth, 2 / alpha, out=wealth)
    return evidence
