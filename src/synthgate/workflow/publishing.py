"""Writing down what a release found: its manifest, its report and, if it passed, its signature."""

import logging
import math
import platform
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from synthgate import __version__
from synthgate.artifacts.attestation import attest
from synthgate.artifacts.baseline import baseline_of, with_js
from synthgate.artifacts.dictionary import Dictionary
from synthgate.artifacts.findings import Timing, metrics_of
from synthgate.artifacts.kept_runs import DataFile, KeptRun, KeptRuns
from synthgate.artifacts.manifest import (
    ColumnRecord,
    DatasetRecord,
    Engine,
    Manifest,
    Privacy,
    Sign,
    Trace,
)
from synthgate.artifacts.report.page import render, render_for_recipient
from synthgate.artifacts.signing import key_id
from synthgate.data.measurement_units import conversion_log, unit_table
from synthgate.data.parsing import companions
from synthgate.disclosure.tolerances import WIDEST
from synthgate.errors import InputError
from synthgate.gate.contracts.decision import Decision
from synthgate.gate.contracts.privacy import privacy_contracts
from synthgate.gate.evidence import Evidence
from synthgate.io.registry import output_format
from synthgate.ledger.balance import ROW, BudgetBalance
from synthgate.spec import Spec
from synthgate.storage import PathLike, atomic_folder, writing_to
from synthgate.storage.home import (
    ATTESTATION_FILE,
    DICTIONARY_FILE,
    MANIFEST_FILE,
    MODEL_FILE,
    RECIPIENT_FILE,
    REPORT_FILE,
)
from synthgate.workflow.attempt import Attempt
from synthgate.workflow.candidate import Candidate
from synthgate.workflow.plan import ReleasePlan

log = logging.getLogger(__name__)

_LIBRARIES = ("numpy", "polars", "opendp")


def manifest_of(
    plan: ReleasePlan,
    attempt: Attempt,
    decision: Decision,
    standing: BudgetBalance,
    key: Ed25519PrivateKey,
    trace: Trace,
) -> Manifest:
    spec, evidence = plan.real.spec, attempt.evidence
    metrics, timing = metrics_of(with_js(evidence, spec)), Timing.of(plan.time_base)
    manifest = Manifest(
        verdict=decision.verdict,
        contracts=decision.contracts,
        metrics=metrics,
        against=evidence.against,
        population=metrics_of(evidence.population),
        analyses=evidence.analyses,
        disclosure=metrics_of(evidence.disclosure),
        timing=timing,
        panels=attempt.panels,
        trace=trace,
        dataset=_dataset(plan, attempt.candidate, standing.dataset),
        engine=_engine(plan, attempt.candidate),
        privacy=_privacy(plan, attempt, standing),
        sign=sign_of(decision, key),
        baseline=baseline_of(metrics, timing, evidence, spec),
    )
    return manifest.with_given_names()


def sign_of(decision: Decision, key: Ed25519PrivateKey) -> Sign:
    signed = decision.verdict.manifest_signed
    return Sign(signed=signed, key_id=key_id(key.public_key()) if signed else None)


def files_of(attempt: Attempt, spec: Spec, scratch: Path) -> list[Path]:
    """What only a pass lets out: the rows, their dictionary, and a private release's model."""
    candidate = attempt.candidate
    if candidate is None or candidate.file is None:
        return []
    model, files = candidate.model, [candidate.file, scratch / DICTIONARY_FILE]
    weights = spec.evaluation.weights or (model.weights if model else None)
    dictionary = Dictionary.of(candidate.sample, candidate.table, spec, weights)
    with writing_to(files[-1]):
        files[-1].write_text(dictionary.model_dump_json(indent=1), encoding="utf-8")
    if attempt.evidence.is_private and model and math.isfinite(model.provenance.epsilon):
        files.append(scratch / MODEL_FILE)
        model.save(files[-1])
    return files


def keep_run(
    manifest: Manifest,
    evidence: Evidence,
    listed: Sequence[DataFile],
    files: Sequence[Path],
    key: Ed25519PrivateKey,
    home: PathLike | None,
) -> None:
    """For `rejudge`. Files are kept only if their folder lacks them and a policy could pass."""
    widest = Spec().overridden("tolerances", disclosure=WIDEST)
    discloses = any(c.is_unmet and c.id == "P402-7" for c in privacy_contracts(evidence, widest))
    run = KeptRun(manifest=manifest, evidence=evidence, files=tuple(listed))
    try:
        KeptRuns(home).keep(run, () if manifest.verdict.passed or discloses else files, key)
    except InputError as error:
        log.warning("The run could not be kept in the data folder, for `rejudge`. %s", error)


def write_folder(
    folder: Path, manifest: Manifest, files: Sequence[Path], key: Ed25519PrivateKey
) -> None:
    # The signature arrives last, so a part of a release never verifies.
    with atomic_folder(folder, last=ATTESTATION_FILE) as draft:
        (draft / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
        (draft / REPORT_FILE).write_text(render(manifest), encoding="utf-8")
        if manifest.verdict.passed:
            for file in files:
                shutil.copyfile(file, draft / file.name)
            dictionary = Dictionary.model_validate_json((draft / DICTIONARY_FILE).read_bytes())
            has_model = (draft / MODEL_FILE).exists()
            page = render_for_recipient(manifest, dictionary, files[0].name, has_model=has_model)
            (draft / RECIPIENT_FILE).write_text(page, encoding="utf-8")
            predicate: dict[str, Any] = {
                "version": manifest.version,
                "verdict": "pass",
                "trace": manifest.trace.id,
            }
            if manifest.rejudged:
                predicate["rejudged"] = asdict(manifest.rejudged)
            envelope = attest(sorted(draft.iterdir()), predicate, key)
            (draft / ATTESTATION_FILE).write_text(envelope, encoding="utf-8")


def _dataset(plan: ReleasePlan, candidate: Candidate | None, name: str) -> DatasetRecord:
    spec = plan.real.spec
    pooled = candidate.model.generator.pooled if candidate and candidate.model else {}
    coded = companions(candidate.table.types) if candidate else {}
    # A companion is null only where its column's cell is empty, and it holds the pooled words.
    holder = {column: companion for companion, column in coded.items()}
    pooled = {coded.get(column, column): share for column, share in pooled.items()}
    hidden = candidate.model.generator.hidden if candidate and candidate.model else {}
    hidden = {coded.get(column, column): share for column, share in hidden.items()}
    fresh = candidate.table.placeholders if candidate else {}
    columns = [
        ColumnRecord(
            name=column,
            type=stored.kind if stored else None,
            not_modelled=fresh[column].reason if column in fresh else None,
            is_empty=candidate is not None
            and candidate.sample[holder.get(column, column)].null_count()
            == candidate.sample.height,
            pooled=round(pooled[column], 3) if column in pooled else None,
            hidden=hidden.get(column),
        )
        for column, stored in (candidate.table.types if candidate else plan.real.types).items()
        if column not in coded
    ]
    return DatasetRecord(
        name=name,
        rows=candidate.rows if candidate else 0,
        columns=columns,
        dropped=list(spec.drop),
        units=unit_table(spec.columns),
        conversions=[] if plan.synthetic is None else conversion_log(spec.columns),
        formula_escape=output_format(candidate.file).formula_escape
        if candidate and candidate.file
        else None,
    )


def _engine(plan: ReleasePlan, candidate: Candidate | None) -> Engine:
    seed = plan.real.seed
    versions = {"synthgate": __version__, "python": platform.python_version()}
    versions |= {library: version(library) for library in _LIBRARIES}
    if candidate is None or candidate.model is None:
        generator = "external" if candidate else None
        return Engine(generator=generator, seeds={"resample": seed}, versions=versions)
    model, weights = candidate.model, candidate.weights
    return Engine(
        generator=model.generator.method,
        theta_ref=model.theta_ref,
        objective=model.objective,
        structure=model.findings,
        repairs=candidate.counts.repairs,
        rejections=candidate.counts.rejections,
        n_eff_weights=weights.n_eff_weights if weights else None,
        W_norm=weights.W_norm if weights else None,
        seeds={"fit": model.seed, "sample": seed, "resample": seed},
        versions=versions,
    )


def _privacy(plan: ReleasePlan, attempt: Attempt, standing: BudgetBalance) -> Privacy:
    evidence = attempt.evidence
    assert evidence.spend is not None
    budget, spend = plan.real.budget, asdict(evidence.spend)
    inherited = plan.model.provenance.events if plan.model and attempt.candidate else ()
    return Privacy(
        **spend,
        unit=plan.real.spec.privacy.unit or ROW,
        max_rows=plan.real.max_rows,
        accountant_parameters=standing.accountant_parameters,
        cohort=standing.cohort,
        cohorts=len(standing.cohorts),
        runs_without_dp=standing.runs_without_dp,
        composition=budget.composition,
        events=[*inherited, *budget.training.events, *budget.holdout.events],
    )
