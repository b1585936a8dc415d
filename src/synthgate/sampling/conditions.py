"""Drawing from a generator given a condition, and target shares as a set of conditions."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.types import Types
from synthgate.errors import InputError
from synthgate.expressions.branches import covering, matching
from synthgate.expressions.regions import Regions, contains
from synthgate.expressions.syntax import name_text
from synthgate.expressions.tree import Node
from synthgate.generators.interface import Generator
from synthgate.rules.ruleset import level_conditions

Shares = Mapping[str, Mapping[Any, float]]

_ROUNDING = 1e-9


class ProposalDistribution:
    """The generator's distribution on a set of rows that holds all those that meet a condition.

    The set is a union of boxes. A box is drawn by its probability, and a row from it is kept unless
    an earlier box holds it too, so that overlaps count once (Karp and Luby's estimator).
    """

    def __init__(
        self,
        generator: Generator,
        condition: Node,
        types: Types,
        columns: Collection[str],
        rng: np.random.Generator,
    ) -> None:
        """Only `columns` are restricted."""
        self._generator, self._rng = generator, rng
        boxes: list[Regions] = [
            {name: region for name, region in box.items() if name in columns}
            for box in covering(matching(condition, types))
        ]
        boxes = boxes if all(boxes) else [{}]
        chances = np.array([generator.probability(box, rng) if box else 1.0 for box in boxes])
        self._boxes = [box for box, chance in zip(boxes, chances, strict=True) if chance > 0]
        self._chances = chances[chances > 0]

    @property
    def is_possible(self) -> bool:
        return bool(self._boxes)

    def draw(self, rows: int) -> pl.DataFrame:
        """At most `rows` independent rows."""
        if len(self._boxes) == 1:
            return self._generator.draw(rows, self._rng, self._boxes[0] or None)
        pieces = []
        counts = self._rng.multinomial(rows, self._chances / self._chances.sum())
        for number in np.flatnonzero(counts):
            frame = self._generator.draw(int(counts[number]), self._rng, self._boxes[number])
            for earlier in self._boxes[:number]:
                frame = frame.filter(~contains(earlier, frame))
            pieces.append(frame)
        return shuffle_together(pieces, self._rng)


def shuffle_together(pieces: list[pl.DataFrame], rng: np.random.Generator) -> pl.DataFrame:
    frame = pl.concat(pieces)
    return frame[rng.permutation(frame.height)] if len(pieces) > 1 else frame


def share_conditions(shares: Shares, types: Types) -> dict[str, float]:
    """Target shares as conditions with the share of each. Levels not named share the rest."""
    if not isinstance(shares, Mapping) or len(shares) != 1:
        raise InputError("Give target shares for one column, as {column: {level: share}}.")
    ((name, by_level),) = ((str(name), levels) for name, levels in shares.items())
    tests = level_conditions(name, by_level, types)
    rest = 1 - math.fsum(tests.values())
    if rest < -_ROUNDING:
        raise InputError(f"The target shares of {name!r} add up to {1 - rest:g}, not 1 or less.")
    if rest > _ROUNDING:
        with_null = "" if None in by_level else f" or {name_text(name)} is null"
        tests[f"not ({' or '.join(tests)}){with_null}"] = rest
    return {text: share for text, share in tests.items() if share > 0}
