"""Refusing, before the spend, a column that might be wrongly replaced or wrongly published.

The run itself decides through the curator. These checks read exact rows, ask which ways the noise
could take that decision, and stop unless each of them is right.
"""

from collections.abc import Collection, Iterable

import polars as pl

from synthgate.data.dataset import UNIT
from synthgate.data.declared_types import text_type
from synthgate.data.schema import Table
from synthgate.data.types import ColumnType
from synthgate.discovery.roles.identifiers import (
    SPARSE,
    ColumnValues,
    IdentifierTests,
    declared_kinds,
    type_of_values,
)
from synthgate.discovery.roles.name_hints import Hint, hint_of
from synthgate.discovery.roles.personal_values import (
    Exposure,
    find_personal_values,
    find_real_keys,
)
from synthgate.errors import InputError
from synthgate.io.reading import open_table
from synthgate.spec import Spec
from synthgate.spec.document import toml_value
from synthgate.workflow.checks.proposed import ProposedRun

_MOST_POOLED = 0.9
"""Of a column's rows. A round number, not tuned."""
_MODEL = "placeholder = false to model it"


def check_roles(run: ProposedRun) -> None:
    spec, table, tests, sample = run.spec, run.table, run.roles.tests, run.sample
    _check_parents(run)
    undeclared, maybe_replaced = _undeclared(table, spec), run.table_if(+1).placeholders
    values = dict(run.roles.values)
    for name in undeclared:
        if name in maybe_replaced and not tests[name].is_clear(values[name]):
            _refuse_unclear(name, tests[name], values[name])
    values |= _values_of(column for column in sample if column.name not in values)
    dropped = _values_of(_as_read(each) for each in run.stored_sample if each.name in spec.drop)
    keys = {
        name: each
        for name, each in (values | dropped).items()
        if name in (*table.placeholders, table.unit) or len(each.distinct) > 0.99 * each.filled
    }
    for name, column in run.maybe_modelled.types.items():
        if name not in undeclared or name not in values or column.code_of:
            continue
        hint = tests[name].hint if name in tests else Hint(is_ordinary=hint_of(name).is_ordinary)
        others = {other: key for other, key in keys.items() if other != name}
        # Another tool's rows are published as they are, with values that only one row has.
        found = find_personal_values(values[name], hint, 2 if run.fits else 1)
        found = found or find_real_keys(values[name], others, sample.height / run.real_rows)
        _refuse_exposure(name, found)
        if run.fits and column.kind == "text" and name in tests:
            _require_common_levels(run, name)


def check_given_rows(
    rows: pl.DataFrame, table: Table, spec: Spec, replaced: Collection[str]
) -> None:
    """Refuse contacts and names in the rows of a saved model or of another tool."""
    for name in _undeclared(table, spec):
        if name in rows.columns and name not in replaced and rows[name].dtype == pl.String:
            _refuse_exposure(name, find_personal_values(ColumnValues(rows[name]), Hint(), 1))


def _undeclared(table: Table, spec: Spec) -> list[str]:
    """The columns whose values the spec neither replaces nor vouches for."""
    declared = {*declared_kinds(table, spec)}
    declared |= {name for key in table.references for name in key.columns}
    declared |= {name for rule in spec.rules.combinations if rule.values for name in rule.columns}
    declared |= {
        name
        for name, column in spec.columns.items()
        if column.placeholder is False or column.levels or column.prefix or column.unit
    }
    return [name for name, stored in table.types.items() if not {name, stored.code_of} & declared]


def _values_of(columns: Iterable[pl.Series]) -> dict[str, ColumnValues]:
    """Of the columns of text or whole numbers, which pandas writes as floats beside a blank."""
    found = {}
    for cells in columns:
        stored = type_of_values(cells)
        is_text = cells.dtype in (pl.String, pl.Categorical, pl.Enum)
        if is_text or stored.kind == "integer" or stored.decimals == 0:
            found[cells.name] = ColumnValues(cells)
    return found


def _as_read(cells: pl.Series) -> pl.Series:
    """A dropped column has no type, but its numbers must compare with those of the others."""
    if cells.dtype != pl.String:
        return cells
    numbers = ColumnType("float", "Float64").parse(cells)
    return numbers if numbers.count() > 0.9 * cells.count() else text_type("text").parse(cells)


def _check_parents(run: ProposedRun) -> None:
    """A parent table's keys go into the model and the data, so they must be public."""
    spec, roles = run.spec, run.roles
    for key in run.table.references:
        path = spec.folder / key.table
        others = {*run.real.names} - {*key.columns}
        if others and others <= {*open_table(path).names}:
            raise InputError(
                f"The foreign key from {key.columns[0]!r} points into {path}, which has every "
                "column of the real table, and all its keys would be published; remove the rule."
            )
        for name in key.columns:
            is_person = name == run.table.unit
            if (tests := roles.tests.get(name)) and roles.values[name].filled:
                is_person = "person" in (tests.hint.of or "") or roles.scores[name][1] > 0
            if is_person and spec.column(name).placeholder is not False:
                raise InputError(
                    f"The foreign key from {name!r} seems to point to people, and every key in "
                    f"{path} would be published; remove the rule, or if those keys are public set "
                    f"placeholder = false under [columns.{toml_value(name)}]."
                )


def _require_common_levels(run: ProposedRun, name: str) -> None:
    """A column that would come out as `(other)` alone is as lost as one that is replaced."""
    by_unit = UNIT in run.stored_sample.columns and not run.is_private
    rows = run.sample.height
    units = run.stored_sample[UNIT] if by_unit else pl.int_range(rows, eager=True)
    levels = pl.DataFrame({"level": run.sample[name], "unit": units}).drop_nulls()
    counts = levels.group_by("level").agg(pl.len(), pl.col("unit").n_unique())
    least = run.rows_per_level * rows / run.training_rows
    pooled = counts.filter(pl.col("unit") < least)["len"].sum()
    if levels.height >= SPARSE * rows and pooled > _MOST_POOLED * levels.height:
        _refuse(
            name,
            f"has {len(counts):,} values, and hardly any has the {run.rows_per_level:,} "
            f"{'units' if by_unit else 'rows'} that it needs to be learnt",
            f"its levels from a public list, a prefix to roll them up, or {_replace('identifier')}",
        )


def _refuse_unclear(name: str, tests: IdentifierTests, values: ColumnValues) -> None:
    kind = tests.kind(values.form_counts())
    _refuse(
        name,
        f"has {len(values.distinct):,} values in {values.filled:,} rows, and is not clearly "
        "either data or an identifier, a contact or free text",
        f"its type, levels or prefix, {_MODEL} as it is, or {_replace(kind)}",
    )


def _refuse_exposure(name: str, found: Exposure | None) -> None:
    if found:
        remedy = f"{_replace(found.kind)}, or {_MODEL} and publish its common values"
        _refuse(name, found.what, remedy)


def _replace(kind: str) -> str:
    return f'placeholder = "{kind}" to fill it with made-up values'


def _refuse(name: str, problem: str, settings: str) -> None:
    raise InputError(
        f"The column {name!r} {problem}. Leave it out with --drop, or under "
        f"[columns.{toml_value(name)}] in the spec set {settings}."
    )
