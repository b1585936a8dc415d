"""One discovery of each column's levels or bins, whichever generator follows."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from synthgate.codec.cells import Cells
from synthgate.codec.parts import ColumnPart
from synthgate.data.schema import Table
from synthgate.data.types import Types
from synthgate.discovery.cells.exact.cells import exact_cells
from synthgate.discovery.cells.exact.sample import OpenSample
from synthgate.discovery.cells.findings import part_findings
from synthgate.discovery.cells.noisy.cells import noisy_cells, noisy_new_cells
from synthgate.discovery.cells.noisy.sample import SealedSample
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.privacy.curator import Curator, Transform
from synthgate.spec.sections import StructureSpec, columns_named

logger = logging.getLogger(__name__)


def discover_cells(
    curator: Curator,
    rows: float,
    rng: np.random.Generator,
    settings: StructureSpec | None = None,
    table: Table | None = None,
) -> DiscoveredCells:
    """The cells of `table`'s columns, or of all the curator's. It counted so many `rows`."""
    logger.info("Discovering levels, bounds and bins")
    table = table or curator.table
    is_off = partial(_is_off, settings or StructureSpec(), table.types)
    if curator.is_private:
        found = noisy_cells(SealedSample.take(curator, rows), table, is_off)
    else:
        found = exact_cells(OpenSample.take(curator, rng), table, rng, is_off)
    off = {part.column for part, cells in found.codec.cells.items() if is_off(part, cells)}
    declared = {name for name, column in table.columns.items() if column.domain.levels}
    return replace(found, codec=replace(found.codec, unlisted=tuple(sorted(off | declared))))


def _is_off(settings: StructureSpec, types: Types, part: ColumnPart, cells: Cells) -> bool:
    findings = part_findings(part, cells, types[part.column]) if settings.off else []
    # Under noise, a finding's values differ from run to run.
    is_named = any(columns_named(entry, types) == {part.column} for entry in settings.off)
    rules = (each.rule for each in findings)
    return not settings.find or is_named or settings.turns_off([part.column], rules)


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
