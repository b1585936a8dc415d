"""How many people an exact answer rests on. One of too few is neither shown nor steered by."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from synthgate.analyses.design import Design
from synthgate.analyses.estimators import Rows
from synthgate.analyses.exact import for_each_row, unit_sums, whitening
from synthgate.data.dataset import units_of
from synthgate.data.source import Source
from synthgate.data.types import Floats
from synthgate.limits import FEWEST_UNITS

_HIGH_LEVERAGE = 1 / (FEWEST_UNITS - 0.5)


def people_behind(design: Design, source: Source) -> np.ndarray:
    """[group, kind]: the units with each term, and with an outcome other than a usual one."""
    return source.summarise(partial(_people, design))


def rests_on_few(design: Design, source: Source) -> np.ndarray:
    """For each group, whether an estimate gives away what too few people share.

    A regression can also single out a baseline, or a cell of an interaction. Each of k people who
    are singled out has a leverage of at least 1/k, and without them the terms are collinear.
    """
    is_few = people_behind(design, source).min(axis=1) < FEWEST_UNITS
    if design.question.analysis.formula:
        whites = list(map(whitening, source.summarise(partial(_products, design, None))))
        is_few |= [
            whitening(each) is None for each in source.summarise(partial(_products, design, whites))
        ]
    return is_few


def leaves_few(design: Design, shown: Collection[str | None], source: Source) -> bool:
    """Whether the answer for all rows, less those of the groups shown, would be of too few."""
    people = source.summarise(partial(_people_outside, design, [*shown]))
    return bool(((people > 0) & (people < FEWEST_UNITS)).any())


def _groups(design: Design, frame: pl.DataFrame) -> Iterator[tuple[Rows, np.ndarray]]:
    (rows, counts, _), units = design.rows(frame), units_of(frame)
    return ((rows.take(own), units[own]) for own in design.places(frame, counts))


def _count(design: Design, rows: Rows, units: np.ndarray) -> np.ndarray:
    return np.asarray(np.count_nonzero(unit_sums(design.estimator.supports(rows), units), axis=0))


def _people(design: Design, frame: pl.DataFrame) -> np.ndarray:
    return np.array([_count(design, *each) for each in _groups(design, frame)])


def _people_outside(design: Design, shown: list[str | None], frame: pl.DataFrame) -> np.ndarray:
    rows, counts, _ = design.rows(frame)
    outside = counts & ~design.variables.groups(frame).is_in(shown).fill_null(False).to_numpy()
    return _count(design, rows.take(outside), units_of(frame)[outside])


def _products(
    design: Design, whites: Sequence[Floats | None] | None, frame: pl.DataFrame
) -> Floats:
    """Each group's XᵀX. Given its whitening, the units of high leverage are left out."""
    found = []
    for group, (rows, units) in enumerate(_groups(design, frame)):
        x = rows.x
        if whites and (white := whites[group]) is not None:
            leverages = unit_sums(((x @ white.T) ** 2).sum(axis=1), units)
            x = x[for_each_row(leverages < _HIGH_LEVERAGE, units)]
        found.append(x.T @ x)
    return np.array(found)
