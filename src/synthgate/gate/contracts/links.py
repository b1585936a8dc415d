"""Rows that belong together: their keys must hold, and their links be like the real ones."""

from collections.abc import Iterator
from dataclasses import replace

from synthgate.column_names import given_name
from synthgate.gate.advice import droppable, fit_or_rows, more_people
from synthgate.gate.contracts.builders import Clause
from synthgate.gate.evidence import Evidence
from synthgate.gate.series import NEXT_ROW
from synthgate.gate.verdict import Contract
from synthgate.gate.wording import fault_in_words
from synthgate.metrics.links import TITLES
from synthgate.spec import Spec
from synthgate.spec.policy import LINK_METRICS
from synthgate.uncertainty.estimate import Estimate


def link_contracts(evidence: Evidence, spec: Spec) -> Iterator[Contract]:
    if spec.tables:
        yield _keys(evidence)
    for name in LINK_METRICS if spec.has_links else [NEXT_ROW] * bool(spec.time.column):
        limit = getattr(spec.tolerances, name)
        clause = Clause("links", name, "fidelity", TITLES[name], f"{name} + U ≤ {limit:g}", limit)
        if name in evidence.skipped:
            yield clause.not_applicable(evidence.skipped[name])
            continue
        if not (spec.has_links or evidence.is_release or name in evidence.metrics):
            yield clause.not_applicable("it is not among the metrics measured")
            continue
        estimate = evidence.metrics.get(name) or Estimate.invalid("no result was given")
        among = len(evidence.metrics) * estimate.details.get("among", 1)
        contract = clause.measured(estimate, "", among=max(among, 1))
        if contract.is_unmet:
            step = fit_or_rows(_closer_fit(estimate, evidence, spec), contract, evidence, spec)
            contract = replace(contract, next_step=step)
        if contract.is_unmet and estimate.raw > limit and (fault := fault_in_words(estimate)):
            found = contract.evidence | {"fault": fault}
            contract = replace(contract, finding=f"{contract.finding} {fault}", evidence=found)
        yield contract


def _keys(evidence: Evidence) -> Contract:
    clause = Clause(
        "links", "keys", "contract", "Keys are unique, and every reference holds", "faults = 0", 0.0
    )
    if evidence.key_faults is None:
        return clause.settled("inconclusive", "Not measured.", evidence.circumstances.shortfall)
    return clause.asserted(
        not evidence.key_faults,
        " ".join(evidence.key_faults) or "No key is null or repeated, and no row is an orphan.",
        "Make the tables again with a generator that keeps their keys, or with keys of a wider "
        "type.",
    )


def _closer_fit(estimate: Estimate, evidence: Evidence, spec: Spec) -> str:
    if evidence.circumstances.generator == "foreign":
        kept = "the order of a series" if spec.time.column else "the ties between one person's rows"
        return f"Make the rows again with a generator that keeps {kept}."
    if spec.time.column:
        more = " or a larger ε" * evidence.is_private
        return (
            f"Leave some columns out with --drop, or use a longer series{more}, and leave --rows "
            'out. If the order does not matter, set next_row = "warn" under [severity].'
        )
    apart = (
        ""
        if spec.tables or spec.privacy.order
        else " To draw rows one by one, set `histories = false` under [generator]."
    )
    free = droppable(estimate.target, spec) if estimate.target else []
    dropping = f", or leave {given_name(free[0])} out with --drop" if free else ""
    return f"To come closer, {more_people(evidence)}{dropping}.{apart}"
