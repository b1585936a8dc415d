"""Judging every contract (I40-206)."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

from synthgate.errors import InputError, suggestion
from synthgate.gate.contracts.analyses import analysis_contracts
from synthgate.gate.contracts.dimensions import dimension_contracts
from synthgate.gate.contracts.fidelity import fidelity_contracts
from synthgate.gate.contracts.links import link_contracts
from synthgate.gate.contracts.method import method_contracts
from synthgate.gate.contracts.own import FREE_IDS, own_contracts
from synthgate.gate.contracts.privacy import privacy_contracts
from synthgate.gate.contracts.timing import timing_contracts
from synthgate.gate.contracts.weights import weight_contracts
from synthgate.gate.evidence import Evidence
from synthgate.gate.exact import exact_results
from synthgate.gate.scopes import scopes_of, severity_of
from synthgate.gate.verdict import Contract, Outcome, Verdict
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.timing.time_base import time_base
from synthgate.uncertainty.estimate import Estimate

_FAMILIES = (
    fidelity_contracts,
    link_contracts,
    analysis_contracts,
    weight_contracts,
    privacy_contracts,
    timing_contracts,
    dimension_contracts,
    method_contracts,
)


@runtime_checkable
class HasEvidence(Protocol):
    @property
    def evidence(self) -> Evidence: ...


@dataclass(frozen=True)
class Decision:
    """True only if every blocking contract passed."""

    verdict: Verdict
    contracts: tuple[Contract, ...]

    @property
    def result(self) -> Outcome:
        return self.verdict.result

    def __bool__(self) -> bool:
        return self.result == "pass"

    def __getitem__(self, name: str) -> Contract:
        return {contract.name: contract for contract in self.contracts}[name]


def assert_synth_contract(
    report: Evidence | HasEvidence | Mapping[str, Estimate], rules: SpecLike = None
) -> Decision:
    """Judge a release, an evaluation or the result of `measure_fidelity` by a spec's policy."""
    spec = load_spec(rules)
    evidence = _as_evidence(report, spec)
    contracts = [contract for family in _FAMILIES for contract in family(evidence, spec)]
    contracts += own_contracts(evidence, spec)
    _check_names(contracts, spec)
    rated = tuple(replace(c, severity=severity_of(spec, c.id, c.name)) for c in contracts)
    _refuse_waived_privacy(rated)
    return Decision(Verdict.of(rated, can_sign=evidence.is_release), rated)


def check_policy(spec: Spec) -> None:
    """Refuse a policy that could not be judged, before any work is done for it."""
    assert_synth_contract(Evidence({}), spec)


def _as_evidence(report: object, spec: Spec) -> Evidence:
    if isinstance(report, HasEvidence):
        return report.evidence
    if isinstance(report, Evidence):
        return report
    if not (isinstance(report, Mapping) and all(isinstance(e, Estimate) for e in report.values())):
        raise InputError(
            "The report must be a release, an evaluation or a mapping of metric names to Estimates."
        )
    results = exact_results(report, scopes_of(spec), spec)
    return Evidence(results.estimates, results.skipped, time_base=time_base(spec))


def _check_names(contracts: list[Contract], spec: Spec) -> None:
    known = {label for contract in contracts for label in (contract.id, contract.name)}
    for label in spec.severity.keys() - known:
        raise InputError(f"[severity] names no contract {label!r}.{suggestion(label, known)}")
    for own in spec.contracts:
        label = own.id.strip().casefold()
        alike = sum(label in (c.id.strip().casefold(), c.name.casefold()) for c in contracts)
        if alike > 1 + (label in FREE_IDS):
            raise InputError(f"Two contracts are called {own.id!r}: give yours another id.")


def _refuse_waived_privacy(contracts: Iterable[Contract]) -> None:
    for contract in contracts:
        if contract.group == "privacy" and contract.severity != "block":
            raise InputError(
                f"[severity] sets {contract.name} ({contract.id}) to {contract.severity}, but "
                "privacy cannot be waived: take that line out of the spec."
            )
