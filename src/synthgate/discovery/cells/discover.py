"""One discovery of each column's levels or bins, whichever generator follows."""

import logging

import numpy as np

from synthgate.discovery.cells.exact.cells import exact_cells
from synthgate.discovery.cells.exact.sample import OpenSample
from synthgate.discovery.cells.noisy.cells import noisy_cells
from synthgate.discovery.cells.noisy.sample import SealedSample
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.privacy.curator import Curator

logger = logging.getLogger(__name__)


def discover_cells(curator: Curator, rows: float, rng: np.random.Generator) -> DiscoveredCells:
    """The cells of every column of the curator's table. `rows` is their number, as it counted."""
    logger.info("Discovering levels, bounds and bins")
    if curator.is_private:
        return noisy_cells(SealedSample.take(curator, rows), curator.table)
    return exact_cells(OpenSample.take(curator, rng), curator.table, rng)
