"""The groups of declared analyses that a pass says nothing about."""

from collections.abc import Iterable, Mapping, Sequence

from synthgate.analyses.results import AnalysisResult


def unchecked_of(analyses: Iterable[AnalysisResult]) -> dict[str, list[str]]:
    """By analysis, each group that was too small to settle, or the estimate if it has no group."""
    small = {
        analysis.name: [a.group or a.term for a in analysis.answers if not a.is_checked]
        for analysis in analyses
    }
    return {name: list(dict.fromkeys(groups)) for name, groups in small.items() if groups}


def unchecked_lines(unchecked: Mapping[str, Sequence[str]]) -> list[str]:
    return [
        f"In the analysis “{name}”, too few rows to check: {'; '.join(groups)}."
        for name, groups in unchecked.items()
    ]
