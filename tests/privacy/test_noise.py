"""The real samplers and the tests' seeded stand-ins, against the same closed forms."""

import math
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import synthgate as sg
from synthgate.privacy import noise
from synthgate.privacy.curator import Curator
from tests.seeded_noise import seeded, seeded_environment
from tests.support import people

FALSE_ALARM = 1e-11
SUPPORT = np.arange(-400, 401)

both_samplers = pytest.mark.parametrize(
    "sampler", [pytest.param("real", marks=pytest.mark.real_noise), "seeded"]
)


def follows(draws, support, log_mass):
    """Whether every value's count, and the count at or below it, is a likely binomial draw."""
    mass = special.softmax(log_mass)
    counts = (np.asarray(draws)[:, None] == support).sum(axis=0)
    seen, chances = np.r_[counts, counts.cumsum()], np.r_[mass, mass.cumsum().clip(max=1)]
    law = stats.binom(len(draws), chances)
    return np.minimum(law.cdf(seen), law.sf(seen - 1)).min() > FALSE_ALARM / (2 * len(seen))


@both_samplers
@pytest.mark.parametrize("sigma", [0.4, 12.5])
def test_gaussian_noise_is_discrete_gaussian(sampler, sigma):
    draws = noise.add_gaussian(np.full((100, 200), 7), sigma).ravel() - 7
    assert follows(draws, SUPPORT, -(SUPPORT**2) / (2 * sigma**2))
    assert not follows(draws, SUPPORT, -(SUPPORT**2) / (2 * (1.3 * sigma) ** 2))


@both_samplers
def test_laplace_noise_is_discrete_laplace(sampler):
    draws = [noise.add_laplace(7, 1.5) - 7 for _ in range(2_000)]
    assert follows(draws, SUPPORT, -np.abs(SUPPORT) / 1.5)
    assert not follows(draws, SUPPORT, -np.abs(SUPPORT) / 0.75)


@both_samplers
def test_selection_follows_the_exponential_mechanism(sampler):
    scale, scores = noise.selection_scale(sensitivity=2, rho=0.5), np.array([0, 3, 1])
    assert scale == pytest.approx(2 * 2 / math.sqrt(8 * 0.5))
    draws = [noise.noisy_argmax(scores, scale) for _ in range(2_500)]
    assert follows(draws, np.arange(3), scores / scale)
    assert not follows(draws, np.arange(3), 2 * scores / scale)


def first_draws(home):
    """The rows that a release with a fixed seed keeps of each unit, and its first noise."""
    kept, added, measure = [], [], Curator.measure

    def listen(curator, sealed, statistic, **options):
        answer = measure(curator, sealed, statistic, **options)
        if curator.is_private:
            added.extend(np.ravel(answer.values - np.floor(statistic(sealed._summary))))
        if curator.is_private and not kept:
            kept.extend(curator._source.collect()["grade"])
        return answer

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Curator, "measure", listen)
        np.random.seed(0)  # noqa: NPY002
        spec = {
            "tolerances": {
                "tv": 1,
                "w1": 10,
                "pair_tv": 1,
                "mmd": 2,
                "impossible": 1,
                "ties": 9,
                "covg": 0,
            }
        }
        table = people(3_000)[["sex", "grade"]].with_columns(person=pl.int_range(3_000) // 2)
        sg.release(
            table,
            home / "out",
            spec=spec,
            rows=200,
            seed=1,
            unit="person",
            max_rows=1,
            home=home / "home",
        )
    return kept, added[:40]


@pytest.mark.real_noise
def test_two_runs_with_one_seed_get_different_noise_and_keep_different_rows(tmp_path_factory):
    first, second = (first_draws(tmp_path_factory.mktemp("run")) for _ in range(2))
    assert first[0] != second[0]
    assert first[1] != second[1]


def test_in_the_tests_a_stream_decides_every_draw(tmp_path_factory):
    def run(stream):
        with seeded(stream):
            return first_draws(tmp_path_factory.mktemp("run"))

    assert run("one") == run("one") != run("another")


def test_another_process_can_be_given_a_stream(tmp_path):
    script = "from synthgate.privacy import noise; print(noise.add_laplace(0, 1e12))"
    environment = seeded_environment(tmp_path, "one")
    drawn = subprocess.check_output([sys.executable, "-c", script], env=environment)
    with seeded("one"):
        assert int(drawn) == noise.add_laplace(0, 1e12)
