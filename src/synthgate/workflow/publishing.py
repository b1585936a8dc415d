"""Writing down what a release found: its manifest, its report and, if it passed, its signature."""

import platform
import shutil
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from synthgate import __version__
from synthgate.artifacts.attestation import attest
from synthgate.artifacts.findings import Timing, metrics_of
from synthgate.artifacts.folder import ATTESTATION_FILE, MANIFEST_FILE, REPORT_FILE, new_folder
from synthgate.artifacts.manifest import Column, Dataset, Engine, Manifest, Privacy, Sign, Trace
from synthgate.artifacts.report.page import render
from synthgate.artifacts.signing import key_id
from synthgate.data.codes import companions
from synthgate.data.measurement_units import conversion_log, unit_table
from synthgate.gate.contracts.decision import Decision
from synthgate.gate.evidence import Evidence
from synthgate.io.writing import formula_escape
from synthgate.ledger.balance import BudgetBalance
from synthgate.workflow.attempt import Attempt
from synthgate.workflow.candidate import Candidate
from synthgate.workflow.plan import ReleasePlan

_LIBRARIES = ("numpy", "polars", "opendp")


def manifest_of(
    order: ReleasePlan,
    trial: Attempt,
    evidence: Evidence,
    decision: Decision,
    standing: BudgetBalance,
    key: Ed25519PrivateKey,
    trace: Trace,
) -> Manifest:
    signed = decision.verdict.manifest_signed
    return Manifest(
        verdict=decision.verdict,
        contracts=decision.contracts,
        metrics=metrics_of(evidence.metrics),
        disclosure=metrics_of(evidence.disclosure),
        timing=Timing.of(order.time_base),
        panels=trial.measurements.panels,
        trace=trace,
        dataset=_dataset(order, trial.candidate, standing.dataset),
        engine=_engine(order, trial.candidate),
        privacy=_privacy(order, trial, evidence, standing),
        sign=Sign(signed=signed, key_id=key_id(key.public_key()) if signed else None),
    )


def write_folder(
    folder: Path, manifest: Manifest, candidate: Candidate | None, key: Ed25519PrivateKey
) -> None:
    with new_folder(folder) as draft:
        (draft / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
        (draft / REPORT_FILE).write_text(render(manifest), encoding="utf-8")
        if manifest.verdict.passed:
            assert candidate is not None
            shutil.copyfile(candidate.file, draft / candidate.file.name)
            predicate = {"version": manifest.version, "verdict": "pass", "trace": manifest.trace.id}
            envelope = attest(sorted(draft.iterdir()), predicate, key)
            (draft / ATTESTATION_FILE).write_text(envelope, encoding="utf-8")


def _dataset(order: ReleasePlan, candidate: Candidate | None, name: str) -> Dataset:
    spec = order.intake.spec
    pooled = candidate.model.pooled if candidate and candidate.model else {}
    coded = companions(candidate.types) if candidate else {}
    # A companion is null only where its column's cell is empty, and it holds the pooled words.
    holder = {column: companion for companion, column in coded.items()}
    pooled = {coded.get(column, column): share for column, share in pooled.items()}
    hidden = candidate.model.generator.hidden if candidate and candidate.model else {}
    hidden = {coded.get(column, column): share for column, share in hidden.items()}
    columns = [
        Column(
            name=column,
            type=stored.kind if stored else None,
            not_modelled=candidate.not_modelled.get(column) if candidate else None,
            is_empty=candidate is not None
            and candidate.sample[holder.get(column, column)].null_count()
            == candidate.sample.height,
            pooled=round(pooled[column], 3) if column in pooled else None,
            hidden=hidden.get(column),
        )
        for column, stored in (candidate.types if candidate else order.intake.types).items()
        if column not in coded
    ]
    return Dataset(
        name=name,
        rows=candidate.rows if candidate else 0,
        columns=columns,
        dropped=list(spec.drop),
        units=unit_table(spec.columns),
        conversions=[] if order.synthetic is None else conversion_log(spec.columns),
        formula_escape=formula_escape(candidate.file) if candidate else None,
    )


def _engine(order: ReleasePlan, candidate: Candidate | None) -> Engine:
    seed = order.intake.seed
    versions = {"synthgate": __version__, "python": platform.python_version()}
    versions |= {library: version(library) for library in _LIBRARIES}
    if candidate is None or candidate.model is None:
        generator = "external" if candidate else None
        return Engine(generator=generator, seeds={"resample": seed}, versions=versions)
    model, weights = candidate.model, candidate.weights
    return Engine(
        generator=model.generator.name,
        theta_ref=model.theta_ref,
        objective=model.objective,
        repairs=candidate.counts.repairs,
        rejections=candidate.counts.rejections,
        n_eff_weights=weights.n_eff_weights if weights else None,
        W_norm=weights.W_norm if weights else None,
        seeds={"fit": model.seed, "sample": seed, "resample": seed},
        versions=versions,
    )


def _privacy(
    order: ReleasePlan, trial: Attempt, evidence: Evidence, standing: BudgetBalance
) -> Privacy:
    assert evidence.spend is not None
    budget, spend = order.budget, asdict(evidence.spend)
    inherited = order.model.provenance.events if order.model and trial.candidate else ()
    return Privacy(
        **spend,
        unit=order.unit,
        max_rows=order.intake.max_rows,
        runs_without_dp=standing.runs_without_dp,
        composition=budget.composition,
        events=[*inherited, *budget.training.events, *budget.holdout.events],
    )
