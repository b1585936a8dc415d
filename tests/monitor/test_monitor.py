import json

import numpy as np
import polars as pl
import pytest
from pydantic import TypeAdapter
from scipy.signal import lfilter

from synthgate.errors import InputError
from synthgate.jsonable import as_json
from synthgate.monitor.monitor import Monitor, MonitorState
from synthgate.monitor.windows import Moments


def rows(rng, count, shift=0.0):
    return pl.DataFrame(
        {
            "x": rng.normal(shift, 1, count),
            "wait": rng.exponential(1, count),
            "kind": np.array(["a", "b", "c"])[rng.choice(3, count, p=[0.7, 0.25, 0.05])],
        }
    )


def timed(rng, times):
    return rows(rng, len(times)).with_columns(t=np.asarray(times, float))


def monitor_of(rng, reference_rows=2000, time=None, **window):
    spec = {"time": {"column": "t" if "span" in window else None, "window": window} | (time or {})}
    return Monitor(rows(rng, reference_rows), spec)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_merged_moments_equal_the_weighted_formulas_far_from_zero(rng):
    x, w = 1e9 + rng.normal(size=1000), rng.exponential(size=1000)
    x[::7] = np.nan
    parts = Moments.of(x, w, np.array([0, 1, 300, 999]))
    total = Moments(*np.zeros(4))
    for part in zip(*parts, strict=True):
        total = total.merge(Moments(*part))
    known = ~np.isnan(x)
    assert total.mean == pytest.approx(np.average(x[known], weights=w[known]), abs=1e-6)
    assert total.sd**2 == pytest.approx(np.cov(x[known] - 1e9, aweights=w[known]), rel=1e-6)
    assert total.n_eff == pytest.approx(w[known].sum() ** 2 / (w[known] ** 2).sum())


def test_sliding_windows_hold_exactly_their_rows(rng):
    stream = timed(rng, np.sort(rng.uniform(0, 100, 5000)))
    reports = monitor_of(rng, span=30, step=10).push(stream)
    assert [(r["start"], r["end"]) for r in reports] == [(s, s + 30) for s in range(0, 70, 10)]
    for report in reports:
        x = stream.filter(pl.col("t").is_between(report["start"], report["end"]))["x"]
        assert report["rows"] == len(x)
        moments = report["columns"]["x"]
        assert (moments["mean"], moments["sd"]) == pytest.approx((x.mean(), x.std()))
        assert moments["u"] == pytest.approx(x.std() / np.sqrt(len(x)))


def test_a_thin_window_is_widened_and_never_published(rng):
    counts = [200, 50, 0, 50, 50, 200, 20]
    monitor = monitor_of(rng, span=1)
    reports = monitor.push(timed(rng, np.repeat(np.arange(7), counts))) + monitor.finish()
    found = [(r["start"], r["end"], r["rows"], r["widened"]) for r in reports]
    assert found == [(0, 1, 200, False), (1, 5, 150, True), (5, 6, 200, False)]
    assert monitor.waiting == 20


def test_uneven_weights_delay_a_window(rng):
    spec = {"evaluation": {"weights": "w"}, "time": {"window": {"rows": 200}}}
    stream = rows(rng, 400).with_columns(w=np.resize([1.0, 0.0], 400))
    [report] = Monitor(rows(rng, 1000), spec).push(stream)
    assert (report["rows"], report["n_eff"], report["widened"]) == (400, 200, True)
    assert report["columns"]["x"]["mean"] == pytest.approx(stream["x"][::2].mean())


@pytest.mark.parametrize(("lateness", "late"), [(0, 5), (1, 0)])
def test_rows_behind_the_lateness_are_counted_and_dropped(rng, lateness, late):
    times = np.r_[np.full(200, 0.5), np.full(200, 1.5), np.full(5, 0.9), np.full(200, 3.5)]
    monitor = monitor_of(rng, span=1, lateness=lateness)
    first, second = monitor.push(timed(rng, times))
    assert (first["rows"], second["late"], monitor.totals.late) == (205 - late, late, late)


def test_one_corrupt_timestamp_closes_nothing(rng):
    times = np.linspace(0, 5, 1000, endpoint=False)
    times[300] = 9e9
    monitor = monitor_of(rng, span=1)
    assert [r["rows"] for r in monitor.push(timed(rng, times))] == [200, 199, 200, 200]
    assert monitor.totals.late == 0


def test_windows_are_published_on_ts(rng):
    clock = {"clock": {"offset": 1000, "skew": 0.001, "J": 0.01}}
    [report] = monitor_of(rng, time=clock, span=10).push(timed(rng, np.linspace(10, 21, 300)))
    assert report["tau_mono"] == [10, 20]
    assert (report["start"], report["end"]) == pytest.approx((1010.01, 1020.02))
    assert report["timing"] == {"offset": 1000, "skew": 0.001, "J": 0.01}


@pytest.mark.parametrize("window", [{"span": 6, "step": 2, "lateness": 1}, {"rows": 100}])
def test_reports_do_not_depend_on_chunks_or_on_restoring(rng, window):
    stream = timed(rng, np.linspace(0, 60, 3000) + rng.exponential(0.7, 3000))
    stream = stream.with_columns(stream["x"].cast(pl.String).scatter([5, 900, 2500], "?!"))

    def fresh():
        return monitor_of(np.random.default_rng(1), **window)

    expected, reports, monitor = fresh().push(stream), [], fresh()
    for chunk in stream.iter_slices(331):
        reports += monitor.push(chunk)
        state, monitor = json.loads(as_json(monitor.state)), fresh()
        state = TypeAdapter(MonitorState).validate_python(state)
        assert monitor.can_resume(state)
        monitor.state = state
    assert reports == expected
    assert sum(report["malformed"] for report in reports) == 3


def test_an_unchanged_stream_is_quiet_even_with_a_small_reference(rng):
    alarmed = 0
    for _ in range(20):
        monitor = monitor_of(rng, reference_rows=300)
        monitor.push(rows(rng, 50_000))
        alarmed += monitor.totals.alarms > 0
    assert alarmed <= 1


def test_half_a_standard_deviation_is_flagged_in_three_windows_and_then_forgiven(rng):
    monitor = monitor_of(rng)
    assert not any(report["alarm"] for report in monitor.push(rows(rng, 500_000)))
    shifted = monitor.push(rows(rng, 5000, shift=0.5))
    assert all(report["changed"] == ["x"] for report in shifted[2:])
    low, high = shifted[-1]["columns"]["x"]["tv_interval"]
    assert low < 0.197 < high  # 2Φ(1/4) − 1
    assert not any(report["alarm"] for report in monitor.push(rows(rng, 5000))[1:])
    assert monitor.totals.result == "fail"


@pytest.mark.parametrize(
    "fault",
    [
        pl.col("x") * 1.6,
        pl.lit(0.0).alias("x"),
        pl.when(pl.col("wait") > 0.1).then("x"),
        pl.col("kind").replace("c", "new"),
        pl.col("x") + pl.int_range(pl.len()) / 100,
    ],
)
def test_other_faults_are_flagged(rng, fault):
    reports = monitor_of(rng).push(rows(rng, 2500).with_columns(fault))
    assert reports[-1]["changed"] == [fault.meta.output_name()]


def test_a_change_within_the_tolerance_is_let_be(rng):
    stream = rows(rng, 50_000, shift=0.2)
    assert any(r["alarm"] for r in monitor_of(rng, 20_000).push(stream))
    assert not any(r["alarm"] for r in monitor_of(rng, 20_000, tolerance=0.1).push(stream))


def test_a_sensor_that_remembers_raises_no_false_alarm(rng):
    def sensor(count, shift=0.0):
        return pl.DataFrame({"x": shift + lfilter([0.19**0.5], [1, -0.9], rng.normal(size=count))})

    for _ in range(5):
        monitor = Monitor(sensor(10_000))
        assert not any(report["alarm"] for report in monitor.push(sensor(100_000)))
    assert monitor.push(sensor(5000, shift=1))[-1]["alarm"]


def test_a_sorted_reference_does_not_blind_the_monitor(rng):
    monitor = Monitor(rows(rng, 5000).sort("x"))
    assert monitor.push(rows(rng, 1500, shift=0.5))[-1]["changed"] == ["x"]


def test_many_rare_levels_raise_no_false_alarm(rng):
    def codes(count):
        return pl.DataFrame({"code": rng.integers(400, size=count)}).cast(pl.String)

    assert not any(report["alarm"] for report in Monitor(codes(4000)).push(codes(100_000)))


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ({"window": {"span": 5}}, "needs a time column"),
        ({"window": {"rows": 500, "step": 300}}, "whole number of steps"),
        ({"window": {"rows": 500, "step": 0.5}}, "whole number of steps"),
        ({"window": {"lateness": 1}}, "only to windows of time"),
        ({"window": {"n_eff_min": 5}}, "128"),
        ({"column": "kind", "window": {"span": 5}}, "holds text"),
    ],
)
def test_windows_that_cannot_be_are_refused(rng, time, message):
    with pytest.raises(InputError, match=message):
        Monitor(rows(rng, 500), {"time": time})


@pytest.mark.parametrize(("code", "changed"), [("N", False), ("refused", True), (None, True)])
def test_a_change_of_codes_among_numbers_is_an_alarm(tmp_path, code, changed):
    rng = np.random.default_rng(0)

    def incomes(count):
        words = rng.choice(["N", "refused", ""], count, p=[0.3, 0.05, 0.65])
        cells = np.where(words == "", rng.integers(10_000, 90_000, count).astype(str), words)
        return rows(rng, count).with_columns(income=cells)

    incomes(6000).write_csv(tmp_path / "reference.csv")
    monitor = Monitor(tmp_path / "reference.csv")
    reports = monitor.push(incomes(4000).with_columns(pl.col("income").replace({"N": code})))
    assert reports[-1]["changed"] == ["income (code)"] * changed
    assert (monitor.totals.rows, monitor.totals.result) == (4000, "fail" if changed else "pass")


def test_names_like_patterns_are_reported_as_given(rng):
    names = {"x": "*", "kind": "^a$", "t": "^t$"}
    reference, stream = rows(rng, 2000), rows(rng, 1500, 0.5).with_columns(t=np.arange(1500.0))
    expected = Monitor(reference, {"time": {"column": "t", "window": {"span": 400}}}).push(stream)
    spec = {"time": {"column": "^t$", "window": {"span": 400}}}
    for frame in (reference, stream):
        frame.columns = [names.get(name, name) for name in frame.columns]
    last = Monitor(reference, spec).push(stream)[-1]
    assert last["changed"] == ["*"]
    assert last["columns"] == {names.get(n, n): c for n, c in expected[-1]["columns"].items()}
