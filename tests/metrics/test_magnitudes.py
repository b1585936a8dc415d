"""Numbers of any size are judged alike, and sentinels hide nothing."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import wasserstein_distance

import synthgate as sg


def pair(shift):
    real, syn = np.random.default_rng(0).normal(5, 1, (2, 1000))
    return real, syn + shift


def measured(real, syn, metric):
    tables = (pl.DataFrame({"y": np.arange(1000) % 3, "x": values}) for values in (real, syn))
    return sg.measure_fidelity(*tables, metrics=[metric], seed=0)[metric]


@pytest.mark.parametrize("metric", ["w1", "tv", "mmd2", "covg", "utility_gap"])
def test_a_change_of_scale_changes_no_distance(metric):
    real, syn = pair(0.5)
    usual = measured(real, syn, metric)
    for size in (2.0**-997, 2.0**-60, 2.0**993):
        scaled = measured(real * size, syn * size, metric)
        assert (scaled.raw, *scaled.interval) == pytest.approx((usual.raw, *usual.interval))


def test_w1_beside_a_sentinel_is_that_of_the_other_values():
    real, syn = pair(0.5)
    expected = wasserstein_distance(real[300:], syn[300:]) / real[300:].std()
    real[:300] = syn[:300] = 99_999_999
    assert measured(real, syn, "w1").raw == pytest.approx(expected)


def test_w1_still_sees_a_wrong_share_of_sentinels():
    real, syn = pair(0)
    real[:100] = syn[:300] = -999
    assert measured(real, syn, "w1").raw == pytest.approx(
        wasserstein_distance(real, syn) / real.std()
    )
