"""Bins, levels and the tables of pairs, against the obvious loops."""

import itertools
import math
from datetime import date

import numpy as np
import polars as pl
import pytest

from synthgate.codec import contingency
from synthgate.data.binning import POOLED, Bins, Levels, binning_of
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


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("least", [200_000, math.inf], ids=["compiled", "plain"])
def test_many_tables_are_counted_as_each_would_be(monkeypatch, least, is_weighted):
    monkeypatch.setattr(contingency, "_MANY_ROWS", least)
    rng, sizes = np.random.default_rng(0), [3, 300, 2, 5]
    codes = np.array([rng.integers(size, size=5_000) for size in sizes])
    weights = rng.random(5_000) if is_weighted else None
    scopes = [s for order in (1, 3, 2) for s in itertools.combinations(range(4), order)] * 20
    counts, starts = contingency.count_each(codes, scopes, sizes, weights)
    for scope, table in zip(scopes, np.split(counts, starts[1:-1]), strict=True):
        expected = np.zeros([sizes[variable] for variable in scope])
        np.add.at(expected, tuple(codes[list(scope)]), 1 if weights is None else weights)
        assert np.allclose(table, expected.ravel())
