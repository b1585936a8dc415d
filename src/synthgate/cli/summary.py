"""The closing summary of a release, a dry run or an evaluation."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from synthgate.artifacts.findings import Assessment, Findings
from synthgate.artifacts.report.wording import (
    RESULTS,
    meaning,
    not_kept,
    number,
    offer_text,
    promise,
)
from synthgate.cli.budget import print_charge
from synthgate.cli.output import print_table, print_text
from synthgate.discovery.structure.relation import Finding
from synthgate.gate.verdict import Contract
from synthgate.storage.home import REPORT_FILE

if TYPE_CHECKING:
    from synthgate.workflow.dry_run import Forecast
    from synthgate.workflow.release import Release

_LISTED = 12


def print_release(release: "Release") -> None:
    manifest = release.manifest
    _print_verdict(manifest)
    print_text(f"Privacy   {promise(manifest)}")
    print_charge(release.standing)
    print_structure(manifest.engine.structure, "The report lists them all.")
    if manifest.engine.generator is not None:
        print_text("Not kept  " + "\n          ".join(not_kept(manifest)))
    print_text(f"Report    {release.folder / REPORT_FILE}")
    if release.verdict.passed:
        print_text(f"Release   {release.folder} ({manifest.dataset.rows:,} rows, signed)")
        return
    if release.model_path is not None:
        print_text(f"Model     {release.model_path} (kept: sampling it costs nothing more)")
    if release.last_pass is not None:
        print_text(f"Fall back {release.last_pass} (the last release that passed)")


def print_structure(findings: Sequence[Finding], where_else: str) -> None:
    lines = [str(each) for each in findings[:_LISTED]]
    if (more := len(findings) - _LISTED) > 0:
        lines.append(f"and {more} more. {where_else}")
    if lines:
        print_text("Found     " + "\n          ".join(lines))


def print_forecast(forecast: "Forecast") -> None:
    print_text("DRY RUN. Nothing was spent. This is exact and confidential: do not publish it.\n")
    print_text(
        f"It would spend ε = {number(forecast.epsilon)}, δ = {forecast.delta:g}; "
        f"{forecast.dataset} has ε = {forecast.eps_left:g}, δ = {forecast.delta_left:g} left."
        + ("" if forecast.affordable else f" The ledger would refuse it. {forecast.refusal}")
    )
    print_charge(forecast.standing)
    print_text(f"Of {forecast.rows:,} rows, it would judge on about {forecast.held_out_rows:,}.")
    if forecast.shortfall:
        print_text(forecast.shortfall)
    for name, reason in forecast.not_modelled.items():
        print_text(f"{name} would not be modelled: {reason}.")
    for name, share in forecast.pooled.items():
        print_text(
            f"{name}: {share:.1%} of rows have a level under the {forecast.rows_per_level:,} "
            "training rows that it takes to be learnt. Declaring its levels would keep them."
        )
    if forecast.structure:
        print_text("\n" + offer_text(forecast.structure))
    print_text("\nA generator as good as the real rows themselves would score:")
    rows = [
        [each.name, _interval_text(each.interval), number(each.tolerance), RESULTS[each.result]]
        for each in forecast.expected
    ]
    print_table(["contract", "95% interval", "limit", "result"], rows)
    print_text(f"\nTolerances that it would meet with a margin:\n\n{forecast.recommended_spec}")


def print_evaluation(found: Assessment) -> None:
    _print_verdict(found)
    rows = [
        [name, "–", number(each.raw), each.problem]
        if each.problem
        else [name, _interval_text(each.interval), number(each.raw), each.worst or ""]
        for name, each in found.metrics.items()
    ]
    print_table(["metric", "95% interval", "raw", "worst in"], rows)
    print_text()
    for name, reason in found.left_out.items():
        print_text(f"Left out {name}: {reason}.")
    print_text("These figures are exact and confidential.")


def _interval_text(interval: tuple[float, float]) -> str:
    return f"{number(interval[0])} to {number(interval[1])}"


def _print_verdict(findings: Findings) -> None:
    """The verdict, each interval against its tolerance, and what to do about those not met."""
    print_text(f"{findings.verdict.result.upper()}. {meaning(findings)}\n")
    if measured := [each for each in findings.contracts if "interval" in each.evidence]:
        print_table(
            ["contract", "95% interval", "limit", "result", "worst in"], map(_row, measured)
        )
        print_text()
    for waiver in findings.waivers:
        print_text(f"Waived: {waiver}")
    if findings.waivers:
        print_text()
    unmet = [contract for contract in findings.contracts if contract.is_unmet]
    for step, group in groupby(unmet, key=lambda contract: contract.next_step):
        contracts = list(group)
        names = ", ".join(contract.name for contract in contracts)
        finding = "" if "interval" in contracts[0].evidence else f"{contracts[0].finding} "
        print_text(f"{names}: {finding}{step}")
    if unmet:
        print_text()


def _row(contract: Contract) -> list[str]:
    evidence = contract.evidence
    waived = f" ({contract.severity})" if contract.is_unmet and not contract.blocks else ""
    return [
        contract.name,
        _interval_text(evidence["interval"]),
        f"{'≥' if evidence['is_floor'] else '≤'} {number(contract.tolerance)}",
        RESULTS[contract.result] + waived,
        evidence["worst"] or "",
    ]
