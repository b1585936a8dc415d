"""A release's stored measurements under another policy, reading no real row and at no cost."""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from synthgate.artifacts.baseline import baseline_of
from synthgate.artifacts.kept_runs import KeptRuns
from synthgate.artifacts.manifest import Manifest
from synthgate.artifacts.rejudging import Judgement, Rejudging
from synthgate.artifacts.signing import signing_key
from synthgate.errors import InputError
from synthgate.gate.contracts.decision import assert_synth_contract
from synthgate.gate.contracts.own import results_used
from synthgate.gate.evidence import Evidence
from synthgate.gate.scopes import scopes_of
from synthgate.gate.waivers import waivers_of
from synthgate.ledger.ledger import Ledger
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.storage import PathLike, check_folder, scratch_folder
from synthgate.workflow.payment import Payment, budget_limits
from synthgate.workflow.publishing import keep_run, sign_of, write_folder
from synthgate.workflow.release import Release
from synthgate.workflow.spending import spend_at

_POLICY: dict[str, Any] = {
    "tolerances": True,
    "severity": True,
    "contracts": True,
    "time": {"J_max", "off_max", "skew_max", "tol_Tarr"},
}


def rejudge(
    folder: PathLike, output: PathLike, *, spec: SpecLike, home: PathLike | None = None
) -> Release:
    """Judge the measurements in `folder` by the policy in `spec`, and write the result to `output`.

    A pass signs the very rows that were measured, and says that its policy came afterwards.
    """
    check_folder(output, inputs=[folder], home=home)
    given, kept, ledger = load_spec(spec), KeptRuns(home), Ledger(home)
    run = kept.behind(Path(folder))
    old, before = run.manifest, load_spec(run.manifest.trace.spec)
    if not run.files:
        raise InputError(f"The run in {folder} stopped before it drew or measured any row.")
    spec = _with_policy(before, given)
    _require_measured(run.evidence, before, spec)
    first = old.rejudged.first if old.rejudged else _judgement(old, before)
    # The budget contracts are about the data set as it stands when the rows go out.
    standing = ledger.standing_of_run(first.trace)
    paid = old.privacy
    largest = standing.largest_epsilon(spec.privacy.delta, budget_limits(spec))
    spend = spend_at(standing, paid.unit, paid.epsilon, paid.delta, paid.rho, largest)
    evidence = replace(run.evidence, spend=spend)
    decision, key = assert_synth_contract(evidence, spec), signing_key(home)
    with scratch_folder() as scratch:
        restored = [kept.restore(each, Path(folder), scratch, key) for each in run.files]
        files = [file for file in restored if file]
        if decision and None in restored:
            lost = run.files[restored.index(None)].name
            what = "the rows that were measured are" if restored[0] is None else f"its {lost} is"
            raise InputError(
                f"The policy is met, but {what} not in {folder}, and {kept.folder} has no copy "
                "that this signing key opens: make a new release."
            )
        trace = secrets.token_hex(8)
        receipt, count = ledger.record_rejudging(first.trace, trace)
        rejudged = Rejudging(first, count, datetime.now(UTC).isoformat(timespec="seconds"))
        settings = spec.model_dump(mode="json", exclude_defaults=True)
        totals = asdict(spend) | {
            "runs_without_dp": standing.runs_without_dp,
            "accountant_parameters": standing.accountant_parameters,
            "cohorts": len(standing.cohorts),
        }
        changes = {
            "verdict": decision.verdict,
            "contracts": decision.contracts,
            "waivers": waivers_of(decision.contracts),
            "trace": old.trace.model_copy(update={"id": trace, "spec": settings}),
            "privacy": paid.model_validate(paid.model_dump() | totals),
            "sign": sign_of(decision, key),
            "baseline": baseline_of(old.metrics, old.timing, evidence, spec),
            "rejudged": rejudged,
        }
        manifest = old.model_copy(update=changes).with_given_names()
        entry = Payment(ledger, receipt, trace)
        with entry.accounting_for_errors():
            write_folder(Path(output), manifest, files, key)
        keep_run(manifest, evidence, run.files, files, key, home)
    entry.conclude(decision.result, Path(output))
    passed = standing.last_pass and standing.last_pass.folder
    return Release(
        Path(output),
        manifest,
        evidence,
        None,
        Path(passed) if passed else None,
        standing,
        home=home,
    )


def _judgement(manifest: Manifest, spec: Spec) -> Judgement:
    unmet = tuple(each.name for each in manifest.contracts if each.blocks)
    policy = spec.model_dump(mode="json", exclude_defaults=True, include=_POLICY)
    stated = {key: value for key, value in policy.items() if value}
    return Judgement(manifest.trace.id, manifest.verdict.result, unmet, stated)


def _with_policy(before: Spec, given: Spec) -> Spec:
    """The run's settings with the given policy. Any other that `given` states must be the run's."""
    stated = given.model_dump(mode="json", exclude_unset=True, exclude=_POLICY | {"version": True})
    if set(given.drop) <= set(before.drop):  # --drop may have added to them.
        stated.pop("drop", None)
    wanted, actual = given.model_dump(mode="json"), before.model_dump(mode="json")
    for place in _differences(stated, wanted, actual):
        raise InputError(
            f"The spec's `{place}` is not what the run had, and only [tolerances], [severity], "
            "[[contracts]] and the limits under [time] can change once the rows are measured: take "
            "it out, or make a new release."
        )
    # A column that had its own tolerance was measured apart, and must still be judged.
    tolerances = given.tolerances.model_dump(exclude_unset=True)
    for column, part in before.model_dump(exclude_none=True)["tolerances"]["columns"].items():
        own = tolerances.setdefault("columns", {}).setdefault(column, {})
        own |= {name: getattr(given.tolerances, name) for name in part if own.get(name) is None}
    limits = {name: getattr(given.time, name) for name in _POLICY["time"]}
    policy = {
        "tolerances": given.tolerances.model_validate(tolerances),
        "severity": given.severity,
        "contracts": given.contracts,
        "time": before.time.model_copy(update=limits),
    }
    return before.model_copy(update=policy)


def _differences(
    stated: Mapping[str, Any], wanted: Mapping[str, Any], actual: Mapping[str, Any]
) -> Iterator[str]:
    """The keys that are `stated` and differ. Tables in a list are compared with their defaults."""
    for key, value in stated.items():
        if isinstance(value, Mapping) and isinstance(other := actual.get(key) or {}, Mapping):
            yield from (f"{key}.{inner}" for inner in _differences(value, wanted[key], other))
        elif wanted[key] != actual.get(key):
            yield key


def _require_measured(evidence: Evidence, before: Spec, spec: Spec) -> None:
    def asked(policy: Spec) -> list[str]:
        return [*(scope.name for scope in scopes_of(policy)), *sorted(results_used(policy))]

    known = {*evidence.metrics, *evidence.disclosure, *evidence.skipped, *asked(before)}
    if missing := [name for name in asked(spec) if name not in known]:
        raise InputError(
            f"The run did not measure {', '.join(dict.fromkeys(missing))}, and measuring reads "
            f"real rows: judge only what it has ({', '.join(evidence.metrics)}), or release again."
        )
