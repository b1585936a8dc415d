"""Refusing, before the spend, a column that might be wrongly replaced or wrongly published.

The run itself decides through the curator. These checks read exact rows, ask which ways the noise
could take that decision, and stop unless each of them is right.
"""

import math
from collections.abc import Collection, Iterable, Mapping

import polars as pl

from synthgate.data.codes import without_codes
from synthgate.data.dataset import UNIT
from synthgate.data.declared_types import text_type
from synthgate.data.parsing import parse_frame
from synthgate.data.schema import Table
from synthgate.data.types import ColumnType, Types
from synthgate.discovery.cells.noisy.budget import rows_per_level
from synthgate.discovery.roles.assignment import ExactRoles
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
from synthgate.limits import FEWEST_UNITS
from synthgate.model.checks import check_plan
from synthgate.privacy.curator import Account
from synthgate.spec import Spec
from synthgate.spec.document import toml_value
from synthgate.workflow.intake import Intake

_MOST_POOLED = 0.9
_MODEL = "placeholder = false to model it"


Problem = tuple[str, str]
"""What is wrong with a column, and the settings that would settle it."""


def check_columns(
    intake: Intake, types: Types, account: Account, kept: float = 1.0, *, fits: bool = True
) -> None:
    """`types` are exact, and `account` will see the share `kept` of the rows.

    Without `fits`, another tool's rows are to be published as they are.
    """
    spec, sample = intake.spec, intake.sample
    frame, rows = parse_frame(sample, types), max(kept * intake.rows, 1)
    exact = ExactRoles.of(frame, Table.declared(types, spec), spec)
    doubtful, values = exact.tests, dict(exact.values)
    curator = intake.everyone.spending(account)
    roles = {luck: exact.in_a_run(curator, rows, luck).placeholders for luck in (-1, 0, 1)}

    def is_replaced(name: str, luck: int) -> bool:
        return name in roles[luck]

    replaced = roles[0]
    if fits and spec.rules.checks:  # a rule may name a code that its column is about to lose
        plain = without_codes(types, replaced)
        check_plan(plain, spec, private=intake.private, unit_column=intake.unit_column)
    least = _rows_to_learn(intake, types, replaced, account, rows) * frame.height / rows
    units = sample[UNIT] if UNIT in sample.columns and not intake.private else None
    _check_parents(intake, doubtful, values)
    open_names = _undeclared(types, spec)
    for name, candidate in doubtful.items():
        if name in open_names and is_replaced(name, +1) and not candidate.is_clear(values[name]):
            _refuse(name, _unclear(candidate, values[name]))
    modelled = [name for name in open_names if name not in doubtful or not is_replaced(name, -1)]
    values |= _values_of(frame[name] for name in types if name not in values)
    dropped = _values_of(_as_read(sample[name]) for name in spec.drop if name in sample.columns)
    keys = {
        name: each
        for name, each in (values | dropped).items()
        if name in (*replaced, intake.unit_column) or len(each.distinct) > 0.99 * each.filled
    }
    for name in modelled:
        if name not in values or types[name].code_of:
            continue
        others = {other: key for other, key in keys.items() if other != name}
        found = find_personal_values(values[name], _hint(name, doubtful), 2 if fits else 1)
        _refuse_publishing(
            name, found or find_real_keys(values[name], others, frame.height / intake.rows)
        )
        if fits and types[name].kind == "text" and name in doubtful:
            _refuse(name, _too_rare(frame[name], units, least, rows))


def check_given_rows(
    rows: pl.DataFrame, types: Types, spec: Spec, replaced: Collection[str]
) -> None:
    """Refuse contacts and names in the rows of a saved model or of another tool."""
    for name in _undeclared(types, spec):
        if name in rows.columns and name not in replaced and rows[name].dtype == pl.String:
            _refuse_publishing(name, find_personal_values(ColumnValues(rows[name]), Hint(), 1))


def _undeclared(types: Types, spec: Spec) -> list[str]:
    """The columns whose values the spec neither replaces nor vouches for."""
    settled = {*declared_kinds(Table.declared(types, spec), spec)}
    settled |= {name for key in spec.rules.foreign_keys for name in key.columns}
    settled |= {name for rule in spec.rules.combinations if rule.values for name in rule.columns}
    settled |= {
        name
        for name, column in spec.columns.items()
        if column.placeholder is False or column.levels or column.prefix or column.unit
    }
    return [name for name, stored in types.items() if not {name, stored.code_of} & settled]


def _hint(name: str, doubtful: Mapping[str, IdentifierTests]) -> Hint:
    return doubtful[name].hint if name in doubtful else Hint(is_ordinary=hint_of(name).is_ordinary)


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


def _refuse_publishing(name: str, found: Exposure | None) -> None:
    if found:
        remedy = f"{_replace(found.kind)}, or {_MODEL} and publish its common values"
        _refuse(name, (found.what, remedy))


def _refuse(name: str, problem: Problem | None) -> None:
    if problem:
        raise InputError(
            f"The column {name!r} {problem[0]}. Leave it out with --drop, or under "
            f"[columns.{toml_value(name)}] in the spec set {problem[1]}."
        )


def _check_parents(
    intake: Intake, doubtful: Mapping[str, IdentifierTests], values: Mapping[str, ColumnValues]
) -> None:
    """A parent table's keys go into the model and the data, so they must be public."""
    spec = intake.spec
    for key in spec.rules.foreign_keys:
        path = spec.folder / key.table
        others = {*intake.table.names} - {*key.columns}
        if others and others <= {*open_table(path).names}:
            raise InputError(
                f"The foreign key from {key.columns[0]!r} points into {path}, which has every "
                "column of the real table, and all its keys would be published; remove the rule."
            )
        for name in key.columns:
            is_person = name == intake.unit_column
            if (candidate := doubtful.get(name)) and values[name].filled:
                is_named = "person" in (candidate.hint.of or "")
                is_person = is_named or candidate.scores(values[name])[1] > 0
            if is_person and spec.column(name).placeholder is not False:
                raise InputError(
                    f"The foreign key from {name!r} seems to point to people, and every key in "
                    f"{path} would be published; remove the rule, or if those keys are public set "
                    f"placeholder = false under [columns.{toml_value(name)}]."
                )


def _replace(kind: str) -> str:
    return f'placeholder = "{kind}" to fill it with made-up values'


def _unclear(candidate: IdentifierTests, values: ColumnValues) -> Problem:
    kind = candidate.kind(values.form_counts())
    return (
        f"has {len(values.distinct):,} values in {values.filled:,} rows, and is not clearly "
        "either data or an identifier, a contact or free text",
        f"its type, levels or prefix, {_MODEL} as it is, or {_replace(kind)}",
    )


def _rows_to_learn(
    intake: Intake, types: Types, replaced: Collection[str], account: Account, rows: float
) -> float:
    """The rows that a level needs for a fair chance of being found."""
    learnt = {name: stored for name, stored in types.items() if name not in replaced}
    if math.isinf(account.rho) or not learnt:
        return FEWEST_UNITS
    budget = account.rho, account.delta, intake.max_rows or 1
    return rows_per_level(learnt, intake.spec, *budget, rows)


def _too_rare(
    cells: pl.Series, units: pl.Series | None, least: float, rows: float
) -> Problem | None:
    """A column that would come out as `(other)` alone is as lost as one that is replaced."""
    owners = pl.int_range(len(cells), eager=True) if units is None else units
    levels = pl.DataFrame({"level": cells, "unit": owners}).drop_nulls()
    counts = levels.group_by("level").agg(pl.len(), pl.col("unit").n_unique())
    pooled = counts.filter(pl.col("unit") < least)["len"].sum()
    if levels.height < SPARSE * len(cells) or pooled <= _MOST_POOLED * levels.height:
        return None
    return (
        f"has {len(counts):,} values, and hardly any has the {least * rows / len(cells):,.0f} "
        f"{'rows' if units is None else 'units'} that it needs to be learnt",
        f"its levels from a public list, a prefix to roll them up, or {_replace('identifier')}",
    )
