"""One long series under [time]: its autocorrelation is kept, and the gate sees it lost."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import synthgate as sg
from synthgate.data.dataset import Dataset
from synthgate.data.event_time import EventAxis
from synthgate.data.source import Source
from synthgate.gate.series import series_results
from synthgate.generators.events.autocorrelation import Autocorrelation
from synthgate.generators.events.regular import Regular
from synthgate.metrics.series import SeriesReader
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import load_spec
from tests.privacy.replay import Recording

ROWS, SPEC = 6_000, {"time": {"column": "t"}}
RNG, STEPS = np.random.default_rng(17), np.arange(ROWS)


def ar1(correlation, rows=ROWS):
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], RNG.normal(size=rows))


def series(times=1_900_000_800 + 900 * STEPS, **columns):
    return pl.DataFrame({"t": times, **columns}).with_columns(pl.col(pl.Float64).round(3))


def correlation(values, lag=1):
    """For text, the share of rows that stay the same."""
    if values.dtype == pl.String:
        return (values[lag:] == values[:-lag]).mean()
    return pl.DataFrame({"a": values[lag:], "b": values[:-lag]}).select(pl.corr("a", "b")).item()


SMOOTH = ar1(0.85)
REAL = {
    "first order": series(x=np.exp(SMOOTH / 4)),
    "alternating": series(x=ar1(-0.6)),
    "seasonal": series(x=np.sin(STEPS * np.pi / 7) + ar1(0) / 2),
    "random walk": series(x=RNG.normal(size=ROWS).cumsum()),
    "two columns": series(x=SMOOTH, y=0.7 * SMOOTH + 0.7 * ar1(0.2), noise=ar1(0)),
    "regime": series(x=RNG.choice(["idle", "run", "fault"], ROWS // 20).repeat(20)),
}


@pytest.mark.parametrize("name", REAL)
def test_a_private_model_keeps_the_autocorrelation(name):
    real = REAL[name]
    drawn = sg.fit(real, spec=SPEC, epsilon=5).sample(ROWS, seed=0)
    # Rows in random order would miss the first lags by 0.55 or more.
    for column in real.columns[1:]:
        assert correlation(drawn[column]) == pytest.approx(correlation(real[column]), abs=0.12)
        for lag in (2, 7):
            wanted = correlation(real[column], lag)
            assert correlation(drawn[column], lag) == pytest.approx(wanted, abs=0.25)
    if "y" in real.columns:
        ties = [each.select(pl.corr("x", "y")).item() for each in (real, drawn)]
        assert ties[1] == pytest.approx(ties[0], abs=0.1)


def test_white_noise_is_left_in_random_order():
    real = series(x=ar1(0), kind=RNG.choice(["a", "b"], ROWS))
    assert sg.fit(real, spec=SPEC, epsilon=3).arrivals.autocorrelation is None


def test_a_saved_model_keeps_values_and_runs_of_nulls_from_one_batch_to_the_next(tmp_path):
    x = pl.Series(ar1(0.9)).scatter(np.flatnonzero(ar1(0.95) > 1), None)
    real = series(RNG.exponential(500, ROWS).cumsum().round(), x=x)
    sg.fit(real, tmp_path / "model", spec=SPEC | {"generator": {"kind": "copula"}}, no_dp=True)
    model = sg.load_model(tmp_path / "model")
    # Each is drawn apart, being no smaller than an eighth of the real rows.
    batches = list(model.batches(16_000, seed=0, size=800))
    drawn = pl.concat(batches)["x"]
    assert correlation(drawn) == pytest.approx(correlation(x), abs=0.04)
    runs = [correlation(each.is_null().cast(int)) for each in (drawn, x)]
    assert runs[0] == pytest.approx(runs[1], abs=0.08)
    # Steps are 0.45 wide within a batch, and would be 1.4 between batches that were unrelated.
    assert drawn.diff().gather_every(800).abs().median() < 0.6
    with pytest.raises(ValueError, match="do not fit"):
        replace(model.arrivals.autocorrelation, in_ticks=True)


def curator_of(frame, rho=np.inf):
    return Curator(Dataset.of(Source.of(frame, {})), Account("training", rho))


def fitted(real, public, step=None, kept=1.0, rho=np.inf, reach=6):
    reader = SeriesReader.of(EventAxis("t"), public["t"], public.drop("t"), public.height, reach)
    regular = step and Regular(0, step * 10**6, 1, 0, [], [])
    spreads = np.ones(len(reader.features))
    return Autocorrelation.fit(curator_of(real, rho), reader, spreads, regular, 30, kept)


@pytest.mark.parametrize("step", [None, 900])
def test_holding_rows_out_does_not_weaken_the_correlation(step):
    real = series(900 * np.arange(40_000), x=ar1(0.7, 40_000))
    part = real.filter(RNG.random(real.height) < 0.8)
    # Uncorrected, it would be 0.8 · 0.7 / (1 − 0.2 · 0.7) = 0.65.
    assert fitted(part, real, step, kept=0.8).correlations[0][0] == pytest.approx(0.7, abs=0.02)


def judged(real, synthetic, rho):
    whole, spec = Source.of(synthetic, {}), load_spec(SPEC)
    found = series_results(
        curator_of(real, rho), synthetic, lambda: whole, synthetic.height, spec, "table", rho
    )
    return found.estimates.get("next_row") or found.skipped["next_row"]


@pytest.mark.parametrize("rho", [np.inf, 0.006])
def test_the_gate_sees_an_order_that_is_lost_or_invented(rho):
    real = REAL["two columns"]
    shuffled = real.with_columns(pl.col("x").shuffle(0))
    for pair in ((real, shuffled), (shuffled, real)):
        estimate = judged(*pair, rho)
        assert (estimate.raw, estimate.worst) == (pytest.approx(0.85, abs=0.12), "x")
    assert judged(real, real.sample(fraction=1, shuffle=True, seed=0), rho).interval[1] < 0.15
    # Rows that share their times have no order, and cannot pass for a series.
    tied = real.with_columns(pl.col("t") // 9_000)
    assert judged(real, tied, rho).interval[0] > 0.6
    assert "share their time" in judged(tied, real, rho)


def test_real_rows_in_another_order_fail_an_evaluation():
    real = REAL["regime"].head(2_000)
    shuffled = real.with_columns(pl.col("x").shuffle(0))
    for synthetic, result in ((real, "pass"), (shuffled, "fail")):
        found = sg.evaluate(real, synthetic, spec=SPEC, metrics="tv")
        assert sg.assert_synth_contract(found, SPEC)["next_row"].result == result
    waived = SPEC | {"severity": {"next_row": "warn"}}
    found = sg.evaluate(real, shuffled, spec=waived, metrics="tv")
    assert not sg.assert_synth_contract(found, waived)["next_row"].blocks


@pytest.mark.parametrize("step", [None, 2])
def test_one_more_row_moves_nothing_by_more_than_its_sensitivity(step, monkeypatch):
    """The worst row is far from both its neighbours, or takes the time of one."""
    public = series(2 * np.arange(400), x=np.arange(400) // 50 % 2 * 1.0)
    real = public.filter(pl.col("t") != 40)

    def replayed(rows, recording):
        with monkeypatch.context() as patch:
            for mechanism in ("measure", "select"):
                patch.setattr(Curator, mechanism, recording.listening_to(mechanism))
            found = fitted(rows, public, step, rho=10.0, reach=2), judged(rows, public, 1.0)
        return found[0].correlations, found[1].interval

    first, moved = Recording(), set()
    expected = replayed(real, first)
    for time, x in [(40, 1.0), (40, None), (41, 1e308), (98, 1.0), (None, 0.0), (10**15, 0.0)]:
        again = Recording(first)
        added = pl.DataFrame({"t": [time], "x": [x]}, real.schema)
        assert replayed(pl.concat([added, real]), again) == expected
        moved |= again.moved
    assert {"series: first lag", "series: later lags", "gate: next_row"} <= moved
