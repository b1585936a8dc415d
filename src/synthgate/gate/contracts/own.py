"""The user's own contracts: conditions on named results, in the language of rules."""

from collections.abc import Iterator
from itertools import product

from synthgate.disclosure.tolerances import TOLERANCES
from synthgate.errors import InputError
from synthgate.expressions.evaluation import judge
from synthgate.expressions.syntax import Constant, columns_of, parse, walk
from synthgate.gate.contracts.builders import Clause
from synthgate.gate.digits import beside, span
from synthgate.gate.evidence import Evidence
from synthgate.gate.scopes import COUNT_COVERAGE, EXACT_METRICS, scopes_of
from synthgate.gate.verdict import Contract, Result
from synthgate.spec import Spec
from synthgate.spec.policy import GATED_METRICS, LINK_METRICS, OwnContract
from synthgate.uncertainty.estimate import UNDERSTATED, Estimates

_PROPERTIES = ("lower", "upper", "value", "raw", "u", "U", "n_eff")
_SPEND = ("epsilon", "delta", "eps_total", "delta_total")
_TIME = ("offset", "skew", "J", "delta_form")
_MAX_INTERVALS = 5
FREE_IDS = ("impossible", "ties")
"""Contracts that a spec of version 1 could not know of, and whose names its own may have."""

Values = dict[str, float | None]


def own_contracts(evidence: Evidence, spec: Spec) -> Iterator[Contract]:
    """A bare metric stands for its whole interval: the condition must hold all across it."""
    estimates = {
        name: each
        for name, each in {**evidence.metrics, **evidence.disclosure}.items()
        if each.problem is None and UNDERSTATED not in each.details
    }
    values = _values(evidence, estimates)
    for own in spec.contracts:
        used = {name: values.get(name) for name in names_used(own, spec)}
        spans = {
            name: (estimates[name].interval[0], estimates[name].value, estimates[name].interval[1])
            for name in used
            if name in estimates
        }
        outcomes = {
            judge(own.expression, used | dict(zip(spans, corner, strict=True)))
            for corner in product(*spans.values())
        }
        result: Result = "inconclusive"
        if outcomes in ({True}, {False}):
            result = "pass" if outcomes == {True} else "fail"
        limits = _numbers_in(own.expression, used)
        shown = ", ".join(_shown(name, used[name], spans.get(name), limits) for name in used)
        name = f"own {own.id}" if own.id.strip().casefold() in FREE_IDS else own.id
        clause = Clause(own.id, name, "contract", own.id, own.expression)
        yield clause.settled(result, f"{shown or own.expression}.", own.next_step)


def names_used(own: OwnContract, spec: Spec) -> list[str]:
    """Raises InputError if the expression does not parse, or names no known result."""
    metrics = _metric_names(spec)
    dotted = [f"{metric}.{each}" for metric in metrics for each in _PROPERTIES]
    used = columns_of(parse(own.expression, [*metrics, *dotted, *_SPEND, *_TIME]))
    if sum(name in metrics for name in used) > _MAX_INTERVALS:
        raise InputError(
            f"The contract {own.id!r} names over {_MAX_INTERVALS} whole intervals: split it, or "
            "name their ends, as in tv.upper."
        )
    return used


def results_used(spec: Spec) -> set[str]:
    """The metrics, scopes and disclosure tests that the spec's own contracts name."""
    used = {name for own in spec.contracts for name in names_used(own, spec)}
    return {each for name in used for each in (name, name.rpartition(".")[0])} & _metric_names(spec)


def metrics_used(spec: Spec) -> set[str]:
    """The metrics that the spec's own contracts need measured."""
    return results_used(spec) & {*GATED_METRICS, COUNT_COVERAGE, *EXACT_METRICS}


def _metric_names(spec: Spec) -> set[str]:
    names = {*(scope.name for scope in scopes_of(spec)), COUNT_COVERAGE, *EXACT_METRICS}
    return {*names, *TOLERANCES, *LINK_METRICS * spec.has_links}


def _values(evidence: Evidence, estimates: Estimates) -> Values:
    values: Values = {name: getattr(evidence.spend, name, None) for name in _SPEND}
    values |= {name: getattr(evidence.time_base, name, None) for name in _TIME}
    for name, each in estimates.items():
        numbers = (*each.interval, each.value, each.raw, each.u, each.U, each.n_eff)
        values |= {f"{name}.{key}": x for key, x in zip(_PROPERTIES, numbers, strict=True)}
    return values


def _numbers_in(expression: str, used: Values) -> list[float]:
    """What a result may be compared with: the constants, and the other results."""
    constants = (node.value for node in walk(parse(expression, used)) if isinstance(node, Constant))
    return [each for each in (*constants, *used.values()) if isinstance(each, int | float)]


def _shown(
    name: str, value: float | None, ends: tuple[float, ...] | None, limits: list[float]
) -> str:
    if ends is not None:
        return f"{name} is {span((ends[0], ends[-1]), *limits)}"
    if value is None:
        return f"{name} was not measured"
    others = list(limits)
    others.remove(value)
    return f"{name} is {beside(value, *others)}"
