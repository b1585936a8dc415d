"""Turning a generator's rows into rows that obey the rules and meet a condition."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from synthgate.data.types import Mask
from synthgate.errors import InputError
from synthgate.expressions.evaluation import any_of
from synthgate.expressions.syntax import quoted
from synthgate.rules.ruleset import SeenKeys, unique_rule

# Round numbers, not tuned. Repairs borrow from the other rows of their batch, so none is tiny.
SMALLEST_BATCH = 2_000
_LARGEST_BATCH = 100_000
# At one row in 10,000, this many draws all miss with probability e^-30.
_DRAWS_PER_CHECK = 300_000
_MOST_DRAWS_PER_ROW = 100_000


@dataclass(frozen=True)
class SampledRows:
    """Synthetic rows, and what it took to make them obey the rules."""

    frame: pl.DataFrame
    repairs: dict[str, int] = field(default_factory=dict)
    """By rule, the rows of `frame` that were changed to obey it."""
    rejections: dict[str, int] = field(default_factory=dict)
    """By rule, the rows that were thrown away for breaking it."""
    repaired: int = 0
    rejected: int = 0
    """With `repaired`, counts a row once however many rules it broke."""

    @property
    def attempts(self) -> int:
        return self.frame.height + self.rejected

    @classmethod
    def merged(
        cls, parts: Collection["SampledRows"], frame: pl.DataFrame | None = None
    ) -> "SampledRows":
        """The parts' counts added up, for `frame` or else for their rows in order."""
        return cls(
            pl.concat([part.frame for part in parts]) if frame is None else frame,
            dict(sum((Counter(part.repairs) for part in parts), Counter[str]())),
            dict(sum((Counter(part.rejections) for part in parts), Counter[str]())),
            sum(part.repaired for part in parts),
            sum(part.rejected for part in parts),
        )


@dataclass(frozen=True)
class ProposedRows:
    """Rows that meet the condition, marked by the rules that changed them and that they break."""

    frame: pl.DataFrame
    repaired: Mapping[str, Mask] = field(default_factory=dict)
    broken: Mapping[str, Mask] = field(default_factory=dict)

    def __getitem__(self, rows: slice | Mask) -> "ProposedRows":
        return ProposedRows(
            self.frame[rows] if isinstance(rows, slice) else self.frame.filter(rows),
            {rule: marks[rows] for rule, marks in self.repaired.items()},
            {rule: marks[rows] for rule, marks in self.broken.items()},
        )


class RejectionSampler:
    """Takes exactly the rows asked for from batches of proposed rows, and buffers the rest."""

    def __init__(
        self,
        propose: Callable[[int], ProposedRows],
        keys: list[SeenKeys],
        condition: str | None,
        least: int = SMALLEST_BATCH,
    ) -> None:
        self._least = least
        self._propose, self._keys, self._condition = propose, keys, condition
        self._buffer = ProposedRows(pl.DataFrame())
        self._acceptance = 1.0
        self._proposed = self._accepted = 0
        self._rejections = Counter[str]()

    def take(self, rows: int) -> SampledRows:
        parts: list[SampledRows] = []
        while rows or not parts:
            if self._buffer.frame.is_empty():
                self._refill(rows)
            parts.append(self._accept(rows))
            rows -= parts[-1].frame.height
            self._accepted += parts[-1].frame.height
            self._rejections.update(parts[-1].rejections)
        return SampledRows.merged(parts)

    def _refill(self, rows: int) -> None:
        """Propose enough for `rows` more at the recent acceptance rate, or give up."""
        if self._proposed:
            self._acceptance = (self._accepted + 0.5) / (self._proposed + 0.5)
        if self._proposed >= _DRAWS_PER_CHECK:
            if self._proposed >= self._accepted * _MOST_DRAWS_PER_ROW:
                raise self._refusal()
            self._proposed = self._accepted = 0
            self._rejections.clear()
        count = min(max(math.ceil(rows / self._acceptance), self._least), _LARGEST_BATCH)
        self._buffer = self._propose(count)
        self._proposed += count if self._least > 1 else max(self._buffer.frame.height, 1)

    def _accept(self, rows: int) -> SampledRows:
        """Go through the buffer until `rows` of its rows are accepted."""
        frame, broken = self._buffer.frame, dict(self._buffer.broken)
        good = ~any_of(broken.values(), frame.height)
        for key in self._keys:
            broken[unique_rule(key.columns)] = key.repeats(frame, good)
            good &= ~broken[unique_rule(key.columns)]
        end = int(np.searchsorted(np.cumsum(good), rows)) + 1 if rows else 0
        kept, self._buffer = self._buffer[:end][good[:end]], self._buffer[end:]
        for key in self._keys:
            key.add(kept.frame)
        return SampledRows(
            kept.frame,
            {rule: int(marks.sum()) for rule, marks in kept.repaired.items()},
            {rule: int(marks[:end].sum()) for rule, marks in broken.items()},
            int(any_of(kept.repaired.values(), kept.frame.height).sum()),
            int(np.sum(~good[:end])),
        )

    def _refusal(self) -> InputError:
        found = f"{self._accepted or 'none'} of {self._proposed:,} rows drawn from the model"
        if not self._rejections.total():
            return InputError(
                f"The condition {quoted(self._condition or '')} is impossible or too rare: {found} "
                "met it."
            )
        ((rule, _),) = self._rejections.most_common(1)
        given = f" under the condition {quoted(self._condition)}" if self._condition else ""
        if any(rule == unique_rule(key.columns) for key in self._keys):
            return InputError(
                f"The rule {quoted(rule)} has run out of values{given}; ask for fewer rows."
            )
        return InputError(
            f"The rule {quoted(rule)} is impossible or too rare{given}: {found} passed. "
            "Check it against the real rows."
        )
