"""A result for readers who know no statistics: the privacy officer and the recipient."""

import math

from synthgate.artifacts.dictionary import Dictionary
from synthgate.artifacts.findings import Findings
from synthgate.artifacts.manifest import DatasetRecord, Manifest, Privacy, TableRecord
from synthgate.data.types import NUMBERS, ColumnType
from synthgate.expressions.syntax import name_text, value_text
from synthgate.gate.digits import in_full, number
from synthgate.privacy.attacker import best_guess
from synthgate.storage.home import MODEL_FILE

KINDS = {
    "integer": "whole number",
    "float": "number",
    "decimal": "decimal number",
    "boolean": "true or false",
    "datetime": "date and time",
    "time": "time of day",
}
MEASURES = {
    "tv": "The share of rows that would have to change for a column's levels or bins to match.",
    "w1": "How far a column's values would have to move on average, in standard deviations.",
    "pair_tv": "The share of rows that would have to change for a pair's cross-table to match.",
    "mmd": "A distance between whole rows, which is 0 for tables that are alike.",
    "impossible": "The share of synthetic rows of a kind that real rows hardly ever are.",
    "ties": "The largest change in a correlation between two columns.",
    "covg": "The share of real rows whose level or bin also occurs in the synthetic rows.",
    "children": "How far the number of rows of each person or parent is from the real numbers.",
    "parent_child": "How far the ties between a row and those that it belongs to have changed.",
    "next_row": "How far the step from one of a person's rows to the next has changed.",
    "first_last": "How far the tie between a person's first row and their last has changed.",
    "siblings": "How far the likeness of rows that belong together has changed.",
    "analysis": "The largest difference in its estimates, as a share of what is allowed.",
}
_LARGEST_FACTOR = 1e6


def lead(found: Findings) -> str:
    result = found.verdict.result
    if result == "pass":
        said = "The synthetic data passed every required check."
    elif result == "fail":
        said = "The synthetic data failed a required check."
    else:
        said = "The checks could not show that the synthetic data is good enough."
    if not isinstance(found, Manifest):
        return said + " Privacy was not judged." * (
            result == "pass" and not found.verdict.privacy_ok
        )
    if found.verdict.passed:
        return f"{said} It is signed, and may be handed over."
    return f"{said} No data was written, and nothing was signed."


def guarantee(privacy: Privacy, dataset: DatasetRecord) -> list[str]:
    """What the ε of a private folder allows, alone and with the data set's other runs."""
    whom = "one person's row" if privacy.unit == "row" else f"the rows of one {privacy.unit}"
    real, but = "table", " but the public tables" * bool(dataset.public)
    if dataset.root:
        real, whom = "data", f"one row of {dataset.root}, with all the rows that belong to it,"
    lines = [
        f"Random noise protects everything in this folder{but} (differential privacy, at a level "
        f"of ε = {in_full(privacy.epsilon)}; smaller is safer).",
        f"Suppose that an attacker knows all the rest of the real {real}, and has to guess whether "
        f"{whom} went into it. A coin toss is right 50 times in 100. With this folder, the best "
        f"possible attacker is right {_how_often(privacy.epsilon, privacy.delta, privacy.rho)}.",
        _worst_case(privacy),
    ]
    if math.isinf(privacy.eps_total):
        lines.append(
            "Earlier runs on this data set protected something other than this, so there is no "
            "such limit for an attacker who has their results too."
        )
    elif privacy.eps_total > privacy.epsilon:
        often = _how_often(privacy.eps_total, privacy.delta_total, privacy.rho_total)
        lines.append(
            f"Runs add up. With all the private runs on this data set so far (ε = "
            f"{privacy.eps_total:g}), the attacker is right {often}."
        )
    else:
        lines.append("The sender's records show no other private run on this data set so far.")
    if privacy.cohorts > 1:
        lines[-1] += " That rests on the sender's word that nobody is in two of its cohorts."
    if privacy.runs_without_dp:
        lines.append(
            "This data set has also been used without this protection. None of these limits holds "
            "for someone who has those results."
        )
    return lines


def links_of(table: TableRecord, dataset: DatasetRecord) -> list[str]:
    """Where a table stands among the others."""
    lines = ["Real, and copied as it is."] * table.is_public
    lines += ["One row for each person."] * (table.name == dataset.root)
    for other, columns in table.references.items():
        verb = "refers" if other in dataset.public else "belongs"
        lines.append(f"Each row {verb} to one of {other}, by {', '.join(columns)}.")
    if table.order:
        lines.append(f"The rows of one of {table.parent} are in order of {table.order}.")
    return lines


def _how_often(epsilon: float, delta: float, rho: float | None) -> str:
    times = math.ceil(100 * best_guess(epsilon, delta, rho))
    return f"at most {times} times in 100" if times < 100 else "up to every time"


def _worst_case(privacy: Privacy) -> str:
    if privacy.epsilon > math.log(_LARGEST_FACTOR):
        return "At this level there is no useful limit on what a rare result may reveal."
    factor = math.ceil(10 * math.exp(privacy.epsilon)) / 10
    odds = f"1 in {number(math.floor(round(1 / privacy.delta, 3)))}" if privacy.delta else ""
    return (
        "That is an average, and a rare result can reveal more. But whatever someone concludes "
        f"about a person, being in the table makes that at most {in_full(factor)} times as likely"
        + (f", apart from a chance of {odds}." if odds else ".")
    )


def example(dictionary: Dictionary) -> str | None:
    """Python that asks the release's model about one of its columns."""
    known = [e for e in dictionary.columns if e.distinct and e.name != dictionary.weights]
    if not known:
        return None
    entry = min(known, key=lambda each: (each.type not in NUMBERS, each.type != "text"))
    question = f"mean={entry.name!r}"
    if entry.type == "text":
        condition = f"{name_text(entry.name)} = {value_text(entry.levels[0], ColumnType('text'))}"
        question = f"share={condition!r}"
    return (
        "import synthgate as sg\n\n"
        f"answer = sg.estimate_population({MODEL_FILE!r}, {question})\n"
        "print(answer.value, answer.interval)"
    )
