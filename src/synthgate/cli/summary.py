"""The closing summary of a release or an evaluation."""

from itertools import groupby

from synthgate.artifacts.findings import Findings
from synthgate.artifacts.report.wording import RESULTS, meaning, number
from synthgate.cli.output import print_table, print_text
from synthgate.gate.verdict import Contract


def interval_text(interval: tuple[float, float]) -> str:
    return f"{number(interval[0])} to {number(interval[1])}"


def print_verdict(findings: Findings) -> None:
    """The verdict, each interval against its tolerance, and what to do about those not met."""
    print_text(f"{findings.verdict.result.upper()}. {meaning(findings)}\n")
    if measured := [each for each in findings.contracts if "interval" in each.evidence]:
        print_table(["contract", "95% interval", "limit", "result", ""], map(_row, measured))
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
        interval_text(evidence["interval"]),
        f"{'≥' if evidence['is_floor'] else '≤'} {number(contract.tolerance)}",
        RESULTS[contract.result] + waived,
        (evidence["worst"] or "") if contract.is_unmet else "",
    ]
