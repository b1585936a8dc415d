"""One discovery of each column's levels or bins, whichever generator follows."""

import logging
from dataclasses import replace

import numpy as np

from synthgate.data.schema import Table
from synthgate.discovery.cells.exact.cells import exact_cells
from synthgate.discovery.cells.exact.sample import OpenSample
from synthgate.discovery.cells.noisy.cells import noisy_cells, noisy_new_cells
from synthgate.discovery.cells.noisy.sample import SealedSample
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.privacy.curator import Curator, Transform

logger = logging.getLogger(__name__)


def discover_cells(curator: Curator, rows: float, rng: np.random.Generator) -> DiscoveredCells:
    """The cells of every column of the curator's table. `rows` is their number, as it counted."""
    logger.info("Discovering levels, bounds and bins")
    if curator.is_private:
        return noisy_cells(SealedSample.take(curator, rows), curator.table)
    return exact_cells(OpenSample.take(curator, rng), curator.table, rng)


def discover_new_cells(
    cells: DiscoveredCells, table: Table, transform: Transform, rng: np.random.Generator
) -> DiscoveredCells:
    """The cells of the columns of `table`, which `transform` makes from each row of the sample.

    A column that the noise hides gets none.
    """
    sample = cells.sample
    if isinstance(sample, SealedSample):
        return noisy_new_cells(sample.mapped(transform), table, len(cells.noisy))
    return exact_cells(replace(sample, frame=transform(sample.frame)), table, rng)
