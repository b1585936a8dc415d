"""Refusing, before the spend, a column that might be wrongly replaced or wrongly published.

The run itself decides through the curator. These checks read exact rows, ask which ways the noise
could take that decision, and stop unless each of them is right.
"""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import polars as pl

from synthgate.data.dataset import UNIT
from synthgate.data.declared_types import text_type
from synthgate.data.schema import Table
from synthgate.data.text.cell_forms import forms_of, holds_contact
from synthgate.data.text.person_names import is_known_name, mentions_name
from synthgate.data.types import ColumnType
from synthgate.discovery.roles.identifiers import (
    FEW_VALUES,
    SPARSE,
    ColumnValues,
    declared_kinds,
    type_of_values,
)
from synthgate.discovery.roles.name_hints import Hint, hint_of
from synthgate.errors import InputError
from synthgate.io.reading import open_table
from synthgate.limits import FEWEST_UNITS
from synthgate.spec import Spec
from synthgate.spec.document import toml_value
from synthgate.workflow.checks.proposed import ProposedRun

# The shares and counts in this file are round numbers, not tuned.
_MOST_POOLED = 0.9
"""Of a column's rows."""
_MODEL = "placeholder = false to model it"
_LONG_NUMBER = r"^\d{10,12}$|^\d{15,16}$"


def check_roles(run: ProposedRun) -> None:
    spec, table, tests, sample = run.spec, run.table, run.roles.tests, run.sample
    _check_parents(run)
    undeclared, maybe_replaced = _undeclared(table, spec), run.table_if(+1).placeholders
    values = dict(run.roles.values)
    for name in undeclared:
        if name in maybe_replaced and not tests[name].is_clear(values[name]):
            own, kind = values[name], tests[name].kind(values[name].form_counts())
            _refuse(
                name,
                f"has {len(own.distinct):,} values in {own.filled:,} rows, and is not clearly "
                "either data or an identifier, a contact or free text",
                f"its type, levels or prefix, {_MODEL} as it is, or {_replace(kind)}",
            )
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
        # Another tool's rows are published as they are, with values that only one row has.
        _require_impersonal(name, values[name], hint, 2 if run.fits else 1)
        _require_no_keys(name, values[name], keys, sample.height / run.real_rows)
        if run.fits and column.kind == "text" and name in tests:
            _require_common_levels(run, name)


def check_given_rows(
    rows: pl.DataFrame, table: Table, spec: Spec, replaced: Collection[str]
) -> None:
    """Refuse contacts and names in the rows of a saved model or of another tool."""
    for name in _undeclared(table, spec):
        if name in rows.columns and name not in replaced and rows[name].dtype == pl.String:
            _require_impersonal(name, ColumnValues(rows[name]), Hint(), 1)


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


def _refuse_exposure(name: str, what: str, kind: str) -> None:
    _refuse(name, what, f"{_replace(kind)}, or {_MODEL} and publish its common values")


def _replace(kind: str) -> str:
    return f'placeholder = "{kind}" to fill it with made-up values'


def _refuse(name: str, problem: str, settings: str) -> None:
    raise InputError(
        f"The column {name!r} {problem}. Leave it out with --drop, or under "
        f"[columns.{toml_value(name)}] in the spec set {settings}."
    )


def _require_impersonal(name: str, values: ColumnValues, hint: Hint, least_rows: int) -> None:
    """Refuse values that point to people, among those that at least `least_rows` rows have."""
    common = values.counts >= least_rows
    cells, counts = values.distinct.filter(common).cast(pl.String), values.counts[common]

    def check(what: str, kind: str, chosen: pl.Series, share: float, fewest: int) -> None:
        if chosen.sum() >= max(fewest, share * len(cells)):
            example = cells.filter(chosen).min()
            _refuse_exposure(name, f"seems to hold {what}, such as {example!r:.60}", kind)

    is_long = cells.str.contains(_LONG_NUMBER) & ~cells.str.ends_with("00")
    is_long &= pl.Series(counts >= FEWEST_UNITS) & (not hint.is_ordinary)
    is_named = cells.is_not_null() & ("person" in (hint.of or ""))
    check("people's names or keys", hint.kind or "identifier", is_named, 1, FEW_VALUES + 1)
    check("telephone or account numbers", "identifier", is_long, 0.8, FEW_VALUES)
    if values.distinct.dtype != pl.String:
        return
    forms = forms_of(cells)
    is_contact = holds_contact(cells) & ((forms != "ip_address") | (not hint.is_ordinary))
    check("contacts", "identifier", is_contact, 0, 1)
    # Some places and products have a person's name, so one among many proves nothing.
    check("street addresses", "address", forms == "address", 0.2, 3)
    check("people's names", "name", forms == "name", 0.4, 3)
    check("people's names", "name", mentions_name(cells), 0.1, 1)
    if not hint.is_ordinary and len(cells) > 2 * FEW_VALUES:
        check("given names or surnames", "last_name", is_known_name(cells), 0.85, 1)


def _require_no_keys(
    name: str, values: ColumnValues, keys: Mapping[str, ColumnValues], rate: float
) -> None:
    """Refuse common values that are another column's keys, as a manager's is an employee's.

    The keys are those of a share `rate` of the rows.
    """
    common = values.distinct.filter(values.counts >= FEWEST_UNITS // 2)
    for other, key in keys.items():
        if other != name and key.distinct.dtype == common.dtype:
            shared = common.is_in(key.distinct.implode()).sum()
            if shared >= max(3, 0.6 * rate * len(common)) and not _is_chance(common, key.distinct):
                what = f"holds values of {other!r}, which seem to be keys"
                _refuse_exposure(name, what, "identifier")


def _is_chance(values: pl.Series, keys: pl.Series) -> bool:
    """Any small amount is among keys that count up from about 1, and so are its neighbours."""
    if keys.dtype == pl.String:
        return False
    own, all_keys = values.to_numpy(), keys.to_numpy()
    beside = np.mean([np.isin(own + step, all_keys).mean() for step in (-2, -1, 1, 2)])
    is_low = all_keys.min() < np.ptp(all_keys.astype(float)) / 2
    return bool(is_low and beside > np.isin(own, all_keys).mean() / 2)
