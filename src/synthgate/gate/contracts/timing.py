"""C40-203, C40-204 and C40E-4: the clock and the arrival time."""

from collections.abc import Iterator
from dataclasses import replace

from synthgate.gate.contracts.builders import Clause
from synthgate.gate.digits import beside
from synthgate.gate.evidence import Evidence
from synthgate.gate.scopes import scopes_of
from synthgate.gate.verdict import Contract
from synthgate.spec import Spec
from synthgate.uncertainty.estimate import Estimate

_REVIEW_PATH = (
    "Review the path and the medium under [time.path]: the two forms differ where c_ref varies "
    "along it. Split the path there, or sample it more finely; or state tol_Tarr under [time]."
)
_REVIEW_CLOCK = "Synchronise the clock, mend any step or outliers, and record the pairs again."
_SHARE_OF_ARRIVAL = 1e-3
"""Without a declared tol_Tarr, the two forms must agree to three digits. Policy, not tuned."""
_CLOCK_LIMITS = (
    ("J", "J_max", "Clock jitter"),
    ("offset", "off_max", "Clock offset"),
    ("skew", "skew_max", "Clock skew"),
)


def timing_contracts(evidence: Evidence, spec: Spec) -> Iterator[Contract]:
    base = evidence.time_base
    arrival, clock = (base.arrival, base.clock) if base else (None, None)
    default = float(f"{_SHARE_OF_ARRIVAL * arrival.form2.value:.3g}") if arrival else None
    tolerance = default if spec.time.tol_Tarr is None else spec.time.tol_Tarr
    expression = "delta_form ≤ tol_Tarr"
    clause = Clause(
        "C40-203", "delta_form", "contract", "Arrival forms agree", expression, tolerance
    )
    forms = _limited(clause, arrival.delta_form if arrival else None, "path", _REVIEW_PATH)
    yield replace(forms, evidence=forms.evidence | {"default": default}) if arrival else forms
    for name, key, title in _CLOCK_LIMITS:
        clause = Clause(
            "C40-204", name, "contract", title, f"|{name}| ≤ {key}", getattr(spec.time, key)
        )
        yield _limited(clause, getattr(clock, name, None), key, _REVIEW_CLOCK)
    yield _arrival_in_budget(evidence, spec, tolerance)


def _limited(clause: Clause, estimate: Estimate | None, key: str, remedy: str) -> Contract:
    if clause.tolerance is None:
        return clause.not_applicable(f"no {key} is declared under [time]")
    found = estimate or Estimate.invalid("no time base was given")
    low, high = found.interval
    magnitude = (max(low, -high, 0.0), max(-low, high))
    return clause.measured(replace(found, interval=magnitude), remedy)


def _arrival_in_budget(evidence: Evidence, spec: Spec, limit: float | None) -> Contract:
    base = evidence.time_base
    expression = "delta_form ≤ tol_Tarr, and it is counted in u_align"
    clause = Clause(
        "C40E-4", "u_align", "contract", "Arrival time is in the budget", expression, limit
    )
    if base is None or base.delta_form is None or limit is None:
        return clause.not_applicable("no path is declared under [time]")
    gated = {scope.name for scope in scopes_of(spec) if scope.is_gated}
    uncounted = [
        name
        for name, estimate in evidence.metrics.items()
        if name in gated and estimate.problem is None and estimate.err_budget.align.value is None
    ]
    delta_form = beside(base.delta_form, limit)
    finding = f"delta_form = {delta_form} s gives u(T_arr) = {base.u_T_arr:.3g} s."
    if uncounted:
        finding += f" It is missing from the budget of {', '.join(uncounted)}."
    holds = not uncounted and base.delta_form <= limit
    remedy = "Declare the column that the path times as time.column." if uncounted else _REVIEW_PATH
    return clause.asserted(holds, finding, remedy, delta_form=base.delta_form, u_T_arr=base.u_T_arr)
