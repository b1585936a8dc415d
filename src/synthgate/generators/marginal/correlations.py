"""All correlations between features as one noisy measurement, and the field's error in each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Codes
from synthgate.codec.features import feature_values
from synthgate.codec.table import Codec
from synthgate.data.types import Floats
from synthgate.discovery.cells.noisy.sample import SealedSample
from synthgate.privacy.budget import SHARES

MAX_FEATURES = 150
"""Their 11,000 pairs take OpenDP about a fifth of a second."""
# These were tuned on twelve public tables of 1,600 to 21,000 rows at ε = 3.
_ENOUGH = 0.016
"""No budget goes to making the noise in a correlation smaller than this."""
_USELESS = 0.09
"""With more noise than this, features are left out."""
_UNCLIPPED = 0.4
"""The share of the field's rows that count in full."""
_SPREADS = np.r_[0, 0.01 * 1.6 ** np.arange(9)]
_ITERATIONS = 40

_STEPS = 32
"""Features and weights are measured in whole steps, so many to 1."""
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Gaps:
    """By how much each correlation of the real rows exceeds the field's."""

    estimates: Floats
    deviation: float
    """The standard error of a typical one, from the noise and the sampling of rows."""


def correlation_budget(sample: SealedSample, features: Sequence[Floats]) -> float:
    """The ρ to set aside: none if the rows are too few for each variable to have a feature."""
    room = feature_room(sample, most := SHARES.correlations * sample.curator.rho_left)
    if not 2 <= sum(len(each) > 0 for each in features) <= room:
        return 0.0
    noise = _noise_per_feature(sample, most) * min(sum(map(len, features)), room)
    return most * min(noise / _ENOUGH, 1) ** 2


def feature_room(sample: SealedSample, rho: float) -> int:
    return int(min(_USELESS / _noise_per_feature(sample, rho), MAX_FEATURES))


def _noise_per_feature(sample: SealedSample, rho: float) -> float:
    """The products of d standardised features have a length of about d/√2."""
    return sample.curator.sigma(math.sqrt(0.5), rho) / sample.rows


def commonest(features: Sequence[Floats], room: int) -> list[Floats]:
    """At most so many features. Rare flags have the highest peaks, and are left out first."""
    peaks = np.concatenate([np.abs(each).max(axis=1) for each in features])
    kept = peaks.argsort(kind="stable").argsort() < room
    masks = np.split(kept, np.cumsum([len(each) for each in features])[:-1])
    return [each[mask] for each, mask in zip(features, masks, strict=True)]


def measure_gaps(
    sample: SealedSample, codec: Codec, features: Sequence[Floats], drawn: Codes
) -> Gaps:
    """Spend what is left on the sample's products, and compare them with the `drawn` rows'."""
    products = ClippedProducts.of(features, drawn)
    noisy = sample.curator.measure(
        sample.sealed,
        lambda rows: products.sums(codec.encode(rows.frame)),
        sensitivity=products.sensitivity,
        rho=sample.curator.rho_left,
        purpose="correlations",
    )
    pairs, count = products.pairs, drawn.shape[1]
    gaps = noisy.values / sample.rows - products.sums(drawn) / count
    values = feature_values(features, drawn)
    squares = values**2 + 1e-3
    variances = (squares @ squares.T)[pairs] / count
    # Clipping weakens a pair's tie by the mean weight of the rows that carry it.
    weights = ((squares * products.weights(drawn)) @ squares.T)[pairs] / count / variances
    unit = _STEPS**2 * np.maximum(weights, 1)
    sigmas = np.sqrt((noisy.sigma / sample.rows / unit) ** 2 + variances / count)
    # Where rare flags come together, a few rows make a wide gap.
    scales = np.sqrt(np.maximum(variances, 1))
    model = (values @ values.T)[pairs] / count
    estimates, variance = _denoise(gaps / unit, sigmas, scales, model, pairs)
    return Gaps(estimates, math.sqrt(variance + sample.curator.max_rows / sample.rows))


@dataclass(frozen=True, eq=False)
class ClippedProducts:
    """Sums over rows of weight × feature × feature, for pairs from different variables.

    A row's weight is the most whole steps that keep the L2 length of its products within `bound`,
    so it moves the sums by at most _STEPS × `bound`. All terms are whole numbers and all sums below
    2^53, so floats hold them exactly in any order of adding: no row changes another's rounding.
    """

    features: list[Floats]
    """In whole steps."""
    bound: float

    @classmethod
    def of(cls, features: Sequence[Floats], drawn: Codes) -> Self:
        whole = [np.rint(_STEPS * each) for each in features]
        return cls(whole, float(np.quantile(_lengths(whole, drawn), _UNCLIPPED)))

    @property
    def sensitivity(self) -> float:
        return _STEPS * self.bound

    @property
    def pairs(self) -> NDArray[np.bool_]:
        """Marks each pair once, in a matrix of features by features."""
        owners = np.repeat(np.arange(len(self.features)), [len(each) for each in self.features])
        return owners[:, None] < owners

    def weights(self, codes: Codes) -> Floats:
        return np.floor(_STEPS * np.minimum(self.bound / _lengths(self.features, codes), 1))

    def sums(self, codes: Codes) -> NDArray[np.int64]:
        pairs = self.pairs
        total = np.zeros(pairs.sum(), np.int64)
        for start in range(0, codes.shape[1], _ROWS_AT_ONCE):
            part = codes[:, start : start + _ROWS_AT_ONCE]
            values = feature_values(self.features, part)
            total += ((values * self.weights(part)) @ values.T)[pairs].astype(np.int64)
        return total


def _lengths(features: Sequence[Floats], codes: Codes) -> Floats:
    """Whole numbers just above the L2 length of each row's products."""
    squares = feature_values([(each**2).sum(axis=0, keepdims=True) for each in features], codes)
    return np.floor(np.sqrt((squares.sum(axis=0) ** 2 - (squares**2).sum(axis=0)) / 2)) + 1


def _denoise(
    noisy: Floats, sigmas: Floats, scales: Floats, model: Floats, pairs: NDArray[np.bool_]
) -> tuple[Floats, float]:
    """Shrink the gaps toward what the field's correlations, and paths of two ties, predict.

    A field's ties are all somewhat too weak, and if it misses a with b, it also misses a with
    whatever goes with b.
    """

    def matrix(values: Floats) -> Floats:
        upper = np.zeros(pairs.shape)
        upper[pairs] = values
        return upper + upper.T

    before, after = matrix(model), matrix(model + _shrink(noisy, sigmas, scales)[0])
    paths = (before @ before)[pairs]
    terms = np.c_[model, paths, (after @ after)[pairs] - paths]
    scaled = terms / sigmas[:, None]
    # A standard normal prior on each coefficient keeps a term that is all but zero from counting.
    expected = terms @ np.linalg.solve(scaled.T @ scaled + np.eye(3), scaled.T @ (noisy / sigmas))
    rest, variance = _shrink(noisy - expected, sigmas, scales)
    return matrix(expected + rest), variance


def _shrink(noisy: Floats, sigmas: Floats, scales: Floats) -> tuple[Floats, float]:
    """Posterior means and their mean variance, under a mixture of centred normals fitted by EM."""
    variances = np.outer(scales, _SPREADS) ** 2
    total = variances + sigmas[:, None] ** 2
    logs = -0.5 * (noisy[:, None] ** 2 / total + np.log(total))
    likelihood = np.exp(logs - logs.max(axis=1, keepdims=True))
    weights = prior = np.full(len(_SPREADS), 1 / len(_SPREADS))
    for _ in range(_ITERATIONS):
        weights = weights * (likelihood.T @ (1 / (likelihood @ weights))) + prior
        weights /= weights.sum()
    kept = (likelihood * variances / total) @ weights / (likelihood @ weights)
    return kept * noisy, float(np.mean(kept * sigmas**2))
