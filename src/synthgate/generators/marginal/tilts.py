"""Weak ties between all pairs of variables, for which a junction tree has no room.

Variables are drawn one by one. The field's chance of each cell, given the variables before it, is
multiplied by exp(offset + Σ slope × the cell's feature × an earlier feature) and scaled to add up
to 1. What the field rules out therefore stays ruled out.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from synthgate.codec.cells import Codes
from synthgate.codec.contingency import Scope, flat_codes
from synthgate.codec.numerics import Uniforms, accept_by_weight, plain_uniforms, ratio
from synthgate.codec.stored import Array
from synthgate.data.types import Floats, Singles
from synthgate.generators.marginal.correlations import MAX_FEATURES, Gaps
from synthgate.generators.marginal.field import MarkovField, junction_tree

_ROWS_AT_ONCE = 8192
_MAX_EXPONENT = 30
_MAX_PARAMETER = 1e9
"""Products of such numbers stay finite in single precision."""
# These were tuned on twelve public tables of 1,600 to 21,000 rows at ε = 3.
_FITTING_ROWS = 12_000
_RIDGE = 0.05
_STEPS = 10


@dataclass(frozen=True, eq=False)
class Tilt:
    variable: int
    features: Array[Floats]
    """A row for each feature, and a column for each cell."""
    slopes: Array[Floats]
    """A row for each feature, and a column for each feature of the variables drawn before."""
    offsets: Array[Floats]
    deviation: float = 0.0
    """The standard error of a slope."""

    def factors(self, earlier: Singles) -> Singles:
        """For each cell and each drawn row, what multiplies the field's chance."""
        # With a row of ones, one product adds the offsets too.
        scores = np.ones((len(self.features) + 1, earlier.shape[1]), np.float32)
        np.matmul(self.slopes.astype("f"), earlier, out=scores[:-1])
        exponents = np.vstack([self.features, self.offsets], dtype="f").T @ scores
        factors: Singles = np.exp(exponents.clip(-_MAX_EXPONENT, _MAX_EXPONENT, out=exponents))
        return factors

    def replicate(self, rng: np.random.Generator) -> Self:
        """With errors in the slopes, and offsets that take out the mean of their exponential."""
        variances = self.deviation**2 * self.slopes.shape[1] * (self.features**2).sum(axis=0)
        slopes = rng.normal(self.slopes, self.deviation)
        return replace(self, slopes=slopes, offsets=self.offsets - variances / 2)


def check_tilts(tilts: Sequence[Tilt], field: MarkovField) -> None:
    """Raises ValueError unless they can be drawn from. A model file is not trusted."""
    if [tilt.variable for tilt in tilts] != [variable for variable, _ in _drawing_order(field)]:
        raise ValueError("each variable needs a tilt, in the order of drawing")
    earlier = 0
    for tilt in tilts:
        arrays = tilt.features, tilt.slopes, tilt.offsets
        own, cells = tilt.features.size // field.sizes[tilt.variable], field.sizes[tilt.variable]
        if [each.shape for each in arrays] != [(own, cells), (own, earlier), (cells,)]:
            raise ValueError("a tilt does not match the cells or the features before it")
        steepest = max(np.abs(each).max(initial=0) for each in arrays)
        if steepest > _MAX_PARAMETER or not 0 <= tilt.deviation <= 1:
            raise ValueError("a tilt is too steep, or its error is out of range")
        earlier += own
    if earlier > MAX_FEATURES:
        raise ValueError("the tilts have too many features")


@dataclass(frozen=True, eq=False)
class Conditional:
    """The field's distribution of one variable, given those before it."""

    variable: int
    parents: Scope
    sizes: list[int]
    table: Singles
    """A row for each cell, and a column for each combination of the parents' cells."""

    @classmethod
    def all_of(cls, field: MarkovField) -> Iterator[Self]:
        for variable, parents in _drawing_order(field):
            scope = tuple(sorted((variable, *parents)))
            joint = np.moveaxis(field.marginal(scope), scope.index(variable), 0)
            joint = joint.reshape(len(joint), -1)
            table = ratio(joint, joint.sum(axis=0)).astype("f", order="C")
            yield cls(variable, parents, field.sizes, table)

    def chances(self, codes: Codes) -> Singles:
        return self.table.take(flat_codes(codes, self.parents, self.sizes), axis=1, mode="clip")


def _drawing_order(field: MarkovField) -> Iterator[tuple[int, Scope]]:
    """Each variable, with those before it on which the field makes it depend."""
    for clique in junction_tree(field.factors, field.sizes):
        known = set(clique.separator)
        for variable in sorted(set(clique.scope) - known):
            yield variable, tuple(sorted(known))
            known.add(variable)


class PartialRows:
    """Rows whose first variables are drawn, with those variables' features."""

    def __init__(self, rows: int, features: Sequence[Floats]) -> None:
        self.codes = np.zeros((len(features), rows), np.int32)
        self._values = np.empty((sum(map(len, features)), rows), np.float32)
        self.earlier = self._values[:0]

    def extend(self, variable: int, features: Floats, weights: Singles, places: Floats) -> None:
        """Give each row the cell at its place, from 0 to 1, in `weights`, which are overwritten."""
        for cell in range(1, len(weights)):
            weights[cell] += weights[cell - 1]  # Several times as fast as `cumsum` on this axis.
        # Rounding to single precision must not lift a bar to the total.
        bars = (places * (1 - 2e-7) * weights[-1]).astype("f")
        self.codes[variable] = cells = (weights[:-1] <= bars).sum(axis=0, dtype=np.uint16)
        start = len(self.earlier)
        self.earlier = self._values[: start + len(features)]
        features.astype("f").take(cells, axis=1, out=self.earlier[start:], mode="clip")


class TiltedSampler:
    """Draws from a tilted field. `given` is the field under a condition, or the field itself."""

    def __init__(self, tilts: Sequence[Tilt], field: MarkovField, given: MarkovField) -> None:
        self._tilts = tilts
        self._free = list(Conditional.all_of(field))
        self._given = self._free if given is field else list(Conditional.all_of(given))

    def draw(
        self, rows: int, rng: np.random.Generator, uniforms: Uniforms = plain_uniforms
    ) -> Codes:
        """So many codes, or under a condition those that rejection leaves."""
        if self._given is self._free:
            return self.weighted(rows, rng, uniforms)[0]
        # The largest weight among a few rows would be too low a bar.
        codes, weights = self.weighted(max(rows, _ROWS_AT_ONCE), rng)
        return codes[:, accept_by_weight(weights, rng)]

    def weighted(
        self, rows: int, rng: np.random.Generator, uniforms: Uniforms = plain_uniforms
    ) -> tuple[Codes, Floats]:
        """Codes that meet the condition, and their importance weights.

        The mean weight is the condition's chance with the tilts over its chance without them.
        """
        counts = np.diff([0, *range(_ROWS_AT_ONCE, rows, _ROWS_AT_ONCE), rows])
        batches = (self._batch(count, uniforms(count, rng)) for count in counts)
        codes, weights = zip(*batches, strict=True)
        return np.hstack(codes), np.concatenate(weights)

    def _batch(self, count: int, places: Iterator[Floats]) -> tuple[Codes, Floats]:
        rows, weights = PartialRows(count, [tilt.features for tilt in self._tilts]), np.ones(count)
        for tilt, free, given in zip(self._tilts, self._free, self._given, strict=True):
            factors = tilt.factors(rows.earlier)
            chances = given.chances(rows.codes)
            chances *= factors
            if given is not free:
                weights *= chances.sum(axis=0) / (free.chances(rows.codes) * factors).sum(axis=0)
            rows.extend(tilt.variable, tilt.features, chances, next(places))
        return rows.codes, weights


def fit_tilts(
    field: MarkovField, features: Sequence[Floats], gaps: Gaps, rng: np.random.Generator
) -> list[Tilt]:
    """Tilts that add `gaps` to the field's correlations, and keep each variable's shares.

    Rows are drawn with and without the tilts from the same random numbers, so that most of their
    sampling error cancels, and gaps of zero give no tilt.
    """
    plain, tilted = PartialRows(_FITTING_ROWS, features), PartialRows(_FITTING_ROWS, features)
    owners = np.repeat(np.arange(len(features)), [len(each) for each in features])
    before = np.empty(0, np.intp)
    tilts = []
    for conditional in Conditional.all_of(field):
        variable, own = conditional.variable, features[conditional.variable]
        untilted, chances = conditional.chances(plain.codes), conditional.chances(tilted.codes)
        products, shares = _moments(own, untilted, plain.earlier)
        products += gaps.estimates[owners == variable][:, before]
        tilts.append(_match(variable, own, chances, tilted.earlier, products, shares))
        places = rng.random(_FITTING_ROWS)
        plain.extend(variable, own, untilted, places)
        tilted.extend(variable, own, chances * tilts[-1].factors(tilted.earlier), places)
        before = np.r_[before, np.flatnonzero(owners == variable)]
    return [replace(tilt, deviation=min(gaps.deviation, 1.0)) for tilt in tilts]


def _moments(features: Floats, chances: Singles, earlier: Singles) -> tuple[Floats, Floats]:
    """The mean product of each feature with each earlier one, and the share of each cell."""
    products = (features.astype("f") @ chances) @ earlier.T / chances.shape[1]
    return products.astype(np.float64), chances.mean(axis=1).astype(np.float64)


def _match(
    variable: int,
    features: Floats,
    chances: Singles,
    earlier: Singles,
    products: Floats,
    shares: Floats,
) -> Tilt:
    """The tilt nearest to the field with these moments: a multinomial logit with a ridge."""
    rows, single = chances.shape[1], features.astype("f")
    # A product that hardly varies in the field could be moved only by filling all but empty cells.
    variances = (single**2 @ chances - (single @ chances) ** 2) @ earlier.T**2 / rows
    slope_ridges, offset_ridges = _RIDGE / variances.clip(_RIDGE, 1) ** 2, _RIDGE * (shares + 1e-6)
    targets, ridges = _joined(products, shares), _joined(slope_ridges, offset_ridges)

    # The search runs along axes, and in units, in which the loss curves about equally.
    cells = np.diag(chances.mean(axis=1)) - chances @ chances.T / rows
    own, own_axes = np.linalg.eigh(features @ cells @ features.T)
    other, other_axes = np.linalg.eigh(earlier @ earlier.T / np.float64(rows))
    curves = np.outer(own, other) + own_axes.T**2 @ slope_ridges @ other_axes**2
    units = _joined(curves, cells.diagonal().clip(0) + offset_ridges) ** -0.5

    def parts(vector: Floats) -> tuple[Floats, Floats]:
        return vector[: products.size].reshape(products.shape), vector[products.size :]

    def tilt_at(point: Floats) -> Tilt:
        slopes, offsets = parts(point * units)
        return Tilt(variable, features, own_axes @ slopes @ other_axes.T, offsets)

    def loss(point: Floats) -> tuple[float, Floats]:
        tilt = tilt_at(point)
        parameters, moved = _joined(tilt.slopes, tilt.offsets), chances * tilt.factors(earlier)
        totals = moved.sum(axis=0)
        value = np.log(totals).mean(dtype=float) + parameters @ (ridges * parameters / 2 - targets)
        moments = _joined(*_moments(features, moved / totals, earlier))
        by_slopes, by_offsets = parts(moments - targets + ridges * parameters)
        return value, _joined(own_axes.T @ by_slopes @ other_axes, by_offsets) * units

    return tilt_at(_minimise(loss, np.zeros(len(units))))


def _minimise(loss: Callable[[Floats], tuple[float, Floats]], point: Floats) -> Floats:
    """Gradient descent on a convex loss of curvature near 1, with Barzilai and Borwein's steps.

    It needs a few steps, and importing SciPy's optimisers would take longer than all of them.
    """
    value, gradient = loss(point)
    length = 1.0
    for _ in range(_STEPS):
        new_value, new_gradient = loss(point - length * gradient)
        curved = gradient @ (gradient - new_gradient)
        if not curved > 0:
            break
        next_length = length * float(gradient @ gradient / curved)
        if new_value < value:
            point, value, gradient = point - length * gradient, new_value, new_gradient
            length = next_length
        else:
            length = min(next_length, length / 2)
    return point


def _joined(slopes: Floats, offsets: Floats) -> Floats:
    return np.concatenate([slopes.ravel(), offsets], dtype=np.float64)
