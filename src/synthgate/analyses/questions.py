"""Settling an analysis's levels and groups on a table's rows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import polars as pl

from synthgate.analyses.design import Question
from synthgate.analyses.formula import Factor
from synthgate.analyses.variables import Variable, Variables
from synthgate.column_names import given_name
from synthgate.data.binning import POOLED
from synthgate.data.dataset import units_of
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.errors import InputError, suggestion
from synthgate.expressions.syntax import ColumnRef, quoted
from synthgate.limits import FEWEST_UNITS, MAX_GROUPS
from synthgate.spec.analyses import AnalysisSpec

GROUP = "\0group"
NEGLIGIBLE = 0.01
"""Leaving out this share of the rows at random moves an estimate by a tenth of its error."""
SURELY_FOUND = 2
"""Times the rows that give a level an even chance of being discovered."""
_NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")

Counts = Counter[tuple[str, str]]
"""How many units have each level, by the name of its category or GROUP."""


def variables_of(analysis: AnalysisSpec, table: Table, weights: str | None) -> Variables:
    """Raises InputError, naming the analysis, if it does not fit the table's columns."""
    with naming(analysis):
        found = Variables(analysis, table.types, weights)
        for name in (each for each in found.columns if each in table.placeholders):
            raise InputError(
                f"{name!r} is not modelled; if it identifies nobody, set `placeholder = false` "
                f"under [columns.{name}]."
            )
    return found


@contextmanager
def naming(analysis: AnalysisSpec) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In the analysis {analysis.name!r}: {error}") from None


def level_counts(variables: Variables, rows: Source) -> Counts:
    return rows.summarise(partial(_counted, variables))


def questions_of(
    variables: Variables, table: Table, counts: Counts, fewest: float = FEWEST_UNITS
) -> list[Question]:
    """The question about all rows, and then any about groups. Rarer levels are pooled."""
    named: dict[str, tuple[str, ...]] = {}
    for factor, each in variables.categories.items():
        if factor.name not in named or factor.reference is not None:
            named[factor.name] = _levels(factor, each, table, _of(counts, factor.name), fewest)
    response = variables.formula.response
    if response in variables.categories:
        levels = named[response.name] = tuple(n for n in named[response.name] if n != POOLED)
        if len(levels) != 2:
            raise InputError(
                f"{quoted(response.name)} has {len(levels)} common levels, and a logistic "
                "regression needs two; write the outcome as a condition, as in `sex = 'f'`."
            )
    whole = Question(variables.analysis, variables.weights_name, named)
    if not variables.by:
        return [whole]
    groups = [n for n, units in _of(counts, GROUP).items() if units >= fewest and POOLED not in n]
    if not 0 < len(groups) <= MAX_GROUPS:
        raise InputError(
            f"Its `by` makes {len(groups)} groups of {FEWEST_UNITS} people or more, and must make "
            f"1 to {MAX_GROUPS}; a number can be cut into bands, as in `floor(age / 10)`."
        )
    return [whole, replace(whole, groups=tuple(sorted(groups, key=natural_order)))]


def groups_in(counts: Counts) -> list[str]:
    return sorted(_of(counts, GROUP), key=natural_order)


def levels_under(fewest: float, counts: Counts) -> list[str]:
    rare = (key for key, units in counts.items() if key[0] != GROUP and units < fewest)
    return sorted((given_name(" = ".join(key)) for key in rare), key=natural_order)


def unlisted_levels(question: Question, counts: Counts) -> list[tuple[str, str]]:
    """The levels that have no term of their own, each after the name of its category."""
    return [
        (name, level)
        for name, listed in question.levels.items()
        for level in sorted(_of(counts, name), key=natural_order)
        if level == POOLED or level not in listed
    ]


def natural_order(label: str) -> list[tuple[str, float]]:
    """A key that puts 9 before 10."""
    parts = _NUMBER.split(label)
    return list(zip(parts[::2], [*map(float, parts[1::2]), -float("inf")], strict=True))


def _counted(variables: Variables, frame: pl.DataFrame) -> Counts:
    _, labels, counts = variables.values(frame)
    labels |= {GROUP: variables.groups(frame)} if variables.by else {}
    found: Counts = Counter()
    for name, values in labels.items():
        rows = pl.DataFrame({"level": values, "unit": units_of(frame)}).filter(counts)
        units = rows.drop_nulls().group_by("level").n_unique()
        found.update({(name, level): count for level, count in units.iter_rows()})
    return found


def _of(counts: Counts, name: str) -> dict[str, int]:
    return {level: units for (own, level), units in counts.items() if own == name}


def _levels(
    factor: Factor, variable: Variable, table: Table, counts: Mapping[str, int], fewest: float
) -> tuple[str, ...]:
    common = [level for level, units in counts.items() if units >= fewest and level != POOLED]
    levels = _in_order(common, variable, table)
    if (reference := factor.reference) is not None:
        reference = reference.lower() if variable.type == "boolean" else reference
        if reference not in levels:
            raise InputError(
                f"{reference!r} is not a common level of {factor.name}."
                + suggestion(reference, levels)
            )
        levels = [reference, *(level for level in levels if level != reference)]
    if len(levels) < 2:
        raise InputError(
            f"{quoted(factor.name)} needs two levels of {FEWEST_UNITS} people or more, and has "
            f"{len(levels)}; merge its rare levels, or leave it out."
        )
    # A term for a few odd rows would often be all that keeps the rest from being fitted.
    rest = sum(counts.values()) - sum(counts[level] for level in levels)
    return (*levels, *[POOLED] * (rest >= max(fewest, NEGLIGIBLE * sum(counts.values()))))


def _in_order(levels: Iterable[str], variable: Variable, table: Table) -> list[str]:
    """As declared, or else as R and statsmodels sort them."""
    node = variable.node
    declared = table.domain(node.name).levels if isinstance(node, ColumnRef) else None
    places = {str(level): place for place, level in enumerate(declared or ())}
    ordered = sorted(levels, key=natural_order if variable.type == "number" else None)
    return sorted(ordered, key=lambda level: places.get(level, len(places)))
