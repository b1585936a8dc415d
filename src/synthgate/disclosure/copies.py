"""Real rows that the synthetic table matches more closely than chance explains.

Each possible match has a *surprise*. Real rows match each other by chance exactly as fresh rows
would match them, so they show how much surprise is usual, and only matches past that are counted.
Where rows repeat naturally, few matches count; and the count of chance ones is always small, which
is what lets a narrow tolerance be met. A bar that high could miss most of a leak, so the less
surprising matches are looked at too: they are too noisy to pass on, but can prove a failure.
"""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import bdtrc, gammaincinv

from synthgate.disclosure.encoding import Encoded, Keys, row_keys
from synthgate.disclosure.neighbours import Codes
from synthgate.disclosure.risk import Rate, advantage, rates, risk_between
from synthgate.disclosure.rows import (
    Mask,
    Sides,
    Space,
    Spacing,
    is_among,
    some,
    units_sharing,
)
from synthgate.tables.types import Floats
from synthgate.uncertainty.estimate import Estimate

_MOST_CHANCE_MATCHES = 0.005
"""Of the synthetic rows, the share that may be counted although they are fresh."""
_STANDARD_ERRORS_TO_PASS = 5
_CHANCE_ALLOWANCE = 2
"""An honest generator may favour likely rows, and match this many times as often as real ones."""
_CERTAIN = 1 - 1e-4
_PROOF = 50
"""The less surprising matches prove a leak at this many times smaller a chance of error."""
_FEW_COPIES_CHANCE = 0.005
"""How seldom fresh rows may look like a handful of copies."""
_FAIRLY_CLOSE = 0.95
_QUERIES = 10_000
_RESOLUTION = 2_500
"""More rows are searched, if need be, until one match stands for a risk of 1 in this many."""


@dataclass(frozen=True)
class Matches:
    """The real rows that a search of some synthetic rows found to be copied."""

    found: Mask
    suspected: Mask
    """Those, and the rows with a less surprising match."""
    searched: int
    """How many synthetic rows were looked at."""
    chance: float
    """An upper bound on how many real rows as many fresh rows would match."""
    real_pairs: float | None = None
    """For exact matches, how many pairs of real units have a row that no third has."""

    def risk(self, sides: Sides, tolerance: float) -> Estimate:
        """Training rows copied, beyond chance, as a share of the most that could be."""
        if not sides.holdout_rows or self._reach_holdout(sides, tolerance):
            return self._risk_without_control(sides)
        strict = self._advantage(self.found, sides)
        if broad := self.proven_leak(sides, max(tolerance, strict.interval[0])):
            return broad
        if strict.interval[1] > tolerance or not self._are_a_few_copies(sides):
            return strict
        # The tolerance makes room for chance, not for copies: the upper end is put past it.
        details = strict.details | {"has_a_few_copies": True}
        ends, units = (strict.interval[0], 2 * tolerance), int(strict.n_eff or 0)
        return risk_between(*ends, raw=strict.raw, u=strict.u, units=units, details=details)

    def proven_leak(self, sides: Sides, tolerance: float) -> Estimate | None:
        """The risk from all matches against the holdout, if it is surely past the tolerance."""
        broad = self._advantage(self.suspected, sides, rivals=_PROOF)
        return broad if broad.interval[0] > tolerance else None

    def _are_a_few_copies(self, sides: Sides) -> bool:
        """By chance, matches fall among kinds of pairs of rows in proportion to their number."""
        matched = int(self.suspected.sum())
        if self.real_pairs is None or not matched or self.suspected[~sides.is_train].any():
            return False
        real = len(sides.units)
        share = self.searched * sides.train_rows / (real * (self.searched + real / 2))
        chance = bdtrc(matched - 1, matched + math.ceil(self.real_pairs), share)
        return bool(chance < _FEW_COPIES_CHANCE)

    def exceed_chance(self, rows: Mask) -> float:
        """How many more of `rows` were matched than chance can explain."""
        expected = _CHANCE_ALLOWANCE * self.chance * rows.mean()
        return float(self.found[rows].sum() - gammaincinv(expected + 1, _CERTAIN))

    def _advantage(self, rows: Mask, sides: Sides, rivals: int = 1) -> Estimate:
        """After a search of everything, no more rows are copied than were matched."""
        weight = _weight(sides, self.searched)
        is_exhaustive = self.searched == sides.synthetic_rows and sides.train_share == 1
        return advantage(
            *rates(rows, np.arange(len(rows)), sides),
            scale=weight * sides.train_rows,
            ceiling=weight * int(rows[sides.is_train].sum()) if is_exhaustive else 1.0,
            rivals=rivals,
        )

    def _reach_holdout(self, sides: Sides, tolerance: float) -> bool:
        """Whether held-out rows are copied too, so that comparing with them would hide a leak."""
        excess = self.exceed_chance(~sides.is_train) * sides.train_rows / sides.holdout_rows
        return excess * _weight(sides, self.searched) > tolerance / 4

    def _risk_without_control(self, sides: Sides) -> Estimate:
        """Real rows' matches with each other can prove a leak, but cannot rule one out."""
        train = Rate.of(self.found[sides.is_train], sides.units[sides.is_train])
        weight = _weight(sides, self.searched)
        scale, chance = weight * sides.train_rows, self.chance / len(self.found)
        return risk_between(
            weight * self.exceed_chance(sides.is_train),
            1.0,
            raw=scale * train.mean,
            u=scale * math.sqrt(train.variance),
            units=train.units,
            details={"train_rate": train.mean, "chance_rate": chance, "has_control": False},
        )


def equal_rows(real: Encoded, synthetic: Keys, sides: Sides, tolerance: float) -> Matches:
    """Rows that one unit alone has, and the synthetic table too. Rarer values surprise more."""
    surprise = np.add(1, sum(map(_rarity, real.codes)))
    return _equal(real.keys, synthetic, surprise, sides, tolerance)


def equal_identifiers(
    real: pl.Series, synthetic: pl.Series, sides: Sides, tolerance: float
) -> Matches:
    """Values that one unit alone has, and the synthetic table too. Longer ones surprise more."""
    if real.dtype.is_integer():
        return _equal_serial_numbers(real, synthetic, sides)
    length = real.str.len_chars().fill_null(0).to_numpy()
    return _equal(row_keys(real), row_keys(synthetic), length, sides, tolerance)


def close_rows(
    space: Space,
    sides: Sides,
    spacing: Spacing,
    tolerance: float,
    rng: np.random.Generator,
) -> Matches:
    """Rows to which a synthetic row is much closer than it is to any other unit's."""
    most = max(_QUERIES, round(_RESOLUTION * _weight(sides, 1)))
    queries = space.synthetic.take(some(sides.synthetic_rows, most, rng), axis=1)
    searched = queries.shape[1]
    nearest, first, second = space.nearest_real(queries, np.full(searched, -1), sides)
    usual = spacing.closeness(spacing.first, spacing.second)
    threshold, chance = _threshold(usual, len(usual), searched, sides, tolerance)
    # Duplicates among the real rows would raise this second bar as they do the first.
    fairly_close = np.quantile(np.where(spacing.first > 0, usual, 0), _FAIRLY_CLOSE)
    closest = np.zeros(len(sides.units))
    np.maximum.at(closest, nearest, spacing.closeness(first, second))
    return Matches(closest > threshold, closest > min(fairly_close, threshold), searched, chance)


def _equal(
    real: Keys, synthetic: Keys, surprise: NDArray[np.number], sides: Sides, tolerance: float
) -> Matches:
    """A row that two units share is one that either, had it come fresh, would have matched."""
    holders = units_sharing(real, sides.units)
    searched = sides.synthetic_rows
    threshold, chance = _threshold(surprise[holders == 2], len(real), searched, sides, tolerance)
    matched = is_among(real, synthetic) & (holders == 1) & (surprise > 0)
    pairs = int((holders == 2).sum()) / 2
    return Matches(matched & (surprise > threshold), matched, searched, chance, pairs)


def _equal_serial_numbers(real: pl.Series, synthetic: pl.Series, sides: Sides) -> Matches:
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
    return Matches(found, found, sides.synthetic_rows, _at_most(int(decoys.sum())))


def _threshold(
    usual: NDArray[np.number], trials: int, searched: int, sides: Sides, tolerance: float
) -> tuple[float, float]:
    """The surprise past which matches count, and a bound on the chance matches that pass it.

    `usual` is the surprise of the matches that `trials` real rows made with other units' rows.
    """
    # With c chance matches the risk has a standard error of weight · √(c · train / holdout).
    affordable = (tolerance / _STANDARD_ERRORS_TO_PASS / _weight(sides, searched)) ** 2
    affordable *= sides.holdout_rows / sides.train_rows or 1
    allowed = int(trials * min(affordable / searched, _MOST_CHANCE_MATCHES))
    threshold = float(np.sort(usual)[-allowed - 1]) if allowed < len(usual) else 0.0
    return threshold, _at_most(int((usual > threshold).sum())) * searched / trials


def _weight(sides: Sides, searched: int) -> float:
    """The risk that one match stands for, allowing for the rows that were not looked at."""
    most_copies = min(sides.train_rows / sides.train_share, sides.synthetic_rows)
    return sides.synthetic_rows / (searched * sides.train_share * most_copies)


def _at_most(count: int) -> float:
    """A 97.5% upper bound on the mean of a Poisson count."""
    return float(gammaincinv(count + 1, 0.975))


def _rarity(codes: Codes) -> Floats:
    places = codes - codes.min()
    return np.log(len(codes) / np.bincount(places)[places])
