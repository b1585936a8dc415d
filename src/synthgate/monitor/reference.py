"""The table that windows are judged against, as cells, and the test of its shares.

The test may be looked at after every window, for ever, and errs with probability α.

Each question is whether some share of rows has risen. Half of α buys an upper limit for every
share from the reference, so that its own sampling error is paid for once. While the stream is
under those limits, each likelihood ratio e_t against a limit has mean at most 1, and

    M_t = (M_{t−1} + π_t)·e_t,   Σ π_t = 1,

is below a supermartingale that starts at 1: the stake π_t is a bet on a change at window t. By
Ville's inequality, the mean of all the M ever reaches 2/α with probability at most α/2.
"""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.column_names import given_names
from synthgate.data.binning import Binning, Bins, Codes, binning_of
from synthgate.data.types import Floats, is_ordered, to_numbers
from synthgate.metrics.distances import total_variation
from synthgate.monitor.windows import Moments, WindowSummary
from synthgate.spec.sections import WindowSpec
from synthgate.uncertainty.resampling import block_length
from synthgate.uncertainty.weights import effective_size

# Round numbers, not tuned.
_ROWS_FOR_DEPENDENCE = 50_000
# Bounded, since a smooth drift looks like dependence and must still be seen.
_MOST_DEPENDENCE_IN_A_WINDOW = 50.0

_Z = 1.96
"""For a 95% interval."""

_TILTS = np.array([0.05, 0.2, 0.7, 2.0])[:, None]
"""The rises in log odds that are bet on. Small ones pay slowly, and catch small changes.

They are round numbers. Any keep the test valid; benchmarks.timing measures the delay with these.
"""
_LARGEST_EXPONENT = 200.0  # Keeps wealth far from overflow.


class ReferenceTable:
    """Arrays by cell hold the cells of all the columns, end to end."""

    def __init__(self, frame: pl.DataFrame, weights: Floats, settings: WindowSpec) -> None:
        # Levels picked for being common have biased shares on those rows, so the rest measure
        # them. Quantiles have no such bias: an order statistic's limits are Clopper–Pearson's.
        picks = np.random.default_rng(0).permutation(frame.height) % 5 == 0
        self.binnings = {values.name: _binning(values, picks) for values in frame}
        self.numeric = [values.name for values in frame if values.dtype.is_numeric()]
        sizes = [binning.size for binning in self.binnings.values()]
        self._first_cells = np.cumsum([0, *sizes[:-1]])
        self._column_of = np.repeat(np.arange(len(sizes)), sizes)
        self._code_of = np.arange(sum(sizes)) - self._first_cells[self._column_of]

        codes = self.codes(frame)
        is_cut = np.array([isinstance(binning, Bins) for binning in self.binnings.values()])
        used = [weights if whole else weights * ~picks for whole in is_cut]
        self._shares = np.concatenate(
            [np.bincount(*each) / each[1].sum() for each in zip(codes, used, sizes, strict=True)]
        )
        self._n_eff = np.array(list(map(effective_size, used)))
        self._dependence = np.array([_dependence(row[:_ROWS_FOR_DEPENDENCE]) for row in codes])

        # A question is about one level, about null, or about all the values up to a cut.
        below = is_cut[self._column_of] * np.maximum(self._code_of - 1, 0)
        self._question_starts = np.arange(sum(sizes)) - below
        self._question_columns = np.tile(self._column_of, 2)
        self._alpha, questions = settings.alpha, self._question_shares(self._shares)
        self._if_independent, self._if_dependent = (
            _cumulants(questions, rows[self._question_columns], settings)
            for rows in (self._n_eff, self._n_eff / self._dependence)
        )

    @property
    def digest(self) -> bytes:
        """Checkpoints hold its hash, so it must not change from one version to the next."""
        return repr(given_names(self.binnings)).encode() + self._shares.round(9).tobytes()

    def starting_wealth(self) -> Floats:
        return np.zeros((_TILTS.size, self._question_columns.size))

    def fits(self, summary: WindowSummary) -> bool:
        """Whether it has the shape of those that `summarise` gives."""
        shapes = summary.counts.shape, summary.squared_steps.shape, np.shape(summary.moments)
        return shapes == (self._shares.shape, self._first_cells.shape, (4, len(self.numeric)))

    def codes(self, frame: pl.DataFrame) -> Codes:
        """By column and row."""
        return np.stack([b.codes(frame[name]) for name, b in self.binnings.items()])

    def summarise(
        self, frame: pl.DataFrame, weights: Floats, panes: Codes, before: list[int]
    ) -> tuple[dict[int, WindowSummary], list[int]]:
        """A summary of each pane's rows, and the last row's codes to pass as the next `before`."""
        codes = self.codes(frame)
        last, steps = codes[:, -1].tolist(), np.diff(codes, prepend=np.c_[before])
        numbers = np.array([to_numbers(frame[name]) for name in self.numeric])
        numbers = numbers.reshape(-1, frame.height)
        if np.any(panes[1:] < panes[:-1]):
            order = np.argsort(panes, kind="stable")
            codes, steps, numbers = codes[:, order], steps[:, order], numbers[:, order]
            panes, weights = panes[order], weights[order]
        starts = np.flatnonzero(np.diff(panes, prepend=panes[0] - 1))
        rows, size = np.diff(starts, append=panes.size), self._shares.size
        codes += self._first_cells[:, None] + np.repeat(np.arange(starts.size) * size, rows)
        counts = np.bincount(codes.ravel(), np.tile(weights, len(codes)), starts.size * size)
        sums = (
            rows,
            np.add.reduceat(weights, starts),
            np.add.reduceat(weights**2, starts),
            counts.reshape(starts.size, size).astype(np.float64, copy=False),
            np.add.reduceat(steps**2 * weights, starts, axis=1).T,
        )
        moments = map(Moments, *(part.T for part in Moments.of(numbers, weights, starts)))
        summaries = map(WindowSummary._make, zip(*sums, moments, strict=True))
        return dict(zip(panes[starts].tolist(), summaries, strict=True)), last

    def compare(
        self, windows: WindowSummary, fresh: WindowSummary, wealth: Floats, first: int
    ) -> tuple[Floats, Floats, Floats]:
        """Stacked windows from number `first` on. Only fresh rows are bet on: none counts twice.

        By window and column, it gives the evidence, TV with the ends of its interval, and how many
        rows are worth one independent row.
        """
        shares = windows.counts / windows.weight[:, None]
        dependence = self._dependence_in(windows, shares)
        questions = self._question_shares(fresh.counts / np.maximum(fresh.weight, 1e-300)[:, None])
        factors = dependence[:, self._question_columns]
        rows = fresh.n_eff[:, None] / factors
        evidence = np.empty_like(questions)
        for at, factor in enumerate(factors):
            cumulant = np.where(factor > 1, self._if_dependent, self._if_independent)
            evidence[at] = _bet(wealth, first + at, questions[at], rows[at], cumulant, self._alpha)
        rises, falls = np.split(evidence, 2, axis=1)

        cuts = self._first_cells[1:]
        columns = np.split(shares, cuts, axis=1), np.split(self._shares, cuts)
        tv = np.column_stack(list(map(total_variation, *columns)))
        # TV is biased upward, by at most its mean on two samples of one distribution.
        own = np.where(dependence > 1, self._dependence, 1.0)
        variance = dependence / windows.n_eff[:, None] + own / self._n_eff
        pooled = (shares + self._shares) / 2
        bias = self._by_column(np.sqrt(pooled * (1 - pooled).clip(0))) * np.sqrt(variance) / 2
        noise = _Z * np.sqrt(variance) / 2
        low, high = (tv - bias - noise).clip(0), (tv + noise).clip(0, 1)
        return self._by_column(rises + falls), np.stack([tv, low, high], axis=-1), dependence

    def _dependence_in(self, windows: WindowSummary, shares: Floats) -> Floats:
        """The reference's dependence, or the window's own, where successive rows are alike.

        A reference may be sorted, so its order alone is no sign that the stream's rows depend.
        """
        mean = self._by_column(shares * self._code_of)
        variance = self._by_column(shares * self._code_of**2) - mean**2
        is_constant = variance < 1e-9
        # Von Neumann's ratio is 2·(1 − ρ) for a correlation ρ between successive rows.
        steps = windows.squared_steps / windows.weight[:, None]
        ratio = steps / np.where(is_constant, np.inf, variance)
        is_alike = ratio < 2 - 8 / np.sqrt(windows.n_eff[:, None])
        own = np.minimum(4 / np.maximum(ratio, 1e-9) - 1, _MOST_DEPENDENCE_IN_A_WINDOW)
        return np.where(is_alike, np.maximum(self._dependence, own * ~is_constant), 1.0)

    def _question_shares(self, shares: Floats) -> Floats:
        """The share that each question is about, and then the share that it leaves."""
        upto = np.cumsum(shares, axis=-1)
        inside = (upto - (upto - shares)[..., self._question_starts]).clip(0, 1)
        return np.concatenate([inside, 1 - inside], axis=-1)

    def _by_column(self, cells: Floats) -> Floats:
        return np.add.reduceat(cells, self._first_cells, axis=-1)


def _binning(values: pl.Series, picks: NDArray[np.bool_]) -> Binning:
    binning = binning_of(values if is_ordered(values) else values.filter(picks))
    return binning.fenced(values) if isinstance(binning, Bins) else binning


def _dependence(codes: Codes) -> float:
    """The variance of a mean over blocks, against that of independent rows."""
    length = block_length(codes)
    if length == 1:
        return 1.0
    sums = np.cumsum(codes - codes.mean())
    return max(float(np.mean((sums[length:] - sums[:-length]) ** 2) / length / codes.var()), 1.0)


def _cumulants(shares: Floats, rows: Floats, settings: WindowSpec) -> Floats:
    """log E exp(tilt·X) for X ~ Bernoulli(limit + tolerance), by tilt and question.

    The limits are Clopper–Pearson's, and all hold with probability 1 − α/2.
    """
    from scipy.special import betaincinv

    hits, misses = shares * rows, np.maximum((1 - shares) * rows, 1e-9)
    limits = betaincinv(hits + 1, misses, 1 - settings.alpha / 2 / shares.size)
    return np.log1p((limits + settings.tolerance).clip(0, 1) * np.expm1(_TILTS))


def _bet(
    wealth: Floats, window: int, shares: Floats, rows: Floats, cumulant: Floats, alpha: float
) -> Floats:
    """Bet on one window's new rows, changing `wealth`, which is M by tilt and question.

    It returns each question's evidence. A sum of 1 is an alarm.
    """
    stake = 1 / math.log2(window + 2) - 1 / math.log2(window + 3)
    exponent = rows * (_TILTS * shares - cumulant)
    wealth += stake
    wealth *= np.exp(exponent.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))
    evidence = wealth.sum(axis=0) * (alpha / 2 / wealth.size)
    if evidence.sum() >= 1:
        # Giving wealth away keeps the test valid, and lets an alarm end when the change does.
        np.minimum(wealth, 2 / alpha, out=wealth)
    return evidence
