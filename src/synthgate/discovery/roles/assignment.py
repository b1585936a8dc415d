"""Each column's role: data, or a placeholder. What the spec leaves open, the rows decide."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import polars as pl

from synthgate.data.parsing import without_codes
from synthgate.data.schema import Placeholder, Table
from synthgate.data.types import Floats
from synthgate.discovery.roles.identifiers import (
    ColumnValues,
    IdentifierTests,
    declared_kinds,
    identifier_tests,
)
from synthgate.limits import FEWEST_UNITS
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator, sample_size
from synthgate.spec import Spec

_MARGIN_SIGMAS = 4.5
"""Noise passes this many σ once in 300,000 times."""
_PRECISION = 0.005
"""A measurement spends no more than makes its σ this share of the rows. Round, not tuned."""

Counters = Mapping[str, Callable[[ColumnValues], list[int]]]

_DESCRIPTIONS = {
    "identifier": "an identifier",
    "text": "free text",
    **dict.fromkeys(("name", "first_name", "last_name"), "a person's name"),
    **dict.fromkeys(("email", "phone", "address", "ip_address", "url"), "a contact"),
}


def assign_roles(table: Table, spec: Spec, found: Mapping[str, str]) -> Table:
    """The table with every role. `found` has the kinds of placeholder that the rows call for."""
    kinds, columns = {**declared_kinds(table, spec), **found}, {}
    for name, column in table.columns.items():
        if name not in kinds:
            columns[name] = replace(column, role="data", placeholder=None)
            continue
        what = _DESCRIPTIONS.get(kinds[name], "declared a placeholder")
        reason = "it identifies the privacy unit" if name == table.unit else f"it is {what}"
        placeholder = Placeholder(kinds[name], reason=reason)
        columns[name] = replace(column, role="placeholder", placeholder=placeholder)
    return replace(table, columns=columns)


def without_placeholder_codes(table: Table) -> Table:
    types = without_codes(table.types, table.placeholders)
    return replace(table, columns={n: replace(table.columns[n], type=t) for n, t in types.items()})


def discover_roles(curator: Curator, spec: Spec, rows: float, seed: int) -> Table:
    """The curator's table with every role, and each placeholder's share of nulls."""
    table = curator.table
    declared, tests = declared_kinds(table, spec), identifier_tests(table, spec, rows)
    if not (names := [*declared, *tests]):
        return assign_roles(table, spec, {})
    size = sample_size(rows, len(names))
    tests = {name: replace(each, rows=size) for name, each in tests.items()}
    sample = curator.sample(names, rows, seed=seed)
    rho = curator.rho_left

    def measure(counters: Counters, moved: int, purpose: str) -> tuple[dict[str, Floats], float]:
        """Each column's counts, of which one row moves `moved` in all by 1, and their margin."""
        noisy = curator.measure(
            sample,
            lambda frame: [count(ColumnValues(frame[name])) for name, count in counters.items()],
            sensitivity=math.sqrt(moved),
            rho=_cost(curator, math.sqrt(moved), size, rho),
            purpose=purpose,
        )
        return dict(zip(counters, noisy.values, strict=True)), _MARGIN_SIGMAS * noisy.sigma

    replaced: dict[str, IdentifierTests] = {}
    for group in _groups(tests):
        counters = {name: each.scores for name, each in group.items()}
        moved = sum(each.count for each in group.values())
        scores, margin = measure(counters, moved, "columns that may be identifiers")
        replaced |= {n: each for n, each in group.items() if each.is_replaced(scores[n], margin)}

    forms = {n: ColumnValues.form_counts for n in table.columns if n in declared or n in replaced}
    if not forms:
        return assign_roles(table, spec, {})
    counts, margin = measure(forms, len(forms), "kinds and nulls of identifiers")
    kinds = {name: each.kind(counts[name], margin) for name, each in replaced.items()}
    table = assign_roles(table, spec, kinds)
    never_null = {table.unit, *(name for key in table.keys for name in key)}
    for name, placeholder in table.placeholders.items():
        nulls = float(counts[name][-1])
        is_nullable = name not in never_null and table.domain(name).nullable is not False
        if is_nullable and nulls >= max(margin, FEWEST_UNITS * curator.max_rows):
            share = round(min(nulls / size, 1.0), 4)
            table = table.with_column(name, placeholder=replace(placeholder, null_share=share))
    return table


class ExactRoles:
    """The same tests on exact rows, for comparisons and for the checks before a spend."""

    def __init__(self, frame: pl.DataFrame, table: Table, spec: Spec) -> None:
        self._table, self._spec, self._rows = table, spec, frame.height
        self.tests = identifier_tests(table, spec, frame.height)
        self.values = {name: ColumnValues(frame[name]) for name in self.tests}
        self.scores = {name: each.scores(self.values[name]) for name, each in self.tests.items()}

    def beyond_doubt(self) -> Table:
        """The roles for a comparison, which judges a column unless it is plainly no data."""
        kinds = {}
        for name, tests in self.tests.items():
            values = self.values[name]
            is_unique_text = tests.is_text and len(values.distinct) > 0.9 * values.filled
            if tests.is_replaced(self.scores[name]) and (is_unique_text or tests.is_clear(values)):
                kinds[name] = tests.kind(values.form_counts())
        return assign_roles(self._table, self._spec, kinds)

    def in_a_run(self, curator: Curator, rows: float, error: int) -> Table:
        """What `discover_roles` gives on so many rows if each score errs by `error` margins."""
        size = sample_size(rows, len(self.tests) + len(declared_kinds(self._table, self._spec)))
        kinds = {}
        for group in _groups(self.tests):
            sensitivity = math.sqrt(sum(each.count for each in group.values()))
            sigma = curator.sigma(sensitivity, _cost(curator, sensitivity, size, curator.rho_left))
            margin = _MARGIN_SIGMAS * sigma * self._rows / size
            for name, tests in group.items():
                if tests.is_replaced((s + error * margin for s in self.scores[name]), margin):
                    kinds[name] = tests.kind(self.values[name].form_counts())
        return assign_roles(self._table, self._spec, kinds)


def _groups(tests: Mapping[str, IdentifierTests]) -> list[dict[str, IdentifierTests]]:
    """The few columns that their names point to are measured apart, and so with less noise."""
    groups = [
        {name: each for name, each in tests.items() if bool(each.hint.kind) == is_hinted}
        for is_hinted in (True, False)
    ]
    return [group for group in groups if group]


def _cost(curator: Curator, sensitivity: float, rows: float, rho: float) -> float:
    return min(SHARES.roles * rho, (sensitivity * curator.max_rows / (_PRECISION * rows)) ** 2 / 2)
