"""The closing summary of a release, a dry run or an evaluation."""

import shlex
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from synthgate.artifacts.findings import Assessment, Findings
from synthgate.artifacts.report.wording import (
    RESULTS,
    meaning,
    not_kept,
    promise,
    size,
)
from synthgate.artifacts.unchecked import unchecked_lines, unchecked_of
from synthgate.cli.budget import print_charge
from synthgate.cli.output import print_table, print_text
from synthgate.discovery.structure.relation import Finding
from synthgate.gate.advice import Gap, is_near_miss
from synthgate.gate.digits import in_full, number, span
from synthgate.gate.verdict import Contract
from synthgate.storage.home import RECIPIENT_FILE, REPORT_FILE
from synthgate.workflow.forecast_text import DRY_RUN, forecast_parts

if TYPE_CHECKING:
    from synthgate.workflow.dry_run import Forecast
    from synthgate.workflow.release import Release

_LISTED = 12


def print_release(release: "Release") -> None:
    manifest, advice = release.manifest, release.advice
    _print_verdict(manifest)
    # One step that can be typed stands in for the fidelity contracts' own, which the report has.
    is_covered = advice is not None and advice.options is not None
    _print_steps(
        c for c in manifest.contracts if not (is_covered and Gap.of(c) and c.group == "fidelity")
    )
    if manifest.rejudged:
        print_text(f"Rejudged  {manifest.rejudged} Nothing was spent.")
    print_text(f"Privacy   {promise(manifest)}")
    if public := manifest.dataset.public:
        print_text(f"Public    Copied as they are, with no protection: {', '.join(public)}.")
    print_charge(release.standing)
    print_structure(manifest.engine.structure, "The report lists them all.")
    if manifest.engine.generator is not None:
        print_text("Not kept  " + "\n          ".join(not_kept(manifest)))
        if manifest.dataset.has_unordered_histories:
            print_text("          If they are a sequence, name its time or counter with --order.")
    print_text(f"Report    {release.folder / REPORT_FILE}")
    if release.verdict.passed:
        rows = size(manifest.dataset).replace("synthetic ", "")
        print_text(f"Release   {release.folder} ({rows}, signed)")
        print_text(f"          Its recipient should start with {RECIPIENT_FILE}.")
        return
    if release.model_path is not None:
        print_text(f"Model     {release.model_path} (kept: sampling it costs nothing more)")
    if release.last_pass is not None:
        print_text(f"Fall back {release.last_pass} (the last release that passed)")
    if advice is not None:
        print_text(f"\nNext      {advice.text}")
        print_text(
            "Rehearse  --dry-run is free: it gives the chance of a pass, and tries other changes."
        )
    if is_near_miss([contract for contract in manifest.contracts if contract.blocks]):
        print_text(
            f"Or accept synthgate rejudge {shlex.quote(str(release.folder))} -o NEW --spec FILE\n"
            "          This was a near miss. That command judges it by the wider [tolerances] in "
            "FILE,\n          spends nothing, and records that they were chosen afterwards."
        )


def print_structure(findings: Sequence[Finding], where_else: str) -> None:
    lines = [str(each) for each in findings[:_LISTED]]
    if (more := len(findings) - _LISTED) > 0:
        lines.append(f"and {more} more. {where_else}")
    if lines:
        print_text("Found     " + "\n          ".join(lines))


def print_forecast(forecast: "Forecast") -> None:
    print_text(DRY_RUN + "\n")
    for part in forecast_parts(forecast):
        if isinstance(part, str):
            print_text(part)
        else:
            print_table(part[0], part[1:])


def print_evaluation(found: Assessment) -> None:
    _print_verdict(found)
    _print_steps(found.contracts)
    limits = {contract.name: contract.tolerance for contract in found.contracts}
    rows = [
        [name, "–", number(each.raw), each.problem]
        if each.problem
        else [name, span(each.interval, limits.get(name)), number(each.raw), each.worst or ""]
        for name, each in found.metrics.items()
    ]
    print_table(["metric", "95% interval", "raw", "worst in"], rows)
    print_text()
    for name, reason in found.left_out.items():
        print_text(f"Left out {name}: {reason}.")
    print_text("These figures are exact and confidential.")


def _print_verdict(findings: Findings) -> None:
    """The verdict, and each interval against its tolerance."""
    print_text(f"{findings.verdict.result.upper()}. {meaning(findings)}\n")
    if measured := [each for each in findings.contracts if "interval" in each.evidence]:
        print_table(
            ["contract", "95% interval", "limit", "result", "worst in"], map(_row, measured)
        )
        print_text()
    notes = [f"NOT CHECKED: {line}" for line in unchecked_lines(unchecked_of(findings.analyses))]
    notes += [f"Waived: {waiver}" for waiver in findings.waivers]
    if notes:
        print_text("\n".join(notes) + "\n")


def _print_steps(judged: Iterable[Contract]) -> None:
    unmet = [contract for contract in judged if contract.is_unmet]
    for step, group in groupby(unmet, key=lambda contract: contract.next_step):
        contracts = list(group)
        names = ", ".join(contract.name for contract in contracts)
        finding = "" if "interval" in contracts[0].evidence else f"{contracts[0].finding} "
        finding += "".join(f"{c.evidence['fault']} " for c in contracts if "fault" in c.evidence)
        print_text(f"{names}: {finding}{step}")
    if unmet:
        print_text()


def _row(contract: Contract) -> list[str]:
    evidence = contract.evidence
    waived = f" ({contract.severity})" if contract.is_unmet and not contract.blocks else ""
    return [
        contract.name,
        span(evidence["interval"], contract.tolerance),
        f"{'≥' if evidence['is_floor'] else '≤'} {in_full(contract.tolerance)}",
        RESULTS[contract.result] + waived,
        evidence["worst"] or "",
    ]
