"""Each source of uncertainty is turned up alone, in real runs, and its own component grows."""

import itertools
import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from benchmarks.population import people
from synthgate.uncertainty.estimate import COMPONENTS
from synthgate.uncertainty.scenarios import shift_column, shift_share

approx = pytest.approx
COPULA = {"generator": {"kind": "copula"}}


def table(rows, seed=0):
    return people(rows, np.random.default_rng(seed)).select("age", "region", "insured")


@pytest.fixture
def release(tmp_path):
    numbers = itertools.count()

    def run(real, **options):
        folder = tmp_path / str(next(numbers))
        return sg.release(real, folder / "out", seed=0, home=folder / "home", **options)

    return run


def budget(result, metric="tv"):
    return result.metrics[metric].err_budget


def test_fewer_fitted_rows_grow_u_model(release):
    def released(rows):
        real = table(rows)
        return release(real, holdout=table(3_000, 1), rows=8_000, no_dp=True, spec=COPULA)

    few, many = released(200), released(20_000)
    assert budget(few).model.value > 3 * budget(many).model.value > 0
    assert budget(few).sampling.value == approx(budget(many).sampling.value, rel=0.5)

    manifest = json.loads((few.folder / "manifest.synth.json").read_text())
    assert tuple(manifest["metrics"]["tv"]["err_budget"]) == COMPONENTS


def test_fewer_compared_rows_grow_u_sampling_and_u_eval():
    few, many = (budget(sg.evaluate(table(n), table(n, 1), metrics=["tv"])) for n in (500, 8_000))
    assert few.sampling.value > 2.5 * many.sampling.value
    assert few.eval.value > 2 * many.eval.value


def test_finer_bins_grow_u_eval():
    def measured(cuts):
        spec = {"columns": {"age": {"bins": cuts}}}
        return budget(
            sg.evaluate(table(2_000)[["age"]], table(2_000, 1)[["age"]], metrics=["tv"], spec=spec)
        )

    assert measured(list(range(19, 85))).eval.value > 2 * measured([45]).eval.value


def test_uneven_weights_grow_u_sampling():
    def measured(power):
        real = table(2_000).with_columns(w=np.random.default_rng(2).random(2_000) ** power)
        spec = {"evaluation": {"weights": "w"}}
        return budget(sg.evaluate(real, table(20_000, 1), metrics=["tv"], spec=spec))

    assert measured(8).sampling.value > 1.5 * measured(0).sampling.value


def test_a_smaller_epsilon_at_the_gate_grows_u_dp_alone(release):
    real, holdout = table(6_000), table(20_000, 1)
    model = sg.fit(real, epsilon=1)
    tight, loose = (
        budget(release(real, model=model, holdout=holdout, epsilon=epsilon)) for epsilon in (1, 8)
    )
    assert tight.dp.value > 5 * loose.dp.value
    assert tight.sampling.value == approx(loose.sampling.value, rel=0.1)
    assert tight.model.value == loose.model.value


def test_a_declared_scenario_moves_w1_by_its_share_of_the_spread(release):
    real = table(4_000)

    def released(**uncertainty):
        return release(real, no_dp=True, spec=COPULA | {"uncertainty": uncertainty})

    plain, varied = released(), released(scenario={"age": 1.3})
    assert budget(plain, "w1").env.reason
    assert budget(varied, "w1").env.value == approx(1.3 / real["age"].std(), rel=0.06)
    assert budget(varied, "w1").model == budget(plain, "w1").model
    assert varied.metrics["w1"].interval[1] > plain.metrics["w1"].interval[1] + 0.1


def test_conditions_add_up_at_the_declared_correlation():
    def env(correlation):
        conditions = {"region": {"north": 0.03}, "insured": {"true": 0.04}}
        spec = {"uncertainty": {"conditions": conditions, "correlation": correlation}}
        real = table(3_000)
        return budget(sg.evaluate(real, real, metrics=["tv"], spec=spec)).env.value

    assert (env(0), env(1)) == approx((0.05, 0.07), rel=0.02)


@pytest.mark.parametrize(
    ("uncertainty", "message"),
    [({"scenario": {"agee": 1}}, "Did you mean 'age'"), ({"scenario": {"region": 1}}, "no level")],
)
def test_a_scenario_that_cannot_apply_is_refused_before_spending(release, uncertainty, message):
    with pytest.raises(sg.InputError, match=message):
        release(table(100), spec={"uncertainty": uncertainty})
    with pytest.raises(sg.InputError, match=message):
        sg.evaluate(table(100), table(100), spec={"uncertainty": uncertainty})


def test_repairs_and_rejections_reach_the_budget(release):
    def details(*checks):
        spec = COPULA | {"rules": {"checks": checks}}
        population = release(table(2_000), no_dp=True, spec=spec).evidence.population
        return population["tv"].err_budget.model.details

    free, ruled = details(), details("if age < 40 then not insured")
    assert free["u_rules"] == free["repaired"] == free["rejected"] == 0
    assert ruled["repaired"] + ruled["rejected"] > 100
    assert 0.003 < ruled["u_rules"] < 0.5 / 2_000**0.5


def test_a_worse_clock_grows_u_align():
    def events(seed):
        seconds = np.sort(np.random.default_rng(seed).uniform(0, 1_000, 1_000))
        return pl.DataFrame({"at": [datetime(2030, 1, 1) + timedelta(seconds=s) for s in seconds]})

    def align(jitter):
        spec = {"time": {"column": "at", "clock": {"offset": 0.0, "skew": 0.0, "J": jitter}}}
        return budget(sg.evaluate(events(0), events(0), metrics=["w1"], spec=spec), "w1").align

    good, bad = align(1.0), align(20.0)
    assert bad.value == approx(bad.details["u_T_arr"] / (1_000 / 12**0.5), rel=0.1)
    assert bad.value > 10 * good.value > 0


def test_metres_compare_with_centimetres_and_not_with_seconds():
    centimetres = pl.DataFrame({"height": np.random.default_rng(0).integers(150, 200, 500)})

    def evaluated(real, syn, unit, synthetic_unit):
        spec = {"columns": {"height": {"unit": unit, "synthetic_unit": synthetic_unit}}}
        return sg.evaluate(real, syn, metrics=["w1", "tv"], spec=spec)

    metres = pl.DataFrame({"height": centimetres["height"].to_numpy() / 100})
    for result in (
        evaluated(metres, centimetres, "m", "cm"),
        evaluated(centimetres, metres, "cm", "m"),
    ):
        assert result["w1"].raw == result["tv"].raw == 0
    with pytest.raises(sg.InputError, match="cannot be converted"):
        evaluated(metres, centimetres, "m", "s")


@pytest.mark.parametrize("dtype", [pl.UInt8, pl.Float32, pl.Decimal(9, 1), pl.Date])
def test_a_shift_moves_the_mean_of_any_ordered_type(dtype):
    frame = pl.DataFrame({"x": pl.Series([0, 3, None] * 2_000).cast(dtype)})
    moved = shift_column(frame, "x", -0.25, np.random.default_rng(0))["x"]
    assert moved.cast(pl.Float64).mean() == approx(1.25, abs=0.02)
    assert moved.null_count() == 2_000


def test_rebalancing_changes_one_share_by_the_amount_asked():
    frame = pl.DataFrame({"x": ["a", "b", None, "b"] * 250})
    assert (shift_share(frame, "x", "a", 0.1)["x"] == "a").sum() == 350
    assert shift_share(frame, "x", "z", 0.1) is None
