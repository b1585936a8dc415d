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
from synthgate.artifacts.attestation import attest, files_in
from synthgate.artifacts.baseline import baseline_of, with_js
from synthgate.artifacts.dictionary import Dictionary, Excerpt
from synthgate.artifacts.findings import Timing, metrics_of
from synthgate.artifacts.kept_runs import DataFile, KeptRun, KeptRuns
from synthgate.artifacts.manifest import (
    ColumnRecord,
    DatasetRecord,
    Engine,
    Manifest,
    Privacy,
    Sign,
    TableRecord,
    Trace,
)
from synthgate.artifacts.report.page import render, render_for_recipient
from synthgate.artifacts.signing import key_id
from synthgate.column_names import given_name
from synthgate.data.measurement_units import conversion_log, unit_table
from synthgate.data.parsing import companions
from synthgate.data.schema import Table
from synthgate.disclosure.tolerances import WIDEST
from synthgate.errors import InputError
from synthgate.gate.contracts.decision import Decision
from synthgate.gate.contracts.privacy import privacy_contracts
from synthgate.gate.evidence import Evidence
from synthgate.io.registry import output_format
from synthgate.ledger.balance import BudgetBalance
from synthgate.model.model import Model
from synthgate.spec import Spec
from synthgate.storage import PathLike, atomic_folder, writing_to
from synthgate.storage.home import (
    ATTESTATION_FILE,
    DICTIONARY_FILE,
    MANIFEST_FILE,
    MODEL_FILE,
    RECIPIENT_FILE,
    REPORT_FILE,
    name_in_release,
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
        dataset=_dataset(plan, attempt, standing.dataset),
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
    model = candidate.model
    files = [*(candidate.files or [candidate.file]), scratch / DICTIONARY_FILE]
    if model and (related := model.related):
        rows = {name: each.frame for name, each in related.public.items()}
        tables = {name: Table.declared(each.types, spec) for name, each in related.public.items()}
        rows |= {name: each.sample for name, each in candidate.tables.items()}
        tables |= {name: each.table for name, each in candidate.tables.items()}
        dictionary = Dictionary.of_related(related.layout, rows, tables, spec)
    else:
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
        examples: Sequence[Sequence[Excerpt]] = ()
        if manifest.verdict.passed:
            for file in files:
                (copy := draft / name_in_release(file)).parent.mkdir(exist_ok=True)
                shutil.copyfile(file, copy)
            dictionary = Dictionary.model_validate_json((draft / DICTIONARY_FILE).read_bytes())
            has_model = (draft / MODEL_FILE).exists()
            names = [name_in_release(file) for file in files]
            page = render_for_recipient(manifest, dictionary, names, has_model=has_model)
            (draft / RECIPIENT_FILE).write_text(page, encoding="utf-8")
            examples = dictionary.examples
        (draft / REPORT_FILE).write_text(render(manifest, examples=examples), encoding="utf-8")
        if manifest.verdict.passed:
            envelope = attest(files_in(draft), _predicate(manifest), key)
            (draft / ATTESTATION_FILE).write_text(envelope, encoding="utf-8")


def _predicate(manifest: Manifest) -> dict[str, Any]:
    predicate = {"version": manifest.version, "verdict": "pass", "trace": manifest.trace.id}
    return predicate | ({"rejudged": asdict(manifest.rejudged)} if manifest.rejudged else {})


def _dataset(plan: ReleasePlan, attempt: Attempt, name: str) -> DatasetRecord:
    spec, candidate = plan.real.spec, attempt.candidate
    model = candidate.model if candidate else None
    if candidate is None:
        columns = [
            ColumnRecord(name=n, type=t.kind if t else None) for n, t in plan.real.types.items()
        ]
    else:
        tables = candidate.tables or {"": candidate}
        columns = [
            record for table, each in tables.items() for record in _columns(table, each, model)
        ]
    return DatasetRecord(
        name=name,
        rows=candidate.rows if candidate else 0,
        columns=columns,
        tables=_tables(plan, attempt),
        dropped=[*spec.drop, *(f"{t}.{c}" for t, each in spec.tables.items() for c in each.drop)],
        units=unit_table(spec.columns),
        conversions=[] if plan.synthetic is None else conversion_log(spec.columns),
        formula_escape=output_format(candidate.file).formula_escape
        if candidate and candidate.file
        else None,
    )


def _columns(table: str, candidate: Candidate, model: Model | None) -> list[ColumnRecord]:
    coded, fresh = companions(candidate.table.types), candidate.table.placeholders
    # A companion is null only where its column's cell is empty, and it holds the pooled words.
    holder = {column: companion for companion, column in coded.items()}
    records = []
    for column, stored in candidate.table.types.items():
        own, both = holder.get(column, column), (holder.get(column, column), column)
        names = [given_name(f"{table}.{each}" if table else each) for each in both]
        pooled, hidden = (
            next((shares[name] for name in names if name in shares), None)
            for shares in ((model.pooled, model.hidden) if model else ({}, {}))
        )
        record = ColumnRecord(
            name=names[1],
            type=stored.kind,
            not_modelled=fresh[column].reason if column in fresh else None,
            is_empty=candidate.sample[own].null_count() == candidate.sample.height,
            pooled=pooled and round(pooled, 3),
            hidden=hidden,
        )
        records += [record] * (column not in coded)
    return records


def _tables(plan: ReleasePlan, attempt: Attempt) -> list[TableRecord]:
    spec, related, candidate = plan.real.spec, plan.real.related, attempt.candidate
    bounds = attempt.evidence.bounds
    if not spec.has_links:
        return []
    drawn = (
        {n: c.rows for n, c in (candidate.tables or {"": candidate}).items()} if candidate else {}
    )
    if related is None:
        rows, order = drawn.get("", 0), spec.privacy.order
        return [TableRecord(name="", rows=rows, order=order, bound=bounds.get(""))]
    return [
        TableRecord(
            name=name,
            rows=related.public[name].frame.height if links.is_public else drawn.get(name, 0),
            key=links.key,
            references={key.table: key.columns for key in links.foreign_keys},
            parent=related.layout.parent_of(name),
            order=links.order,
            is_public=links.is_public,
            bound=bounds.get(name) if links.parent else None,
        )
        for name in (*related.layout.private, *related.layout.public)
        for links in [related.layout.tables[name]]
    ]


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
        unit=plan.real.unit,
        max_rows=plan.real.max_rows,
        accountant_parameters=standing.accountant_parameters,
        cohort=standing.cohort,
        cohorts=len(standing.cohorts),
        runs_without_dp=standing.runs_without_dp,
        composition=budget.composition,
        events=[*inherited, *budget.training.events, *budget.holdout.events],
    )
