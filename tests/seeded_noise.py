"""A pytest plugin that replaces every fresh random draw with a seeded one of the same law.

OpenDP cannot be seeded, and the package must offer no way to seed a private run. So the tests swap
the samplers from outside. Each test, and each fixture that tests share, has a stream of its own,
so neither their order nor their worker matters. `TEST_SEED=anything` picks other streams, which
finds thin margins. Tests marked `real_noise` draw from the system's entropy, and so does another
process unless it is given a `seeded_environment`.
"""

import hashlib
import math
import os
import secrets
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numpy.random import default_rng

from synthgate.privacy import noise
from synthgate.privacy.units import Coins

_streams = [None]


def discrete_laplace(rng, scale, size):
    """The difference of two geometric draws has P(k) ∝ exp(−|k| / scale)."""
    success = -math.expm1(-1 / scale)
    return rng.geometric(success, size) - rng.geometric(success, size)


def discrete_gaussian(rng, sigma, size):
    """By rejection from a discrete Laplace (Canonne, Kamath and Steinke 2020, algorithm 3)."""
    scale, draws = math.floor(sigma) + 1, np.empty(0, np.int64)
    while len(draws) < size:
        proposed = discrete_laplace(rng, scale, 2 * size)
        chance = np.exp(-((np.abs(proposed) - sigma**2 / scale) ** 2) / (2 * sigma**2))
        draws = np.append(draws, proposed[rng.random(2 * size) < chance])
    return draws[:size]


def _add_gaussian(rng, values, sigma):
    return values + discrete_gaussian(rng, sigma, values.size).reshape(values.shape)


def _add_laplace(rng, value, scale):
    return value + int(discrete_laplace(rng, scale, 1)[0])


def _noisy_argmax(rng, scores, scale):
    return int(np.argmax(scores + rng.gumbel(0, scale, len(scores))))


def _generator(rng, seed=None):
    return default_rng(rng.integers(2**63) if seed is None else seed)


_STAND_INS = {
    (noise, "add_gaussian"): _add_gaussian,
    (noise, "add_laplace"): _add_laplace,
    (noise, "noisy_argmax"): _noisy_argmax,
    (Coins, "secret"): lambda rng: Coins(rng.bytes(32)),
    (secrets, "randbits"): lambda rng, bits: int.from_bytes(rng.bytes(bits)) % 2**bits,
    (np.random, "default_rng"): _generator,
}


def stream(key):
    digest = hashlib.sha256(f"{os.environ.get('TEST_SEED', '')} {key}".encode()).digest()
    return default_rng(list(digest))


@contextmanager
def seeded(key):
    """Fresh draws come from the stream named `key`, or from the system if it is None."""
    _streams.append(None if key is None else stream(key))
    try:
        yield
    finally:
        _streams.pop()


def _switching(real, stand_in):
    def draw(*arguments, **options):
        if (rng := _streams[-1]) is None:
            return real(*arguments, **options)
        return stand_in(rng, *arguments, **options)

    return draw


def _install(replace):
    for (owner, name), stand_in in _STAND_INS.items():
        replace(owner, name, _switching(getattr(owner, name), stand_in))


def seed_this_process(key):
    _install(setattr)
    _streams.append(stream(key))


def seeded_environment(folder, key):
    """Variables under which a new Python process seeds itself, by a module put in `folder`."""
    start = f"import {__name__}\n{__name__}.seed_this_process({key!r})\n"
    (folder / "sitecustomize.py").write_text(start, encoding="utf-8")
    paths = [folder, Path(__file__).parents[1], os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))}


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "real_noise: uses the real samplers, and fails by chance less than once in 1e9"
    )
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    _install(patch.setattr)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with seeded(None if item.get_closest_marker("real_noise") else item.nodeid):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef, request):
    if fixturedef.scope == "function":
        return (yield)
    with seeded(f"{fixturedef.baseid} {fixturedef.argname} {request.param_index}"):
        return (yield)
