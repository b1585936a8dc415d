"""The table that windows are judged against, as cells, and the shares that are watched."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.binning import Binning, Bins, binning_of
from synthgate.data.types import Floats, is_ordered, to_numbers
from synthgate.monitor.moments import Moments
from synthgate.monitor.sequential import TILTS, Bets, cumulants, upper_limits
from synthgate.monitor.summary import WindowSummary
from synthgate.spec.time import WindowSpec
from synthgate.uncertainty.blocks import block_length
from synthgate.uncertainty.weights import effective_size

Indices = NDArray[np.intp]

_ROWS_FOR_DEPENDENCE = 50_000
# Bounded, since a smooth drift looks like dependence and must still be seen.
_MOST_DEPENDENCE_IN_A_WINDOW = 50.0
_Z = 1.96


@dataclass(frozen=True)
class Judgement:
    """By window and column."""

    evidence: Floats
    tv: Floats
    tv_low: Floats
    tv_high: Floats
    dependence: Floats
    """How many rows are worth one independent row."""


class Reference:
    def __init__(self, frame: pl.DataFrame, weights: Floats, settings: WindowSpec) -> None:
        # Levels picked for being common have biased shares on those rows, so the rest measure
        # them. Quantiles have no such bias: an order statistic's limits are Clopper–Pearson's.
        picks = np.random.default_rng(0).permutation(frame.height) % 5 == 0
        self.binnings = {values.name: _binning(values, picks) for values in frame}
        self.numeric = [values.name for values in frame if values.dtype.is_numeric()]
        sizes = [binning.size for binning in self.binnings.values()]
        self._firsts = np.cumsum([0, *sizes[:-1]])
        self._column_of = np.repeat(np.arange(len(sizes)), sizes)
        self._code_of = np.arange(sum(sizes)) - self._firsts[self._column_of]

        codes = self.codes(frame)
        is_cut = np.array([isinstance(binning, Bins) for binning in self.binnings.values()])
        used = [weights if whole else weights * ~picks for whole in is_cut]
        self._shares = np.concatenate(
            [np.bincount(*each) / each[1].sum() for each in zip(codes, used, sizes, strict=True)]
        )
        self._rows = np.array(list(map(effective_size, used)))
        self._dependence = np.array([_dependence(row[:_ROWS_FOR_DEPENDENCE]) for row in codes])

        # A question is about one level, about null, or about all the values up to a cut.
        below = is_cut[self._column_of] * np.maximum(self._code_of - 1, 0)
        self._since = np.arange(sum(sizes)) - below
        self._asked_of = np.tile(self._column_of, 2)
        self._alpha, asked = settings.alpha, self._asked(self._shares)
        self._independent, self._dependent = (
            cumulants((upper_limits(asked, rows, settings.alpha) + settings.tolerance).clip(0, 1))
            for rows in (
                self._rows[self._asked_of],
                (self._rows / self._dependence)[self._asked_of],
            )
        )

    @property
    def digest(self) -> bytes:
        return repr(self.binnings).encode() + self._shares.round(9).tobytes()

    def new_bets(self) -> Bets:
        return Bets(self._alpha, np.zeros((TILTS.size, self._asked_of.size)))

    def codes(self, frame: pl.DataFrame) -> Indices:
        """By column and row."""
        return np.stack([b.codes(frame[name]) for name, b in self.binnings.items()])

    def tallies(
        self, frame: pl.DataFrame, weights: Floats, panes: Indices, before: Indices
    ) -> tuple[dict[int, WindowSummary], Indices]:
        """The tally of each pane's rows, and the last row's codes to pass as the next `before`."""
        codes = self.codes(frame)
        last, moves = codes[:, -1].copy(), np.diff(codes, prepend=before[:, None]) ** 2
        numbers = np.array([to_numbers(frame[name]) for name in self.numeric])
        numbers = numbers.reshape(-1, frame.height)
        if np.any(panes[1:] < panes[:-1]):
            order = np.argsort(panes, kind="stable")
            codes, moves, numbers = codes[:, order], moves[:, order], numbers[:, order]
            panes, weights = panes[order], weights[order]
        starts = np.flatnonzero(np.diff(panes, prepend=panes[0] - 1))
        rows, size = np.diff(starts, append=panes.size), self._shares.size
        codes += self._firsts[:, None] + np.repeat(np.arange(starts.size) * size, rows)
        counts = np.bincount(codes.ravel(), np.tile(weights, len(codes)), starts.size * size)
        stack = WindowSummary(
            rows,
            np.add.reduceat(weights, starts),
            np.add.reduceat(weights**2, starts),
            counts.reshape(starts.size, size).astype(np.float64, copy=False),
            np.add.reduceat(moves * weights, starts, axis=1).T,
            Moments(*(part.T for part in Moments.of(numbers, weights, starts))),
        )
        return dict(zip(panes[starts].tolist(), stack.unstacked(), strict=True)), last

    def judge(self, windows: WindowSummary, fresh: WindowSummary, bets: Bets) -> Judgement:
        """Stacked windows, in order. Only their fresh rows are bet on, so none counts twice."""
        shares = windows.counts / windows.weight[:, None]
        dependence = self._dependence_in(windows, shares)
        asked = self._asked(fresh.counts / np.maximum(fresh.weight, 1e-300)[:, None])
        slowed = dependence[:, self._asked_of]
        evidence = [
            bets.look(each, rows / slow, np.where(slow > 1, self._dependent, self._independent))
            for each, rows, slow in zip(asked, fresh.n_eff, slowed, strict=True)
        ]
        rises, falls = np.split(np.array(evidence), 2, axis=1)

        # TV is biased upward, by at most its mean on two samples of one distribution.
        tv = self._by_column(np.abs(shares - self._shares)) / 2
        own = np.where(dependence > 1, self._dependence, 1.0)
        variance = dependence / windows.n_eff[:, None] + own / self._rows
        pooled = (shares + self._shares) / 2
        bias = self._by_column(np.sqrt(pooled * (1 - pooled).clip(0))) * np.sqrt(variance) / 2
        noise = _Z * np.sqrt(variance) / 2
        low, high = (tv - bias - noise).clip(0), (tv + noise).clip(0, 1)
        return Judgement(self._by_column(rises + falls), tv, low, high, dependence)

    def _dependence_in(self, windows: WindowSummary, shares: Floats) -> Floats:
        """The reference's dependence, or the window's own, where successive rows are alike.

        A reference may be sorted, so its order alone is no sign that the stream's rows depend.
        """
        mean = self._by_column(shares * self._code_of)
        variance = self._by_column(shares * self._code_of**2) - mean**2
        is_stuck = variance < 1e-9
        # Von Neumann's ratio is 2·(1 − ρ) for a correlation ρ between successive rows.
        ratio = windows.moves / windows.weight[:, None] / np.where(is_stuck, np.inf, variance)
        is_alike = ratio < 2 - 8 / np.sqrt(windows.n_eff[:, None])
        own = np.minimum(4 / np.maximum(ratio, 1e-9) - 1, _MOST_DEPENDENCE_IN_A_WINDOW)
        return np.where(is_alike, np.maximum(self._dependence, own * ~is_stuck), 1.0)

    def _asked(self, shares: Floats) -> Floats:
        """The share that each question is about, and then the share that it leaves."""
        upto = np.cumsum(shares, axis=-1)
        inside = (upto - (upto - shares)[..., self._since]).clip(0, 1)
        return np.concatenate([inside, 1 - inside], axis=-1)

    def _by_column(self, cells: Floats) -> Floats:
        return np.add.reduceat(cells, self._firsts, axis=-1)


def _binning(values: pl.Series, picks: NDArray[np.bool_]) -> Binning:
    binning = binning_of(values if is_ordered(values) else values.filter(picks))
    return binning.fenced(values) if isinstance(binning, Bins) else binning


def _dependence(codes: Indices) -> float:
    """The variance of a mean over blocks, against that of independent rows."""
    length = block_length(codes)
    if length == 1:
        return 1.0
    sums = np.cumsum(codes - codes.mean())
    return max(float(np.mean((sums[length:] - sums[:-length]) ** 2) / length / codes.var()), 1.0)
