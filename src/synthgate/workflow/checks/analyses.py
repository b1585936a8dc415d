"""Refusing an analysis that has no answer on the real rows, or none that a release could give."""

from functools import partial

import polars as pl

from synthgate.analyses.comparison import designs_of
from synthgate.analyses.design import Design
from synthgate.analyses.exact import fit_exactly
from synthgate.analyses.extremes import HIDDEN_ROWS, decided_by_extremes
from synthgate.analyses.measurement import Measurement
from synthgate.analyses.questions import GROUP, NEGLIGIBLE, SURELY_FOUND, level_counts, variables_of
from synthgate.data.dataset import UNIT
from synthgate.data.parsing import parse_frame
from synthgate.data.schema import Table, roll_up
from synthgate.data.source import Source
from synthgate.errors import InputError
from synthgate.limits import FEWEST_UNITS
from synthgate.spec.analyses import AnalysisSpec
from synthgate.workflow.checks.proposed import ProposedRun

_ROUNDING = 1e-13
_REMEDIES = {
    "formula": "Leave out a term, or leave out or merge rare levels with `where` or I().",
    "survival": "Check `event` and `where`, and that `at` is in the unit of the times.",
}


def require_answerable(run: ProposedRun) -> None:
    spec = run.spec
    if not spec.analyses:
        return
    if spec.privacy.unit_column and run.real_rows < (1 - NEGLIGIBLE) * run.real.summarise(len):
        raise InputError(
            f"Only {run.curator.max_rows} rows of each unit are kept, so the analyses would not "
            "describe the whole table: raise --max-rows."
        )
    is_resized = run.rows is not None and abs(run.rows - run.real_rows) > NEGLIGIBLE * run.real_rows
    for analysis in spec.analyses:
        if analysis.total and is_resized and not spec.evaluation.weights:
            raise InputError(
                f"With --rows the total of the analysis {analysis.name!r} would be wrong: leave "
                "--rows out, or ask for a mean or a share."
            )
        if run.model is None or not run.is_private:  # Or else its own fit was checked.
            _require_fit(analysis, run)


def _real_values(run: ProposedRun, columns: list[str]) -> Source:
    """These columns of every row that is kept, as values."""
    types = run.table.types
    parents = {types[name].code_of or name for name in columns}
    table = run.table.select(n for n, each in types.items() if (each.code_of or n) in parents)
    if run.sample.height < run.real_rows:
        return run.curator.open().map(partial(_values, table)).cached()
    return Source.of(_values(table, run.stored_sample, 0), table.types)


def _require_fit(analysis: AnalysisSpec, run: ProposedRun) -> None:
    weights, start = run.spec.evaluation.weights, f"The analysis {analysis.name!r} cannot be"
    variables = variables_of(analysis, run.table, weights)
    rows = _real_values(run, [*variables.columns, weights or next(iter(run.table.columns))])
    try:
        designs = designs_of(variables, run.table, rows, FEWEST_UNITS)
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
    for term in filter(None, (decided_by_extremes(each, fit, rows) for each in designs)):
        raise InputError(
            f"{start} checked privately: about {HIDDEN_ROWS} extreme rows decide its {term}, and "
            "the noise hides so few. Take the logarithm of a column with a long tail, or cap it as "
            "in min(income, 200000); merge a rare level; or raise its `standard_errors`."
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
