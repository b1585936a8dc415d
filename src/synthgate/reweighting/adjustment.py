"""Mapping and thinning a model's rows as they are drawn.

Thinning keeps a row with a chance in proportion to its weight. Unlike resampling it repeats no
row, so keys stay unique.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from synthgate.expressions.evaluation import Mask
from synthgate.reweighting.quantiles import QuantileMap
from synthgate.reweighting.raking import Raking


@dataclass(frozen=True)
class Adjustment:
    maps: Mapping[str, QuantileMap]
    raking: Raking | None = None
    largest_weight: float = 1.0

    def map_quantiles(self, frame: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
        return frame.with_columns(each.apply(frame[name], rng) for name, each in self.maps.items())

    def thin(self, frame: pl.DataFrame, rng: np.random.Generator) -> Mask:
        """The rows to keep."""
        weights = self.raking.weights(frame) if self.raking else np.ones(frame.height)
        return rng.random(frame.height) * self.largest_weight < weights
