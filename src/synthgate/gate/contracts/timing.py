"""C40-203, C40-204 and C40E-4: the clock and the arrival time."""

import math
from collections.abc import Iterator
from dataclasses import replace

from synthgate.gate.contracts.builders import Clause
from synthgate.gate.evidence import Evidence
from synthgate.gate.verdict import Contract
from synthgate.spec import Spec
from synthgate.timing.time_base import TimeBase
from synthgate.uncertainty.estimate import Estimate

_REVIEW_PATH = (
    "Review the path and the medium under [time.path]: the two forms differ where c_ref varies "
    "along it. Split the path there, or sample it more finely."
)
_REVIEW_CLOCK = "Synchronise the clock, mend any step or outliers, and record the pairs again."
_CLOCK_LIMITS = (
    ("J", "J_max", "Clock jitter"),
    ("offset", "off_max", "Clock offset"),
    ("skew", "skew_max", "Clock skew"),
)


def timing_contracts(evidence: Evidence, spec: Spec) -> Iterator[Contract]:
    base = evidence.time_base
    arrival, clock = (base.arrival, base.clock) if base else (None, None)
    tolerance = spec.time.tol_Tarr
    expression = "delta_form ≤ tol_Tarr"
    clause = Clause(
        "C40-203", "delta_form", "contract", "Arrival forms agree", expression, tolerance
    )
    yield _limited(clause, arrival.delta_form if arrival else None, "tol_Tarr", _REVIEW_PATH)
    for name, key, title in _CLOCK_LIMITS:
        clause = Clause(
            "C40-204", name, "contract", title, f"|{name}| ≤ {key}", getattr(spec.time, key)
        )
        yield _limited(clause, getattr(clock, name, None), key, _REVIEW_CLOCK)
    yield _arrival_in_budget(base, evidence, tolerance)


def _limited(clause: Clause, estimate: Estimate | None, key: str, remedy: str) -> Contract:
    if clause.tolerance is None:
        return clause.not_applicable(f"no {key} is declared under [time]")
    found = estimate or Estimate.invalid("no time base was given")
    low, high = found.interval
    magnitude = (max(low, -high, 0.0), max(-low, high))
    return clause.measured(replace(found, interval=magnitude), remedy)


def _arrival_in_budget(base: TimeBase | None, evidence: Evidence, limit: float | None) -> Contract:
    expression = "delta_form ≤ tol_Tarr, and it is counted in u_align"
    clause = Clause(
        "C40E-4", "u_align", "contract", "Arrival time is in the budget", expression, limit
    )
    if base is None or base.delta_form is None:
        return clause.not_applicable("no path is declared under [time]")
    uncounted = [
        name
        for name, estimate in evidence.metrics.items()
        if estimate.problem is None and estimate.err_budget.align.value is None
    ]
    finding = f"delta_form = {base.delta_form:.3g} s gives u(T_arr) = {base.u_T_arr:.3g} s."
    if uncounted:
        finding += f" It is missing from the budget of {', '.join(uncounted)}."
    holds = not uncounted and base.delta_form <= (math.inf if limit is None else limit)
    remedy = "Declare the column that the path times as time.column." if uncounted else _REVIEW_PATH
    return clause.asserted(holds, finding, remedy, delta_form=base.delta_form, u_T_arr=base.u_T_arr)
