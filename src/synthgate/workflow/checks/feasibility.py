"""Refusing a spec that the real rows show no model of them could meet.

These checks are exact. They decide a refusal before the spend, and nothing else.
"""

import math

import numpy as np
import polars as pl

from synthgate.data.parsing import parse_frame
from synthgate.data.prefixes import prefixes_of, roll_up
from synthgate.data.types import Types
from synthgate.errors import InputError
from synthgate.expressions.syntax import quoted
from synthgate.expressions.typecheck import parse_condition
from synthgate.limits import FEWEST_UNITS
from synthgate.model.checks import named_placeholders
from synthgate.rules.ruleset import Rules, level_conditions, rules_of, unique_rule
from synthgate.spec import Spec
from synthgate.workflow.intake import Intake


def require_feasible(intake: Intake, types: Types, *, draws: bool, rows: int | None) -> None:
    """`draws` says whether the run goes on to draw `rows`, by default as many as the real ones."""
    spec, rules = intake.spec, intake.spec.rules
    asked = rules.checks, rules.unique, rules.combinations, spec.time.column, spec.reweight.totals
    if not (intake.private and any(asked)):
        return
    real = roll_up(prefixes_of(spec), parse_frame(intake.sample, types))
    modelled = types.keys() - named_placeholders(types, spec, intake.unit_column).keys()
    learnt = rules_of(spec.overridden("rules", foreign_keys=()), types).within(modelled)
    for rule, breaks in Rules(types, learnt.checks).broken(real).items():
        if breaks.all():
            raise InputError(f"No real row obeys the rule {quoted(rule)}; correct or remove it.")
    if spec.time.column and real[spec.time.column].null_count() == real.height:
        raise InputError(f"The time column {spec.time.column!r} has no times to learn from.")
    if real.height == intake.rows:
        _require_combinations(real, spec)
    if draws:
        _require_totals(real, spec, types)
        for key in learnt.unique:
            _require_keys(real, spec, key, rows or intake.rows)


def _require_combinations(real: pl.DataFrame, spec: Spec) -> None:
    for rule in spec.rules.combinations:
        cells = pl.DataFrame({str(n): real[name] for n, name in enumerate(rule.columns)})
        if rule.values is None and cells.group_by(pl.all()).len()["len"].lt(FEWEST_UNITS).all():
            raise InputError(
                f"No combination of {', '.join(rule.columns)} has {FEWEST_UNITS} real rows, so "
                "none can be learnt; list them under `values` in the rule."
            )


def _require_totals(real: pl.DataFrame, spec: Spec, types: Types) -> None:
    for name, totals in spec.reweight.totals.items():
        amounts = level_conditions(name, totals, types)
        unlisted = np.ones(real.height, dtype=bool)
        for level, amount in amounts.items():
            # A null meets no condition and breaks none, so ask which rows break the opposite.
            has_level = Rules(types, {level: parse_condition(f"not ({level})", types)}).broken(real)
            if amount and not has_level[level].any() and not spec.column(name).levels:
                raise InputError(
                    f"No real row has {quoted(level)}, so no weight can reach its total under "
                    "[reweight]; correct or remove it."
                )
            unlisted &= ~has_level[level]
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
