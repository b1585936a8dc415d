"""The findings as a person reads them: each fact once."""

import re
from collections.abc import Iterable, Sequence
from itertools import permutations

from synthgate.data.types import Types
from synthgate.discovery.structure.relation import Finding, Relation
from synthgate.expressions.syntax import name_text
from synthgate.graphs import reached

IN_WORDS = re.compile(
    r"\b(decides?|sets the range of|is close to|never occur|heaps where|moves by|keeps to|is set"
    r"|is a time of day|is the last day|but for rounding|(quarter|week|ordinal_day)(?=\())\b"
)
"""The findings that are no rules have one of these phrases."""

_NULLS, _ORDER = "if {} is null then {} is null", "{} <= {}"


def all_findings(
    relations: Sequence[Relation], types: Types, others: Sequence[Finding]
) -> list[Finding]:
    """Those of the relations, and `others` about the columns that they leave as they are."""
    replaced = {name for each in relations if not each.is_repair for name in each.outputs}
    found = [finding for each in relations for finding in each.findings(types)]
    # What holds of a remainder would read as if it held of its column.
    found += [each for each in others if replaced.isdisjoint(each.columns)]
    return as_listed(found, types)


def as_listed(findings: Iterable[Finding], types: Types) -> list[Finding]:
    return _without_repeats(_in_given_columns(each, types) for each in findings)


def _in_given_columns(finding: Finding, types: Types) -> Finding:
    """A generator sees a code as a null beside a companion column, which no reader does."""
    columns = tuple(dict.fromkeys(types[name].code_of or name for name in finding.columns))
    coded = (name_text(name) for name in columns if types[name].codes)
    if columns == finding.columns and not any(f"{name} is n" in finding.rule for name in coded):
        return finding
    return never_together(map(name_text, columns), columns)


def never_together(names: Iterable[str], columns: tuple[str, ...]) -> Finding:
    """One line for empty cells that no short rule states."""
    rule = f"some combinations of {' and '.join(sorted(names))} never occur"
    return Finding(rule, columns, is_check=False)


def _without_repeats(findings: Iterable[Finding]) -> list[Finding]:
    """Less those that others imply. Two columns that are null together get one line."""
    listed = {each.rule: each for each in findings}
    told = [set(each.columns) for each in listed.values() if not _is_vague(each)]
    for form in (_NULLS, _ORDER):
        links = {
            (first, second): each.rule
            for each in listed.values()
            if len(each.columns) == 2 and each.share == 1
            for first, second in permutations(each.columns)
            if each.rule == form.format(name_text(first), name_text(second))
        }
        following: dict[str, set[str]] = {}
        for first, second in links:
            following.setdefault(first, set()).add(second)
        # One-way links go first, so that those of columns that are null together stay in pairs.
        for first, second in sorted(links, key=lambda link: link[::-1] in links):
            rule, back = links[first, second], links.get((second, first))
            following[first].discard(second)
            if second in reached([first], following):
                listed.pop(rule, None)
                continue
            following[first].add(second)
            if form == _NULLS and back and rule in listed:
                both = f"({name_text(first)} is null) = ({name_text(second)} is null)"
                listed[rule] = Finding(both, (first, second))
                listed.pop(back, None)
    return [
        each
        for each in listed.values()
        if not _is_vague(each)
        or not (len(each.columns) == 1 or any(own >= set(each.columns) for own in told))
    ]


def _is_vague(finding: Finding) -> bool:
    return not finding.is_check and finding.rule.endswith(" never occur")
