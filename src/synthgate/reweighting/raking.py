"""Weights that give a table chosen margins, by iterative proportional fitting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.binning import Binning, Codes, binning_of
from synthgate.data.types import Floats, Types
from synthgate.errors import InputError
from synthgate.expressions.evaluation import is_true
from synthgate.expressions.syntax import quoted
from synthgate.expressions.tree import Node
from synthgate.expressions.typecheck import parse_condition
from synthgate.rules.ruleset import level_conditions

# Round numbers, not tuned. A pair has 8 × 8 cells, about as many as a column's 50 levels.
_MOST_SWEEPS, _CONVERGED, _PAIR_GROUPS = 200, 1e-7, 8


@dataclass(frozen=True)
class Margin:
    codes: Callable[[pl.DataFrame], Codes]
    shares: Floats
    """The share wanted in each cell."""


@dataclass(frozen=True)
class Raking:
    """A row's weight is the product of one factor for each margin, up to a cap."""

    margins: Sequence[Margin]
    factors: Sequence[Floats]
    cap: float
    """No weight is above this, and on the rows raked their mean is 1."""

    def weights(self, frame: pl.DataFrame) -> Floats:
        weights = np.ones(frame.height)
        for margin, factors in zip(self.margins, self.factors, strict=True):
            weights *= factors[margin.codes(frame)]
        return np.minimum(weights, self.cap)

    def worst_gap(self, frame: pl.DataFrame) -> float:
        """The largest total variation that is left between a margin and its target."""
        weights = self.weights(frame)
        gaps = (_shares(m.codes(frame), len(m.shares), weights) - m.shares for m in self.margins)
        return float(max(np.abs(gap).sum() / 2 for gap in gaps))


def rake(frame: pl.DataFrame, margins: Sequence[Margin], max_weight: float) -> Raking:
    """Deming and Stephan's raking. Cells with no row, and the cap, can leave a gap."""
    codes = [margin.codes(frame) for margin in margins]
    factors = [np.ones(len(margin.shares)) for margin in margins]
    uncapped = np.ones(frame.height)
    for _ in range(_MOST_SWEEPS):
        before = np.minimum(uncapped, max_weight)
        for cells, margin, factor in zip(codes, margins, factors, strict=True):
            have = _shares(cells, len(factor), np.minimum(uncapped, max_weight))
            ratios = np.divide(margin.shares, have, out=np.ones_like(have), where=have > 0)
            # A cell that the cap holds back would otherwise grow without end.
            ratios = np.minimum(ratios, max_weight**2 / np.maximum(factor, 1e-12))
            factor *= ratios
            uncapped *= ratios[cells]
            if not uncapped.any():
                raise InputError("No synthetic row is in the cells that the targets ask for.")
        scale, cap = _scale_to_mean_one(uncapped, max_weight)
        factors[0] *= scale
        uncapped *= scale
        if np.abs(np.minimum(uncapped, cap) - before).mean() < _CONVERGED:
            break
    return Raking(margins, factors, cap)


def observed_margin(real: pl.DataFrame, names: Sequence[str]) -> Margin:
    """The shares of the real rows over the cells of one column, or of several together."""
    sizes = (_PAIR_GROUPS, _PAIR_GROUPS) if len(names) > 1 else ()
    binnings = {name: binning_of(real[name], *sizes) for name in names}
    codes = partial(_joint_codes, binnings)
    size = int(np.prod([each.size for each in binnings.values()]))
    return Margin(codes, _shares(codes(real), size))


def total_margin(
    frame: pl.DataFrame, types: Types, name: str, totals: Mapping[Any, float]
) -> Margin:
    """Counts or shares of a column's levels.

    Shares that add up to less than 1 leave the rest to the other levels. Counts leave those
    levels the share that they have.
    """
    conditions = level_conditions(name, totals, types)
    codes = partial(_first_match, [parse_condition(text, types) for text in conditions], types)
    wanted, have = np.array(list(conditions.values())), _shares(codes(frame), len(conditions) + 1)
    for text, want, share in zip(conditions, wanted, have[:-1], strict=True):
        if want and not share:
            raise InputError(
                f"No synthetic row has {quoted(text)}, so no weight can reach its total."
            )
    if not wanted.sum() and not have[-1]:
        raise InputError(f"The totals of {name!r} are all zero.")
    if wanted.sum() > 1 + 1e-9 or not have[-1]:
        wanted = wanted / wanted.sum() * (1 - have[-1])
    return Margin(codes, np.append(wanted, max(1 - wanted.sum(), 0)))


def _scale_to_mean_one(uncapped: Floats, max_weight: float) -> tuple[float, float]:
    """The scale at which capped weights have mean 1, and the cap, raised only if it must be."""
    cap = max(max_weight, float(len(uncapped) / np.count_nonzero(uncapped)))
    falling = np.sort(uncapped[uncapped > 0])[::-1]
    # With the first k weights at the cap, the others make up the rest of the total.
    scales = (len(uncapped) - cap * np.arange(len(falling))) / np.cumsum(falling[::-1])[::-1]
    return float(scales[np.argmax(scales * falling <= cap * (1 + 1e-9))]), cap


def _shares(codes: Codes, size: int, weights: Floats | None = None) -> Floats:
    counts = np.bincount(codes, weights, minlength=size)
    shares: Floats = counts / counts.sum()
    return shares


def _joint_codes(binnings: Mapping[str, Binning], frame: pl.DataFrame) -> Codes:
    codes = [binning.codes(frame[name]) for name, binning in binnings.items()]
    return np.ravel_multi_index(codes, [binning.size for binning in binnings.values()])


def _first_match(conditions: list[Node], types: Types, frame: pl.DataFrame) -> Codes:
    matches = [is_true(condition, frame, types) for condition in conditions]
    codes: Codes = np.argmax([*matches, np.ones(frame.height, dtype=bool)], axis=0)
    return codes
