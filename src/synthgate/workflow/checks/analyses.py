"""Refusing an analysis that has no answer on the real rows, or none that a release could give."""

from collections.abc import Mapping
from functools import partial

import polars as pl

from synthgate.analyses.comparison import designs_of
from synthgate.analyses.design import Design
from synthgate.analyses.exact import fit_exactly
from synthgate.analyses.extremes import HIDDEN_ROWS, decided_by_extremes
from synthgate.analyses.measurement import Measurement
from synthgate.analyses.questions import GROUP, NEGLIGIBLE, SURELY_FOUND, level_counts, variables_of
from synthgate.analyses.views import Views
from synthgate.data.dataset import UNIT
from synthgate.data.parsing import parse_frame
from synthgate.data.schema import Table, roll_up
from synthgate.data.source import Source
from synthgate.discovery.schema import in_types_of
from synthgate.errors import InputError
from synthgate.limits import FEWEST_UNITS
from synthgate.privacy.curator import Curator
from synthgate.spec.analyses import AnalysisSpec
from synthgate.workflow.checks.proposed import ProposedRun
from synthgate.workflow.real_table import RealTable

_ROUNDING = 1e-13
_REMEDIES = {
    "formula": "Leave out a term, or leave out or merge rare levels with `where` or I().",
    "survival": "Check `event` and `where`, and that `at` is in the unit of the times.",
}


def require_answerable(run: ProposedRun) -> None:
    spec, weights = run.spec, run.spec.evaluation.weights
    if not spec.analyses or spec.has_links:
        return
    _require_all_rows(
        run, run.real_rows, run.curator.max_rows if spec.privacy.unit_column else None
    )
    for analysis in _to_fit(run):
        columns = variables_of(analysis, run.table, weights).columns
        rows = _real_values(run, [*columns, weights or next(iter(run.table.columns))])
        _require_fit(analysis, run.table, rows, run)


def require_answerable_by_person(
    real: RealTable, run: ProposedRun, by_table: Mapping[str, ProposedRun]
) -> None:
    """For histories and related tables, of which a private run's other checks see only part."""
    if not run.spec.analyses:
        return
    _require_all_rows(run, real.curator.open().count(), real.max_rows)
    tables = {name: each.table for name, each in by_table.items() if each.real.names}
    views, values = real_views(real, tables)
    for analysis in _to_fit(run):
        rows = views.rows_for(analysis, values)
        _require_fit(analysis, rows.table, rows.open(), by_table[rows.name], rows.name)


def real_views(real: RealTable, tables: Mapping[str, Table]) -> tuple[Views, Curator]:
    """With a curator of the exact rows, as values of these tables' types."""
    values = real.released(real.curator)
    for name, table in tables.items():
        values = in_types_of(table, values.on(name), None, finite=True)
    return Views.of(values, real.related.joiner if real.related else None), values


def _to_fit(run: ProposedRun) -> tuple[AnalysisSpec, ...]:
    """A private model that is given had its own fit checked."""
    return run.spec.analyses if run.model is None or not run.is_private else ()


def _require_all_rows(run: ProposedRun, kept: int, max_rows: int | None) -> None:
    spec = run.spec
    if max_rows and kept < (1 - NEGLIGIBLE) * run.real.count():
        raise InputError(
            f"Only {max_rows} rows of each unit are kept, so the analyses would not "
            "describe the whole table: raise --max-rows."
        )
    is_resized = run.rows is not None and abs(run.rows - kept) > NEGLIGIBLE * kept
    for analysis in spec.analyses:
        if analysis.total and is_resized and not spec.evaluation.weights:
            raise InputError(
                f"With --rows the total of the analysis {analysis.name!r} would be wrong: leave "
                "--rows out, or ask for a mean or a share."
            )


def _real_values(run: ProposedRun, columns: list[str]) -> Source:
    """These columns of every row that is kept, as values."""
    types = run.table.types
    parents = {types[name].code_of or name for name in columns}
    table = run.table.select(n for n, each in types.items() if (each.code_of or n) in parents)
    if run.sample.height < run.real_rows:
        return run.curator.open().map(partial(_values, table)).cached()
    return Source.of(_values(table, run.stored_sample, 0), table.types)


def _require_fit(
    analysis: AnalysisSpec, table: Table, rows: Source, run: ProposedRun, about: str | None = None
) -> None:
    weights, start = run.spec.evaluation.weights, f"The analysis {analysis.name!r} cannot be"
    variables = variables_of(analysis, table, weights)
    try:
        designs = designs_of(variables, table, rows, FEWEST_UNITS, about)
    except InputError as error:
        raise InputError(f"{start} fitted to the real rows. {error}") from None
    if problem := Measurement.exact(designs[0], rows).problem:
        remedy = _REMEDIES.get(analysis.kind, "Check its expression and `where`.")
        raise InputError(f"{start} fitted to the real rows: {problem}. {remedy}")
    if analysis.by and (problem := _group_problem(designs[1], rows, run)):
        raise InputError(f"{start} checked in {problem}")
    if not run.is_private:
        return
    (fit,) = fit_exactly(designs[0], rows)
    assert not isinstance(fit, str)
    if not analysis.total and fit.errors.max() <= _ROUNDING * abs(fit.estimates).max():
        raise InputError(
            f"{start} checked privately: its outcome is constant, or follows exactly from its "
            "terms. Leave it out, and state that as a rule."
        )
    extreme = "rows" if about is None else "people"
    for term in filter(None, (decided_by_extremes(each, fit, rows) for each in designs)):
        raise InputError(
            f"{start} checked privately: about {HIDDEN_ROWS} extreme {extreme} decide its {term}, "
            "and the noise hides so few. Take the logarithm of a column with a long tail, or cap "
            "it as in min(income, 200000); merge a rare level; or raise its `standard_errors`."
        )


def _group_problem(design: Design, rows: Source, run: ProposedRun) -> str | None:
    fits = zip(design.question.labels, Measurement.exact(design, rows).fits, strict=True)
    unfitted = {label: fit for label, fit in fits if isinstance(fit, str)}
    if len(unfitted) == len(design.question.labels):
        label, reason = next(iter(unfitted.items()))
        return f"any group: where {label}, {reason}. Merge the groups, or leave `by` out."
    if not design.question.analysis.every_group:
        return None
    # A group that the noise hid from the model would not be there to block the release.
    fewest = SURELY_FOUND * run.rows_per_level if run.is_private else FEWEST_UNITS
    counts = level_counts(design.variables, rows).items()
    small = [label for (name, label), units in counts if name == GROUP and units < fewest]
    for label in (*unfitted, *small):
        return (
            f"every group: {label} is too small to settle. Merge it with another, leave it out "
            "with `where`, or leave `every_group` out."
        )
    return None


def _values(table: Table, frame: pl.DataFrame, _number: int) -> pl.DataFrame:
    values = roll_up(table.prefixes, parse_frame(frame, table.types))
    return values.with_columns(frame[UNIT]) if UNIT in frame.columns else values
