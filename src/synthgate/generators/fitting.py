"""Fitting a model: the generator, and the placeholders, rules and events around it."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from synthgate.generators.interface import Generator, Task
from synthgate.generators.kinds import Blank, generator_class
from synthgate.generators.model import Model
from synthgate.generators.placeholders import Placeholder
from synthgate.generators.plan import check_plan, generator_name, named_placeholders
from synthgate.generators.prefixes import prefixes_of, roll_up
from synthgate.generators.recipe import Recipe
from synthgate.generators.rules.clauses import clauses_of
from synthgate.generators.rules.evaluation import is_false
from synthgate.generators.rules.frames import Mask, any_of, selected
from synthgate.generators.rules.repairs import planned_targets
from synthgate.generators.rules.ruleset import Rules, declared_checks, rules_of
from synthgate.generators.rules.sorts import Types
from synthgate.generators.sampling import Sampler
from synthgate.generators.survey import learnt_combinations, surveyed
from synthgate.privacy.curator import Curator
from synthgate.spec import Spec
from synthgate.tables.identifiers import (
    described,
    may_be_category,
    may_be_no_contact,
    most_categories,
)
from synthgate.tables.origin import Origin

if TYPE_CHECKING:
    from synthgate.generators.events.process import ArrivalProcess

__all__ = ["check_plan", "fit_model"]

logger = logging.getLogger(__name__)

_SURVEY_SHARE = 0.005
_SURVEY_SHARE_WITH_NAMES = 0.02
_COMBINATIONS_SHARE = 0.15
_PILOT_ROWS = 2_000


def fit_model(
    curator: Curator,
    types: Types,
    spec: Spec,
    *,
    rows: float,
    seed: int,
    origin: Origin,
    unit_column: str | None,
    kept: float = 1.0,
) -> Model:
    """Learn a model from the curator's parsed rows, with all of its budget.

    `rows` is their number, noisy if they are private, and `kept` their share of the real table.
    """
    check_plan(types, spec, private=curator.is_private, unit_column=unit_column)
    rng, prefixes = np.random.default_rng(seed), prefixes_of(spec)
    rules = rules_of(spec, types)
    public = _with_public_levels(spec, rules, rows)
    kinds, null_shares = _placeholder_plan(curator, types, spec, rows, unit_column)
    rules = _with_learnt_combinations(rules, curator, spec)
    learnt = {name: stored for name, stored in types.items() if name not in kinds}
    generator: Generator = Blank()
    arrivals = None
    if learnt:
        generator, arrivals = _fitted(
            Task(
                curator.mapped(partial(_prepared, list(learnt), prefixes)),
                learnt,
                rows,
                public,
                rng,
                partial(_broken, rules) if rules.checks or rules.allowed else None,
            ),
            kept,
        )
    placeholders = {
        name: Placeholder(kinds.get(name, "identifier"), null_shares.get(name, 0.0))
        for name in types
        if name not in generator.columns
    }
    reasons = {name: _reason(name, kinds, rules, unit_column) for name in placeholders}
    if reasons:
        listed = "; ".join(f"{name!r} ({reason})" for name, reason in reasons.items())
        logger.warning("Not modelled, and filled with fresh values: %s.", listed)
    recipe = Recipe(types, generator, placeholders, rules, {}, spec.time.column, arrivals)
    return Model(
        **vars(_with_repairs(recipe, spec, rng)),
        origin=origin,
        rows=max(round(rows), 1),
        seed=seed,
        not_modelled=reasons,
        prefixes=prefixes,
    )


def _placeholder_plan(
    curator: Curator, types: Types, spec: Spec, rows: float, unit_column: str | None
) -> tuple[dict[str, str], dict[str, float]]:
    """The kinds of the columns kept from the generator, and null shares for any it gives up on."""
    kinds = named_placeholders(types, spec, unit_column)
    never_null = {unit_column, *(name for key in spec.rules.unique for name in key)}
    doubtful = [name for name in kinds if name != unit_column and (name,) not in spec.rules.unique]
    free_text = [n for n in types if types[n].kind == "text" and not spec.column(n).levels]
    survey = surveyed(
        curator,
        list(dict.fromkeys([*kinds, *free_text])),
        codes=[name for name in doubtful if may_be_category(name, spec.column(name))],
        contacts=[n for n in doubtful if may_be_no_contact(n, types[n], spec.column(n))],
        rows=rows,
        rho=(_SURVEY_SHARE_WITH_NAMES if kinds else _SURVEY_SHARE) * curator.rho_left,
    )
    null_shares = {
        name: null_share
        for name, null_share in survey.null_shares.items()
        if name not in never_null and spec.column(name).nullable is not False
    }
    return {name: kinds[name] for name in kinds if name not in survey.categories}, null_shares


def _with_learnt_combinations(rules: Rules, curator: Curator, spec: Spec) -> Rules:
    groups = [rule.columns for rule in spec.rules.combinations if rule.values is None]
    share = _COMBINATIONS_SHARE / max(len(groups), 1)
    rho, delta = share * curator.rho_left, share * curator.delta_left
    learnt = [
        learnt_combinations(curator, columns, rules.types, prefixes_of(spec), rho=rho, delta=delta)
        for columns in groups
    ]
    return replace(rules, allowed=(*rules.allowed, *learnt))


def _prepared(names: list[str], prefixes: Mapping[str, int], frame: pl.DataFrame) -> pl.DataFrame:
    return roll_up(prefixes, selected(frame, names))


def _with_public_levels(spec: Spec, rules: Rules, rows: float) -> Spec:
    """The spec with the values in the rules' tables declared as levels, and levels rolled up.

    Keys with only a few rows each are not declared: a generator would learn those very rows.
    """
    levels: dict[str, list[object]] = {
        values.name: values.to_list()
        for allowed in rules.allowed
        for values in allowed.table
        if (values.dtype == pl.String or values.dtype.is_integer())
        and values.n_unique() <= most_categories(rows)
        and not spec.column(values.name).levels
    }
    for name, declared in spec.columns.items():
        if declared.levels and declared.prefix:
            levels[name] = [str(level)[: declared.prefix] for level in declared.levels]
    columns = {
        name: spec.column(name).model_copy(update={"levels": tuple(dict.fromkeys(values))})
        for name, values in levels.items()
    }
    return spec.model_copy(update={"columns": spec.columns | columns})


def _broken(rules: Rules, frame: pl.DataFrame) -> Mask:
    """Rows that break a rule, apart from equations, which no generator can meet."""
    rules = rules.within(frame.columns)
    clauses = [clause for clause in clauses_of(rules.checks) if not clause.is_equation]
    masks = [is_false(clause.node, frame, rules.types) for clause in clauses]
    return any_of([*masks, *(allowed.broken(frame) for allowed in rules.allowed)], frame.height)


def _fitted(task: Task, kept: float) -> tuple[Generator, "ArrivalProcess | None"]:
    name = generator_name(task.spec, task.curator.is_private)
    logger.info("Fitting the %s generator to %d columns", name, len(task.types))
    if task.spec.time.column is None:
        generator = generator_class(name).fit(task)
        return generator if generator.columns else Blank(), None
    from synthgate.generators.events.process import ArrivalProcess, generator_task

    generator = generator_class(name).fit(generator_task(task))
    return generator, ArrivalProcess.fit(task, generator, kept)


def _reason(name: str, kinds: Mapping[str, str], rules: Rules, unit_column: str | None) -> str:
    if name == unit_column:
        reason = "it identifies the privacy unit"
    else:
        reason = f"it is {described(kinds[name])}" if name in kinds else "its values hardly repeat"
    tables = [allowed.rule for allowed in rules.allowed if name in allowed.columns]
    return f"{reason}; it is drawn by the rule {tables[0]}" if tables else reason


def _with_repairs(recipe: Recipe, spec: Spec, rng: np.random.Generator) -> Recipe:
    """Choose each rule's repair on synthetic rows, which costs no privacy."""
    rules = recipe.rules
    clauses = clauses_of(rules.checks)
    if not clauses:
        return recipe
    pilot = Sampler(replace(recipe, rules=Rules(recipe.types)), rng, _PILOT_ROWS).take(_PILOT_ROWS)
    fixed = {*recipe.placeholders, recipe.time_column or ""}
    targets = planned_targets(clauses, pilot.frame, recipe.types, fixed)
    # A generator keeps to declared bounds and levels, but a derived value might not.
    derived = dict.fromkeys(name for names in targets.values() for name in names)
    checks = dict(rules.checks) | declared_checks(spec, recipe.types, derived)
    return replace(recipe, rules=replace(rules, checks=checks), repair_targets=targets)
