"""A column's exact values as small numbers, whether or not the synthetic table has them."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.binning import POOLED, Codes
from synthgate.data.searching import search_sorted
from synthgate.data.types import is_ordered, to_numbers

NULL, POOLED_CODE, FIRST_VALUE = range(3)
BUCKETS = 128
_MOST_LISTED = 5_000


class ValueCodes:
    """Null, the pooled level, the listed values by falling count, and buckets for any others.

    A bucket follows from a value's hash, so a value that only real rows have needs no name.
    """

    def __init__(self, values: pl.Series) -> None:
        hashes = _hashes(values)[_special_codes(values) == FIRST_VALUE]
        distinct, counts = np.unique(hashes, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_LISTED]
        self.distinct, self.shares = len(distinct), counts[commonest] / len(values)
        self._listed = distinct[commonest]
        self._order, self._sorted = np.argsort(self._listed), np.sort(self._listed)
        self.first_bucket = FIRST_VALUE + len(commonest)

    def codes(self, values: pl.Series) -> NDArray[np.uint16]:
        hashes, special = _hashes(values), _special_codes(values)
        codes = (hashes % BUCKETS).astype(np.intp) + self.first_bucket
        if len(self._listed):
            nearest = self._order.take(search_sorted(self._sorted, hashes), mode="clip")
            codes = np.where(self._listed[nearest] == hashes, FIRST_VALUE + nearest, codes)
        return np.where(special == FIRST_VALUE, codes, special).astype(np.uint16)

    def coarser(self, kept: int, buckets: int) -> Codes:
        """The cell of each code, if only so many values are listed and there are fewer buckets."""
        kept = min(kept, len(self._listed))
        others = np.r_[(self._listed[kept:] % BUCKETS).astype(np.intp), np.arange(BUCKETS)]
        return np.r_[np.arange(FIRST_VALUE + kept), FIRST_VALUE + kept + others % buckets]


def _hashes(values: pl.Series) -> NDArray[np.uint64]:
    if not is_ordered(values):
        return values.cast(pl.String).hash(0).to_numpy()
    numbers = pl.Series(to_numbers(values) + 0.0)
    # In single precision, 0.1 + 0.2 is 0.3.
    return (numbers.cast(pl.Float32) if values.dtype.is_float() else numbers).hash(0).to_numpy()


def _special_codes(values: pl.Series) -> Codes:
    codes = FIRST_VALUE * values.is_not_null().to_numpy()
    if not is_ordered(values):
        codes[values.cast(pl.String).eq_missing(POOLED).to_numpy()] = POOLED_CODE
    return codes
