"""Bins, levels and the tables of pairs, against the obvious loops."""

import itertools
from datetime import date

import numpy as np
import polars as pl
import pytest

from synthgate.data.binning import POOLED, Bins, Levels, binning_of, pair_counts
from synthgate.data.types import ColumnType


@pytest.mark.parametrize("cuts", [0, 5, 200])
def test_a_value_on_a_cut_belongs_to_the_bin_below(cuts):
    values = [None, -np.inf, np.inf, *np.arange(-1, 9, 0.5)]
    expected = [0 if v is None else 1 + sum(cut < v for cut in range(cuts)) for v in values]
    assert Bins(tuple(map(float, range(cuts)))).codes(pl.Series(values)).tolist() == expected


def test_few_distinct_numbers_each_get_a_bin_however_rare():
    values = pl.Series([0] * 997 + [1, 2, 2])
    binning = binning_of(values)
    assert len(set(binning.codes(pl.Series([-1, 0, 1, 2, 3])))) == 5
    assert binning.labels(ColumnType("integer", "Int64"))[:3] == ["(null)", "< 0", "0"]


@pytest.mark.parametrize("distinct", [1, 7, 8, 9, 500])
def test_eight_bins_never_make_more_than_ten_cells(distinct):
    assert binning_of(pl.Series(np.arange(1_000) % distinct), bins=8).size <= 10


def test_levels_go_by_weight_and_the_pooled_level_is_the_rest():
    values = pl.Series(["a", "a", "b", POOLED, POOLED, POOLED, None])
    assert binning_of(values, levels=1).codes(values).tolist() == [1, 1, 2, 2, 2, 2, 0]
    assert binning_of(values, weights=np.array([1.0, 1, 5, 1, 1, 1, 1])) == Levels(("b", "a"))


def test_dates_are_labelled_as_dates():
    binning = binning_of(pl.Series([date(2030, 1, 1), date(2030, 2, 1)]))
    assert binning.labels(ColumnType("date", "Date"))[-1] == "> 2030-02-01"


def test_pair_counts():
    rng = np.random.default_rng(0)
    codes, weights = rng.integers(3, size=(4, 5_000)), rng.random(5_000)

    def table(one, other, weights=None):
        return np.bincount(3 * one + other, weights).reshape(3, 3)

    within = [table(*pair) for pair in itertools.combinations(codes, 2)]
    assert np.array_equal(pair_counts(codes, 3), within)
    across = [table(*pair, weights) for pair in itertools.product(codes[:1], codes[1:])]
    assert np.allclose(pair_counts(codes[:1], 3, weights, codes[1:]), across)
