"""Each kind of analysis as an estimating equation: its parameters make the scores add up to 0."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from synthgate.data.types import Floats
from synthgate.spec.analyses import Family

_LARGEST_LOGIT, _LARGEST_LOG = 30, 80
_INTERVALS = 12
"""Of a life table. With so many it is within about 0.001 of Kaplan and Meier's estimate."""


@dataclass(frozen=True)
class Rows:
    """The rows of one group that have every value the analysis needs."""

    x: Floats
    y: Floats
    offset: Floats
    weights: Floats
    units: np.ndarray | None = None
    """Whose each row is, where a person's rows count as one."""

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, places: np.ndarray) -> Self:
        taken = {name: each[places] for name, each in vars(self).items() if each is not None}
        return type(self)(**taken)


class Estimator(ABC):
    size: int
    """How many parameters it has."""
    is_linear = True
    """Whether one Newton step solves it."""
    is_total = False
    """Whether the parameter is the sum of the scores itself."""
    is_diagonal = False
    """Whether each score depends on its own parameter alone."""
    is_model_based = False
    """Whether its usual standard errors trust the model, and not the scatter of the scores."""

    @abstractmethod
    def scores(self, rows: Rows, parameters: Floats) -> Floats:
        """[row, parameter]"""

    @abstractmethod
    def slopes(self, rows: Rows, parameters: Floats) -> Floats:
        """u for each row, such that −Σ u uᵀ is the derivative of the scores' sum."""

    def start(self, rows: Rows) -> tuple[Floats, Floats]:
        """The scores and slopes of a first step from 0."""
        return self.scores(rows, np.zeros(self.size)), self.slopes(rows, np.zeros(self.size))

    def residuals(self, rows: Rows, parameters: Floats) -> Floats | None:
        """Those whose variance scales model-based standard errors, if any do."""
        return None

    def supports(self, rows: Rows) -> np.ndarray:
        """[row, kind]: the kinds of row whose numbers or values the estimates give away."""
        return np.c_[rows.x != 0, rows.y != 0, rows.y != 1]

    def estimates(self, parameters: Floats) -> Floats:
        """What is reported, from [..., parameter]."""
        return parameters

    def gradient(self, parameters: Floats) -> Floats:
        """[estimate, parameter]"""
        return np.eye(self.size)

    def curvature(self, slopes: Floats) -> Floats:
        return np.diag((slopes**2).sum(axis=0)) if self.is_diagonal else slopes.T @ slopes


class Regression(Estimator):
    """A generalised linear model with its canonical link. A mean is one with only an intercept."""

    def __init__(self, size: int, family: Family, *, is_model_based: bool) -> None:
        self.size, self.family, self.is_model_based = size, family, is_model_based
        self.is_linear = family == "gaussian"

    def mean(self, link: Floats) -> Floats:
        if self.family == "binomial":
            return 1 / (1 + np.exp(-link.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)))
        return link if self.is_linear else np.exp(link.clip(-_LARGEST_LOG, _LARGEST_LOG))

    def variance(self, mean: Floats) -> Floats:
        if self.family == "binomial":
            return mean * (1 - mean)
        return np.ones_like(mean) if self.is_linear else mean

    def scores(self, rows: Rows, parameters: Floats) -> Floats:
        return rows.x * (rows.weights * (rows.y - self._fitted(rows, parameters)))[:, None]

    def slopes(self, rows: Rows, parameters: Floats) -> Floats:
        variances = self.variance(self._fitted(rows, parameters))
        return rows.x * np.sqrt(rows.weights * variances)[:, None]

    def start(self, rows: Rows) -> tuple[Floats, Floats]:
        """Counts start from their own logarithms (McCullagh and Nelder 1989, section 2.5)."""
        if self.family != "poisson":
            return super().start(rows)
        mean = rows.y + 0.1
        working = mean * (np.log(mean) - rows.offset) - 0.1
        scales = rows.weights * working, np.sqrt(rows.weights * mean)
        return rows.x * scales[0][:, None], rows.x * scales[1][:, None]

    def residuals(self, rows: Rows, parameters: Floats) -> Floats | None:
        is_scaled = self.is_linear and self.is_model_based
        return rows.y - self._fitted(rows, parameters) if is_scaled else None

    def _fitted(self, rows: Rows, parameters: Floats) -> Floats:
        return self.mean(rows.x @ parameters + rows.offset)


class Total(Estimator):
    size, is_total = 1, True

    def scores(self, rows: Rows, parameters: Floats) -> Floats:
        return (rows.weights * rows.y)[:, None]

    def slopes(self, rows: Rows, parameters: Floats) -> Floats:
        return rows.x

    def supports(self, rows: Rows) -> np.ndarray:
        return rows.y[:, None] != 0

    def curvature(self, slopes: Floats) -> Floats:
        return np.zeros((1, 1))


class LifeTable(Estimator):
    """The parameters are each interval's chance of the event, among the rows still at risk.

    A row that is censored within an interval counts for the part that it was seen. `x` holds that
    exposure, and `y` marks the interval of the event.
    """

    is_diagonal = True

    def __init__(self, times: Sequence[float]) -> None:
        steps, ends = -(-_INTERVALS // len(times)), np.r_[0, times]
        inner = np.interp(np.arange(steps * len(times)) / steps, np.arange(len(ends)), ends)
        # Times in a few whole years or visits are tied, and must fall on the edges.
        whole = np.arange(times[-1] if times[-1] <= 2 * _INTERVALS else 0)
        self.edges = np.unique(
            np.r_[inner[np.arange(len(inner)) % steps > 0].round(9), whole, ends]
        )
        self.size, self._reported = len(self.edges) - 1, np.searchsorted(self.edges, times) - 1

    def arrays(self, times: Floats, events: Floats) -> tuple[Floats, Floats]:
        """`x` and `y`. An event at time 0 is in the first interval."""
        seen = ((times[:, None] - self.edges[:-1]) / np.diff(self.edges)).clip(0, 1)
        last = np.searchsorted(self.edges[1:], times)[:, None] == np.arange(self.size)
        happened = last * events[:, None]
        return np.maximum(seen, happened), happened

    def scores(self, rows: Rows, parameters: Floats) -> Floats:
        return (rows.y - rows.x * parameters) * rows.weights[:, None]

    def slopes(self, rows: Rows, parameters: Floats) -> Floats:
        return np.sqrt(rows.x * rows.weights[:, None])

    def supports(self, rows: Rows) -> np.ndarray:
        return np.c_[rows.x != 0, rows.y.any(axis=1)]

    def estimates(self, parameters: Floats) -> Floats:
        return np.asarray(np.cumprod(1 - parameters, axis=-1)[..., self._reported], np.float64)

    def gradient(self, parameters: Floats) -> Floats:
        is_before = np.arange(self.size) <= self._reported[:, None]
        return -self.estimates(parameters)[:, None] * is_before / (1 - parameters).clip(1e-9)
