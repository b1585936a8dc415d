"""The checks before a spend, for each of several tables and for histories."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from synthgate.data.dataset import LINK
from synthgate.data.types import Types
from synthgate.discovery.roles.name_hints import hint_of
from synthgate.discovery.roles.person_keys import StoredColumn
from synthgate.errors import InputError
from synthgate.model.related import meets
from synthgate.model.related_fitting import model_shares
from synthgate.privacy.budget import SHARES
from synthgate.privacy.linking import key_numbers
from synthgate.privacy.units import Coins
from synthgate.spec import Spec
from synthgate.spec.document import heading
from synthgate.workflow.checks.analyses import require_answerable_by_person
from synthgate.workflow.checks.proposed import ProposedRun
from synthgate.workflow.checks.run import Preview, check_run, preview_run
from synthgate.workflow.real_table import RealTable
from synthgate.workflow.related.tables import RelatedTables, require_few_enough_rows

_PEOPLE_AT_EPSILON_1 = 300
"""With fewer than this over ε, not even a level that everyone has stands out from the noise."""


def check_all(real: RealTable, run: ProposedRun) -> Types | None:
    """`check_run` for any kind of real data."""
    if not real.spec.has_links:
        return check_run(run)
    if problem := _too_few_people(real, run):
        raise InputError(problem)
    if real.related is None:
        with _reworded(real, ""):
            types = check_run(run)
        require_few_enough_rows(real.curator.open())
        _require_order(real.spec.privacy.order, run.types, real.spec)
        require_answerable_by_person(real, run, {"": run})
        return types
    layout = real.related.layout
    if not (real.related.width(real.spec) or any(layout.tables[n].lookups for n in layout.private)):
        raise InputError("The private tables have nothing but keys, so there is nothing to learn.")
    found, runs = {}, _runs(real, run)
    for name, own in runs.items():
        _require_identifier(real.related, name, real.spec)
        with _reworded(real, name):
            found[name] = own.types if own.real.names else {}
            if own.real.names:
                check_run(own)
            _require_order(layout.tables[name].order, found[name], own.spec)
    _check_rules(real, found)
    require_answerable_by_person(real, run, runs)
    return None


def _too_few_people(real: RealTable, run: ProposedRun) -> str | None:
    if not (real.spec.has_links and run.is_private):
        return None
    people, least = run.real_rows, _PEOPLE_AT_EPSILON_1 / real.budget.epsilon
    if not 0 < people < least:
        return None
    whom = f"values of {real.unit!r}"
    instead = "pass --unit row and no --order, which protects and draws the rows one by one"
    if real.related:
        root = real.related.layout.root
        whom = f"rows of {root}"
        instead = (
            f"set `public = true` under {heading(root)}, and take out the `key` and `order` of a "
            "table that then has no private parent"
        )
    return (
        f"There are too few people for differential privacy: each of the {people:,} {whom} is "
        f"protected with all their rows, and at ε = {real.budget.epsilon:g} nothing can be learnt "
        f"from under about {math.ceil(least):,}. If they are not people and may be known, "
        f"{instead}. Or use --no-dp, which keeps their histories and gives no guarantee."
    )


def _require_identifier(related: RelatedTables, name: str, spec: Spec) -> None:
    """A key is kept unique by making up one of its columns, which would ruin a day or a year."""
    links = related.layout.tables[name]
    column = links.fresh_key
    if column is None or spec.column(column, name).placeholder or hint_of(column).kind:
        return
    cells = related.sources[name].partitions[0]()[column]
    if not links.key[1:] and StoredColumn(cells).may_be_key():
        return
    remedies = ["take the `key` out, which keeps its values but not that each occurs once"]
    remedies *= not related.layout.children_of(name)
    remedies += [
        f"take `public` off {key.table}, which keeps each of its rows' values once"
        for key in links.lookups
        if {*key.columns} < {*links.key} and not (links.parent or links.lookups[1:])
    ]
    remedies += [
        f"if {other!r} is an identifier, put it last in the `key` and in each reference to it"
        for other in [c for c in links.key if c not in (column, *links.linking)][:1]
    ]
    remedies.append(
        f'if {column!r} only numbers the rows, set placeholder = "identifier" under '
        f"{heading(name, 'columns', column)}"
    )
    raise InputError(
        f"The key of {name} would be kept unique by making up its {column!r}, which does not look "
        f"like an identifier, and so would be lost. In the spec, {'; or '.join(remedies)}."
    )


def require_other_people(real: RealTable, holdout: RelatedTables) -> None:
    assert real.related is not None
    root, coins = real.related.layout.root, Coins.secret()
    key = real.related.layout.tables[root].key
    ours, theirs = (
        (
            np.concatenate(
                each.sources[root].summarise(
                    lambda frame: [key_numbers(frame, key, coins).drop_nulls().to_numpy()]
                )
            )
            for each in (real.related, holdout)
        )
        if key
        else (np.empty(0), np.empty(0))
    )
    if shared := len(np.intersect1d(ours, theirs)):
        raise InputError(
            f"{shared:,} keys of {root} are in both REAL and --holdout: split the tables by person."
        )


def preview_all(real: RealTable, run: ProposedRun) -> dict[str, Preview]:
    """By table. The first also has the problems of the whole."""
    runs = {"": run} if real.related is None else _runs(real, run)
    previews = {}
    for name, own in runs.items():
        if own.real.names:
            with _reworded(real, name):
                found = preview_run(own)
            problems = [_for_table(real, name, each) for each in found.problems]
            previews[name] = replace(found, problems=problems)
    if problem := _too_few_people(real, run):
        return {
            name: replace(each, problems=[problem] * (not place))
            for place, (name, each) in enumerate(previews.items())
        }
    return previews


def _runs(real: RealTable, run: ProposedRun) -> dict[str, ProposedRun]:
    related, runs = real.related, {}
    assert related is not None
    layout = related.layout
    shares = model_shares(
        layout, {name: len(related.own(name, real.spec)) for name in layout.private}
    )
    for name, plan in related.plans(real.spec).items():
        rows = real.curator.on(name).reshaped(
            lambda frame: frame.drop(n for n in frame.columns if n.startswith(LINK))
        )
        rho = run.account.rho * (1 - sum(SHARES.kept_back(real.spec)))
        account = replace(
            run.account, rho=rho * shares[name], delta=run.account.delta * shares[name]
        )
        runs[name] = ProposedRun(
            related.sources[name].select(related.own(name, real.spec)),
            real.counted(rows),
            plan.spec.model_copy(
                update={"rules": plan.spec.rules.model_copy(update={"unique": ()})}
            )
            if layout.tables[name].parent
            else plan.spec,
            account,
            training_share=run.training_share,
            draws=run.draws,
            rows=run.rows if name == layout.root else None,
            seed=run.seed,
            tie_noise=run.tie_noise,
        )
    return runs


@contextmanager
def _reworded(real: RealTable, table: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(_for_table(real, table, str(error))) from error


def _for_table(real: RealTable, table: str, message: str) -> str:
    """A check's message, which was worded for one table with one row for each person."""
    if real.spec.has_links and real.budget.has_noise:
        message = re.sub(r"(too few|use more|has the [\d,]+) rows", r"\1 people", message)
    if not table:
        return message
    if "has column names but no rows" in message:
        message += f" Take {heading(table)} out of the spec."
    own = f"{heading(table)[:-1]}."
    message = re.sub(r"\[(?=columns\.|rules\]|input\])", lambda _: own, message)
    people = "Add a table with one row for each, and reference it; or pass --unit row"
    message = re.sub("Pass --unit .*--unit row", people, message)
    return f"In the table {table}: {message}"


def _require_order(column: str | None, types: Types, spec: Spec) -> None:
    if column is None:
        return
    if spec.column(column).placeholder:
        raise InputError(
            f"The order {column!r} cannot be a placeholder: its values must be learnt."
        )
    if types[column].kind == "text" and not spec.column(column).levels:
        raise InputError(
            f"The order {column!r} is text, which has no order of its own: in the spec, declare "
            "its `levels` from first to last, or its `type` and `format` if it is a date."
        )


def _check_rules(real: RealTable, types: dict[str, Types]) -> None:
    """On tables with no rows, which shows up a rule that compares unlike things."""
    assert real.related is not None
    dtypes = {name: {n: each.dtype for n, each in own.items()} for name, own in types.items()}
    flats = real.related.joiner.blank(dtypes)
    for name, plan in real.related.plans(real.spec).items():
        for text in plan.checks:
            meets(real.related.layout, name, flats[name].frame, types[name], text)
