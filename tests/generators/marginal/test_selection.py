"""Which marginals are on offer."""

from dataclasses import replace

import numpy as np
import pytest

from synthgate.codec.cells import LevelCells
from synthgate.discovery.cells.noisy.histogram import NoisyCounts
from synthgate.discovery.cells.noisy.searches import NoisyCells
from synthgate.generators.marginal.marginals import Axis
from synthgate.generators.marginal.selection import CandidateMarginals


def axis_of(counts):
    counts = np.array(counts, float)
    cells = replace(LevelCells.of(tuple(map(str, range(len(counts)))), nullable=False), mass=counts)
    tally = NoisyCounts(counts, np.ones(len(counts)))
    return Axis.on(cells, NoisyCells(cells, tally, np.full(len(counts), -1)))


def offered(candidates):
    return candidates.queries(np.random.default_rng(0))


def test_rare_levels_are_offered_both_apart_and_together():
    country, status = axis_of([8_800, 1_000, *[10] * 20]), axis_of([4_000, 3_000, 3_000])
    pairs = [q for q in offered(CandidateMarginals([country, status])) if q.scope == (0, 1)]
    assert [query.shape for query in pairs] == [(22, 3), (3, 3)]
    table = np.arange(66.0).reshape(22, 3)
    assert pairs[1].coarse(table).tolist() == [*table[:2].tolist(), table[2:].sum(axis=0).tolist()]
    # Levels have no order, so no trend runs from one group into the next.
    assert pairs[1].smooth(table[:3]).tolist() == table[[0, 1, *[2] * 20]].tolist()


def full_field(size):
    """Three variables in one clique, and a fourth that is tied to two of them."""
    candidates = CandidateMarginals([axis_of([100] * size)] * 4)
    assert all(map(candidates.admit, [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3)]))
    assert not candidates.admit((0, 3))
    return candidates


# The room is 200,000 cells and 3 million more are spare. The last pair takes size⁴.
@pytest.mark.parametrize(("size", "fits"), [(42, True), (43, False)])
def test_a_full_field_stretches_to_a_missed_pair_as_far_as_its_spare_room(size, fits):
    candidates = full_field(size)
    queries = offered(candidates)
    assert (0, 3) not in {query.scope for query in queries}
    assert ((0, 3) in {query.scope for query in candidates.stretching_pairs(queries)}) == fits
    assert candidates.admit_stretching((0, 3)) == fits
    assert ((0, 3) in {query.scope for query in offered(candidates)}) == fits
