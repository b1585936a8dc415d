"""The contract `next_row` for one series: the largest change in a correlation with the next row."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from synthgate.data.event_time import EventAxis
from synthgate.data.source import Source
from synthgate.data.target import Target
from synthgate.data.types import Floats
from synthgate.gate.evidence import GateResults
from synthgate.metrics.request import Against
from synthgate.metrics.series import SeriesReader, TimedRows
from synthgate.privacy.curator import Curator
from synthgate.spec import Spec
from synthgate.uncertainty.coverage import coverage_factor
from synthgate.uncertainty.estimate import FIXED, Component, Estimate

NEXT_ROW = "next_row"

# Round numbers, not tuned.
_COUNTING, _NAMING, _CLEARLY = 0.08, 0.12, 4
_LEAST_SPREAD = 0.3
"""About a number's. A feature that varies less, such as a rare flag, counts for that much less."""
_FEWEST_ALONE = 0.25
"""With a smaller share of its rows at a time of their own, the synthetic table has no order."""
_STEPS = 100


def series_results(
    real: Curator,
    sample: pl.DataFrame,
    synthetic: Callable[[], Source],
    rows: int,
    spec: Spec,
    against: Against,
    rho: float,
) -> GateResults:
    """`sample` has the compared columns of some of the `rows` synthetic rows. It spends `rho`."""
    if (name := spec.time.column) is None:
        return GateResults()
    if name not in sample.columns or not sample[name].count():
        return GateResults({NEXT_ROW: Estimate.invalid("the synthetic rows have no times")})
    reader = SeriesReader.of(
        EventAxis.of(sample[name], spec), sample[name], sample.drop(name), rows
    )
    if not reader.features:
        return GateResults(skipped={NEXT_ROW: "no column but the time varies"})
    sealed = real.tabulate(reader).map(lambda timed: (len(timed), timed.series()))
    count = real.measure(
        sealed,
        lambda each: [each[1].places.size, each[0] - each[1].places.size],
        sensitivity=math.hypot(1, 2),
        rho=_COUNTING * rho,
        purpose="gate: rows at a time of their own",
    )
    alone, tied = count.values.tolist()
    if alone < tied - _CLEARLY * count.sigma:
        return GateResults(skipped={NEXT_ROW: "most real rows share their time, so have no order"})

    ratios, spreads, theirs = _ratios(synthetic().summarise(reader))
    scales = 1 / np.maximum(spreads, _LEAST_SPREAD)
    # Each is the real rows times their spread times the change in the correlation.
    gaps = sealed.map(
        lambda each: (
            _STEPS * scales * np.abs(each[1].sums([1])[0][:, 0] - ratios * each[1].spreads())
        )
    )
    # A row adds between −1 and 2 to either sum.
    reach = math.ceil(_STEPS * (scales * np.maximum(2 + ratios, 1 + 2 * ratios)).max()) + 1
    naming = _NAMING * (len(ratios) > 1)
    worst = real.measure(
        gaps,
        np.max,
        sensitivity=reach,
        rho=(1 - _COUNTING - naming) * rho,
        purpose="gate: next_row",
    )
    place = 0
    if naming:
        purpose = "gate: the worst column of next_row"
        place = real.select(gaps, np.asarray, sensitivity=reach, rho=naming * rho, purpose=purpose)

    alone = max(alone, 1.0)
    raw, budget = float(worst.values) / _STEPS / alone, FIXED
    if real.is_private:
        u = math.hypot(worst.sigma / _STEPS, raw * count.sigma) / alone
        budget = replace(budget, dp=Component("analytic", u, {"mechanism": "discrete_gaussian"}))
    if against == "population":
        # Bartlett's formula gives a first-order process at most this.
        u = math.sqrt(1 / alone + 1 / max(theirs, 1))
        budget = replace(budget, sampling=Component("analytic", u))
    margin = coverage_factor() * budget.u_c
    estimate = Estimate.between(
        raw - margin,
        raw + margin,
        raw=max(raw, 0.0),
        err_budget=budget,
        domain=(0.0, math.inf),
        n_eff=(alone + max(tied, 0)) / real.max_rows,
        target=Target((reader.features[place].column,)),
    )
    return GateResults({NEXT_ROW: estimate})


def _ratios(rows: TimedRows) -> tuple[Floats, Floats, int]:
    """For each feature, 1 less its correlation, and its spread; and the rows in the series."""
    series = rows.series()
    spreads, count = series.spreads(), series.places.size
    ratios = np.ones(len(spreads))
    if count >= _FEWEST_ALONE * len(rows):
        np.divide(series.sums([1])[0][:, 0], spreads, out=ratios, where=spreads > 0)
    return ratios, spreads / max(count, 1), count
