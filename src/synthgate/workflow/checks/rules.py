"""Refusing a spec that the real rows show no model of them could meet.

These checks are exact. They decide a refusal before the spend, and nothing else.
"""

import math

import numpy as np
import polars as pl

from synthgate.data.schema import roll_up
from synthgate.data.types import Types
from synthgate.errors import InputError
from synthgate.expressions.evaluation import is_false, is_true
from synthgate.expressions.syntax import columns_of, quoted
from synthgate.expressions.typecheck import parse_condition
from synthgate.limits import FEWEST_UNITS
from synthgate.rules.ruleset import level_conditions, unique_rule
from synthgate.spec import Spec
from synthgate.workflow.checks.proposed import ProposedRun


def require_feasible(run: ProposedRun) -> None:
    spec, table, types = run.spec, run.table, run.table.types
    real, modelled = roll_up(table.prefixes, run.sample), run.maybe_modelled.columns.keys()
    for rule in spec.rules.checks:
        condition = parse_condition(rule, types)
        if {*columns_of(condition)} <= modelled and is_false(condition, real, types).all():
            raise InputError(f"No real row obeys the rule {quoted(rule)}; correct or remove it.")
    if table.order and real[table.order].null_count() == real.height:
        raise InputError(f"The time column {table.order!r} has no times to learn from.")
    if real.height == run.real_rows:
        _require_combinations(real, spec)
    if run.draws:
        _require_totals(real, spec, types)
        for key in table.keys:
            if {*key} <= modelled:
                _require_keys(real, spec, key, run.rows or run.real_rows)


def _require_combinations(real: pl.DataFrame, spec: Spec) -> None:
    for rule in spec.rules.combinations:
        counts = real.select(rule.columns).to_struct().value_counts()["count"]
        if rule.values is None and counts.lt(FEWEST_UNITS).all():
            raise InputError(
                f"No combination of {', '.join(rule.columns)} has {FEWEST_UNITS} real rows, so "
                "none can be learnt; list them under `values` in the rule."
            )


def _require_totals(real: pl.DataFrame, spec: Spec, types: Types) -> None:
    for name, totals in spec.reweight.totals.items():
        amounts = level_conditions(name, totals, types)
        unlisted = np.ones(real.height, dtype=bool)
        for level, amount in amounts.items():
            has_level = is_true(parse_condition(level, types), real, types)
            if amount and not has_level.any() and not spec.column(name).levels:
                raise InputError(
                    f"No real row has {quoted(level)}, so no weight can reach its total under "
                    "[reweight]; correct or remove it."
                )
            unlisted &= ~has_level
        if not any(amounts.values()) and not unlisted.any():
            raise InputError(f"The totals of {name!r} under [reweight] are all zero.")


def _require_keys(real: pl.DataFrame, spec: Spec, key: tuple[str, ...], rows: int) -> None:
    """A model makes up no text, so a key of text has no more values than its levels combine to."""
    columns = [real[name] for name in key]
    if all(values.dtype in (pl.String, pl.Boolean) for values in columns):
        most = math.prod(v.n_unique() + len(spec.column(v.name).levels or ()) + 1 for v in columns)
        if most < min(rows, real.height):
            raise InputError(
                f"The columns of the rule `{unique_rule(key)}` have too few values for {rows:,} "
                "rows; add a column to the key, or remove the rule."
            )
