"""Turning a generator's rows into rows that obey the rules and meet a condition."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from synthgate.errors import InputError
from synthgate.expressions.evaluation import Mask, any_of
from synthgate.expressions.syntax import quoted
from synthgate.rules.keys import SeenKeys
from synthgate.rules.ruleset import unique_rule

# Repairs borrow from the other rows of their batch, so a batch is never tiny.
_FEWEST = 2_000
_MOST = 100_000
# At one row in 10,000, this many draws all miss with probability e^-30.
_PATIENCE = 300_000
_MOST_DRAWS_PER_ROW = 100_000


@dataclass(frozen=True)
class Drawn:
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
    def merged(cls, parts: Collection["Drawn"], frame: pl.DataFrame | None = None) -> "Drawn":
        """The parts' counts added up, for `frame` or else for their rows in order."""
        return cls(
            pl.concat([part.frame for part in parts]) if frame is None else frame,
            dict(sum((Counter(part.repairs) for part in parts), Counter[str]())),
            dict(sum((Counter(part.rejections) for part in parts), Counter[str]())),
            sum(part.repaired for part in parts),
            sum(part.rejected for part in parts),
        )


@dataclass(frozen=True)
class Candidates:
    """Rows that meet the condition, marked by the rules that changed them and that they break."""

    frame: pl.DataFrame
    repaired: Mapping[str, Mask] = field(default_factory=dict)
    broken: Mapping[str, Mask] = field(default_factory=dict)

    def __getitem__(self, rows: slice | Mask) -> "Candidates":
        return Candidates(
            self.frame[rows] if isinstance(rows, slice) else self.frame.filter(rows),
            {rule: marks[rows] for rule, marks in self.repaired.items()},
            {rule: marks[rows] for rule, marks in self.broken.items()},
        )

    def drawn(self) -> Drawn:
        kept = self[~any_of(self.broken.values(), self.frame.height)]
        return Drawn(
            kept.frame,
            {rule: int(marks.sum()) for rule, marks in kept.repaired.items()},
            {rule: int(marks.sum()) for rule, marks in self.broken.items()},
            int(any_of(kept.repaired.values(), kept.frame.height).sum()),
            self.frame.height - kept.frame.height,
        )


class RejectionSampler:
    """Takes exactly the rows asked for from a supply of candidates, and keeps the rest."""

    def __init__(
        self, supply: Callable[[int], Candidates], keys: list[SeenKeys], condition: str | None
    ) -> None:
        self._supply, self._keys, self._condition = supply, keys, condition
        self._waiting = Candidates(pl.DataFrame())
        self._yield = 1.0
        self._tried = self._kept = 0
        self._rejections = Counter[str]()

    def take(self, rows: int) -> Drawn:
        parts: list[Drawn] = []
        while rows or not parts:
            if self._waiting.frame.is_empty():
                self._refill(rows)
            parts.append(self._sifted(rows))
            rows -= parts[-1].frame.height
            self._kept += parts[-1].frame.height
            self._rejections.update(parts[-1].rejections)
        return Drawn.merged(parts)

    def _refill(self, rows: int) -> None:
        """Draw enough for `rows` more rows at the recent yield, or give up if it is hopeless."""
        if self._tried:
            self._yield = (self._kept + 0.5) / (self._tried + 0.5)
        if self._tried >= _PATIENCE:
            if self._tried >= self._kept * _MOST_DRAWS_PER_ROW:
                raise self._refusal()
            self._tried = self._kept = 0
            self._rejections.clear()
        count = min(max(math.ceil(rows / self._yield), _FEWEST), _MOST)
        self._waiting = self._supply(count)
        self._tried += count

    def _sifted(self, rows: int) -> Drawn:
        """Go through the waiting candidates until `rows` of them are kept."""
        frame, broken = self._waiting.frame, dict(self._waiting.broken)
        good = ~any_of(broken.values(), frame.height)
        for key in self._keys:
            broken[unique_rule(key.columns)] = key.repeats(frame, good)
            good &= ~broken[unique_rule(key.columns)]
        end = int(np.searchsorted(np.cumsum(good), rows)) + 1 if rows else 0
        drawn = Candidates(frame, self._waiting.repaired, broken)[:end].drawn()
        self._waiting = self._waiting[end:]
        for key in self._keys:
            key.add(drawn.frame)
        return drawn

    def _refusal(self) -> InputError:
        found = f"{self._kept or 'none'} of {self._tried:,} rows drawn from the model"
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
