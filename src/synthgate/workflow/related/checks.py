"""The checks before a spend, for each of several tables and for histories."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from synthgate.data.dataset import LINK
from synthgate.data.types import Types
from synthgate.errors import InputError
from synthgate.model.related import meets
from synthgate.model.related_fitting import model_shares
from synthgate.privacy.budget import SHARES
from synthgate.privacy.linking import key_numbers
from synthgate.privacy.units import Coins
from synthgate.spec import Spec
from synthgate.workflow.checks.analyses import require_answerable_by_person
from synthgate.workflow.checks.proposed import ProposedRun
from synthgate.workflow.checks.run import Preview, check_run, preview_run
from synthgate.workflow.real_table import RealTable
from synthgate.workflow.related.tables import RelatedTables, require_few_enough_rows


def check_all(real: RealTable, run: ProposedRun) -> Types | None:
    """`check_run` for any kind of real data."""
    if real.related is None:
        types = check_run(run)
        if real.spec.keeps_histories:
            require_few_enough_rows(real.curator.open())
            _require_order(real.spec.privacy.order, run.types, real.spec)
            require_answerable_by_person(real, run, {"": run})
        return types
    found, runs = {}, _runs(real, run)
    for name, own in runs.items():
        with _naming(name):
            found[name] = own.types if own.real.names else {}
            if own.real.names:
                check_run(own)
            _require_order(real.related.layout.tables[name].order, found[name], own.spec)
    _check_rules(real, found)
    require_answerable_by_person(real, run, runs)
    return None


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
            with _naming(name):
                previews[name] = preview_run(own)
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
def _naming(table: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not table:
            raise
        text = str(error).replace("[columns.", f"[tables.{table}.columns.")
        raise InputError(f"In the table {table}: {text}") from error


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
            "its "
            "`levels` from first to last, or its `type` and `format` if it is a date."
        )


def _check_rules(real: RealTable, types: dict[str, Types]) -> None:
    """On tables with no rows, which shows up a rule that compares unlike things."""
    assert real.related is not None
    dtypes = {name: {n: each.dtype for n, each in own.items()} for name, own in types.items()}
    flats = real.related.joiner.blank(dtypes)
    for name, plan in real.related.plans(real.spec).items():
        for text in plan.checks:
            meets(real.related.layout, name, flats[name].frame, types[name], text)
