"""Plain words for a result, shared by the page and the command line's summary."""

import math
from collections.abc import Sequence

from synthgate.artifacts.findings import Findings
from synthgate.artifacts.manifest import DatasetRecord, Manifest
from synthgate.discovery.structure.relation import Finding
from synthgate.gate.digits import beside, in_full
from synthgate.spec.document import toml_value

RESULTS = {
    "pass": "pass",
    "fail": "FAIL",
    "inconclusive": "inconclusive",
    "not_applicable": "does not apply",
}
STANDINGS = {
    "within": ("pass", "close enough"),
    "beyond": ("fail", "too far apart"),
    "unsettled": ("inconclusive", "not settled"),
    "too small": ("inconclusive", "NOT checked: too few rows"),
}
COMPONENTS = {
    "model": "fitting the model",
    "sampling": "finite rows",
    "dp": "privacy noise",
    "align": "the time base",
    "eval": "the estimator",
    "env": "declared scenarios",
}
_LISTED = 8


def meaning(findings: Findings) -> str:
    """What the verdict means for the reader, in one or two sentences."""
    is_release = isinstance(findings, Manifest)
    if findings.verdict.result == "pass":
        count = len(findings.waivers)
        met = "Every blocking contract is met"
        met += f", with {count} waiver{'s' * (count > 1)}." if count else "."
        if is_release:
            return f"{met} The data is signed and may be handed over."
        unjudged = "" if findings.verdict.privacy_ok else " Privacy was not judged: see --holdout."
        return f"{met}{unjudged}"
    withheld = " No data was written, and nothing was signed." if is_release else ""
    if findings.verdict.result == "fail":
        return f"At least one contract is clearly broken.{withheld}"
    if not any(contract.blocks for contract in findings.contracts):
        return f"No distance was judged against a tolerance.{withheld}"
    return f"The evidence cannot show that every contract is met.{withheld}"


def promise(manifest: Manifest) -> str:
    privacy = manifest.privacy
    if math.isinf(privacy.epsilon):
        return "No differential privacy (ε = ∞). Disclosure tests stand in for it, and prove less."
    rows = f"up to {privacy.max_rows} rows" if privacy.max_rows else "with all its rows"
    whom = "row" if privacy.unit == "row" else f"{privacy.unit} ({rows})"
    if root := manifest.dataset.root:
        whom = f"row of {root} (with all the rows that belong to it)"
    return f"ε = {privacy.epsilon:g}, δ = {privacy.delta:g} for each {whom}. {total(manifest)}"


def total(manifest: Manifest) -> str:
    privacy = manifest.privacy
    cohorts = (
        f" That is for the worst of its {privacy.cohorts} cohorts, and rests on the steward's word "
        "that nobody is in two."
    ) * (privacy.cohorts > 1)
    spent = privacy.eps_total if privacy.eps_charged is None else privacy.eps_charged
    used = f"ε = {beside(spent, privacy.eps_cap, digits=6)} of {in_full(privacy.eps_cap)}"
    if privacy.eps_charged is None:
        return f"The data set has used {used}.{cohorts}"
    return (
        "Earlier runs on the data set protected another unit, so no total ε holds for each "
        f"{privacy.unit}. Its runs come to {used}.{cohorts}"
    )


def size(dataset: DatasetRecord) -> str:
    made = [table.rows for table in dataset.tables if not table.is_public]
    if not dataset.root:
        return f"{dataset.rows:,} synthetic rows"
    tables = f"{len(made)} table{'s' * (len(made) > 1)}"
    return f"{dataset.rows:,} synthetic people, with {sum(made):,} rows in {tables}"


def not_kept(manifest: Manifest) -> list[str]:
    dataset, lines = manifest.dataset, []
    if dataset.dropped:
        lines.append(f"Left out: {_listed(dataset.dropped)}.")
    if fresh := [column.name for column in dataset.columns if column.not_modelled]:
        lines.append(f"Not modelled or gated, and filled with made-up values: {_listed(fresh)}.")
    if pooled := [f"{c.name} ({c.pooled:.1%})" for c in dataset.columns if c.pooled]:
        lines.append(f"Rare levels are pooled as “(other)” in {_listed(pooled)}.")
    if hidden := [f"{c.name} (up to {c.hidden:.1%})" for c in dataset.columns if c.hidden]:
        lines.append(f"The noise may have hidden rare values of {_listed(hidden)}.")
    if empty := [column.name for column in dataset.columns if column.is_empty]:
        lines.append(f"Null in every synthetic row: {_listed(empty)}.")
    if sparse := [name for m in manifest.metrics.values() for name in m.details.get("sparse", ())]:
        lines.append(
            f"Too few filled cells for their values to be judged in full: {_listed(sparse)}."
        )
    for table in dataset.tables:
        if table.bound and table.bound.cut:
            rows = f"{table.bound.rows} row{'s' * (table.bound.rows > 1)}"
            where = f" in {table.name}" * bool(table.name)
            lines.append(
                f"The gate read at most {rows} of each person{where}, "
                f"which left out about {table.bound.cut:.0%} of the rows."
            )
    if dataset.has_unordered_histories:
        lines.append("Each person's rows are kept together, but in no order.")
    if not dataset.tables:
        lines.append("One person's history across rows is not kept: rows are judged one at a time.")
    return lines


def offer_text(findings: Sequence[Finding]) -> str:
    """Exact findings, with those that every row obeys as rules that are ready to paste."""
    lines = [
        "The real rows have this structure. A run finds what the noise lets it see, and `off`",
        "under [structure] turns a finding off. A declared rule always holds, but a spec is",
        "public: declare only what you know to be true without looking at the rows.",
        "",
        "[rules]",
        "checks = [",
    ]
    for each in findings:
        is_rule = each.is_check and each.share == 1
        lines.append(
            f"    {toml_value(each.rule)}," if is_rule else f"    # {toml_value(str(each))[1:-1]}"
        )
    return "\n".join([*lines, "]"])


def _listed(names: list[str]) -> str:
    rest = len(names) - _LISTED
    return ", ".join(names[:_LISTED]) + (f" and {rest} more" if rest > 0 else "")
