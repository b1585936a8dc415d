import threading

import numpy as np
import polars as pl
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from synthgate.codec.cells import LevelCells, NumberCells
from synthgate.discovery.structure.exclusions.empty_cells import Exclusion
from synthgate.generators.autoregressive import backpropagation, training
from synthgate.generators.autoregressive.backpropagation import Backpropagation
from synthgate.generators.autoregressive.parameters import Parameters
from synthgate.generators.autoregressive.training import Trainer
from synthgate.threads import one_blas_thread, second_thread

POINTS = np.arange(8)
CELLS = [NumberCells.of(POINTS, POINTS, 1, True), LevelCells.of(("a", "b", "c"), False)] * 3


def rows_of(count, rng):
    return np.array([rng.integers(each.size, size=count) for each in CELLS], np.int32)


@pytest.mark.parametrize("given", [(), (0, 3)])
def test_the_gradient_matches_finite_differences(given, monkeypatch):
    monkeypatch.setattr(backpropagation, "_BAND", 4)
    rng = np.random.default_rng(0)
    codes = rows_of(80, rng)
    exclusions = [Exclusion(4, parent, np.eye(9, 3, dtype=bool)) for parent in (1, 3)]
    codes = codes[:, (codes[4] != codes[1]) & (codes[4] != codes[3])]
    echoes = (2, 0, 0), (2, 0, 2), (5, 0, 0)
    parameters = Parameters(codes, CELLS, exclusions, 50, rng, given, echoes)
    values = [rng.normal(0, 0.1, each.shape).astype(np.float32) for each in parameters.values]
    values[4] *= parameters.network(values).ties.is_used
    weights = np.full(codes.shape, 1 / codes.shape[1], np.float32)
    found = Backpropagation(parameters.network(values)).gradient(codes, weights)
    for place, gradient in enumerate(found):
        slopes = parameters.terms[place].gradient(gradient) if place in (0, 2) else gradient
        step = 1e-3 * np.sign(slopes) * (rng.random(slopes.shape) < 0.5)
        up, down = (
            parameters.network(
                [*values[:place], values[place] + sign * step, *values[place + 1 :]]
            ).negative_log_likelihood(codes)
            for sign in (1, -1)
        )
        assert up > down
        assert (up - down) / 2 == pytest.approx((slopes * step).sum(), rel=0.02)


def test_a_seed_gives_one_network_and_one_draw_on_any_number_of_cores(monkeypatch):
    monkeypatch.setattr(training, "_MANY_STEPS", 1)
    found = []
    for cores in (1, 2):
        monkeypatch.setattr(pl, "thread_pool_size", lambda cores=cores: cores)
        rng = np.random.default_rng(0)
        codes = rows_of(600, rng)
        codes[4] = codes[0]
        parameters = Parameters(codes, CELLS, [], 600, rng)
        trainer = Trainer(parameters, np.ones(6, np.float32), 0.0, None, rng)
        network, loss, _ = trainer.train(codes, np.arange(600))
        found.append([*network.arrays, network.draw(5000, rng)])
        assert loss == pytest.approx(np.log(9**2 * 3**3), abs=0.4)
    assert all(map(np.array_equal, *found))


def test_the_second_thread_runs_beside_the_first_and_its_error_is_raised(monkeypatch):
    monkeypatch.setattr(pl, "thread_pool_size", lambda: 2)
    barrier = threading.Barrier(2, timeout=60)
    with second_thread(is_wanted=True) as run:
        assert sorted(run([barrier.wait, barrier.wait])) == [0, 1]
        with pytest.raises(ZeroDivisionError):
            run([barrier.wait, lambda: barrier.wait() / 0])


def test_blas_gets_its_threads_back_when_the_last_holder_leaves():
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert threads() == {1}
        assert threads() == {2}
