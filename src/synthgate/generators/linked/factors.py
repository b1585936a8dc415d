"""Each drawn variable given the earlier ones, as a product of small tables and a trend."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from synthgate.codec.cells import Codes
from synthgate.codec.contingency import Scope, flat_codes
from synthgate.codec.stored import Array, Pairs
from synthgate.data.types import Singles


@dataclass(frozen=True, eq=False)
class Trend:
    """A term of a variable's logits that is linear in scores of earlier variables."""

    basis: Array[Singles]
    """By score and by cell of the variable itself."""
    loadings: Pairs[int, Array[Singles]] = field(default_factory=dict)
    """For each earlier variable, by its cell and by the score that it raises."""

    def add_to(self, logits: Singles, codes: Codes) -> None:
        total = np.zeros((codes.shape[1], len(self.basis)), np.float32)
        for variable, loading in self.loadings.items():
            total += loading.take(codes[variable], axis=0)
        logits += total @ self.basis


@dataclass(frozen=True, eq=False)
class Factors:
    """The logit of a cell is its trend, and the tables whose scope ends with its variable."""

    sizes: list[int]
    tables: Pairs[Scope, Array[Singles]]
    trends: Pairs[int, Trend] = field(default_factory=dict)
    errors: Pairs[Scope, Array[Singles]] = field(default_factory=dict)
    """The standard error of each entry, from sampling and noise."""
    kind: Literal["factors"] = "factors"

    def __post_init__(self) -> None:
        for scope, table in (*self.tables.items(), *self.errors.items()):
            shape = tuple(self.sizes[variable] for variable in scope)
            if list(scope) != sorted({*scope}) or table.shape != shape:
                raise ValueError("a table does not match its scope")
        for variable, trend in self.trends.items():
            count, size = trend.basis.shape
            shapes = (each.shape == (self.sizes[v], count) for v, each in trend.loadings.items())
            if size != self.sizes[variable] or not all(shapes):
                raise ValueError("a trend does not match its variables")

    def logits(self, codes: Codes) -> Iterator[Singles]:
        for variable in self._scopes:
            yield np.ascontiguousarray(self.logits_of(variable, codes).T)

    def logits_of(self, variable: int, codes: Codes) -> Singles:
        """By row and cell."""
        total = np.zeros((codes.shape[1], self.sizes[variable]), np.float32)
        for scope in self._scopes[variable]:
            table = self.tables[scope].reshape(-1, total.shape[1])
            if given := scope[:-1]:
                table = table.take(flat_codes(codes, given, self.sizes), axis=0)
            total += table
        if variable in self.trends:
            self.trends[variable].add_to(total, codes)
        return total

    def replicate(self, rng: np.random.Generator) -> Self:
        noise = {
            scope: self.tables[scope] + errors * rng.standard_normal(errors.shape, np.float32)
            for scope, errors in self.errors.items()
        }
        return replace(self, tables=self.tables | noise)

    @cached_property
    def _scopes(self) -> dict[int, list[Scope]]:
        """By variable, in drawing order."""
        found: dict[int, list[Scope]] = {}
        for scope in sorted(self.tables, key=lambda scope: scope[-1]):
            found.setdefault(scope[-1], []).append(scope)
        return found
