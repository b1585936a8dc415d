import numpy as np
import pytest

from synthgate.data.searching import interpolate, search_sorted


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("count", [10, 20_000])
def test_a_search_agrees_with_numpy(side, count):
    rng = np.random.default_rng(0)
    odd = [-np.inf, -0.0, 0.0, 1.0, 1.0, 2.5, np.inf, np.nan]
    hashes = rng.integers(2**64, size=300, dtype=np.uint64)
    cases = [
        (odd, rng.choice([*odd, 0.5, -3], count)),
        ([0.0], rng.choice(odd, count)),
        ([], rng.random(count)),
        ([0.5, 2.5], rng.integers(4, size=count)),
        (np.arange(5), 5 * rng.random(count, np.float32)),
        (np.sort(hashes), rng.choice(hashes, count) + rng.integers(2, size=count, dtype=np.uint64)),
    ]
    for points, values in cases:
        expected = np.searchsorted(points, values, side)
        assert np.array_equal(search_sorted(points, values, side), expected)


def test_interpolation_agrees_with_numpy_at_steps_and_beyond_the_ends():
    rng = np.random.default_rng(0)
    xs, ys = np.sort(rng.integers(40, size=60)) / 4, np.sort(rng.random(60))
    values = np.r_[rng.uniform(-2, 12, 9_000), xs, np.nan]
    assert np.allclose(interpolate(values, xs, ys), np.interp(values, xs, ys), equal_nan=True)
