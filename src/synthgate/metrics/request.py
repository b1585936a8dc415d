"""What a comparison was asked for, beyond the rows themselves."""

import zlib
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from synthgate.data.types import Floats
from synthgate.errors import InputError
from synthgate.spec import Spec
from synthgate.uncertainty.weights import checked_weights

Against = Literal["table", "population"]
"""What the synthetic rows are compared with: the real rows, or whatever those were drawn from."""


@dataclass(frozen=True)
class Given:
    """One side as the caller gave it, with any weight and cluster label for each of its rows."""

    role: str
    rows: Any
    weights: Any = None
    clusters: Any = None

    def checked_weights(self, rows: int) -> Floats | None:
        if self.weights is None:
            return None
        weights = checked_weights(self.weights, rows, f"{self.role} weights")
        scaled: Floats = weights / weights.max()
        return scaled

    def checked_clusters(self, rows: int) -> pl.Series | None:
        if self.clusters is None:
            return None
        labels = np.asarray(self.clusters)
        if labels.shape != (rows,):
            raise InputError(
                f"The {self.role} clusters have shape {labels.shape} for {rows} rows; "
                "give one label per row."
            )
        return pl.Series(labels.astype(str) if labels.dtype == object else labels)


@dataclass(frozen=True)
class Request:
    spec: Spec
    seed: int
    against: Against = "population"

    def rng(self, *purpose: object) -> np.random.Generator:
        """A stream for each purpose, so that no result depends on what else was asked for."""
        return np.random.default_rng([self.seed, zlib.crc32(repr(purpose).encode())])
