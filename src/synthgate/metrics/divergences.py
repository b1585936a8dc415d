"""Witnesses of total variation, Jensen-Shannon and Kullback-Leibler, on tallied cells."""

import math
from functools import partial

import numpy as np

from synthgate.data.types import Floats
from synthgate.metrics.batches import BatchSums
from synthgate.metrics.bracket import Bracket, Family, brackets
from synthgate.metrics.precision import SHARE

TV = Family(SHARE, score_range=1.0)
JS = Family((0.0, math.log(2)), score_range=math.log(2) / 2, is_squared=True)
KL = Family(score_range=1.0, is_squared=True)

# Rows added to every cell on each half, which keeps the ratio in a thin cell from running wild.
_PSEUDO_ROWS = 0.7


def total_variation(real: BatchSums, syn: BatchSums, ordered: bool = False) -> list[Bracket]:
    return brackets(real, syn, partial(_signs, ordered), TV)


def jensen_shannon(real: BatchSums, syn: BatchSums) -> list[Bracket]:
    return brackets(real, syn, _log_odds, JS)


def kullback_leibler(real: BatchSums, syn: BatchSums) -> list[Bracket]:
    """KL(synthetic ‖ real). It means nothing if `unsupported_mass` is not zero."""
    return brackets(real, syn, _log_ratios, KL)


def unsupported_mass(real: BatchSums, syn: BatchSums) -> float:
    """The synthetic share in cells that have no real row."""
    return float(syn.means[0, 0] @ (real.means[0, 0] == 0))


def smoothed_kl(real: BatchSums, syn: BatchSums) -> float:
    """KL with half a row added to each side of every cell that either side reaches."""
    used = real.means[0, 0] + syn.means[0, 0] > 0
    p, q = (side.means[0, 0, used] + 0.5 / side.mass.rows for side in (real, syn))
    p, q = p / p.sum(), q / q.sum()
    return float(q @ np.log(q / p))


def _signs(ordered: bool, real: BatchSums, syn: BatchSums) -> tuple[Floats, Floats]:
    """TV = sup (E_syn f − E_real f) over |f| ≤ ½."""
    excess = syn.means - real.means
    if ordered:
        # Where half the rows leave a bin's sign in doubt, the bins on either side are a good guide.
        doubt = np.sqrt(2 * (real.means / real.mass.rows + syn.means / syn.mass.rows))
        beside = np.zeros_like(excess)
        beside[..., 1:] += excess[..., :-1] / 2
        beside[..., :-1] += excess[..., 1:] / 2
        excess[:, 1:] += beside.clip(-doubt, doubt)[:, 1:]
    # Ties alternate: a constant witness would make sides that agree by chance look certain.
    ties = np.resize([0.5, -0.5], excess.shape[-1])
    signs = np.where(excess == 0, ties, np.sign(excess) / 2)
    return -signs, signs


def _log_odds(real: BatchSums, syn: BatchSums) -> tuple[Floats, Floats]:
    """JS = sup (E_real ln 2d + E_syn ln 2(1 − d)) / 2 over 0 < d < 1."""
    p, q = _steadied(real, syn)
    middle = (p + q) / 2
    return _log_of_ratio(p, middle) / 2, _log_of_ratio(q, middle) / 2


def _log_ratios(real: BatchSums, syn: BatchSums) -> tuple[Floats, Floats]:
    """KL = sup (E_syn f − E_real (e^f − 1)) (Nguyen, Wainwright and Jordan 2010)."""
    p, q = _steadied(real, syn)
    return 1 - np.divide(q, p, out=np.ones_like(p), where=p > 0), _log_of_ratio(q, p)


def _steadied(real: BatchSums, syn: BatchSums) -> tuple[Floats, Floats]:
    """Both sides' shares. Those over all rows stay exact, so that `raw` is the textbook's."""
    added = np.array([[0.0], [2.0], [2.0]]) * _PSEUDO_ROWS / min(real.mass.rows, syn.mass.rows)
    return real.means + added, syn.means + added


def _log_of_ratio(top: Floats, bottom: Floats) -> Floats:
    """Zero in an empty cell, where no row is there to be scored."""
    return np.log(np.divide(top, bottom, out=np.ones_like(top), where=(top > 0) & (bottom > 0)))
