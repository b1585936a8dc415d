import numpy as np
import polars as pl
import pytest

from synthgate.errors import InputError
from synthgate.uncertainty.weights import evaluate_weight_effective, weighted_mean

approx = pytest.approx


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_effective_size_does_not_depend_on_the_scale(scale):
    summary = evaluate_weight_effective(pl.DataFrame({"w": np.array([1, 1, 2, 0.0]) * scale}))
    assert (summary.n_eff_weights, summary.W_norm / scale, summary.N) == approx((16 / 6, 1, 4))


def test_the_weighted_standard_error():
    e = weighted_mean([1, 5], [3, 1])
    assert (e.value, e.u) == approx((2, (9 * 1 + 1 * 9) ** 0.5 / 4))
    assert weighted_mean([1, 5], [3, 0]).problem


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -0.5], r"weights\[1\] is -0.5; it cannot be negative"),
        (pl.Series([1.0, None]), r"weights\[1\] is NaN"),
        ([np.inf], "is inf"),
        ([0, 0], "All weights are zero"),
        ([], "empty"),
        (np.ones((2, 2)), "one column"),
        (["a"], "numbers"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(InputError, match=message):
        evaluate_weight_effective(weights)
