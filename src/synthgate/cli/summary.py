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
    offer_text,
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
    print_text("DRY RUN. Nothing was spent. This is exact and confidential: do not publish it.\n")
    print_text(
        f"It would spend ε = {in_full(forecast.epsilon)}, δ = {forecast.delta:g}; "
        f"{forecast.dataset} has room for a run of up to "
        f"ε = {forecast.largest_epsilon:g}."
        + ("" if forecast.affordable else f" The ledger would refuse it. {forecast.refusal}")
    )
    print_charge(forecast.standing)
    print_text(
        f"Of {forecast.rows:,} {forecast.counted}, it would judge on about "
        f"{forecast.held_out_rows:,}."
    )
    if forecast.shortfall:
        print_text(forecast.shortfall)
    for name, reason in forecast.not_modelled.items():
        print_text(f"{name} would not be modelled: {reason}.")
    for name, share in forecast.pooled.items():
        print_text(
            f"{name}: {share:.1%} of rows have a level under the {forecast.rows_per_level:,} "
            f"training {forecast.counted} that it takes to be learnt. Declaring its levels would "
            "keep them."
        )
    for name, groups in forecast.unchecked.items():
        print_text(
            f"analysis {name}: too small to be sure of settling, and so may go unchecked: "
            f"{'; '.join(groups)}."
        )
    if forecast.structure:
        print_text("\n" + offer_text(forecast.structure))
    _print_rehearsals(forecast)
    _print_changes(forecast)


def _print_rehearsals(forecast: "Forecast") -> None:
    runs = forecast.rehearsals
    if runs:
        print_text(f"\nA typical one of {runs} rehearsal{'s' * (runs > 1)}, with throwaway noise:")
        rows = [
            [
                each.name,
                span(each.interval, each.tolerance) if each.interval else "–",
                in_full(each.tolerance),
                RESULTS[each.result],
                f"{each.passes} of {runs}",
                each.worst or "",
            ]
            for each in forecast.expected
        ]
        print_table(["contract", "95% interval", "limit", "result", "met in", "worst in"], rows)
    print_text(f"\nChance of a pass: {_chance_text(forecast.chance)}.")


def _print_changes(forecast: "Forecast") -> None:
    if forecast.changes:
        print_text("\nWith a change, the smallest first:")
        rows = [[_chance_text(each.chance), each.text] for each in forecast.changes]
        print_table(["chance", "change"], rows)
    if any(each.options is None for each in forecast.changes):
        print_text(
            "Declarations were rehearsed with the real rows' own values. A spec is public, so do "
            "not copy values from the rows: a rare one gives a person away."
        )
    if forecast.advice is not None:
        print_text(f"\nNext      {forecast.advice.text}")
    elif not forecast.is_likely and forecast.rehearsals and forecast.affordable:
        print_text("\nNo option was found that raises the chance.")
        for step in dict.fromkeys(each.next_step for each in forecast.expected):
            if step and step not in (forecast.shortfall or ""):
                print_text(step)
    if forecast.widened and not (forecast.advice and forecast.advice.is_likely):
        print_text(f"\nAs a last resort, wider tolerances:\n\n{forecast.recommended_spec}")


def _chance_text(chance: float | None) -> str:
    if chance is None:
        return "not rehearsed"
    if not 0.05 <= chance <= 0.95:
        return "under 5%" if chance < 0.05 else "over 95%"
    return f"about {round(20 * chance) * 5}%"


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
