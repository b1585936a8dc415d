"""Fitting a model: the generator, and the placeholders, rules and events around it."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from synthgate.codec.declared import with_declared_order
from synthgate.codec.table import Codec
from synthgate.column_names import given_names
from synthgate.data.schema import Table
from synthgate.data.types import Mask
from synthgate.discovery.cells.discover import discover_cells
from synthgate.discovery.roles.identifiers import most_categories
from synthgate.expressions.evaluation import any_of, is_false
from synthgate.expressions.syntax import Node, columns_of
from synthgate.generators.events.process import ArrivalProcess, generator_task
from synthgate.generators.interface import EmptyGenerator, Generator, Task, generator_class
from synthgate.generators.structured import fit_with_structure
from synthgate.model.calibrating import calibrated, calibrated_by_person
from synthgate.model.checks import check_spec, generator_name
from synthgate.model.model import Model
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.rules.repairs import choose_repair_targets, clauses_of
from synthgate.rules.ruleset import Rules, domain_checks, learn_combinations, rules_of
from synthgate.sampling.recipe import Recipe
from synthgate.sampling.sampler import Sampler
from synthgate.spec import Spec

if TYPE_CHECKING:
    from synthgate.generators.linked.histories import HistoryGenerator

logger = logging.getLogger(__name__)

_PILOT_ROWS = 2_000
"""The synthetic rows on which repairs are chosen. A round number, not tuned."""


def fit_model(
    curator: Curator,
    spec: Spec,
    *,
    rows: float,
    seed: int,
    kept: float = 1.0,
    everyone: Curator | None = None,
) -> Model:
    """Learn a model with all of the budget of a curator whose schema has been discovered.

    `rows` is their number, as the curator counted them, and `kept` their share of the real table.
    To keep histories, `everyone` has all rows, and with noise `curator` has one of each person.
    """
    whole, table, origin = curator, curator.table, curator.origin
    if curator.is_private:
        curator = curator.reserving(sum(SHARES.kept_back(spec)) * curator.rho_left)
    types, placeholders = table.types, table.placeholders
    check_spec(table, spec, private=curator.is_private)  # noise may have changed the types
    # Mapping a column's quantiles moves its values after the relations have read them.
    off = spec.structure.model_copy(update={"off": (*spec.structure.off, *spec.reweight.quantiles)})
    spec = spec.model_copy(update={"structure": off})
    rng, prefixes = np.random.default_rng(seed), table.prefixes
    rules = rules_of(spec, types)
    learnt = _with_public_levels(table, rules, rows).modelled
    rules = _with_learnt_combinations(rules, curator, spec)
    generator: Generator = EmptyGenerator()
    arrivals = None
    levels: list[Mapping[str, Iterable[object]]] = [learnt.levels]
    if learnt.columns or everyone:
        broken = partial(_rule_breakers, rules) if rules.checks or rules.allowed else None
        task = Task(
            curator.mapped(learnt), learnt, rows, spec, rng, broken, _checks_on(learnt, rules)
        )
        if everyone is None:
            generator, arrivals, codec = _fit_generator(task, rules, kept)
            levels.append(codec.levels)
        else:
            histories, codec = _fit_histories(task, rules, everyone.spending(curator.account))
            generator = histories
            levels += [codec.levels, histories.children.steps.codec.levels]
            if origin.variables:  # The codec of a person's rows lacks the columns of relations.
                levels.append(learnt.words_in(histories.draw(10 * _PILOT_ROWS, rng)))
            rows = histories.rows_of(rows) if curator.is_private else rows
            placeholders = {
                name: replace(each, is_shared=name in histories.shared)
                for name, each in placeholders.items()
            }
    reasons = {name: _reason(name, each.reason, rules) for name, each in placeholders.items()}
    recipe = Recipe(
        with_declared_order(table), generator, placeholders, rules, {}, table.order, arrivals
    )
    model = Model(
        **vars(_with_repairs(recipe, table, rng)),
        origin=origin.publishing(types, *levels),
        rows=max(round(rows), 1),
        seed=seed,
        not_modelled=given_names(reasons),
        prefixes=prefixes,
        weights=spec.evaluation.weights if spec.evaluation.weights in types else None,
    )
    if everyone is not None:
        return calibrated_by_person(model, everyone, spec, rng)
    return calibrated(model, whole, spec, model.rows, rng)


def _with_learnt_combinations(rules: Rules, curator: Curator, spec: Spec) -> Rules:
    groups = [rule.columns for rule in spec.rules.combinations if rule.values is None]
    share = SHARES.combinations / max(len(groups), 1)
    rho, delta = share * curator.rho_left, share * curator.delta_left
    learnt = [learn_combinations(curator, columns, rho=rho, delta=delta) for columns in groups]
    return replace(rules, allowed=(*rules.allowed, *learnt))


def _with_public_levels(table: Table, rules: Rules, rows: float) -> Table:
    """The table with the values in the rules' tables as levels.

    Keys with only a few rows each are left out: a generator would learn those very rows.
    """
    declared = table
    for values in (values for allowed in rules.allowed for values in allowed.table):
        domain = declared.domain(values.name)
        is_key = values.dtype == pl.String or values.dtype.is_integer()
        if is_key and values.n_unique() <= most_categories(rows) and not domain.levels:
            levels = tuple(dict.fromkeys(values))
            table = table.with_column(values.name, domain=replace(domain, levels=levels))
    return table


def _checks_on(table: Table, rules: Rules) -> tuple[Node, ...]:
    nodes = (clause.node for clause in clauses_of(rules.checks))
    return tuple(node for node in nodes if _is_on(table, node))


def _is_on(table: Table, node: Node) -> bool:
    return table.columns.keys() >= set(columns_of(node))


def _rule_breakers(rules: Rules, frame: pl.DataFrame) -> Mask:
    """Rows that break a rule, apart from equations, which no generator can meet."""
    have = set(frame.columns).issuperset
    checks = {text: node for text, node in rules.checks.items() if have(columns_of(node))}
    clauses = [clause for clause in clauses_of(checks) if not clause.is_equation]
    masks = [is_false(clause.node, frame, rules.types) for clause in clauses]
    masks += [allowed.broken(frame) for allowed in rules.allowed if have(allowed.columns)]
    return any_of(masks, frame.height)


def _fit_generator(
    task: Task, rules: Rules, kept: float
) -> tuple[Generator, ArrivalProcess | None, Codec]:
    """The codec has the levels of every column, of which relations take some from the generator."""
    name = generator_name(task.spec, task.curator.is_private)
    logger.info("Fitting the %s generator to %d columns", name, len(task.types))
    has_events = task.curator.table.order is not None
    own = generator_task(task) if has_events else task
    fixed = {*rules.in_tables, *task.spec.reweight.names, *filter(None, [task.table.order])}
    checks = {text: node for text, node in rules.checks.items() if _is_on(task.table, node)}
    cells = discover_cells(own.curator, own.rows, own.rng, task.spec.structure)
    generator = fit_with_structure(generator_class(name).from_cells, cells, own, fixed, checks)
    return generator, ArrivalProcess.fit(task, generator, kept) if has_events else None, cells.codec


def _fit_histories(task: Task, rules: Rules, everyone: Curator) -> tuple["HistoryGenerator", Codec]:
    """With the codec of the columns that a person's rows share."""
    from synthgate.generators.linked.histories import HistoryGenerator

    codecs = []

    def fit_people(people: Task) -> Generator:
        generator, _, codec = _fit_generator(people, rules, 1.0)
        codecs.append(codec)
        return generator

    return HistoryGenerator.fit(task, everyone, rules.checks, fit_people), codecs[0]


def _reason(name: str, why: str, rules: Rules) -> str:
    tables = [allowed.rule for allowed in rules.allowed if name in allowed.columns]
    return f"{why}; it is drawn by the rule {tables[0]}" if tables else why


def _with_repairs(recipe: Recipe, table: Table, rng: np.random.Generator) -> Recipe:
    """Choose each rule's repair on synthetic rows, which costs no privacy."""
    rules = recipe.rules
    clauses = clauses_of(rules.checks)
    if not clauses:
        return recipe
    pilot = Sampler(replace(recipe, rules=Rules(recipe.types)), rng, _PILOT_ROWS).take(_PILOT_ROWS)
    fixed = {*recipe.placeholders, recipe.time_column or ""}
    targets = choose_repair_targets(clauses, pilot.frame, recipe.types, fixed)
    # A generator keeps to declared bounds and levels, but a derived value might not.
    derived = dict.fromkeys(name for names in targets.values() for name in names)
    checks = dict(rules.checks) | domain_checks(table, derived)
    return replace(recipe, rules=replace(rules, checks=checks), repair_targets=targets)
