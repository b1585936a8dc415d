"""Faults planted in tables, each of which some metric must name."""

import json
from dataclasses import asdict, replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from synthgate.data.binning import POOLED
from synthgate.errors import InputError
from synthgate.io.reading import open_table
from synthgate.metrics import comparison as sides
from synthgate.metrics.measure import METRICS, measure_fidelity


def people(rows=2_000, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.integers(3, size=rows)
    height = rng.normal(1.6 + 0.1 * group, 0.05)
    return pl.DataFrame(
        {
            "group": np.array(["x", "y", "z"])[group],
            "height": height,
            "born": [date(1990, 1, 1) + timedelta(int(d)) for d in rng.integers(9_000, size=rows)],
            "tall": height + rng.normal(0, 0.03, rows) > 1.7,
        }
    )


def shuffled(frame):
    return pl.DataFrame([column.shuffle(i) for i, column in enumerate(frame.iter_columns())])


def measured(real, syn, metric, **options):
    return measure_fidelity(real, syn, [metric], **options)[metric]


def test_fresh_rows_are_close_by_every_default_metric():
    results = measure_fidelity(people(), people(seed=1))
    assert list(results) == ["w1", "tv", "js", "mmd2", "covg"]
    assert results.pop("covg").interval[0] > 0.99
    for estimate in results.values():
        assert estimate.interval[0] == 0
        assert estimate.interval[1] < 0.16
        json.dumps(asdict(estimate))


def test_shuffled_columns_show_in_the_pairs_and_not_in_the_columns():
    results = measure_fidelity(people(), shuffled(people()), ["tv", "mmd2", "detection"])
    tv = results["tv"]
    assert tv.parts["overall"]["columns"].raw == 0
    assert tv.worst == tv.parts["overall"]["pairs"].worst == "group × height"
    assert tv.parts["pairs"][tv.worst].details["columns"] == ["group", "height"]
    assert tv.interval[0] > 0.3
    assert results["mmd2"].interval[0] > 0
    assert results["detection"].interval[0] > 0.7
    assert measured(shuffled(people()), people(), "covg_grid").interval[1] < 0.9


def test_a_table_against_itself_under_another_index():
    frame = people(300).to_pandas()
    other = frame.iloc[::-1].set_axis(range(1_000, 1_300))
    for estimate in measure_fidelity(frame, other, ["w1", "tv", "js", "kl"]).values():
        assert estimate.raw == estimate.value == 0
        assert estimate.interval[1] > 0


def test_nulls_count():
    real = pl.DataFrame({"colour": ["red", "red", "blue", "blue", None] * 20})
    assert measured(real, pl.DataFrame({"colour": [None] * 50}), "tv").raw == pytest.approx(0.8)
    blanked = people().with_columns(pl.when(pl.int_range(2_000) >= 600).then("height"))
    estimate = measured(people(), blanked, "tv")
    assert (estimate.raw, estimate.worst) == (pytest.approx(0.3), "height")
    drawn = estimate.parts["columns"]["height"].details
    assert (drawn["cells"][0], drawn["real"][0], drawn["synthetic"][0]) == ("(null)", 0, 0.3)


def test_a_column_of_nothing_but_nulls_cannot_pass_on_either_side():
    emptied = people().with_columns(height=pl.lit(None, pl.Float64))
    results = measure_fidelity(people(), emptied)
    assert results["tv"].interval[0] > 0.99
    assert results["covg"].interval[1] < 0.01
    assert "'height'" in results["w1"].problem
    assert measured(emptied, people(), "tv").interval[0] > 0.99
    assert measured(emptied, emptied, "w1").raw == 0


@pytest.mark.parametrize("other", [4.5 - 1e-9, -3.0, 80.0])
def test_a_constant_column(other):
    real = pl.DataFrame({"dose": [4.5] * 500})
    for estimate in measure_fidelity(real, real, ["w1", "tv", "js", "kl", "mmd2"]).values():
        assert estimate.raw == pytest.approx(0, abs=1e-12)
        assert estimate.interval[1] < 0.01
    results = measure_fidelity(real, pl.DataFrame({"dose": [other] * 500}))
    assert results.pop("covg").raw == 0
    assert all(0.5 < estimate.interval[0] < np.inf for estimate in results.values())


def test_mass_just_outside_the_real_range_counts_in_full():
    real = pl.DataFrame({"x": np.linspace(0, 1, 2_000)})
    syn = real.select(pl.when(pl.col("x") > 0.95).then(1.001).otherwise("x").alias("x"))
    assert measured(real, syn, "tv").raw == pytest.approx(0.05, abs=1e-3)


def test_values_between_discrete_ones_neither_match_nor_cover_them():
    real = pl.DataFrame({"dose": [0.0, 1.0, 1.0, 900.0] * 100})
    results = measure_fidelity(real, real.select(pl.col("dose").replace(1, 0.5)), ["tv", "covg"])
    assert results["tv"].raw == results["covg"].raw == 0.5
    assert results["covg"].details["missed"] == {"dose": ["1"]}


@pytest.mark.parametrize("kind", [np.asarray, pl.DataFrame])
def test_storing_discrete_values_in_32_bits_changes_nothing(kind):
    values = np.array([0.1, 0.2, 0.7] * 50)
    assert measured(kind(values), kind(values.astype(np.float32)), "tv").raw == 0
    assert measured(kind(values.astype(np.float32)), kind(values), "tv").raw == 0


def test_fresh_rows_of_many_rare_levels_do_not_look_different():
    codes = np.random.default_rng(0).integers(600, size=(2, 800, 2)).astype(str)
    results = measure_fidelity(*map(pl.DataFrame, codes), ["tv", "js", "mmd2", "detection"])
    assert results.pop("detection").interval[0] < 0.5
    assert [estimate.interval[0] for estimate in results.values()] == [0, 0, 0]


def test_rows_of_one_person_count_as_a_cluster():
    real = people(100).with_row_index("customer_id")[np.repeat(np.arange(100), 10)]
    fresh = people(seed=1).with_row_index("customer_id", offset=100)
    for estimate in (measured(real, fresh, "tv"), measured(fresh, real, "tv")):
        assert estimate.details["dependence"] == "clusters"
        assert estimate.n_eff < 400


def test_a_target_names_its_column_as_the_user_did():
    table = pl.DataFrame({"*": np.arange(50)})
    assert measure_fidelity(table, table, "tv")["tv"].target.columns == ("*",)


def test_column_names_are_never_read_as_patterns():
    names = {"group": "*", "height": "^h.*$", "born": "^a$", "tall": "^$"}
    metrics = [name for name in METRICS if name not in ("w1_exact", "fid", "kid")]
    real, syn = people(200), people(200, seed=1)
    plain = measure_fidelity(real, syn, metrics, bins=4)
    odd = measure_fidelity(real.rename(names), syn.rename(names), metrics, bins=4)
    assert [estimate.interval for estimate in odd.values()] == [e.interval for e in plain.values()]


def test_an_infinite_value_leaves_w1_without_an_interval():
    syn = people().with_columns(people()["height"].scatter(0, np.inf))
    assert "infinite" in measured(people(), syn, "w1").problem


def test_a_wrong_unit_fails_until_it_is_declared():
    syn = people().with_columns(pl.col("height") * 100)
    wrong = measured(people(), syn, "w1")
    assert (wrong.worst, wrong.interval[0] > 100) == ("height", True)
    spec = {"columns": {"height": {"unit": "m", "synthetic_unit": "cm"}}}
    right = measured(people(), syn, "w1", spec=spec)
    assert right.raw < 1e-9
    assert right.details["conversions"][0]["scale"] == 0.01
    assert [e.unit for e in right.parts["in_units"].values()] == ["m", "day"]


def test_w1_comes_in_the_columns_unit_and_scaled():
    real = people()
    estimate = measured(real, real.with_columns(pl.col("born") + timedelta(400)), "w1")
    assert estimate.parts["in_units"]["born"].raw == pytest.approx(400)
    assert estimate.raw == pytest.approx(400 / real["born"].to_physical().std(ddof=0))


def test_a_rare_level_that_the_synthetic_table_lacks():
    real = people().with_columns(people()["group"].scatter([5, 1_500], "falconer"))
    results = measure_fidelity(real, people(seed=1), ["covg", "utility_gap"], target="group")
    coverage = results["covg"]
    assert coverage.raw == pytest.approx(0.999)
    assert coverage.details["missed"] == {"group": ["falconer"]}
    assert coverage.parts["columns"]["group"].details["by_count"] == 0.75
    assert abs(results["utility_gap"].raw) < 0.1


def test_kl_with_an_empty_real_cell_reports_what_it_can():
    syn = people().with_columns(people()["group"].scatter(range(20), "new"))
    estimate = measured(people(), syn, "kl")
    assert (estimate.raw, estimate.worst) == (np.inf, "group")
    assert "no valid interval" in estimate.problem
    assert estimate.details["unsupported_mass"] == pytest.approx(0.01)
    assert 0 < estimate.details["smoothed"] < 0.1


def test_the_pooled_level_matches_the_rest_and_covers_nothing():
    common = [f"common {i}" for i in range(50)] * 6
    real = pl.DataFrame({"v": common + [f"rare {i}" for i in range(100)], "w": 1})
    syn = pl.DataFrame({"v": common + [POOLED] * 100, "w": 1})
    results = measure_fidelity(real, syn, ["tv", "covg"])
    assert results["tv"].raw == 0
    assert results["covg"].raw == pytest.approx(0.75)
    all_pooled = syn.with_columns(v=pl.lit(POOLED))
    assert measured(real, all_pooled, "covg_grid").raw == 0


def test_identifiers_are_left_out_and_may_be_missing():
    real = people().with_columns(customer_id=pl.int_range(2_000))
    estimate = measured(real, people(), "tv")
    assert estimate.raw == 0
    assert list(estimate.details["left_out"]) == ["customer_id"]


def test_a_broken_stratum_takes_the_headline():
    real, syn = people(6_000), people(6_000, seed=1)
    real, syn = (f.with_columns(site=pl.int_range(6_000) % 10 == 0) for f in (real, syn))
    syn = syn.with_columns(pl.col("height") + 0.1 * pl.col("site"))
    estimate = measured(real, syn, "w1", spec={"evaluation": {"strata": ["site"]}})
    assert estimate.worst == "site = true"
    assert estimate.interval[0] > 0.8
    assert estimate.parts["strata"]["site = true"].worst == "height"
    assert estimate.parts["overall"]["all"].interval[1] < 0.2


def test_a_stratum_with_no_synthetic_rows_is_uncovered_and_cannot_pass():
    syn = people().filter(pl.col("group") != "z")
    results = measure_fidelity(people(), syn, spec={"evaluation": {"strata": ["group"]}})
    coverage = results.pop("covg")
    assert (coverage.raw, coverage.worst, coverage.problem) == (0, "group = z", None)
    assert all("group = z" in estimate.problem for estimate in results.values())


def test_a_weights_column_acts_like_repeated_rows():
    real, syn = people(400), people(300, seed=1)
    counts = np.random.default_rng(0).integers(4, size=400)
    metrics = ["w1", "tv", "js", "covg"]
    repeated = measure_fidelity(real[np.repeat(np.arange(400), counts)], syn, metrics)
    spec = {"evaluation": {"weights": "w"}}
    weighted = measure_fidelity(real.with_columns(w=counts), syn, metrics, spec=spec)
    for metric in metrics:
        assert weighted[metric].raw == pytest.approx(repeated[metric].raw)
    assert weighted["tv"].n_eff == pytest.approx(counts.sum() ** 2 / (counts**2).sum())


def test_a_shared_trend_in_time_does_not_widen_the_interval():
    def stream(seed):
        rng = np.random.default_rng(seed)
        times = np.sort(rng.uniform(0, 12, 6_000))
        return pl.DataFrame({"t": times, "month": times.astype(int), "x": rng.normal(size=6_000)})

    estimate = measured(stream(0), stream(1), "w1", spec={"time": {"column": "t"}})
    assert "blocks" in estimate.details["dependence"]
    assert estimate.interval[1] < 0.1
    assert estimate.n_eff > 1_000


def test_a_table_too_large_to_hold_is_measured_on_all_its_rows(monkeypatch):
    real, syn = people(4_000), people(3_000, seed=1)
    syn = syn.with_columns(syn["height"].scatter(2_999, 1e4))
    weights = np.random.default_rng(0).random(4_000)
    spec = {"columns": {"height": {"bins": [1.6, 1.7]}}, "evaluation": {"strata": ["tall"]}}

    def results(opened):
        return measure_fidelity(opened(real), opened(syn), spec=spec, real_weights=weights)

    def in_parts(frame):
        parts = [frame[:0], *frame.iter_slices(700)]
        return replace(open_table(frame), partitions=tuple(part.clone for part in parts))

    whole = results(lambda frame: frame)
    monkeypatch.setattr(sides, "_SAMPLE_CELLS", 0)
    monkeypatch.setattr(sides, "_FEWEST_SAMPLE_ROWS", 500)
    streamed = results(in_parts)
    assert streamed["tv"].details["rows"] == {"real": 4_000, "synthetic": 3_000}
    for metric, kind, name in [("tv", "columns", "height"), ("tv", "pairs", "group × tall")]:
        assert streamed[metric].parts[kind][name].raw == pytest.approx(
            whole[metric].parts[kind][name].raw
        )
    one, other = (r["w1"].parts["in_units"]["height"].raw for r in (whole, streamed))
    assert other == pytest.approx(one, rel=1e-3)
    assert (streamed["mmd2"].parts["overall"]["all"].details["rows_used"]) == [500, 500]


def test_learning_tells_good_rows_from_useless_ones():
    real, fresh, holdout = people(), people(seed=1), people(seed=2)
    low, high = measured(real, fresh, "detection").interval
    assert low < 0.5 < high
    good = measured(real, fresh, "utility_gap", target="height", holdout=holdout)
    assert max(map(abs, good.interval)) < 0.05
    useless = measured(real, shuffled(fresh), "utility_gap", target="height")
    assert useless.interval[0] > 0.6


def test_neighbour_coverage_names_the_rows_of_a_dropped_mode():
    real = people()
    estimate = measured(real, people(3_000, 1).filter(pl.col("group") != "z"), "covg_neighbours")
    assert estimate.raw == pytest.approx(2 / 3, abs=0.04)
    assert (real[estimate.details["missed"]]["group"] == "z").mean() > 0.9


def test_metrics_that_do_not_apply_say_so():
    text = pd.DataFrame({"a": list("ab") * 20, "b": list("aabb") * 10})
    results = measure_fidelity(text, text, ["w1", "fid", "kid", "tv"])
    assert results.pop("tv").raw == 0
    for estimate in results.values():
        assert estimate.problem
        assert estimate.details["applies"] is False


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metrics": ["mmd22"]}, "Did you mean 'mmd2'"),
        ({"metrics": []}, "at least one"),
        ({"seed": -1}, "seed"),
        ({"bandwidth": 0}, "bandwidth"),
        ({"real_weights": [1, 2]}, "2 real weights for 50 rows"),
        ({"syn_weights": [-1] * 50}, "negative"),
        ({"real_clusters": [1]}, "one label per row"),
        ({"target": "hieght"}, "Did you mean 'height'"),
        ({"spec": {"evaluation": {"strata": ["nope"]}}}, "'nope'"),
        ({"spec": {"evaluation": {"weights": "nope"}}}, "'nope'"),
        ({"spec": {"evaluation": {"weights": "group"}}}, "'group'"),
        ({"spec": {"time": {"column": "group"}}}, "'group'"),
        ({"spec": {"columns": {"group": {"bins": [1]}}}}, "'group'"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(InputError, match=words):
        measure_fidelity(people(50), people(50), **options)
