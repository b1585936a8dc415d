"""Total variation of each column."""

import numpy as np

from synthgate.data.binning import Bins
from synthgate.data.types import Floats
from synthgate.metrics.batches import BatchSums
from synthgate.metrics.cells import ColumnCells
from synthgate.metrics.definition import Metric, Statistic
from synthgate.metrics.distances import total_variation
from synthgate.metrics.reference import Reference


class TotalVariation(Statistic):
    """A row moves ½·Σ|count − m·share| by ½·(1 − its share + the other shares) ≤ 1."""

    sums_gaps = True

    @property
    def is_ordered(self) -> bool:
        return False

    def distance(self, real: Floats, syn: Floats) -> Floats:
        return np.asarray(total_variation(real, syn))

    def witness(self, real: BatchSums, syn: BatchSums) -> tuple[Floats, Floats]:
        """TV = sup (E_syn f − E_real f) over |f| ≤ ½."""
        excess = syn.means - real.means
        if self.is_ordered:
            # Where half the rows leave a bin's sign in doubt, its neighbours are a good guide.
            doubt = np.sqrt(2 * (real.means / real.mass.rows + syn.means / syn.mass.rows))
            beside = np.zeros_like(excess)
            beside[..., 1:] += excess[..., :-1] / 2
            beside[..., :-1] += excess[..., 1:] / 2
            excess[:, 1:] += beside.clip(-doubt, doubt)[:, 1:]
        # Ties alternate: a constant witness would make sides that agree by chance look certain.
        ties = np.resize([0.5, -0.5], excess.shape[-1])
        signs = np.where(excess == 0, ties, np.sign(excess) / 2)
        return -signs, signs


class ColumnTV(ColumnCells, TotalVariation):
    @property
    def is_ordered(self) -> bool:
        return isinstance(self.binning, Bins)


def _statistics(reference: Reference) -> list[ColumnTV]:
    return [ColumnTV(*column, reference) for column in reference.fenced_binnings.items()]


METRIC = Metric(
    "tv",
    "Each column's distribution",
    _statistics,
    details=lambda reference, _: reference.cells_rule,
)
