"""Calibration that keeps or leaves a person with all their rows, in every table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from synthgate.data.dataset import UNIT
from synthgate.data.types import Mask, Types
from synthgate.reweighting.calibration import Features, Targets, Thinning

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Flats = Mapping[str, tuple[pl.DataFrame, Types]]
"""Each table's flat rows, with UNIT, and their types."""

_SPARE = 0.2
"""The share of the people who are kept only to be swapped in. A round number, not tuned."""


@dataclass(frozen=True, kw_only=True)
class PeopleCalibration(Thinning):
    features: dict[str, Features]
    """Of each table's rows. A person's are the sums of their rows'."""

    @classmethod
    def fit(
        cls, features: dict[str, Features], targets: Targets, pilot: Flats, people: float
    ) -> Self | None:
        """None if most of the model's people have a row that would stop an analysis."""
        _, values, is_usable = _by_person(features, pilot)
        if is_usable.mean() < 0.5:
            return None
        return cls(features=features, **vars(Thinning.of(values[is_usable], targets, people)))

    def kept(self, flats: Flats, rng: np.random.Generator) -> pl.Series:
        """The numbers of the people to keep, in a random order."""
        units, values, is_usable = _by_person(self.features, flats)
        kept = rng.permutation(np.flatnonzero(self.coins(values, rng) & is_usable))
        if spare := min(self.spare_for(kept.size), int(_SPARE * kept.size)):
            kept = kept[self.swapped(values[kept], kept.size - spare)]
        return pl.Series(UNIT, units[kept])


def _by_person(
    features: Mapping[str, Features], flats: Flats
) -> tuple[np.ndarray, "csr_array", Mask]:
    """The people's numbers, their features, and which of them have only usable rows."""
    from scipy.sparse import csr_array, hstack

    units = np.unique(np.concatenate([frame[UNIT].to_numpy() for frame, _ in flats.values()]))
    blocks, is_usable = [], np.ones(units.size, bool)
    for name, own in features.items():
        frame, types = flats[name]
        whose = np.searchsorted(units, frame[UNIT].to_numpy())
        at = whose, np.arange(frame.height)
        sums = csr_array((np.ones(frame.height), at), shape=(units.size, frame.height))
        blocks.append(sums @ own.of(frame, types))
        is_usable[whose[~own.usable(frame, types)]] = False
    return units, hstack(blocks, format="csr"), is_usable
