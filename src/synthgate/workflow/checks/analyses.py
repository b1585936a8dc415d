"""Refusing an analysis that has no answer on the real rows, or none that a release could give."""

from functools import partial

import polars as pl

from synthgate.analyses.comparison import designs_of
from synthgate.analyses.exact import fit_exactly
from synthgate.analyses.extremes import HIDDEN_ROWS, decided_by_extremes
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
        if run.model is None or not run.is_private:  # Or else its own fit was checked.
            _require_fit(analysis, run)


def real_values(run: ProposedRun, columns: list[str]) -> Source:
    """These columns of every row that is kept, as values."""
    coded = [name for name, each in run.types.items() if each.code_of in columns]
    table = run.table.select(name for name in run.table.columns if name in (*columns, *coded))
    if run.sample.height < run.real_rows:
        return run.curator.open().map(partial(_values, table)).cached()
    return Source.of(_values(table, run.stored_sample, 0), table.types)


def _require_fit(analysis: AnalysisSpec, run: ProposedRun) -> None:
    weights, start = run.spec.evaluation.weights, f"The analysis {analysis.name!r} cannot be"
    variables = variables_of(analysis, run.table, weights)
    rows = real_values(run, [*variables.columns, weights or next(iter(run.table.columns))])
    try:
        design = designs_of(variables, run.table, rows, FEWEST_UNITS)[0]
    except InputError as error:
        raise InputError(f"{start} fitted to the real rows. {error}") from None
    (fit,) = fits = fit_exactly(design, rows)
    if isinstance(problem := Measurement.exact(design.question, fits).fits[0], str):
        raise InputError(f"{start} fitted to the real rows: {problem}.")
    assert not isinstance(fit, str)
    if run.is_private and (term := decided_by_extremes(design, fit, rows)):
        raise InputError(
            f"{start} checked privately: about {HIDDEN_ROWS} extreme rows decide its {term}, and "
            "the noise hides so few. Take the logarithm of a column with a long tail, or cap it as "
            "in min(income, 200000); merge a rare level; or raise its `standard_errors`."
        )


def _values(table: Table, frame: pl.DataFrame, _number: int) -> pl.DataFrame:
    values = roll_up(table.prefixes, parse_frame(frame, table.types))
    return values.with_columns(frame[UNIT]) if UNIT in frame.columns else values
