"""The structure of the exact rows, which `init` and the dry run offer to the steward.

This reads real rows without noise: it is for the steward's eyes only.
"""

import logging
from dataclasses import replace

import numpy as np
import polars as pl

from synthgate.data.dataset import UNIT, Dataset
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.discovery.cells.discover import discover_cells
from synthgate.discovery.cells.findings import findings_of
from synthgate.discovery.schema import exact_schema
from synthgate.discovery.structure.discover import discover_structure
from synthgate.discovery.structure.exclusions.empty_cells import find_exclusions
from synthgate.discovery.structure.listing import all_findings
from synthgate.discovery.structure.relation import Finding
from synthgate.errors import InputError
from synthgate.expressions.evaluation import is_false
from synthgate.expressions.typecheck import parse_condition
from synthgate.io.reading import TableLike, open_table
from synthgate.privacy.curator import Curator
from synthgate.spec import Spec
from synthgate.workflow.related.tables import may_be_several

log = logging.getLogger(__name__)

_ROWS = 20_000
"""That are searched. A round number, not tuned."""


def findings_in_file(real: TableLike, spec: Spec) -> list[Finding]:
    """Empty if its cells cannot be read yet: that is what the spec is being written for."""
    if may_be_several(real, spec):
        return []
    try:
        source = open_table(real, spec)
        source = source.select(name for name in source.names if name not in spec.drop)
        values, table = exact_schema(source, spec)
        return exact_findings(values.sample(10 * _ROWS, np.random.default_rng(0)), table, spec)
    except InputError as error:
        log.info("No structure was looked for. %s", error)
        return []


def exact_findings(rows: pl.DataFrame, table: Table, spec: Spec) -> list[Finding]:
    """Each check has the share of these rows that obey it."""
    table, rng = table.modelled, np.random.default_rng(0)
    if not (spec.structure.find and table.columns and rows.height):
        return []
    searched = rows.select(*table.columns, *{UNIT} & {*rows.columns})
    searched = searched.sample(min(_ROWS, rows.height), seed=0)
    curator = Curator(Dataset.of(Source.of(searched, table.types), table))
    try:
        cells = discover_cells(curator, searched.height, rng, spec.structure)
    except InputError:
        return []  # The checks of a run name what must be declared first.
    structure = discover_structure(cells, curator, spec.structure, (), {}, rng)
    codec = structure.cells.codec
    others = [*find_exclusions(codec, structure.cells.open, spec.structure)[2], *findings_of(codec)]
    found = all_findings(structure.relations, table.types, others)
    return [
        _counted(each, rows, table).with_given_names()
        for each in found
        if each.rule not in spec.rules.checks
    ]


def _counted(finding: Finding, rows: pl.DataFrame, table: Table) -> Finding:
    if not finding.is_check:
        return finding
    broken = is_false(parse_condition(finding.rule, table.types), rows, table.types)
    return replace(finding, share=float(np.floor(1000 * (1 - broken.mean())) / 1000))
