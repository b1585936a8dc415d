import math

import numpy as np
import polars as pl
import pytest

from synthgate.data.dataset import UNIT, Dataset
from synthgate.data.source import Source
from synthgate.privacy import noise
from synthgate.privacy.curator import Account, Curator, count_keys, merge_key_counts


def curator(keys=("a",), rho=1.0, max_rows=1):
    source = Source.of(pl.DataFrame({"key": keys}), {"key": None})
    return Curator(Dataset.of(source), Account("training", rho, delta=1e-6, epsilon=1.0), max_rows)


def zeros(held, rho, size=4_000):
    sealed = held.tabulate(len)
    return held.measure(sealed, lambda _: np.zeros(size, int), sensitivity=2, rho=rho, purpose="t")


def test_noise_has_the_sigma_that_its_cost_implies_for_a_unit_of_several_rows():
    held = curator(max_rows=3)
    noisy = zeros(held, rho=0.02)
    assert noisy.sigma == pytest.approx(2 * 3 / math.sqrt(2 * 0.02))
    assert noisy.values.std() == pytest.approx(noisy.sigma, rel=0.07)
    assert held.rho_left == pytest.approx(0.98)


@pytest.mark.real_noise
def test_no_seed_reaches_the_noise():
    draws = []
    for _ in range(2):
        np.random.seed(0)  # noqa: NPY002
        draws.append(zeros(curator(), rho=0.01, size=50).values.tolist())
    assert draws[0] != draws[1]


def test_an_overspend_is_stopped_before_any_noise_is_drawn(monkeypatch):
    held = curator(rho=0.1)
    zeros(held, rho=0.06, size=1)
    monkeypatch.setattr(noise, "add_gaussian", lambda *_: pytest.fail("noise was drawn"))
    with pytest.raises(AssertionError, match="overspend"):
        zeros(held, rho=0.06, size=1)


def test_private_rows_cannot_be_opened():
    with pytest.raises(AssertionError, match="private"):
        curator().open()
    assert curator(rho=math.inf).open().collect().height == 1


@pytest.mark.parametrize(("rho", "max_rows"), [(0.01, 1), (0.5, 1), (5.0, 1), (0.5, 4)])
def test_one_unit_passes_the_threshold_with_probability_under_delta(rho, max_rows):
    held, delta = curator(rho=10, max_rows=max_rows), 1e-6
    support = np.arange(-2_000, 2_001)
    mass = np.exp(-(support**2) / (2 * held.sigma(1, rho) ** 2))
    passes = 1 + max_rows + support >= held.threshold(rho, delta)
    assert max_rows * mass[passes].sum() / mass.sum() <= delta


def test_only_common_keys_are_published():
    held = curator(["lone", *["common"] * 500, "pair", "pair"])
    sealed = held.tabulate(lambda frame: frame["key"].value_counts())
    found = held.frequent(sealed, lambda counts: counts, rho=0.1, delta=1e-9, purpose="levels")
    assert list(found.counts) == ["common"]
    assert found.rare.is_empty()


def test_without_noise_a_key_needs_ten_units_in_whichever_partitions():
    keys = ["ten"] * 10 + ["nine"] * 27 + [None] * 12
    rows = pl.DataFrame({"key": keys, UNIT: [*range(10), *sorted([*range(9)] * 3), *range(12)]})
    source = Source({"key": None}, tuple(rows[start::3].clone for start in range(3)))
    held = Curator(Dataset.of(source))
    sealed = held.tabulate(lambda frame: count_keys(frame["key"], frame), merge_key_counts)
    found = held.frequent(sealed, lambda counts: counts, rho=math.inf, delta=0, purpose="levels")
    assert list(found.counts.items()) == [(None, 12), ("ten", 10)]
    assert found.rare.rows() == [("nine", 27)]


@pytest.mark.parametrize("rho", [1.0, math.inf])
def test_a_sample_is_bounded_and_follows_the_seed_only_without_noise(monkeypatch, rho):
    monkeypatch.setattr("synthgate.privacy.curator._SAMPLE_ROWS", 1_000)
    held = curator(range(10_000), rho)
    first, second = (held.sample(["key"], 10_000, seed=1)._summary for _ in range(2))
    assert abs(first.height - 1_000) < 7 * math.sqrt(10_000 * 0.1 * 0.9)
    assert first.equals(second) == math.isinf(rho)
    assert held.sample(["key"], 900)._summary.height == 10_000


@pytest.mark.parametrize("bar", [0.1 * 3 * 10, 0.5 + 2**-50, 7.0])
def test_rounding_never_widens_the_step_between_two_scores(bar, monkeypatch):
    seen = []
    monkeypatch.setattr(noise, "noisy_argmax", lambda scores, _scale: seen.append(scores))
    held = curator()
    counts = np.arange(100_000)
    held.select(held.tabulate(len), lambda _: counts - bar, sensitivity=1, rho=0.1, purpose="any")
    assert set(np.diff(seen[0])) <= {0, 1}
    assert np.abs(seen[0] - (counts - bar)).max() < 0.51


@pytest.mark.filterwarnings("error")
def test_no_row_makes_numpy_warn():
    held = curator([1e308])

    def doubled(frame):
        return frame.with_columns(key=2 * frame["key"].to_numpy())

    def huge(frame):
        return np.isinf(doubled(frame)["key"].to_numpy()).astype(int)

    settings = {"sensitivity": 1, "rho": 0.1, "purpose": "t"}
    for each in (held, held.reshaped(doubled).by_unit(), held.mapped(held.table, doubled)):
        assert each.measure(each.tabulate(huge), sum, **settings).sigma
    rows = held.tabulate(pl.DataFrame.clone)
    assert held.measure(rows, huge, **settings).sigma
    assert held.select(rows, huge, **settings) == held.select(rows.map(huge), list, **settings) == 0
