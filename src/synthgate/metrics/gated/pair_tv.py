"""Total variation of each pair of columns, on a coarse grid."""

import numpy as np

from synthgate.data.types import Floats
from synthgate.metrics.cells import PAIR_GROUPS, PairCells
from synthgate.metrics.definition import Metric
from synthgate.metrics.distances import total_variation
from synthgate.metrics.gated.tv import TotalVariation
from synthgate.metrics.reference import Reference

# The noisy estimator's upper end keeps all that sampling adds over 64 cells, which is 0.07 for
# 2,000 rows of two even columns. So few rows get a coarser grid, unless their noise is slight.
_FEW_ROWS, _SLIGHT_NOISE, _COARSE_GROUPS = 2_000, 0.001, 4


class PairTV(PairCells, TotalVariation):
    def dependence(self, shares: Floats) -> Floats:
        """What each pair with these shares would score with its columns shuffled."""
        joint = shares.reshape(-1, self.side, self.side)
        independent = joint.sum(axis=2, keepdims=True) * joint.sum(axis=1, keepdims=True)
        return np.asarray(total_variation(shares, independent.reshape(shares.shape)))


def pair_groups(reference: Reference) -> int:
    is_sample = reference.request.against == "population"
    rows = reference.n_eff or reference.rows
    is_coarse = is_sample and rows < _FEW_ROWS and reference.noise > _SLIGHT_NOISE
    return _COARSE_GROUPS if is_coarse else PAIR_GROUPS


METRIC = Metric(
    "pair_tv",
    "Each pair of columns",
    lambda reference: PairTV.all_of(reference, pair_groups(reference)),
    needs="two columns",
    details=lambda _, statistics: {"groups": statistics[0].side - 2},
)
