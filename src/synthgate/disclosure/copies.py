"""Real rows that the synthetic table matches more closely than chance explains.

Each possible match has a *rarity*. Real rows match each other by chance exactly as fresh rows
would match them, so they show what rarity is usual, and only matches past that are counted.
Where rows repeat naturally, few matches count; and the count of chance ones is always small, which
is what lets a narrow tolerance be met. A threshold that high could miss most of a leak, so the
commoner matches are looked at too: they are too noisy to pass on, but can prove a failure.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import bdtrc, gammaincinv

from synthgate.data.types import Indices, Mask
from synthgate.disclosure.encoding import Keys, row_keys
from synthgate.disclosure.neighbours import Codes, nearest_two
from synthgate.disclosure.rarity import Rarity
from synthgate.disclosure.risk import Rate, advantage, rates, risk_between
from synthgate.disclosure.rows import (
    MetricSpace,
    RealNeighbours,
    RowSplit,
    is_among,
    sample_rows,
    units_sharing,
)
from synthgate.disclosure.tolerances import TOLERANCES
from synthgate.uncertainty.estimate import Estimate

Scores = NDArray[np.number]

_EXACT, _NEAR = TOLERANCES["exact_copies"], TOLERANCES["near_copies"]

# Round numbers, not derived. benchmarks/disclosure.py measures how often fresh rows pass with
# them, and how often leaks fail.
_MOST_CHANCE_MATCHES = 0.005
"""Of the synthetic rows, the share that may be counted although they are fresh."""
_STANDARD_ERRORS_TO_PASS = 5
_CHANCE_ALLOWANCE = 2
"""An honest generator may favour likely rows, and match this many times as often as real ones."""
_FIT_ALLOWANCE = 1.1
"""Where likely rows are allowed for, being fitted to the real rows may still add a little."""
_CERTAIN = 1 - 1e-4
_PROOF = 50
"""The commoner matches prove a leak at this many times smaller a chance of error."""
_TIERS = (64, 16, 4, 1)
"""The lower thresholds let one in this many of the real rows' own matches pass."""
_FEW_COPIES_CHANCE = 0.002
"""How seldom fresh rows may look like a handful of copies."""
_FAIRLY_CLOSE = 0.95
_QUERIES = 10_000
_RESOLUTION = 2_500
"""More rows are searched, if need be, until one match stands for a risk of 1 in this many."""


@dataclass(frozen=True)
class Tier:
    """The real rows whose match is past one threshold."""

    rows: Mask
    chance: float = math.inf
    """An upper bound on how many real rows as many fresh rows would match."""
    allowance: float = _CHANCE_ALLOWANCE


@dataclass(frozen=True)
class Matches:
    """The real rows that a search of some synthetic rows found to be copied."""

    sides: RowSplit
    tiers: Sequence[Tier]
    """The first has the highest threshold, and is the one that a pass rests on."""
    searched: int
    """How many synthetic rows were looked at."""
    verbatim: int = 0
    """How many rows are surely copied, however few they are against the tolerance."""

    def risk(self, tolerance: float) -> Estimate:
        """Training rows copied, beyond chance, as a share of the most that could be."""
        if not self.sides.holdout_rows or self._copies_holdout(tolerance):
            risk = self._risk_without_control()
        else:
            strict = self._advantage(self.tiers[0].rows)
            risk = self.proven_leak(max(tolerance, strict.interval[0])) or strict
        if not self.verbatim:
            return risk
        # The tolerance makes room for chance, not for copies: the upper end is put past it.
        details = risk.details | {"verbatim_rows": self.verbatim}
        ends, units = (risk.interval[0], max(risk.interval[1], 2 * tolerance)), int(risk.n_eff or 0)
        return risk_between(*ends, raw=risk.raw, u=risk.u, units=units, details=details)

    def proven_leak(self, tolerance: float) -> Estimate | None:
        """The risk from the most telling tier against the holdout, if surely past the tolerance."""
        risks = (self._advantage(tier.rows, rivals=_PROOF) for tier in self.tiers)
        worst = max(risks, key=lambda risk: risk.interval[0])
        return worst if worst.interval[0] > tolerance else None

    def excess(self, rows: Mask) -> float:
        """How many more of `rows` were matched than chance can explain."""
        bounded = [tier for tier in self.tiers if math.isfinite(tier.chance)]
        means = np.array([rows.mean() * tier.allowance * tier.chance for tier in bounded])
        matched = np.array([tier.rows[rows].sum() for tier in bounded])
        return float((matched - gammaincinv(means + 1, _CERTAIN)).max())

    def _advantage(self, rows: Mask, rivals: int = 1) -> Estimate:
        """After a search of everything, no more rows are copied than were matched."""
        sides, weight = self.sides, _weight(self.sides, self.searched)
        is_exhaustive = self.searched == sides.synthetic_rows and sides.train_share == 1
        ceiling = weight * int(rows[sides.is_train].sum()) if is_exhaustive else 1.0
        found = rates(rows, np.arange(len(rows)), sides)
        return advantage(*found, scale=weight * sides.train_rows, ceiling=ceiling, rivals=rivals)

    def _copies_holdout(self, tolerance: float) -> bool:
        """Whether held-out rows are copied too, so that comparing with them would hide a leak."""
        sides = self.sides
        excess = self.excess(~sides.is_train) * sides.train_rows / sides.holdout_rows
        return excess * _weight(sides, self.searched) > tolerance / 4

    def _risk_without_control(self) -> Estimate:
        """Real rows' matches with each other can prove a leak, but cannot rule one out."""
        sides, strict, weight = self.sides, self.tiers[0], _weight(self.sides, self.searched)
        train = Rate.of(strict.rows[sides.is_train], sides.units[sides.is_train])
        scale, chance = weight * sides.train_rows, strict.chance / len(strict.rows)
        low, u = weight * self.excess(sides.is_train), scale * math.sqrt(train.variance)
        details = {"train_rate": train.mean, "chance_rate": chance, "has_control": False}
        return risk_between(low, 1, raw=scale * train.mean, u=u, units=train.units, details=details)


def equal_rows(
    real: Keys, synthetic: Keys, rarity: Rarity, sides: RowSplit, distinctive: Mask | None = None
) -> Matches:
    """Rows that one unit alone has, and the synthetic table too.

    `distinctive` rows should never match by chance, so they count even if they were entered twice.
    """
    is_matched = is_among(real, synthetic)
    lone, usual = is_matched & (rarity.row_counts == 1), rarity.by_chance
    matches = _tiered_matches(lone, usual, rarity.of_rows, sides)
    tiers, verbatim = list(matches.tiers), 0
    if not rarity.lacks_duplicates:
        tiers.append(_singleton_tier(real, synthetic, rarity.row_counts))
    if distinctive is not None:
        tiers.append(Tier(is_matched & distinctive))
        copied, pairs = lone & distinctive, int((usual & distinctive).sum()) / 2
        in_training, share = int(copied[sides.is_train].sum()), sides.is_train.mean()
        is_one_sided = bdtrc(in_training - 1, int(copied.sum()), share) < _FEW_COPIES_CHANCE
        if not pairs or is_one_sided or _exceeds_chance(copied, pairs, sides):
            verbatim = int(copied.sum())
    return replace(matches, tiers=tiers, verbatim=verbatim or matches.verbatim)


def equal_identifiers(real: pl.Series, synthetic: pl.Series, sides: RowSplit) -> Matches:
    """Values that one unit alone has, and the synthetic table too. Their length is their rarity."""
    if real.dtype.is_integer():
        return _equal_serial_numbers(real, synthetic, sides)
    length = real.str.len_chars().fill_null(0).to_numpy()
    keys = row_keys(real)
    row_counts = units_sharing(keys, sides.units)
    matched = is_among(keys, row_keys(synthetic)) & (row_counts == 1) & (length > 0)
    return _tiered_matches(matched, row_counts == 2, length, sides)


def close_rows(
    space: MetricSpace,
    sides: RowSplit,
    neighbours: RealNeighbours,
    rng: np.random.Generator,
    *,
    counts_equal: bool,
) -> Matches:
    """Rows to which a synthetic row is much closer than it is to any other unit's.

    A copy with a few values replaced is not close, but shares rarer values than neighbours do.
    """
    most = max(_QUERIES, round(_RESOLUTION * _weight(sides, 1)))
    queries = space.synthetic.take(sample_rows(sides.synthetic_rows, most, rng), axis=1)
    searched, no_unit = queries.shape[1], np.full(queries.shape[1], -1)
    nearest, first, second = nearest_two(queries, no_unit, space.real, sides.units, *space.metric)
    close = neighbours.closeness(first, second) * (counts_equal | (first > 0))
    usual = neighbours.closeness(neighbours.first, neighbours.second)
    allowed, scale = _chance_budget(len(usual), searched, sides, _NEAR), searched / len(usual)

    def best(scores: Scores) -> Scores:
        found = np.zeros(len(sides.units))
        np.maximum.at(found, nearest, scores)
        return found

    tiers = [_tier(best(close), usual, allowed, scale)]
    # Duplicates among the real rows set a threshold that only an equal row could pass. The others
    # show what chance does for unequal rows, unless most of the table was entered twice.
    differs, usually_differs = first > 0, neighbours.first > 0
    if 2 * usually_differs.mean() > differs.mean():
        shared, usually_shared = _shared_rarity(space, sides.units, neighbours, queries, nearest)
        scale = max(scale, differs.sum() / usually_differs.sum())
        tiers += [
            _tier(best(close * differs), usual[usually_differs], allowed // 2, scale),
            _tier(best(shared * differs), usually_shared[usually_differs], allowed // 4, scale),
        ]
    strict = Tier(np.any([tier.rows for tier in tiers], axis=0), sum(t.chance for t in tiers))
    is_fairly_close = best(close) > np.quantile(usual * usually_differs, _FAIRLY_CLOSE)
    return Matches(sides, [strict, *tiers, Tier(strict.rows | is_fairly_close)], searched)


def _shared_rarity(
    space: MetricSpace, units: Indices, neighbours: RealNeighbours, queries: Codes, nearest: Indices
) -> tuple[Scores, Scores]:
    """The rarity of the values that each query shares with its nearest real row, and real rows too.

    As in `Rarity.by_column`, the units that make a match are left out of each value's count.
    """
    shared, usual = np.zeros(len(nearest)), np.zeros(len(neighbours.rows))
    for real, synthetic in zip(space.real, queries, strict=True):
        counts = units_sharing(real, units)
        agrees = real[neighbours.rows] == real[neighbours.nearest]
        usual += agrees * np.log(len(units) / (counts[neighbours.nearest] - 1).clip(1))
        shared += (synthetic == real[nearest]) * np.log(len(units) / counts[nearest])
    return shared, usual


def _tiered_matches(matched: Mask, usual: Mask, rarity: Scores, sides: RowSplit) -> Matches:
    """`usual` are the rows that the real rows themselves match."""
    searched, by_chance = sides.synthetic_rows, rarity[usual]
    allowed = _chance_budget(len(usual), searched, sides, _EXACT)
    counts = [allowed, *(len(by_chance) // part for part in _TIERS)]
    tiers = [
        _tier(np.where(matched, rarity, 0), by_chance, count, searched / len(usual))
        for count in sorted({count for count in counts if count >= allowed})
    ]
    is_sure = _exceeds_chance(matched, len(by_chance) / 2, sides)
    return Matches(sides, tiers, searched, int(matched.sum()) * is_sure)


def _singleton_tier(real: Keys, synthetic: Keys, row_counts: Indices) -> Tier:
    """The rows that each table has once, which show a leak even where chance matches abound.

    Let a row's counts in the two tables be Poisson, with means a and b. It occurs once in each with
    chance ab·e⁻ᵃ⁻ᵇ, and twice in one and not in the other with ½a²·e⁻ᵃ⁻ᵇ and ½b²·e⁻ᵃ⁻ᵇ. Summed
    over rows, Cauchy–Schwarz gives N₁₁ ≤ 2·√(N₂₀·N₀₂), whatever the generator's distribution.
    """
    keys, counts = np.unique(synthetic, return_counts=True)
    real_twice = _poisson_bound(len(np.unique(real[(row_counts == 2) & ~is_among(real, keys)])))
    synthetic_twice = _poisson_bound(int((~is_among(keys[counts == 2], real)).sum()))
    # A generator may drop its own duplicates.
    synthetic_twice = max(synthetic_twice, real_twice * (len(synthetic) / len(real)) ** 2)
    chance = 2 * math.sqrt(real_twice * synthetic_twice)
    return Tier(is_among(real, keys[counts == 1]) & (row_counts == 1), chance, _FIT_ALLOWANCE)


def _exceeds_chance(matched: Mask, real_pairs: float, sides: RowSplit) -> bool:
    """Whether only training rows are matched, and too often for how seldom real rows match.

    By chance, matches fall among kinds of pairs of rows in proportion to their number.
    """
    count, real, searched = int(matched.sum()), len(matched), sides.synthetic_rows
    if not sides.holdout_rows or matched[~sides.is_train].any():
        return False
    share = searched * sides.train_rows / (real * (searched + real / 2))
    return bool(bdtrc(count - 1, count + math.ceil(real_pairs), share) < _FEW_COPIES_CHANCE)


def _equal_serial_numbers(real: pl.Series, synthetic: pl.Series, sides: RowSplit) -> Matches:
    """Whole-number identifiers, which are drawn without replacement and so never match each other.

    Chance is the rate at which the next number up is matched. A number in the middle of a run of
    synthetic ones is not counted: rows numbered from 1 say nothing about anyone.
    """
    before, same, after, next_after = (
        (real + step).is_in(synthetic.implode()).fill_null(False).to_numpy()
        for step in (-1, 0, 1, 2)
    )
    is_own = units_sharing(row_keys(real), sides.units) == 1
    decoys = is_own & after & ~(same & next_after)
    found = is_own & same & ~(before & after)
    return Matches(sides, [Tier(found, _poisson_bound(int(decoys.sum())))], sides.synthetic_rows)


def _chance_budget(trials: int, searched: int, sides: RowSplit, tolerance: float) -> int:
    """How many of the matches that `trials` real rows make may pass the highest threshold."""
    # With c chance matches the risk has a standard error of weight · √(c · train / holdout).
    affordable = (tolerance / _STANDARD_ERRORS_TO_PASS / _weight(sides, searched)) ** 2
    affordable *= sides.holdout_rows / sides.train_rows or 1
    return int(trials * min(affordable / searched, _MOST_CHANCE_MATCHES))


def _tier(rarity: Scores, usual: Scores, allowed: int, scale: float) -> Tier:
    """The matches past a threshold that `allowed` of the `usual` ones pass.

    `scale` is the synthetic rows searched for each real row that made the usual ones.
    """
    threshold = float(np.sort(usual)[-allowed - 1]) if allowed < len(usual) else 0.0
    return Tier(rarity > threshold, _poisson_bound(int((usual > threshold).sum())) * scale)


def _weight(sides: RowSplit, searched: int) -> float:
    """The risk that one match stands for, allowing for the rows that were not looked at."""
    most_copies = min(sides.train_rows / sides.train_share, sides.synthetic_rows)
    return sides.synthetic_rows / (searched * sides.train_share * most_copies)


def _poisson_bound(count: int) -> float:
    """A 97.5% upper bound on the mean of a Poisson count."""
    return float(gammaincinv(count + 1, 0.975))
