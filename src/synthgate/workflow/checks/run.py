"""All the checks before a spend: as refusals, or as the dry run's list of problems."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from synthgate.data.dataset import UNIT
from synthgate.data.measurement_units import unit_table
from synthgate.data.schema import Table, roll_up
from synthgate.data.types import Types
from synthgate.discovery.cells.noisy.budget import missing_declarations
from synthgate.discovery.roles.assignment import without_placeholder_codes
from synthgate.discovery.types.exact import check_readable, parse_like
from synthgate.errors import InputError
from synthgate.metrics.reference import declared_bins
from synthgate.model.checks import check_spec
from synthgate.sampling.sampler import without_unique_keys
from synthgate.workflow.checks.analyses import require_answerable
from synthgate.workflow.checks.levels import check_levels
from synthgate.workflow.checks.proposed import ProposedRun
from synthgate.workflow.checks.roles import check_given_rows, check_roles
from synthgate.workflow.checks.rules import require_feasible
from synthgate.workflow.checks.ties import require_visible_ties
from synthgate.workflow.checks.units import (
    require_distinct_units,
    require_no_person_key,
    require_unseen,
)
from synthgate.workflow.checks.weights import check_weights

_ROWS_TO_CHECK = 20_000
"""Drawn from a given model. A round number, not tuned."""


@dataclass(frozen=True)
class Preview:
    """What a dry run needs of the exact rows."""

    rows: int
    table: Table
    sample: pl.DataFrame
    """Its modelled columns as values, and any UNIT."""
    rows_per_level: int | None
    problems: list[str]
    """Why the run would stop before it spends."""


def check_run(run: ProposedRun) -> Types | None:
    """Raise InputError if the run would fail, lose a column or expose a person.

    It gives the exact types to a run without noise, which then need not find them again.
    """
    _check_tables(run)
    _check_spec(run)
    if problem := _shortfall(run):
        raise InputError(problem)
    _check_rows(run)
    return None if run.is_private else run.types


def preview_run(run: ProposedRun) -> Preview:
    """It raises only if a table cannot be read, or its people cannot be told apart."""
    _check_tables(run)
    problems = list(filter(None, [_shortfall(run)]))
    try:
        _check_spec(run)
        _check_rows(run)
    except InputError as error:
        problems.append(f"The run would stop before it spends. {error}")
    table = without_placeholder_codes(run.roles.beyond_doubt())
    values = roll_up(table.prefixes, run.sample.select(*table.modelled.columns))
    units = [run.stored_sample[UNIT]] if UNIT in run.stored_sample.columns else []
    least = run.rows_per_level if run.fits else None
    return Preview(run.real_rows, table, pl.DataFrame([*values, *units]), least, problems)


def _check_tables(run: ProposedRun) -> None:
    privacy, tables = run.spec.privacy, [run.real, *filter(None, [run.holdout])]
    if privacy.unit_column is not None:
        for table in tables if run.is_private or privacy.max_rows or privacy.order else ():
            require_distinct_units(table, privacy.unit_column, privacy)
    elif privacy.unit is None:
        require_no_person_key(run.real, run.stored_sample, run.real_rows)
    run.types  # noqa: B018  # Finding them refuses cells that cannot be read.
    if run.holdout is not None:
        run.exact_types(run.holdout)
    if run.synthetic is not None:
        check_readable(run.synthetic, run.spec)


def _check_spec(run: ProposedRun) -> None:
    if run.model is None:
        check_spec(run.table, run.spec, private=run.is_private)
    unit_table(run.spec.columns)
    check_weights(run)
    for name, stored in run.types.items():
        declared_bins(name, stored, run.spec)


def _shortfall(run: ProposedRun) -> str | None:
    """Which columns need declaring, if the rows are too few to discover their values privately."""
    if not (run.fits and run.is_private):
        return None
    table, rows = run.maybe_modelled, run.training_rows
    return missing_declarations(table, run.generator_account, run.curator.max_rows, rows)


def _check_rows(run: ProposedRun) -> None:
    if run.model is not None:
        model = without_unique_keys(run.model)
        drawn = model.draw(_ROWS_TO_CHECK, np.random.default_rng(run.seed)).frame
        table = Table.declared(model.types, run.spec)
        check_given_rows(drawn, table, run.spec, model.placeholders)
    else:
        check_roles(run)
    if run.synthetic is not None:
        table = run.roles.beyond_doubt()
        for frame in parse_like(run.synthetic, run.types, run.spec).frames():
            check_given_rows(frame, table, run.spec, table.placeholders)
    if run.fits:
        check_levels(run)
    require_answerable(run)
    if run.fits and run.is_private:
        require_feasible(run)
        require_visible_ties(run)
    if run.holdout is not None:
        require_unseen(run, run.holdout)
