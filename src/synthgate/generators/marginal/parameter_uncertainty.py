"""How far the fitted parameters may be from the population's, and draws of other ones."""

from dataclasses import dataclass, replace

import numpy as np

from synthgate.codec.cells import Cells, NumberCells
from synthgate.codec.contingency import Scope
from synthgate.codec.stored import Array, Pairs
from synthgate.codec.table import Codec
from synthgate.data.types import Floats
from synthgate.generators.marginal.field import MarkovField
from synthgate.generators.marginal.marginals import MarginalFit, fit_to, rake

_UNSEEN_SIGMAS = 1.5


@dataclass(frozen=True)
class ParameterUncertainty:
    """Variances of shares that the privacy noise causes, and the rows behind the sampling error."""

    units: float
    """The number of independent rows: as few as the privacy units can be."""
    members: list[Array[Floats]]
    """For each variable, of its levels or pieces."""
    marginals: Pairs[Scope, Array[Floats]]
    """For each factor, of its cells."""

    def __post_init__(self) -> None:
        variances = [*self.members, *self.marginals.values()]
        if not self.units >= 1 or any((each < 0).any() for each in variances):
            raise ValueError("there must be a unit, and no variance below zero")

    @classmethod
    def of(cls, fit: MarginalFit, max_rows: int) -> "ParameterUncertainty":
        marginals: dict[Scope, Floats] = {
            (v,): each.variances for v, each in enumerate(fit.margins)
        }
        for scope, measurements in fit.measurements.items():
            shape = fit.field.factors[scope].shape
            finest = max(measurements, key=lambda measurement: measurement.noisy.size)
            noise = finest.sigma**2 * finest.noisy.size / np.prod(shape)
            marginals.setdefault(scope, np.full(shape, noise))
        return cls(
            max(fit.rows / max_rows, 1.0),
            [axis.member_variances / fit.rows**2 for axis in fit.axes],
            {scope: variances / fit.rows**2 for scope, variances in marginals.items()},
        )

    def replicate(
        self, codec: Codec, field: MarkovField, rng: np.random.Generator
    ) -> tuple[Codec, MarkovField]:
        """A parametric bootstrap of the measured shares, to which the field is refitted."""
        cells = {}
        targets: dict[Scope, Floats] = {}
        for variable, (part, old) in enumerate(codec.cells.items()):
            cells[part], targets[variable,] = self._variable(variable, old, field, rng)
        for scope in field.factors.keys() - targets.keys():
            shares = self._redraw(field.marginal(scope), self.marginals[scope], rng)
            targets[scope] = rake(shares, [targets[variable,] for variable in scope])
        return replace(codec, cells=cells), fit_to(field, targets)

    def _variable(
        self, variable: int, cells: Cells, field: MarkovField, rng: np.random.Generator
    ) -> tuple[Cells, Floats]:
        fitted = field.marginal((variable,))
        shares = self._redraw(fitted, self.marginals[variable,], rng)
        if not cells.filled:
            return cells, shares
        members = cells.mass * (fitted[: cells.filled] / cells.totals)[cells.cell]
        moved = replace(cells, mass=self._redraw(members, self.members[variable], rng))
        mass = moved.mass * (shares[: cells.filled] / moved.totals)[cells.cell]
        if isinstance(cells, NumberCells):
            mass = _shift_mean(cells, mass, self.members[variable], rng)
        moved = replace(cells, mass=mass)
        return moved, np.r_[moved.totals, shares[cells.filled :]]

    def _redraw(self, shares: Floats, noise: Floats, rng: np.random.Generator) -> Floats:
        """Gamma draws with these means, and the variance of sampling and noise together."""
        shares = np.maximum(shares, 1e-12)
        # A share cannot be doubted by much more than its size and still be drawn above zero.
        variances = np.minimum(shares / self.units + noise, 2 * shares**2)
        drawn = rng.gamma(shares**2 / variances, variances / shares) + 1e-15
        return drawn / drawn.sum()


def _shift_mean(
    cells: NumberCells, mass: Floats, noise: Floats, rng: np.random.Generator
) -> Floats:
    """The masses tilted to move the mean by what no count shows: tails and shapes inside bins."""
    middles = cells.lows / 2 + cells.highs / 2
    scale = np.ptp(middles)
    if not scale:
        return mass
    places = (middles - middles[0]) / scale
    places -= np.average(places, weights=mass)
    variance = np.average(places**2, weights=mass)
    spans = np.bincount(cells.cell, mass * (cells.highs / scale - cells.lows / scale))
    # Rows too few to stand out from the noise may lie beyond either end.
    unseen = _UNSEEN_SIGMAS**2 * np.bincount(cells.cell, noise).min() * np.abs(places).max() ** 2
    shift = rng.normal(0, np.sqrt(unseen + np.sum(spans**2)))
    tilted = mass * np.exp(np.clip(shift * places / max(variance, 1e-12), -3, 3))
    return tilted * (mass.sum() / tilted.sum())
