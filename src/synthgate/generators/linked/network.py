"""Each drawn variable given the earlier ones by the autoregressive network, without noise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from synthgate.codec.cells import Cells, Codes, LevelCells, NumberCells
from synthgate.codec.contingency import count
from synthgate.codec.stored import Array
from synthgate.data.types import Singles
from synthgate.discovery.structure.exclusions.empty_cells import Exclusion
from synthgate.generators.autoregressive.network import Network
from synthgate.generators.linked.pilot import Pilot
from synthgate.generators.linked.tally import Tally
from synthgate.generators.linked.variables import COUNT, Steps, Variable
from synthgate.generators.linked.walk import Walk

# Round numbers, not tuned.
_EXPECTED_ROWS, _MOST_EXCLUSIONS = 25, 3
"""An empty pair of cells is kept empty if independence would have put so many rows there."""
_ROUNDS, _STEP, _PRIOR_ROWS, _LONGEST = 3, 0.6, 200, 500
"""Of calibration. A level that lasts gains more rows than its odds say, so the steps are short."""


@dataclass(frozen=True, eq=False)
class SequenceNetwork:
    network: Network
    errors: Array[Singles]
    """The standard error of each bias."""
    kind: Literal["network"] = "network"

    @property
    def sizes(self) -> list[int]:
        return self.network.sizes

    @classmethod
    def fit(cls, steps: Steps, real: Tally, rng: np.random.Generator) -> tuple[Self, float]:
        """It also gives the negative log-likelihood of a row, on units that were held out."""
        # Numba takes a fifth of a second to load, which drawing from a model need not wait for.
        from synthgate.generators.autoregressive.parameters import Parameters
        from synthgate.generators.autoregressive.training import Trainer

        variables, codes, units = steps.variables, real.walk.codes, real.units(COUNT)
        given = tuple(n for n, each in enumerate(variables) if each.cells is None)
        echoes = tuple(
            (number, source, shift)
            for number, each in enumerate(variables)
            for source in each.sources
            for shift in _shifts(each, source)
        )
        rows_each = np.square(np.bincount(units), dtype=float).sum() / units.size
        cells, exclusions = list(map(_cells_of, variables)), list(_exclusions(steps, codes))
        # A unit's rows are neither independent nor all alike.
        worth = units.size / rows_each**0.5
        classes = {number: each.classes or () for number, each in enumerate(variables)}
        parameters = Parameters(codes, cells, exclusions, worth, rng, given, echoes, classes)
        trainer = Trainer(parameters, np.ones(len(variables), np.float32), 0.0, None, rng)
        network, loss, _ = trainer.train(codes, units)
        counts = np.concatenate(
            [np.bincount(row, minlength=v.size) for row, v in zip(codes, variables, strict=True)]
        )
        errors = np.sqrt(rows_each / (counts + rows_each)).astype(np.float32)
        return cls(network, errors), loss

    def calibrated(self, real: Tally, pilot: Pilot, rng: np.random.Generator) -> Self:
        """With each level as common in the sequences that it draws as in the real ones.

        Training sees only real pasts, so small errors add up along a drawn one.
        """
        steps, model = real.walk.steps, self
        levels = [n for n in steps.drawn if isinstance(steps.variables[n].cells, LevelCells)]
        counts = steps.possible(pilot.parents, pilot.counts)
        for _ in range(_ROUNDS if levels and counts.max() <= _LONGEST else 0):
            walk = Walk(steps, pilot.parents, counts).draw(model, rng, for_fitting=True)
            drawn, biases = Tally(walk, pilot.units), model.network.biases.copy()
            for number in levels:
                own, theirs = (
                    np.bincount(each.codes(number)[number], minlength=self.sizes[number])
                    for each in (drawn, real)
                )
                wanted = theirs * own.sum() / max(theirs.sum(), 1)
                change = np.log((wanted + _PRIOR_ROWS) / (own + _PRIOR_ROWS))
                biases[model.network.spans[number]] += _STEP * change
            model = replace(model, network=replace(model.network, biases=biases))
        return model

    def logits(self, codes: Codes) -> Iterator[Singles]:
        return (logits for _, logits in self.network.logits(codes))

    def replicate(self, rng: np.random.Generator) -> Self:
        noise = self.errors * rng.standard_normal(self.errors.shape, np.float32)
        return replace(self, network=replace(self.network, biases=self.network.biases + noise))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Ranks(NumberCells):
    """Cells in order, and then any number of others."""

    others: int

    @property
    def size(self) -> int:
        return self.filled + self.others


def _cells_of(variable: Variable) -> Cells:
    if variable.cells:
        return variable.cells
    if not variable.ordered:
        return LevelCells.of(tuple(map(str, range(variable.size))), False)
    places = np.arange(variable.ordered, dtype=float)
    return _Ranks(
        lows=places,
        highs=places + 0.5,
        step=0.0,
        cell=np.arange(variable.ordered),
        mass=np.ones(variable.ordered),
        nullable=False,
        others=variable.size - variable.ordered,
    )


def _shifts(variable: Variable, source: int) -> tuple[int, ...]:
    """The next values of a list are as likely to matter as the same one."""
    cells = variable.cells
    is_listed = (
        isinstance(cells, NumberCells) and cells.filled > 4 and (cells.lows == cells.highs).all()
    )
    return (0, 1, 2) if is_listed and source == variable.sources[0] else (0,)


def _exclusions(steps: Steps, codes: Codes) -> Iterator[Exclusion]:
    variables = steps.variables
    sizes = [each.size for each in variables]
    for number in steps.drawn:
        rows = codes
        if when := variables[number].when:
            table = np.ones((sizes[number], sizes[when[0]]), bool)
            table[0] = table[:, when[1]] = False
            yield Exclusion(number, when[0], table)
            rows = codes[:, codes[when[0]] == when[1]]
        found = []
        for other in range(number if rows.size else 0):
            counts = count(rows, (number, other), sizes)
            expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / rows.shape[1]
            table = (counts == 0) & (expected >= _EXPECTED_ROWS)
            table[0] &= not when
            found.append((expected[table].sum(), other, table))
        for rows_expected, other, table in sorted(found, key=lambda each: -each[0])[
            :_MOST_EXCLUSIONS
        ]:
            if rows_expected:
                yield Exclusion(number, other, table)
