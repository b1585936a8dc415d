"""What a dry run says, for the command line and for a notebook."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from synthgate.artifacts.report.page import Part
from synthgate.artifacts.report.wording import RESULTS, offer_text
from synthgate.gate.digits import in_full, span

if TYPE_CHECKING:
    from synthgate.workflow.dry_run import Forecast

DRY_RUN = "DRY RUN. Nothing was spent. This is exact and confidential: do not publish it."


def forecast_parts(forecast: "Forecast") -> Iterator[Part]:
    yield (
        f"It would spend ε = {in_full(forecast.epsilon)}, δ = {forecast.delta:g}; "
        f"{forecast.dataset} has room for a run of up to "
        f"ε = {forecast.largest_epsilon:g}."
        + ("" if forecast.affordable else f" The ledger would refuse it. {forecast.refusal}")
    )
    if forecast.standing.notes:
        yield "Ledger    " + "\n          ".join(forecast.standing.notes)
    size = f"There are {forecast.rows:,} real {forecast.counted}."
    judged = f" The release would be judged against {forecast.held_out_rows:,}."
    yield size if forecast.held_out_rows == forecast.rows else size + judged
    if forecast.shortfall:
        yield forecast.shortfall
    for name, reason in forecast.not_modelled.items():
        yield f"{name} would not be modelled: {reason}."
    for name, share in forecast.pooled.items():
        yield (
            f"{name}: {share:.1%} of rows would be pooled as (other), since a level needs about "
            f"{forecast.rows_per_level:,} {forecast.counted} to be learnt. Declaring its levels "
            "would keep them."
        )
    for name, groups in forecast.unchecked.items():
        yield (
            f"analysis {name}: too small to be sure of settling, and so may go unchecked: "
            f"{'; '.join(groups)}."
        )
    if forecast.structure:
        yield "\n" + offer_text(forecast.structure)
    yield from _rehearsals(forecast)
    yield from _changes(forecast)


def _rehearsals(forecast: "Forecast") -> Iterator[Part]:
    runs = forecast.rehearsals
    if runs:
        yield f"\nA typical one of {runs} rehearsal{'s' * (runs > 1)}, with throwaway noise:"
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
        yield [["contract", "95% interval", "limit", "result", "met in", "worst in"], *rows]
    yield f"\nChance of a pass: {_chance_text(forecast.chance)}."


def _changes(forecast: "Forecast") -> Iterator[Part]:
    if forecast.changes:
        yield "\nWith a change, the smallest first:"
        rows = [[_chance_text(each.chance), each.text] for each in forecast.changes]
        yield [["chance", "change"], *rows]
    if any(each.options is None for each in forecast.changes):
        yield (
            "Declarations were rehearsed with the real rows' own values. A spec is public, so do "
            "not copy values from the rows: a rare one gives a person away."
        )
    if forecast.advice is not None:
        yield f"\nNext      {forecast.advice.text}"
    elif not forecast.is_likely and forecast.rehearsals and forecast.affordable:
        yield "\nNo option was found that raises the chance."
        for step in dict.fromkeys(each.next_step for each in forecast.expected):
            if step and step not in (forecast.shortfall or ""):
                yield step
    # A contract that no sound tolerance would let pass makes the others' of no use.
    is_enough = all(
        each.recommended or each.passes
        for each in forecast.expected
        if each.result in ("fail", "inconclusive")
    )
    if forecast.widened and is_enough and not (forecast.advice and forecast.advice.is_likely):
        yield f"\nAs a last resort, wider tolerances:\n\n{forecast.recommended_spec}"


def _chance_text(chance: float | None) -> str:
    if chance is None:
        return "not rehearsed"
    if not 0.05 <= chance <= 0.95:
        return "under 5%" if chance < 0.05 else "over 95%"
    return f"about {round(20 * chance) * 5}%"
