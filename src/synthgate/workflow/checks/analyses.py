"""Refusing an analysis that has no answer on the real rows, or none that a release could give."""

from functools import partial

import polars as pl

from synthgate.analyses.comparison import designs_of
from synthgate.analyses.exact import fit_exactly
from synthgate.analyses.measurement import Measurement
from synthgate.analyses.questions import variables_of
from synthgate.data.dataset import UNIT
from synthgate.data.parsing import parse_frame
from synthgate.data.schema import Table, roll_up
from synthgate.data.source import Source
from synthgate.errors import InputError
from synthgate.limits import FEWEST_UNITS
from synthgate.spec.analyses import AnalysisSpec
from synthgate.workflow.checks.proposed import ProposedRun

_MOST_CUT = 0.01
"""Leaving out this share of the rows at random moves an estimate by a tenth of its error."""


def require_answerable(run: ProposedRun) -> None:
    spec = run.spec
    if not spec.analyses:
        return
    if spec.privacy.unit_column and run.real_rows < (1 - _MOST_CUT) * run.real.summarise(len):
        raise InputError(
            f"Only {run.curator.max_rows} rows of each unit are kept, so the analyses would not "
            "describe the whole table: raise --max-rows."
        )
    for analysis in spec.analyses:
        if analysis.total and run.rows is not None and not spec.evaluation.weights:
            raise InputError(
                f"With --rows the total of the analysis {analysis.name!r} would be wrong: leave "
                "--rows out, or ask for a mean or a share."
            )
        if problem := _problem(analysis, run):
            raise InputError(
                f"The analysis {analysis.name!r} cannot be fitted to the real rows: {problem}."
            )


def real_values(run: ProposedRun, columns: list[str]) -> Source:
    """These columns of every row that is kept, as values."""
    coded = [name for name, each in run.types.items() if each.code_of in columns]
    table = run.table.select(name for name in run.table.columns if name in (*columns, *coded))
    if run.sample.height < run.real_rows:
        return run.curator.open().map(partial(_values, table)).cached()
    return Source.of(_values(table, run.stored_sample, 0), table.types)


def _problem(analysis: AnalysisSpec, run: ProposedRun) -> str | None:
    weights = run.spec.evaluation.weights
    variables = variables_of(analysis, run.table, weights)
    rows = real_values(run, [*variables.columns, weights or next(iter(run.table.columns))])
    try:
        whole = designs_of(variables, run.table, rows, FEWEST_UNITS)[0]
    except InputError as error:
        return str(error).rstrip(".")
    (fit,) = Measurement.exact(whole.question, fit_exactly(whole, rows)).fits
    return fit if isinstance(fit, str) else None


def _values(table: Table, frame: pl.DataFrame, _number: int) -> pl.DataFrame:
    values = roll_up(table.prefixes, parse_frame(frame, table.types))
    return values.with_columns(frame[UNIT]) if UNIT in frame.columns else values
